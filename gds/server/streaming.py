"""Sends a stream so that it arrives whole or visibly failed, and tells its producer when the caller goes."""

import math
from collections.abc import Callable
from typing import TypeVar

import anyio
import anyio.to_thread
from starlette.datastructures import Headers
from starlette.responses import Response
from starlette.types import Message, Receive, Scope, Send

from gds.container.ogsi.service import StreamedReply
from gds.core.settings import MEGABYTE
from gds.errors import explained
from gds.soap.codings import SMALLEST_BYTES, Compressor

T = TypeVar("T")
# The content coding, if any, for a reply that starts with these bytes.
Choose = Callable[[bytes], str | None]

# While this much is held back, a failure can still be answered with a fault.
_HELD_BACK = 4 * MEGABYTE
_SMALLEST_WRITE = MEGABYTE // 4
_SECONDS_BETWEEN_LOOKS = 0.5


async def on_a_thread(work: Callable[..., T], *arguments: object) -> T:
    """With no pool to fill, long queries cannot hold up a destroy or a renewal. The engine bounds them."""
    return await anyio.to_thread.run_sync(work, *arguments, limiter=anyio.CapacityLimiter(math.inf))


def negotiated(body: bytes, media_type: str | None, choose: Choose, headers: dict[str, str] | None = None) -> Response:
    """A whole reply. Packing takes time, so call this on a thread."""
    headers = dict(headers or {})
    if len(body) >= SMALLEST_BYTES:
        headers |= _coding_headers(coding := choose(body))
        body = Compressor(coding).pack(body, is_last=True) if coding else body
    return Response(body, headers=headers, media_type=media_type)


def _coding_headers(coding: str | None) -> dict[str, str]:
    return {"Vary": "Accept-Encoding"} | ({"Content-Encoding": coding} if coding else {})


class StreamResponse(Response):
    def __init__(
        self,
        stream: StreamedReply,
        fault: Callable[[Exception], Response],
        choose: Choose,
        headers: dict[str, str] | None = None,
    ) -> None:
        super().__init__(media_type=stream.media_type)
        self._more_headers = headers or {}
        self._stream = stream
        self._fault = fault
        self._choose = choose
        self._packer: Compressor | None = None
        self._ended = False

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(self._watch_caller, receive)
                await self._send(scope, receive, send)
                tasks.cancel_scope.cancel()
        finally:
            self._abandon_unless_ended()

    async def _send(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            start = await on_a_thread(self._start)
        except Exception as error:
            await self._fault(error)(scope, receive, send)
            return
        if isinstance(start, Response):
            await start(scope, receive, send)
            return
        coding, chunks = start
        headers = Headers({"Content-Type": self._stream.media_type, **self._more_headers, **_coding_headers(coding)})
        await send({"type": "http.response.start", "status": 200, "headers": headers.raw})
        # Leaving before the last chunk makes the server drop the connection, which is how we report a failure.
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(self._watch_producer, tasks.cancel_scope)
            try:
                while chunks or not self._ended:
                    while chunks:
                        await send(_body(chunks.pop(0), more=True))
                    if not self._ended:
                        chunks = [await on_a_thread(self._next)]
                await send(_body(b"", more=False))
            except Exception as error:
                explained(error)
            tasks.cancel_scope.cancel()

    def _start(self) -> Response | tuple[str | None, list[bytes]]:
        """The whole reply if it is short. Else its coding and its first chunks."""
        body = b"".join(self._take(_HELD_BACK))
        if self._ended:
            # The size once unpacked. Unlike Content-Length, no proxy computes it anew over a body that was cut.
            return negotiated(body, self.media_type, self._choose, self._more_headers | {"GDS-Length": str(len(body))})
        if coding := self._choose(body):
            self._packer = Compressor(coding)
            body = self._packer.pack(body, is_last=False)
        return coding, [body[at : at + MEGABYTE] for at in range(0, len(body), MEGABYTE)]

    def _next(self) -> bytes:
        data = b"".join(self._take(_SMALLEST_WRITE))
        return self._packer.pack(data, is_last=self._ended) if self._packer else data

    def _take(self, size: int) -> list[bytes]:
        taken = []
        for chunk in self._stream.chunks:
            taken.append(chunk)
            if (size := size - len(chunk)) <= 0:
                return taken
        self._ended = True
        return taken

    async def _watch_caller(self, receive: Receive) -> None:
        while (await receive())["type"] != "http.disconnect":
            pass
        self._abandon_unless_ended()

    async def _watch_producer(self, sending: anyio.CancelScope) -> None:
        """A caller that does not read would keep us waiting to send, long after the request has failed."""
        while not self._stream.has_failed():
            await anyio.sleep(_SECONDS_BETWEEN_LOOKS)
        sending.cancel()

    def _abandon_unless_ended(self) -> None:
        if not self._ended:
            self._stream.abandon()


def _body(chunk: bytes, more: bool) -> Message:
    return {"type": "http.response.body", "body": chunk, "more_body": more}
