"""Work on long text a piece at a time. That bounds the memory of its copies, and lets other threads run."""

import re

from gds.formats.base import Reading
from gds.rows import LARGEST_ROW_BYTES, too_large

LONG_ROW_BYTES = 8 << 20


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


def check_row_size(size: int, reading: Reading) -> None:
    """For a decoder that holds so much of one row."""
    if size > LARGEST_ROW_BYTES:
        raise too_large()
    if size > LONG_ROW_BYTES:
        reading.reserve_memory()
