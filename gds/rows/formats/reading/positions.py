"""Remembers where in its file each row was, for messages."""

import zlib
from array import array
from bisect import bisect_right
from collections.abc import Callable, Sequence
from functools import reduce
from itertools import pairwise

import pyarrow as pa
import pyarrow.compute as pc

from gds.rows import utf8


def line_starts(texts: Sequence[pa.Array], rows: int, line: int) -> Sequence[int]:
    """The lines that rows start on from `line`, and then the line after them, given their values with line feeds."""
    feeds = [
        pc.subtract(pc.binary_length(text), pc.binary_length(pc.replace_substring(text, "\n", ""))).fill_null(0)
        for text in texts
        if b"\n" in utf8(text)
    ]
    if not feeds:
        return range(line, line + rows + 1)
    return [line, *pc.cumulative_sum(reduce(pc.add, feeds, pa.scalar(1, pa.int64())), start=line).to_pylist()]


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
