"""Work on long text a piece at a time. That bounds the memory of its copies, and lets other threads run."""

import base64
import binascii
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import TypeAlias

import pyarrow as pa

from gds.errors import LimitExceeded
from gds.rows import BATCH_BYTES, LARGEST_ROW_BYTES, Kind, text_and_strays, too_large
from gds.rows.formats.base import ReadContext

LONG_ROW_BYTES = 8 << 20
PIECE_BYTES = 1 << 18

# The UTF-8 of each value, or None for NULL, and its kind where that is not its column's.
LongRow: TypeAlias = list[tuple[memoryview | None, Kind | None]]


def character_start(data: bytes | memoryview, at: int) -> int:
    """Where UTF-8 can be cut, at that place or just before it."""
    if at >= len(data):
        return len(data)
    while data[at] & 0xC0 == 0x80:
        at -= 1
    return at


def end_of(pattern: re.Pattern[bytes], data: bytes | bytearray, start: int, stop: int) -> int:
    """The end of the match at `start` that lies before `stop`. Without one, `start`."""
    return found.end() if (found := pattern.match(data, start, stop)) else start


def check_row_size(size: int, context: ReadContext) -> None:
    """For a decoder that holds so much of one row."""
    if size > LARGEST_ROW_BYTES:
        raise too_large()
    if size > LONG_ROW_BYTES:
        context.reserve_memory()


def unpacks_too_far(megabytes: int) -> LimitExceeded:
    return LimitExceeded(f"The input unpacks to more than {megabytes} MB (limits.decompressed_megabytes).")


def split_long_rows(batch: pa.RecordBatch) -> Iterator[pa.RecordBatch | LongRow]:
    """The rows in their order, with each long one by itself, for an encoder to write in pieces."""
    if batch.get_total_buffer_size() <= LONG_ROW_BYTES or batch.nbytes <= LONG_ROW_BYTES:
        yield batch
    elif len(batch) > 1:
        yield from split_long_rows(batch.slice(0, len(batch) // 2))
        yield from split_long_rows(batch.slice(len(batch) // 2))
    else:
        values = map(text_and_strays, batch.columns)
        yield [(_only_value(text), None if strays is None else Kind(strays[0].as_py())) for text, strays in values]


def _only_value(text: pa.Array) -> memoryview | None:
    return None if text.null_count else memoryview(text[0].as_buffer()).cast("B")


def pieces(data: memoryview) -> Iterator[bytes]:
    """Of UTF-8, each with whole characters."""
    start = 0
    while start < len(data):
        yield bytes(data[start : (start := character_start(data, start + PIECE_BYTES))])


def byte_pieces(spelled: memoryview) -> Iterator[bytes]:
    """Of the bytes that a binary value spells."""
    for start in range(2, len(spelled), 2 * PIECE_BYTES):
        yield binascii.unhexlify(spelled[start : start + 2 * PIECE_BYTES])


def as_base64(parts: Iterable[bytes]) -> Iterator[bytes]:
    rest = b""
    for part in parts:
        data = rest + part
        whole = len(data) - len(data) % 3
        yield base64.b64encode(data[:whole])
        rest = data[whole:]
    yield base64.b64encode(rest)


def replace_each(data: bytes, escapes: Mapping[str, str]) -> bytes:
    for character, escape in escapes.items():
        data = data.replace(character.encode(), escape.encode())
    return data


def rechunk(parts: Iterable[bytes]) -> Iterator[bytes]:
    """The same bytes in chunks of about a batch."""
    chunk = bytearray()
    for part in parts:
        chunk += part
        if len(chunk) >= BATCH_BYTES:
            yield bytes(chunk)
            chunk.clear()
    if chunk:
        yield bytes(chunk)
