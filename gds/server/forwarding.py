"""Takes each call to the server of the cluster that holds its service."""

import time
from collections.abc import Callable, Collection
from contextlib import suppress
from typing import Any
from urllib.parse import urlsplit

import anyio
import h11
import starlette.responses
from anyio.abc import ByteStream
from starlette.types import ASGIApp, Receive, Scope, Send

from gds.container.access.caller import Caller
from gds.container.calls import peers
from gds.container.ogsi.container import Container
from gds.container.ogsi.instance import Instance
from gds.container.ogsi.takeover import HeldByPeer
from gds.container.state.lease import ClusterPeer
from gds.errors import GdsError, ServerUnavailable
from gds.server.calling import call_on
from gds.server.replies import EarlyFailure
from gds.server.routes import Response
from gds.soap import addresses

_SECONDS_BETWEEN_TRIES = 0.25
_BROKEN = (OSError, anyio.BrokenResourceError, anyio.ClosedResourceError, anyio.EndOfStream, h11.ProtocolError)
_FOR_ONE_HOP = (b"connection", b"keep-alive", b"expect", b"upgrade", b"te", b"trailer", b"transfer-encoding")


class _Relay:
    """One forwarded call, whose request and reply travel at once, so that a fault can overtake an upload.

    It uses h11, because httpx reads no reply until it has sent the whole request.
    """

    def __init__(self, peer: ClusterPeer, scope: Scope) -> None:
        self.has_replied = False
        self._peer = peer
        self._scope = scope
        self._http = h11.Connection(h11.CLIENT)
        self._socket: ByteStream | None = None

    async def open(self, seconds: float) -> bool:
        """Whether the peer is awake and will answer. Nothing of the call is sent yet, so it can go elsewhere."""
        url = urlsplit(self._peer.url)
        host, is_tls = url.hostname or "", url.scheme == "https"
        with suppress(*_BROKEN), anyio.move_on_after(seconds):
            if is_tls:
                context = peers.trusting(self._peer.certificate)
                self._socket = await anyio.connect_tcp(
                    host, url.port or 443, ssl_context=context, tls_standard_compatible=False
                )
            else:
                self._socket = await anyio.connect_tcp(host, url.port or 80)
            await self._send(self._head("OPTIONS", [], {"is_question": True}), h11.EndOfMessage())
            answer = await self._next()
            if isinstance(answer, h11.Response) and answer.status_code == 204:
                await self._next()
                self._http.start_next_cycle()
                return True
        return False

    async def close(self) -> None:
        if self._socket:
            await anyio.aclose_forcefully(self._socket)

    async def carry_request(self, receive: Receive) -> None:
        """Returns when the caller has gone. Its body gets its end only if it had one."""
        scope = self._scope
        headers = [header for header in scope["headers"] if header[0] not in _FOR_ONE_HOP]
        headers += [(name, b"chunked") for name in {header[0] for header in scope["headers"]} & {b"transfer-encoding"}]
        origin = {"client": scope["client"], "scheme": scope["scheme"]}
        # A peer that has stopped reading may still have a fault for us.
        with suppress(*_BROKEN):
            await self._send(self._head(scope["method"], headers, origin))
            while (message := await receive())["type"] != "http.disconnect":
                ending = () if message.get("more_body") else (h11.EndOfMessage(),)
                await self._send(h11.Data(message.get("body", b"")), *ending)
            return
        while (await receive())["type"] != "http.disconnect":
            pass

    async def carry_reply(self, send: Send, own_headers: Collection[bytes], seconds: float) -> None:
        """It raises one of `_BROKEN` if the reply is cut, or the caller reads nothing for `seconds`."""
        while not isinstance(event := await self._next(), h11.EndOfMessage):
            if isinstance(event, h11.Response):
                kept = [header for header in event.headers if header[0] not in (b"transfer-encoding", *own_headers)]
                self.has_replied = True
                await send({"type": "http.response.start", "status": event.status_code, "headers": kept})
            elif isinstance(event, h11.Data):
                with anyio.fail_after(seconds):
                    await send({"type": "http.response.body", "body": bytes(event.data), "more_body": True})
            elif isinstance(event, h11.ConnectionClosed):
                raise anyio.EndOfStream
        await send({"type": "http.response.body", "body": b""})

    def _head(self, method: str, headers: list[tuple[bytes, bytes]], claim: dict[str, object]) -> h11.Request:
        scope = self._scope
        proof = peers.signed(self._peer.secret, method, scope["path"], claim)
        host = [] if any(name == b"host" for name, _ in headers) else [(b"host", b"localhost")]
        target = scope["raw_path"] + (b"?" + scope["query_string"] if scope["query_string"] else b"")
        headers = [*host, *headers, (peers.HEADER.encode(), proof.encode())]
        return h11.Request(method=method, target=target, headers=headers)

    async def _send(self, *events: h11.Request | h11.Data | h11.EndOfMessage) -> None:
        assert self._socket
        if data := b"".join(self._http.send(event) for event in events):
            await self._socket.send(data)

    async def _next(self) -> object:
        assert self._socket
        while (event := self._http.next_event()) is h11.NEED_DATA:
            # Every reply has a length or chunks, so the end of the connection is never the end of one.
            self._http.receive_data(await self._socket.receive(1 << 18))
        return event


