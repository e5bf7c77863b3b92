"""The layer around the edge that a site is watched by: /health, /metrics, and the record of refused calls."""

import math
import secrets
import shutil
import threading
import time
from dataclasses import dataclass
from urllib.parse import urlsplit

import anyio
import anyio.to_thread
from starlette.requests import Request
from starlette.responses import JSONResponse, PlainTextResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from gds import markup
from gds.container.access.caller import Caller
from gds.container.access.control import refusal
from gds.container.audit import logs
from gds.container.audit.record import AuditRecord, Outcome
from gds.container.ogsi.container import Container
from gds.container.state.tables import audit_writers
from gds.core.hosts import is_loopback
from gds.core.settings import MEGABYTE, Server
from gds.errors import DiskFull, GdsError, NotAuthenticated, NotPermitted, explained
from gds.markup import Element
from gds.server import metrics
from gds.server.identity import ConnectionFacts, identify
from gds.server.streaming import on_a_thread
from gds.soap import addresses

_SECONDS_BETWEEN_PROBES = 1
_PROBE_SECONDS = 2
# With less room than this, a small write may still fit into space that a file already has, while others fail.
_LEAST_FREE_BYTES = MEGABYTE
# A call that fails is recorded if it is one of these, or was denied, or could not be read. Others only ask about
# a request that has its own record.
_REQUESTS = ("perform", "createService", "getRows")


@dataclass
class CallFacts:
    """What the edge has learned of a call."""

    caller: Caller | None = None
    envelope: Element | None = None
    refusal: GdsError | None = None

    @classmethod
    def of(cls, request: Request) -> "CallFacts":
        call: CallFacts = request.scope.get("gds.call") or cls()
        return call


class Monitoring:
    """An ASGI application."""

    def __init__(self, edge: ASGIApp, container: Container, server: Server) -> None:
        self._edge, self._container, self._server = edge, container, server
        self._metrics = metrics.Metrics(container)
        container.audit.listeners += [self._metrics.count, logs.log_request]
        self._status, self._probed = "ok", -math.inf
        self._asking, self._probing = anyio.Lock(), threading.Lock()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope)
        call = scope["gds.call"] = CallFacts()

        async def send_once_recorded(message: Message) -> None:
            if message["type"] == "http.response.start":
                if message["status"] == 403 and not call.refusal:
                    call.refusal = NotPermitted("The Host or Origin header names another site.")
                if call.refusal:
                    await on_a_thread(self._record, request, call, call.refusal)
                # A connection holds on to its last call, whose message may be large.
                call.envelope = call.refusal = None
            await send(message)

        answer = self._edge
        if request.method in ("GET", "HEAD") and scope["path"] == "/health":
            answer = await self._health()
        elif request.method == "GET" and scope["path"] == "/metrics":
            answer = await on_a_thread(self._figures, request, call)
        await answer(scope, receive, send_once_recorded)

    async def _health(self) -> Response:
        if self._container.is_draining:
            return JSONResponse({"status": "draining"}, 503)
        async with self._asking:
            if time.monotonic() - self._probed >= _SECONDS_BETWEEN_PROBES:
                self._status = "no-state"
                with anyio.move_on_after(_PROBE_SECONDS):
                    self._status = await anyio.to_thread.run_sync(self._probe, abandon_on_cancel=True)
                self._probed = time.monotonic()
        return JSONResponse({"status": self._status}, 200 if self._status == "ok" else 503)

    def _probe(self) -> str:
        """It writes, because a full disk can still be read. If the last probe still hangs, no second one joins it."""
        if not self._probing.acquire(blocking=False):
            return "no-state"
        try:
            with self._container.state.transaction() as state:
                state.execute(audit_writers.insert().values(name=(name := secrets.token_hex(16)), seen=time.time()))
                state.execute(audit_writers.delete().where(audit_writers.c.name == name))
            return "ok" if shutil.disk_usage(self._server.state_dir).free >= _LEAST_FREE_BYTES else "disk-full"
        except Exception as error:
            return "disk-full" if isinstance(error, DiskFull) else "no-state"
        finally:
            self._probing.release()

    def _figures(self, request: Request, call: CallFacts) -> Response:
        access = self._container.access
        try:
            caller = call.caller = identify(access, ConnectionFacts.of(request, self._server), request.headers)
            if not access.is_owner(caller):
                raise refusal(caller, "read the metrics", "owners in [server]")
            # An owner's token holds under any name of the server. Without one, a web page could be the caller.
            if not caller.name and not _is_meant_for_this_machine(request):
                raise NotPermitted("The Host or Origin header names another site.")
            return Response(self._metrics.page(), media_type=metrics.CONTENT_TYPE)
        except Exception as cause:
            error = call.refusal = explained(cause)
        if isinstance(error, NotAuthenticated):
            return PlainTextResponse(f"{error}\n", 401, {"WWW-Authenticate": 'Basic realm="grid-data-service"'})
        return PlainTextResponse(f"{error}\n", 403 if isinstance(error, NotPermitted) else 503)

    def _record(self, request: Request, call: CallFacts, error: GdsError) -> None:
        body = None if call.envelope is None else call.envelope.find("{*}Body/*")
        operation = request.method if body is None else markup.local_name(body)
        if operation not in (*_REQUESTS, "POST") and Outcome.of_refusal(error) is not Outcome.DENIED:
            return
        path: str = request.scope["path"].removeprefix(addresses.CONSOLE)
        name = path.removeprefix(addresses.factory("")).partition("/")[0]
        resource = name if name in self._container.access.settings.resources else None
        caller = call.caller or Caller(address=ConnectionFacts.of(request, self._server).address)
        # No other part of a message is kept: its header holds credentials, and other operations carry data.
        document = None if body is None else body.find(".//{*}gridDataServicePerform")
        self._container.audit.refuse(
            AuditRecord(caller.name, caller.address, resource, path, operation), error, document
        )


def _is_meant_for_this_machine(request: Request) -> bool:
    try:
        name = urlsplit(f"//{request.headers.get('Host', 'localhost')}").hostname
    except ValueError:
        return False
    return "Origin" not in request.headers and is_loopback(name or "")
