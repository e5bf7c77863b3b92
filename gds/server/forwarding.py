"""The layer around the edge that takes each call to the server that holds its service."""

import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import anyio
from starlette.datastructures import Headers
from starlette.responses import PlainTextResponse, Response
from starlette.types import ASGIApp, Receive, Scope, Send

from gds.container.access.caller import Caller
from gds.container.calls import peers
from gds.container.ogsi.container import Container
from gds.container.ogsi.instance import Instance
from gds.container.ogsi.takeover import HeldByPeer
from gds.container.state.lease import ClusterPeer
from gds.errors import GdsError, ServerUnavailable
from gds.server.relay import BROKEN, Relay
from gds.server.streaming import on_a_thread
from gds.server.uploads import EarlyFault
from gds.soap import addresses, envelope

_SECONDS_BETWEEN_TRIES = 0.25


class Forwarder:
    """An ASGI application. `own_headers` are those that the HTTP server adds to every reply."""

    def __init__(self, edge: ASGIApp, container: Container, own_headers: Collection[str]) -> None:
        self._edge = edge
        self._container = container
        self._lease = container.lease
        self._own_headers = [name.lower().encode() for name in ("date", *own_headers)]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        path, _ = addresses.split_stream(scope["path"].removeprefix(addresses.CONSOLE))
        if (proof := Headers(scope=scope).get(peers.HEADER)) is not None:
            await self._answer_sibling(proof, path, scope, receive, send)
            return
        # By then the lease of a holder that is dead has lapsed.
        deadline = time.monotonic() + 2 * self._lease.seconds + 1
        while sibling := await self._holder_of(path):
            relay = Relay(sibling, scope)
            try:
                if await relay.open(self._lease.seconds / 3):
                    if not await self._carry(relay, sibling, receive, send):
                        await self._fault(_LOST, scope)(scope, receive, send)
                    return
            finally:
                await relay.close()
            if time.monotonic() > deadline:
                await self._fault(_SILENT, scope)(scope, receive, send)
                return
            await anyio.sleep(_SECONDS_BETWEEN_TRIES)
        with self._calling(path):
            await self._edge(scope, receive, send)

    async def _answer_sibling(self, proof: str, path: str, scope: Scope, receive: Receive, send: Send) -> None:
        """Such a call is never forwarded again."""
        claim: dict[str, Any] | None = peers.claim_in(proof, self._lease.term.secret, scope["method"], scope["path"])
        answer = self._edge
        if claim is None:
            answer = EarlyFault(PlainTextResponse("Only the site's own servers may send GDS-Sibling.\n", 403))
        elif "is_question" in claim:
            answer = Response(status_code=421 if await self._holder_of(path) else 204)
        elif "caller" in claim:
            scope[peers.CALLER] = Caller(**claim["caller"])
        else:
            # The edge judges the call's credentials, and its proxy's headers, as if it had come straight here.
            scope.update(client=claim["client"] and tuple(claim["client"]), scheme=claim["scheme"])
        with self._calling(path if claim else ""):
            await answer(scope, receive, send)

    async def _holder_of(self, path: str) -> ClusterPeer | None:
        """None if this server answers, even if only with a fault."""
        container = self._container
        if not (container.state.is_shared and path.startswith(addresses.SERVICES)):
            return None
        if container.at_hand(path) and not container.is_draining:
            return None
        return await on_a_thread(self._look_up, path)

    def _look_up(self, path: str) -> ClusterPeer | None:
        with suppress(GdsError):
            try:
                service = self._container.find(path)
            except HeldByPeer as elsewhere:
                return elsewhere.sibling
            if self._container.is_draining and not isinstance(service, Instance):
                return self._lease.successor()
        return None

    async def _carry(self, relay: Relay, sibling: ClusterPeer, receive: Receive, send: Send) -> bool:
        """False if the caller still needs a reply. One that is left unfinished drops the connection, as it should."""
        has_gone = False

        async def carry_request() -> None:
            nonlocal has_gone
            await relay.carry_request(receive)
            has_gone = True
            tasks.cancel_scope.cancel()

        async def watch_lease() -> None:
            """A holder that is frozen, or cut off, closes no connection."""
            while True:
                await anyio.sleep(self._lease.seconds / 3)
                with suppress(GdsError):
                    if not await on_a_thread(self._lease.sibling, sibling.lease):
                        # One that has left in good order may still have the end of its reply on the way.
                        tasks.cancel_scope.deadline = anyio.current_time() + self._lease.seconds / 3
                        return

        async with anyio.create_task_group() as tasks:
            tasks.start_soon(carry_request)
            tasks.start_soon(watch_lease)
            with suppress(*BROKEN):
                await relay.carry_reply(send, self._own_headers, self._container.limits.query_seconds)
            tasks.cancel_scope.cancel()
        return relay.has_replied or has_gone

    @contextmanager
    def _calling(self, path: str) -> Iterator[None]:
        """So that a drain waits for the call."""
        if not isinstance(service := self._container.at_hand(path), Instance):
            yield
            return
        service.calls += 1
        try:
            yield
        finally:
            service.last_called = time.monotonic()
            service.calls -= 1

    def _fault(self, what: tuple[str, str], scope: Scope) -> Response:
        originator = self._container.public_url + scope["raw_path"].decode("latin-1")
        fault = envelope.fault(ServerUnavailable(what[0], hint=what[1]), originator, self._container.clock())
        return EarlyFault(Response(fault, 500, media_type=envelope.CONTENT_TYPE))


_SILENT = (
    "The server that holds this service does not answer, so the call was not made.",
    "Try again. If this lasts, the site's owner should check server.peer_url.",
)
_LOST = (
    "The server that holds this service was lost during the call, which may or may not have taken effect.",
    "Look at the data. A request with a requestId can simply be sent again.",
)
