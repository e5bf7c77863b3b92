"""Receives SOAP messages within the limits of size and time, and of the memory that all of them take together."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import anyio
from starlette.requests import Request

from gds import markup
from gds.container.access.caller import Caller
from gds.container.calls.decompression import Decompressor
from gds.core.limits.memory import COPIES, FREE_BYTES, NODE_BYTES, MemoryBudget
from gds.core.settings import MEGABYTE
from gds.errors import LimitExceeded, TimeLimitExceeded
from gds.markup import Element
from gds.server.streaming import on_a_thread

Identify = Callable[[Element | None], Caller]

# In other encodings, we cannot count tags, attributes and references by their bytes.
_PLAIN_ENCODING = re.compile(r"utf-?(8|16|32).*|(us-)?ascii|iso-8859-\d+|latin-?1|(windows-|cp)125\d", re.IGNORECASE)
_HEAD_BYTES = 1 << 16


class Message:
    def __init__(self, memory: MemoryBudget, charset: str | None, identify: Identify) -> None:
        self._memory = memory
        self._limits = memory.shares.limits
        self._charset = charset
        self._identify = identify
        self._content = bytearray()
        self._weight = self._taken = 0
        self._sender: Caller | None = None
        self._has_plain_encoding = True

    @contextmanager
    def held(self) -> Iterator[None]:
        try:
            yield
        finally:
            if self._sender:
                self._memory.give_back(self._sender.name, self._taken)

    async def receive(self, request: Request) -> bytes:
        unpacker = Decompressor(request.headers)
        self._check_size(int(request.headers.get("Content-Length", 0)))
        seconds, size = self._limits.message_seconds, 0
        with anyio.move_on_after(seconds) as in_time:
            async for chunk in request.stream():
                self._check_size(size := size + len(chunk))
                if unpacker.is_plain:
                    await self._add(chunk)
                    continue
                parts = unpacker.feed(chunk)
                while plain := await on_a_thread(next, parts, b""):
                    await self._add(plain)
            unpacker.end()
        if in_time.cancelled_caught:
            raise TimeLimitExceeded(f"The message took more than {seconds:g} s to arrive (limits.message_seconds).")
        content, self._content = self._content, bytearray()
        return bytes(content)

    async def _add(self, chunk: bytes) -> None:
        self._content += chunk
        self._check_size(len(self._content))
        self._weight += COPIES * len(chunk) + NODE_BYTES * sum(map(chunk.count, b"<=&"))
        if self._weight > FREE_BYTES:
            self._sender = self._sender or await on_a_thread(self._find_sender)
            weight = self._weight if self._has_plain_encoding else len(self._content) * NODE_BYTES // 4
            self._memory.take(self._sender.name, weight - self._taken)
            self._taken = weight

    def _find_sender(self) -> Caller:
        """A token in a SOAP header comes near the start."""
        start, encoding = markup.parse_start(bytes(self._content[:_HEAD_BYTES]), self._charset)
        self._has_plain_encoding = bool(_PLAIN_ENCODING.fullmatch(encoding))
        return self._identify(start)

    def _check_size(self, size: int) -> None:
        if size > (megabytes := self._limits.message_megabytes) * MEGABYTE:
            raise LimitExceeded(f"The message is larger than {megabytes} MB (limits.message_megabytes).")