class Forwarder:
    """The choice between this server and a peer. `own_headers` are those that the HTTP server adds to a reply."""

    def __init__(self, container: Container, own_headers: Collection[str]) -> None:
        self._container = container
        self._lease = container.lease
        self._own_headers = [name.lower().encode() for name in ("date", *own_headers)]

    async def answer(
        self,
        path: str,
        proof: str | None,
        here: ASGIApp,
        failure: Callable[[GdsError], Response],
        scope: Scope,
        receive: Receive,
        send: Send,
    ) -> None:
        """`here` answers the call, unless a peer holds the service at `path`. A peer's call brings a `proof`."""
        path, _ = addresses.split_stream(path)
        if proof is not None:
            await self._answer_peer(proof, path, here, scope, receive, send)
            return
        # By then the lease of a holder that is dead has lapsed.
        deadline = time.monotonic() + 2 * self._lease.seconds + 1
        while peer := await self._holder_of(path):
            relay = _Relay(peer, scope)
            try:
                if await relay.open(self._lease.seconds / 3):
                    if not await self._carry(relay, peer, receive, send):
                        await EarlyFailure(failure(_lost()))(scope, receive, send)
                    return
            finally:
                await relay.close()
            if time.monotonic() > deadline:
                await EarlyFailure(failure(_silent()))(scope, receive, send)
                return
            await anyio.sleep(_SECONDS_BETWEEN_TRIES)
        await self._counted(path, here, scope, receive, send)

    async def _answer_peer(
        self, proof: str, path: str, here: ASGIApp, scope: Scope, receive: Receive, send: Send
    ) -> None:
        """Such a call is never forwarded again."""
        claim: dict[str, Any] | None = peers.claim_in(proof, self._lease.fence.secret, scope["method"], scope["path"])
        answer = here
        if claim is None:
            answer = EarlyFailure(Response(b"Only the site's own servers may send GDS-Sibling.\n", 403))
        elif "is_question" in claim:
            answer = starlette.responses.Response(status_code=421 if await self._holder_of(path) else 204)
        elif "caller" in claim:
            scope[peers.CALLER] = Caller(**claim["caller"])
        else:
            # The edge judges the call's credentials, and its proxy's headers, as if it had come straight here.
            scope.update(client=claim["client"] and tuple(claim["client"]), scheme=claim["scheme"])
        await self._counted(path if claim else "", answer, scope, receive, send)

    async def _holder_of(self, path: str) -> ClusterPeer | None:
        """None if this server answers, even if only with a fault."""
        container = self._container
        if not (container.state.is_shared and path.startswith(addresses.SERVICES)):
            return None
        if container.find_local(path) and not container.is_draining:
            return None
        return await call_on(container.threads, lambda: self._look_up(path))

    def _look_up(self, path: str) -> ClusterPeer | None:
        with suppress(GdsError):
            try:
                service = self._container.find(path)
            except HeldByPeer as held:
                return held.peer
            if self._container.is_draining and not isinstance(service, Instance):
                return self._lease.successor()
        return None

    async def _carry(self, relay: _Relay, peer: ClusterPeer, receive: Receive, send: Send) -> bool:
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
                    if not await call_on(self._container.threads, lambda: self._lease.peer(peer.lease)):
                        # One that has left in good order may still have the end of its reply on the way.
                        tasks.cancel_scope.deadline = anyio.current_time() + self._lease.seconds / 3
                        return

        async with anyio.create_task_group() as tasks:
            tasks.start_soon(carry_request)
            tasks.start_soon(watch_lease)
            with suppress(*_BROKEN):
                await relay.carry_reply(send, self._own_headers, self._container.limits.query_seconds)
            tasks.cancel_scope.cancel()
        return relay.has_replied or has_gone

    async def _counted(self, path: str, answer: ASGIApp, scope: Scope, receive: Receive, send: Send) -> None:
        """So that a drain waits for the call."""
        if not (service := self._container.find_local(path)):
            await answer(scope, receive, send)
            return
        service.calls += 1
        try:
            await answer(scope, receive, send)
        finally:
            service.last_called = time.monotonic()
            service.calls -= 1


def _silent() -> GdsError:
    return ServerUnavailable(
        "The server that holds this service does not answer, so the call was not made.",
        hint="Try again. If this lasts, the site's owner should check server.peer_url.",
    )


def _lost() -> GdsError:
    return ServerUnavailable(
        "The server that holds this service was lost during the call, which may or may not have taken effect.",
        hint="Look at the data. A request with a requestId can simply be sent again.",
    )
