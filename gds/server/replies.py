"""Sends a route's response, compressed if that is worthwhile, so that it arrives whole or visibly failed."""

import threading
import time
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import anyio
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from gds.container.ogsi.service import StreamedReply
from gds.core.settings import MEGABYTE
from gds.core.threads import Steps, ThreadPool
from gds.errors import CallerGone, logging_errors, to_public_error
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
) -> Steps[ASGIApp]:
    """The steps are those of `call`, which so also does any work that the reply has pending."""
    # A length or a range that the route states is of the bytes that it gave.
    is_measured = any(name.lower() in ("content-length", "content-range") for name, _ in response.headers)
    if told := compression.headers:
        response = replace(response, headers=[*response.headers, *told])
    allowed = compression if response.compress and not is_measured else None
    if isinstance(body := response.body, bytes):
        return _whole(response, response.media_type, body, allowed)
    stream = body if isinstance(body, StreamedReply) else _abandonable(body, response.media_type)
    reply = _Stream(response, stream, allowed, on_failure, threads)
    try:
        if stream.pending and (yield from call.attempt(stream.pending.run_inline(), reply)):
            return (yield from stream.pending.read_inline(reply.started))
    except BaseException:
        # Nobody will read the reply, and nothing else would end its work.
        stream.abandon()
        raise
    return reply


def uncompressed(response: Response) -> "_Whole":
    assert isinstance(response.body, bytes)
    return _whole(response, response.media_type, response.body, None)


@dataclass
class _Whole:
    """A reply whose body is all there."""

    status: int
    headers: list[tuple[bytes, bytes]]
    body: bytes

    async def __call__(self, scope: Scope, receive: Receive, send: Send, *, more: bool = False) -> None:
        await send({"type": "http.response.start", "status": self.status, "headers": self.headers})
        await send(_body(self.body, more))


def _whole(response: Response, media_type: str, body: bytes, compression: Compression | None) -> _Whole:
    headers = response.headers
    if compression and len(body) >= codings.SMALLEST_BYTES:
        headers = [*headers, *_coding_headers(compressor := compression.compressor_for(body, is_whole=True))]
        body = compressor.compress(body, is_last=True) if compressor else body
    if media_type.startswith("text/") and "charset=" not in media_type.lower():
        media_type += "; charset=utf-8"
    defaults = [(b"content-type", media_type.encode("latin-1"))]
    if response.status not in (204, 304) and ("Transfer-Encoding", "chunked") not in headers:
        defaults.append((b"content-length", b"%d" % len(body)))
    if headers:
        # The route's own replace the defaults. A length that it states stays, as for HEAD.
        own = dict(encoded := _encoded(headers))
        defaults = [header for header in defaults if header[0] not in own] + encoded
    return _Whole(response.status, defaults, body)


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
        await self._reply(scope, receive, send, more=True)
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
    _is_cut: bool = False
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
        headers = [("Content-Type", self._stream.media_type), *response.headers, *_coding_headers(self._compressor)]
        await send({"type": "http.response.start", "status": response.status, "headers": _encoded(headers)})
        # Leaving before the last chunk makes the server drop the connection, which is how we report a failure.
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(self._watch_producer, tasks.cancel_scope)
            with logging_errors():
                while chunks or not (self._ended or self._is_cut):
                    while chunks:
                        size, began = len(chunks[0]), time.monotonic()
                        await send(_body(chunks.pop(0), more=True))
                        if self._compressor:
                            self._compressor.note_sent(size, time.monotonic() - began)
                    if not (self._ended or self._is_cut):
                        chunks = [await call_on(self._threads, self._next)]
                if self._ended:
                    await send(_body(b"", more=False))
            tasks.cancel_scope.cancel()

    def _start(self) -> ASGIApp | list[bytes]:
        """The whole reply if it is short or has failed. Else its first chunks."""
        try:
            body = b"".join(self._take(_HELD_BACK))
        except Exception as error:
            return self._on_failure(error)
        if self._ended:
            whole = _whole(self._response, self._stream.media_type, body, self._compression)
            # The size once decompressed. Unlike Content-Length, no proxy computes it anew over a body that was cut.
            whole.headers.append((b"gds-length", b"%d" % len(body)))
            return whole
        self._compressor = self._compression.compressor_for(body, is_whole=False) if self._compression else None
        if self._compressor:
            body = self._compressor.compress(body, is_last=False)
        return [body[at : at + MEGABYTE] for at in range(0, len(body), MEGABYTE)]

    def _next(self) -> bytes:
        try:
            data = b"".join(self._take(_SMALLEST_WRITE))
        except Exception as error:
            if not self._response.cut_mark:
                raise
            data, self._is_cut = self._response.cut_mark(to_public_error(error)), True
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
        sending.deadline = anyio.current_time() + (_LINGER_SECONDS if self._response.cut_mark else 0)

    def _abandon_unless_ended(self) -> None:
        if not self._ended:
            self._stream.abandon()


def _body(chunk: bytes, more: bool) -> Message:
    return {"type": "http.response.body", "body": chunk, "more_body": more}
