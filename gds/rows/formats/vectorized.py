"""Builds a text format's lines a column at a time, in Arrow."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import lru_cache
from typing import TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gds.rows import utf8
from gds.rows.formats.long_values import replace_each

# The same text on every row, or an array with one for each.
Piece: TypeAlias = str | pa.Array

NULL = pa.scalar(None, pa.string())

# The control characters, but for tab and line feed.
_RARE = [*range(9), *range(11, 32)]
_WORTH_VECTORS = 1 << 17


@lru_cache(maxsize=4096)
def scalar(text: str) -> pa.Scalar:
    return pa.scalar(text, pa.string())


class SpecialCharacters:
    """A quick search for which of some bytes a column holds, so that most columns need no escaping at all."""

    def __init__(self, characters: Iterable[str]) -> None:
        self._all = set(map(ord, characters))
        self._usual = self._all - set(_RARE)
        self._others = bytes(set(range(256)) - self._all)

    def within(self, data: bytes) -> set[str]:
        if len(data) < _WORTH_VECTORS:
            return set(map(chr, set(data.translate(None, self._others))))
        # A search for one byte is thirty times as quick as a look at each.
        sought = self._all if self._all != self._usual and _holds_rare(data) else self._usual
        return {chr(byte) for byte in sought if byte in data}


def _holds_rare(data: bytes) -> bool:
    each = np.frombuffer(data, np.uint8)
    # The subtraction wraps, and so takes tabs and line feeds out of sight.
    return bool((least := each.min()) < 9 or (least < 32 and (each - 11).min() < 32 - 11))


def concatenate(pieces: Sequence[Piece]) -> pa.Array:
    """The pieces joined on each row; NULL where any of them is."""
    merged: list[Piece] = []
    for piece in pieces:
        if isinstance(piece, str) and merged and isinstance(merged[-1], str):
            merged[-1] += piece
        else:
            merged.append(piece)
    parts = [scalar(piece) if isinstance(piece, str) else piece for piece in merged]
    return pc.binary_join_element_wise(*parts, scalar(""))


def joined(arrays: Sequence[pa.Array], separator: str, before: str, after: str, null: str) -> bytes:
    """The UTF-8 of `concatenate` with the separator between the arrays, and `null` for NULL, in half the time."""
    # What lies between two rows goes in front of the first column, which is most often a short key.
    first, end = _joined([scalar(after + before), arrays[0]], "", null), after.encode()
    lines = _joined([first, *arrays[1:]], separator, null) if arrays[1:] else first
    _, offsets, data = lines.buffers()
    size = np.frombuffer(offsets, np.int32)[len(lines)]
    return b"".join([memoryview(data)[len(end) : size], end]) if size else b""


def _joined(parts: Sequence[pa.Array | pa.Scalar], separator: str, null: str) -> pa.Array:
    return pc.binary_join_element_wise(*parts, scalar(separator), options=pc.JoinOptions("replace", null))


def replace_characters(text: pa.Array, escapes: Mapping[str, str]) -> pa.Array:
    """Each character replaced in turn, in text that holds no NUL. Python searches faster than Arrow."""
    if len(escapes) < 2:
        return pc.replace_substring(text, *next(iter(escapes.items()))) if escapes else text
    data = replace_each(utf8(_joined([text, scalar("")], "\0", "")), escapes)
    ends = pa.py_buffer(np.array([0, len(data) - 1], np.int32))
    whole = pa.Array.from_buffers(pa.string(), 1, [None, ends, pa.py_buffer(data)])
    # The bitmap of a slice would not start at its first value.
    nulls = pc.invert(text.is_null()).buffers()[1] if text.null_count else None
    return pa.Array.from_buffers(pa.string(), len(text), [nulls, *pc.split_pattern(whole, "\0").values.buffers()[1:]])


def fill_null(text: pa.Array, null: str) -> pa.Array:
    return pc.coalesce(text, scalar(null)) if text.null_count else text


def strings(values: Iterable[str | None]) -> pa.Array:
    return pa.array(values, pa.string())


def replace_where(text: pa.Array, mask: pa.Array, replacement: Callable[[str], str | None]) -> pa.Array:
    """The text, with each value that `mask` marks put through `replacement`, which sees equal ones once."""
    if not pc.any(mask).as_py():
        return text
    mask = mask.fill_null(False)
    distinct = text.filter(mask).dictionary_encode()
    replacements = strings(map(replacement, distinct.dictionary.to_pylist()))
    return pc.replace_with_mask(text, mask, replacements.take(distinct.indices))
