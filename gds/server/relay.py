"""Carries one call to a peer and its reply back, both at once, so that a fault can overtake an upload."""

from collections.abc import Collection
from contextlib import suppress
from urllib.parse import urlsplit

import anyio
import h11
from anyio.abc import ByteStream
from starlette.types import Receive, Scope, Send

from gds.container.calls import peers
from gds.container.state.lease import ClusterPeer

BROKEN = (OSError, anyio.BrokenResourceError, anyio.ClosedResourceError, anyio.EndOfStream, h11.ProtocolError)
_FOR_ONE_HOP = (b"connection", b"keep-alive", b"expect", b"upgrade", b"te", b"trailer", b"transfer-encoding")


class Relay:
    """One forwarded call. It uses h11, because httpx reads no reply until it has sent the whole request."""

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
        with suppress(*BROKEN), anyio.move_on_after(seconds):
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
        with suppress(*BROKEN):
            await self._send(self._head(scope["method"], headers, origin))
            while (message := await receive())["type"] != "http.disconnect":
                ending = () if message.get("more_body") else (h11.EndOfMessage(),)
                await self._send(h11.Data(message.get("body", b"")), *ending)
            return
        while (await receive())["type"] != "http.disconnect":
            pass

    async def carry_reply(self, send: Send, own_headers: Collection[bytes], seconds: float) -> None:
        """It raises one of `BROKEN` if the reply is cut, or the caller reads nothing for `seconds`."""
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
        return h11.Request(
            method=method, target=target, headers=[*host, *headers, (peers.HEADER.encode(), proof.encode())]
        )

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
