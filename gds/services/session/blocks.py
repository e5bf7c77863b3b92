"""A stream as numbered blocks over SOAP, for stubs that hold a whole reply in memory."""

import re
import threading
from collections import deque
from collections.abc import Iterable, Iterator
from itertools import islice

import pybase64
from lxml import etree

from gds.core.settings import MEGABYTE
from gds.errors import BadMessage, GdsError, ServerUnavailable
from gds.markup import GDS, Element, element

# In base64 a block stays far below the 10 MB of text that zeep accepts in one element.
_BLOCK_BYTES = MEGABYTE
_MAX_BLOCKS_AT_ONCE = 16


def whole_number(name: str, text: str | None, least: int = 0) -> int:
    """A count or a position, as a call gives it."""
    found = re.fullmatch(r"\+?0*([0-9]{1,19})", text := (text or "").strip())
    if not found or int(found[1]) < least:
        raise BadMessage(f"{name} must be a whole number from {least}, not '{text}'.")
    return int(found[1])


def elements(chunks: Iterator[bytes]) -> Iterator[bytes]:
    """A `block` element for each block, and then, only if the stream is whole, an `end` element."""
    waiting, count, size = bytearray(), 0, 0
    for chunk in chunks:
        waiting += chunk
        size += len(chunk)
        while len(waiting) > _BLOCK_BYTES:
            yield _block(count := count + 1, waiting[:_BLOCK_BYTES])
            del waiting[:_BLOCK_BYTES]
    last = _block(count := count + 1, waiting) if waiting else b""
    yield last + b'<end blocks="%d" bytes="%d"/>' % (count, size)


def _block(number: int, data: bytearray) -> bytes:
    return b'<block number="%d">%b</block>' % (number, pybase64.b64encode(data))


def reply(operation: str, content: Iterable[bytes]) -> Iterator[bytes]:
    yield f'<{operation}Response xmlns="{GDS}">'.encode()
    yield from content
    yield f"</{operation}Response>".encode()


def get_rows(offset: int, count: int, row_output: str, *, lossless: bool) -> Element:
    """The request for a page of a kept result, whose reply is in blocks."""
    arguments = {"offset": offset, "count": count, "format": row_output, "lossless": str(lossless).lower()}
    return element(GDS("getRows"), *(element(GDS(name), str(value)) for name, value in arguments.items()))


def content_of(reply: Iterator[bytes]) -> Iterator[bytes]:
    """The bytes of a reply's blocks, one at a time, since a page of long values can be very large."""
    parser, is_whole = etree.XMLPullParser(tag=(GDS("block"), GDS("end")), huge_tree=True), False
    for chunk in reply:
        parser.feed(chunk)
        for _, node in parser.read_events():
            assert isinstance(node, Element)
            is_whole = node.tag == GDS("end")
            yield pybase64.b64decode(node.text or "")
            node.clear()
    if not is_whole:
        raise ServerUnavailable("The server that holds the rows does not answer.", hint="Try again.")


class BlockStream:
    """A stream that is read in blocks. Each is kept until a later one is asked for, in case its reply is lost."""

    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._source = elements(chunks)
        self._kept: deque[bytes] = deque()
        self._first_kept = 1
        self._failure: GdsError | None = None
        self._lock = threading.Lock()

    def take(self, first: int, count: int) -> list[bytes]:
        """At most `count` blocks from the one numbered `first`. The last block of the stream brings the end."""
        count = min(count, _MAX_BLOCKS_AT_ONCE)
        with self._lock:
            if self._failure:
                raise self._failure.at()
            is_over = bool(self._kept) and self._kept[-1].endswith(b"/>")
            latest = self._first_kept + len(self._kept) - is_over
            if not self._first_kept <= first <= latest:
                raise BadMessage(
                    f"Block {first} is not to be had: ask for one from {self._first_kept} to {latest}.",
                    hint="Ask for blocks in order, until a reply has an `end`.",
                )
            while self._first_kept < first:
                self._kept.popleft()
                self._first_kept += 1
            try:
                self._kept.extend(islice(self._source, max(count - len(self._kept), 0)))
            except GdsError as error:
                self._failure = error
                raise
            return list(islice(self._kept, count))
