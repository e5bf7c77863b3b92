"""Sends a route's response, compressed if that is worthwhile, so that it arrives whole or visibly failed."""

import threading
import time
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import anyio
import starlette.responses
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from gds.container.ogsi.service import StreamedReply
from gds.core.settings import MEGABYTE
from gds.core.threads import ThreadPool
from gds.errors import CallerGone, logging_errors
from gds.server.calling import Call, call_on
from gds.server.compression import Compression
from gds.server.routes import Response
from gds.soap import codings

# While this much is held back, a failure can still be answered with an error response.
_HELD_BACK = 4 * MEGABYTE
_SMALLEST_WRITE = MEGABYTE // 4
_POLL_SECONDS = 0.5
_LINGER_SECONDS = 2


def reply_to(
    response: Response,
    compression: Compression,
    on_failure: Callable[[Exception], ASGIApp],
    threads: ThreadPool,
    call: Call[ASGIApp],
) -> ASGIApp:
    """Call it on the thread of `call`, which then also does any work that the reply has pending."""
    # A length or a range that the route states is of the bytes that it gave.
    is_measured = any(name.lower() in ("content-length", "content-range") for name, _ in response.headers)
    if told := compression.headers:
        response = replace(response, headers=[*response.headers, *told])
    allowed = compression if response.compress and not is_measured else None
    if isinstance(body := response.body, bytes):
        return _whole(response, body, allowed)
    stream = body if isinstance(body, StreamedReply) else _abandonable(body, response.media_type)
    reply = _Stream(replace(response, media_type=stream.media_type), stream, allowed, on_failure, threads)
    return reply.started() if stream.pending and call.attempt(stream.pending.run_inline, reply) else reply


def uncompressed(response: Response) -> starlette.responses.Response:
    assert isinstance(response.body, bytes)
    return _whole(response, response.body, None)


def _whole(response: Response, body: bytes, compression: Compression | None) -> starlette.responses.Response:
    headers = list(response.headers)
    if compression and len(body) >= codings.SMALLEST_BYTES:
        headers += _coding_headers(compressor := compression.compressor_for(body, is_whole=True))
        body = compressor.compress(body, is_last=True) if compressor else body
    reply = starlette.responses.Response(body, response.status, media_type=response.media_type)
    if headers:
        # The route's own replace the defaults. A length that it states stays, as for HEAD.
        own = dict(encoded := _encoded(headers))
        reply.raw_headers = [header for header in reply.raw_headers if header[0] not in own] + encoded
    return reply


def _coding_headers(compressor: codings.Compressor | None) -> list[tuple[str, str]]:
    return [("Vary", "Accept-Encoding"), *([("Content-Encoding", compressor.coding)] if compressor else [])]


def _encoded(headers: Sequence[tuple[str, str]]) -> list[tuple[bytes, bytes]]:
    return [(name.lower().encode("latin-1"), value.encode("latin-1")) for name, value in headers]


def _abandonable(body: Iterable[bytes], media_type: str) -> StreamedReply:
    has_gone = threading.Event()

    def chunks() -> Iterator[bytes]:
        try:
            for chunk in body:
                if has_gone.is_set():
                    raise CallerGone("The caller went before the end of the reply.")
                yield chunk
        finally:
            if isinstance(body, Generator):
                body.close()

    return StreamedReply(chunks(), media_type, has_gone.set)


class EarlyFailure:
    """An error response that may overtake its request's body.

    Closing at once could reset the connection before the error is read. Never closing would leave a client that
    reads only after sending to send it all. So we discard the body for a moment, and then close.
    """

    def __init__(self, failure: Response) -> None:
        self._reply = uncompressed(replace(failure, headers=[*failure.headers, ("Connection", "close")]))

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await send(
            {"type": "http.response.start", "status": self._reply.status_code, "headers": self._reply.raw_headers}
        )
        await send(_body(bytes(self._reply.body), more=True))
        with anyio.move_on_after(_LINGER_SECONDS):
            while (await receive()).get("more_body"):
                pass
        await send(_body(b"", more=False))


@dataclass(eq=False)
class _Stream:
    """A reply that is sent while it is produced. Its producer is told when the caller goes."""

    _response: Response
    _stream: StreamedReply
    _compression: Compression | None
    _on_failure: Callable[[Exception], ASGIApp]
    _threads: ThreadPool
    _compressor: codings.Compressor | None = None
    _ended: bool = False
    _beginning: list[bytes] | None = None

    def started(self) -> ASGIApp:
        """The reply, with its beginning produced on this thread."""
        if not isinstance(start := self._start(), list):
            return start
        self._beginning = start
        return self

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(self._watch_caller, receive)
                await self._send(scope, receive, send)
                tasks.cancel_scope.cancel()
        finally:
            self._abandon_unless_ended()

    async def _send(self, scope: Scope, receive: Receive, send: Send) -> None:
        start = await call_on(self._threads, self._start) if self._beginning is None else self._beginning
        if not isinstance(start, list):
            await start(scope, receive, send)
            return
        chunks, response = start, self._response
        headers = [("Content-Type", response.media_type), *response.headers, *_coding_headers(self._compressor)]
        await send({"type": "http.response.start", "status": response.status, "headers": _encoded(headers)})
        # Leaving before the last chunk makes the server drop the connection, which is how we report a failure.
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(self._watch_producer, tasks.cancel_scope)
            with logging_errors():
                while chunks or not self._ended:
                    while chunks:
                        size, began = len(chunks[0]), time.monotonic()
                        await send(_body(chunks.pop(0), more=True))
                        if self._compressor:
                            self._compressor.note_sent(size, time.monotonic() - began)
                    if not self._ended:
                        chunks = [await call_on(self._threads, self._next)]
                await send(_body(b"", more=False))
            tasks.cancel_scope.cancel()

    def _start(self) -> ASGIApp | list[bytes]:
        """The whole reply if it is short or has failed. Else its first chunks."""
        try:
            body = b"".join(self._take(_HELD_BACK))
        except Exception as error:
            return self._on_failure(error)
        if self._ended:
            # The size once decompressed. Unlike Content-Length, no proxy computes it anew over a body that was cut.
            headers = [*self._response.headers, ("GDS-Length", str(len(body)))]
            return _whole(replace(self._response, headers=headers), body, self._compression)
        self._compressor = self._compression.compressor_for(body, is_whole=False) if self._compression else None
        if self._compressor:
            body = self._compressor.compress(body, is_last=False)
        return [body[at : at + MEGABYTE] for at in range(0, len(body), MEGABYTE)]

    def _next(self) -> bytes:
        data = b"".join(self._take(_SMALLEST_WRITE))
        return self._compressor.compress(data, is_last=self._ended) if self._compressor else data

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
            await anyio.sleep(_POLL_SECONDS)
        sending.cancel()

    def _abandon_unless_ended(self) -> None:
        if not self._ended:
            self._stream.abandon()


def _body(chunk: bytes, more: bool) -> Message:
    return {"type": "http.response.body", "body": chunk, "more_body": more}
