"""Reads a request's body: whole, within the limits on messages, or streamed at its consumer's pace."""

import asyncio
import re
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Self

import anyio
from starlette.requests import ClientDisconnect

from gds import markup
from gds.container.access.caller import Caller
from gds.container.calls.decompression import Decompressor
from gds.core.limits.memory import COPIES, FREE_BYTES, NODE_BYTES, MemoryBudget
from gds.core.settings import MEGABYTE, Limits
from gds.core.threads import ThreadPool
from gds.errors import BadMessage, CallerGone, LimitExceeded, TimeLimitExceeded
from gds.server.calling import call_on
from gds.server.connections import HAS_ARRIVED
from gds.server.routes import Request

# In other encodings, we cannot count tags, attributes and references by their bytes.
_PLAIN_ENCODING = re.compile(r"utf-?(8|16|32).*|(us-)?ascii|iso-8859-\d+|latin-?1|(windows-|cp)125\d", re.IGNORECASE)
_HEAD_BYTES = 1 << 16
_POLL_SECONDS = 0.25


class WholeBodyReader:
    """A reader of one message, whose estimated memory counts against its sender until the `with` block ends."""

    def __init__(self, request: Request, memory: MemoryBudget, threads: ThreadPool) -> None:
        self._request = request
        self._memory, self._threads = memory, threads
        self._limits = memory.quotas.limits
        self._content = bytearray()
        self._weight = self._taken = 0
        self._sender: Caller | None = None
        self._has_plain_encoding = True

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._sender:
            self._memory.release(self._sender.name, self._taken)

    async def read(self) -> bytes:
        request = self._request
        decompressor = Decompressor(request.headers)
        self._check_size(int(request.headers.get("Content-Length", 0)))
        if request.http.scope.get(HAS_ARRIVED):
            await self._read_to_end(decompressor)
        else:
            with anyio.move_on_after(seconds := self._limits.message_seconds) as in_time:
                await self._read_to_end(decompressor)
            if in_time.cancelled_caught:
                raise TimeLimitExceeded(f"The message took more than {seconds:g} s to arrive (limits.message_seconds).")
        content, self._content = self._content, bytearray()
        return bytes(content)

    async def _read_to_end(self, decompressor: Decompressor) -> None:
        size, has_more = 0, True
        while has_more:
            if (message := await self._request.http.receive())["type"] == "http.disconnect":
                raise ClientDisconnect
            chunk, has_more = message.get("body", b""), message.get("more_body", False)
            self._check_size(size := size + len(chunk))
            if decompressor.is_plain:
                await self._add(chunk)
                continue
            parts = decompressor.feed(chunk)
            while plain := await call_on(self._threads, partial(next, parts, b"")):
                await self._add(plain)
        decompressor.end()

    async def _add(self, chunk: bytes) -> None:
        self._content += chunk
        self._check_size(len(self._content))
        self._weight += COPIES * len(chunk) + NODE_BYTES * sum(map(chunk.count, b"<=&"))
        if self._weight > FREE_BYTES:
            self._sender = self._sender or await call_on(self._threads, self._find_sender)
            weight = self._weight if self._has_plain_encoding else len(self._content) * NODE_BYTES // 4
            self._memory.take(self._sender.name, weight - self._taken)
            self._taken = weight

    def _find_sender(self) -> Caller:
        """A token in a SOAP header comes near the start."""
        start, encoding = markup.parse_start(bytes(self._content[:_HEAD_BYTES]), self._request.charset)
        self._has_plain_encoding = bool(_PLAIN_ENCODING.fullmatch(encoding))
        return self._request.identify(start)

    def _check_size(self, size: int) -> None:
        if size > (megabytes := self._limits.message_megabytes) * MEGABYTE:
            raise LimitExceeded(f"The message is larger than {megabytes} MB (limits.message_megabytes).")


class StreamedBodyReader:
    """A body that a route's thread pulls from the event loop, until the `with` block ends."""

    def __init__(self, request: Request, limits: Limits) -> None:
        self._http = request.http
        self._idle_seconds = limits.idle_seconds
        self._loop = asyncio.get_running_loop()
        self._has_more = self._is_open = True
        # A route's CallerGone does not show this: it may be about the other end of the sender's request.
        self.has_disconnected = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._is_open = False

    def chunks(self, on_silence: Callable[[], None] | None) -> Iterator[bytes]:
        headers = self._http.headers
        decompressor = Decompressor(headers)
        if "Content-Length" not in headers and "Transfer-Encoding" not in headers:
            # HTTP reads that as an empty body, whatever follows the headers.
            raise BadMessage(f"A {self._http.method} needs a Content-Length, or the Transfer-Encoding chunked.")
        return decompressor.whole(self._raw_chunks(on_silence))

    def _raw_chunks(self, on_silence: Callable[[], None] | None) -> Iterator[bytes]:
        silent_since = time.monotonic()
        while self._has_more:
            if not self._is_open:
                raise RuntimeError("A route must read the request's body before `answer` returns.")
            if chunk := asyncio.run_coroutine_threadsafe(self._receive(), self._loop).result():
                yield chunk
                silent_since = time.monotonic()
            elif not self._has_more:
                return
            elif on_silence:
                on_silence()
            elif time.monotonic() - silent_since > (seconds := self._idle_seconds):
                raise TimeLimitExceeded(f"The caller sent nothing for {seconds:g} s (limits.idle_seconds).")

    async def _receive(self) -> bytes:
        """Up to about a megabyte, because a hand-over between threads costs more than a socket's worth of bytes."""
        parts: list[bytes] = []
        size = 0
        with anyio.move_on_after(_POLL_SECONDS):
            while self._has_more and size < MEGABYTE:
                if (message := await self._http.receive())["type"] == "http.disconnect":
                    self.has_disconnected = True
                    raise CallerGone("The caller went before it had sent the whole body.")
                parts.append(message.get("body", b""))
                size, self._has_more = size + len(parts[-1]), message.get("more_body", False)
        return b"".join(parts)
