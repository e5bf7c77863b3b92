"""Splits rows of MariaDB's binary protocol into columns of bytes.

A row is a zero, a map of its NULLs from the third bit on, and then its other values. A value has the fixed width of its
type, or else starts with its length. Here a column's width is 0 if it is not fixed.
"""

from collections.abc import Sequence
from functools import cache

import pyarrow as pa
import pyarrow.compute as pc

# A first byte over this one says how many bytes of length follow.
_LONGEST_SHORT = 251
_DIGITS = {252: 2, 253: 3, 254: 8}


def row_by_row(rows: Sequence[bytes], widths: Sequence[int]) -> list[pa.Array]:
    """The plain path, and the quicker one for few rows."""
    layout = [(4 << index, width) for index, width in enumerate(widths)]
    start = _first_value(widths)
    values: list[bytes | None] = []
    for row in rows:
        nulls, at = int.from_bytes(row[1:start], "little"), start
        for bit, length in layout:
            if nulls & bit:
                values.append(None)
                continue
            if not length:
                length = row[at]
                at += 1
                if length > _LONGEST_SHORT:
                    digits = _DIGITS[length]
                    length = int.from_bytes(row[at : at + digits], "little")
                    at += digits
            values.append(row[at : (at := at + length)])
    return [pa.array(values[index :: len(widths)], pa.binary(width or -1)) for index, width in enumerate(widths)]


def all_at_once(rows: Sequence[bytes], widths: Sequence[int]) -> list[pa.Array]:
    """Keeps an offset in every row, and moves them all on by a column at a time."""
    block = _Block(rows)
    at = pc.add(block.starts, _number(_first_value(widths)))
    columns = []
    for bit, width in enumerate(widths, 2):
        nulls = block.nulls(bit)
        if width:
            start, length = at, _number(width) if nulls is None else pc.if_else(nulls, _number(0), _number(width))
        else:
            start, length = block.counted(at, nulls)
        at = pc.add(start, length)
        values = block.between(start, at, nulls)
        columns.append(values.cast(pa.binary(width)) if width else values)
    return columns


class _Block:
    """Rows, end to end."""

    def __init__(self, rows: Sequence[bytes]) -> None:
        _, offsets, self._data = pa.array(rows, pa.binary()).buffers()
        self._bytes = pa.Array.from_buffers(pa.uint8(), self._data.size, [None, self._data])
        self.starts = pa.Array.from_buffers(pa.int32(), len(rows), [None, offsets]).cast(pa.int64())
        self._evens = pa.arange(0, 2 * len(rows), 2)
        self._maps: dict[int, tuple[pa.Array, list[int]]] = {}

    def nulls(self, bit: int) -> pa.Array | None:
        """Which rows have this bit set in their map of NULLs, if any has."""
        offset, mask = 1 + bit // 8, 1 << bit % 8
        if offset not in self._maps:
            found = self._bytes.take(pc.add(self.starts, _number(offset)))
            self._maps[offset] = found, found.unique().to_pylist()
        found, distinct = self._maps[offset]
        return pc.bit_wise_and(found, _number(mask)).cast(pa.bool_()) if any(byte & mask for byte in distinct) else None

    def counted(self, at: pa.Array, nulls: pa.Array | None) -> tuple[pa.Array, pa.Array]:
        """The starts and the lengths of values that come after their lengths."""
        first = length = self._byte(at, nulls)
        start = pc.add(at, _number(1) if nulls is None else pc.invert(nulls).cast(pa.int64()))
        highest = pc.max(first).as_py()
        for mark, digits in _DIGITS.items():
            if mark > highest:
                break
            others = pc.not_equal(first, _number(mark))
            length = pc.if_else(others, length, _number(0))
            for digit in range(digits):
                length = pc.add(length, pc.shift_left(self._byte(start, others), _number(8 * digit)))
                start = pc.add(start, pc.invert(others).cast(pa.int64()))
        return start, length

    def between(self, starts: pa.Array, ends: pa.Array, nulls: pa.Array | None) -> pa.Array:
        # Read as 32-bit offsets, these make an array of the values and of the gaps between them, in turn.
        offsets = pc.add(starts, pc.multiply(ends, _number(1 << 32))).buffers()[1]
        with_gaps = pa.Array.from_buffers(pa.binary(), 2 * len(starts) - 1, [None, offsets, self._data])
        # A length that the server got wrong must not lead outside the rows.
        with_gaps.validate(full=True)
        return with_gaps.take(self._evens if nulls is None else pc.if_else(nulls, _number(None), self._evens))

    def _byte(self, at: pa.Array, skipped: pa.Array | None) -> pa.Array:
        """The byte at each offset, and 0 for each that is skipped."""
        # The first byte of a row is always 0.
        return self._bytes.take(at if skipped is None else pc.if_else(skipped, _number(0), at)).cast(pa.int64())


def _first_value(widths: Sequence[int]) -> int:
    return 1 + (len(widths) + 9) // 8


@cache
def _number(value: int | None) -> pa.Scalar:
    return pa.scalar(value, pa.int64())
