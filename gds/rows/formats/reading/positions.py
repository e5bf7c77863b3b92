"""Remembers where in its file each row was, for messages."""

import zlib
from array import array
from bisect import bisect_right
from collections.abc import Callable, Sequence
from itertools import pairwise

import numpy as np
import pyarrow as pa

from gds.rows import BATCH_BYTES, utf8
from gds.rows.formats.reading.patterns import value_ends

_WORTH_VECTORS = 1 << 14


def count_byte(data: bytes, byte: bytes) -> int:
    """As `data.count`, and six times as quick on a batch."""
    if len(data) < _WORTH_VECTORS:
        return data.count(byte)
    each, starts = np.frombuffer(data, np.uint8), range(0, len(data), BATCH_BYTES)
    return sum(int(np.count_nonzero(each[start : start + BATCH_BYTES] == byte[0])) for start in starts)


def line_starts(texts: Sequence[pa.Array], rows: int, line: int) -> Sequence[int]:
    """The lines that rows start on from `line`, and then the line after them, given their values with line feeds."""
    feeds = [_feeds_before(text, data) for text in texts if b"\n" in (data := utf8(text))]
    if not feeds:
        return range(line, line + rows + 1)
    return list(sum(feeds, np.arange(line, line + rows + 1)).tolist())


def _feeds_before(text: pa.Array, data: bytes) -> np.ndarray:
    """The count of line feeds before each value, and then in all. A batch at a time, since a value may be all feeds."""
    each, ends = np.frombuffer(data, np.uint8), value_ends(text)
    counts = np.zeros(len(ends), np.int64)
    for start in range(0, len(data), BATCH_BYTES):
        counts += np.flatnonzero(each[start : start + BATCH_BYTES] == ord("\n")).searchsorted(ends - ends[0] - start)
    return counts


class RowPositions:
    """The line on which each row of a file starts. Called with a row's index, it names the row for a message."""

    def __init__(self, name: Callable[[int, int], str] = "Row {} (line {})".format) -> None:
        """`name` takes the numbers of a row and of its line."""
        self.rows = 0
        self._name = name
        # For each batch: its first row, that row's line, and the packed steps to the next lines unless all are 1.
        self._batches: list[tuple[int, int, bytes | None]] = []

    def add(self, lines: Sequence[int]) -> None:
        """The next rows start on these lines."""
        if not lines:
            return
        steps = None
        if not isinstance(lines, range):
            steps = zlib.compress(array("q", [after - before for before, after in pairwise(lines)]), 1)
        self._batches.append((self.rows, lines[0], steps))
        self.rows += len(lines)

    def __call__(self, index: int) -> str:
        if not 0 <= index < self.rows:
            return f"Row {index + 1}"
        first, line, steps = self._batches[bisect_right(self._batches, index, key=lambda batch: batch[0]) - 1]
        offset = index - first if steps is None else sum(array("q", zlib.decompress(steps))[: index - first])
        return self._name(index + 1, line + offset)
