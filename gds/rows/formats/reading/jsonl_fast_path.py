"""The fast path for JSON Lines that all have the same keys in the same order, and nothing nested.

Lines are cut where a key seems to start. A wrong cut leaves a part that is no value, so it cannot pass unseen.
"""

import json
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json

from gds.rows import Kind, loose, utf8
from gds.rows.batches import ColumnGroups, split_group
from gds.rows.formats.reading.batches import Block, cut_at
from gds.rows.formats.reading.jsonl_values import PIECE_BYTES, number_cell
from gds.rows.formats.reading.normalization import PLAIN_NUMBER
from gds.rows.formats.reading.patterns import all_match, mismatches
from gds.rows.formats.vectorized import NULL, concatenate, fill_null, scalar, strings

_NUMBER = r"-?(0|[1-9]\d*)(\.\d+)?([eE][-+]?\d+)?"
_WORDS, _BOOLEANS = strings(["true", "false", "null"]), strings(["t", "f", None])
_KINDS_OF_WORDS, _KINDS_OF_NUMBERS = strings([Kind.BOOLEAN, Kind.BOOLEAN, None]), strings([Kind.DECIMAL, Kind.BIGINT])
_ONE_STRING = pyarrow.json.ParseOptions(pa.schema([("", pa.string())]), unexpected_field_behavior="error")
_QUOTE = ord('"')


def read(data: bytes, rows: int, keys: Sequence[str], null_text: str | None) -> Block | None:
    """A column for each key, or None if the parser must judge. Each of the rows has its line end."""
    if not (bounds := _bounds(data, rows, keys)):
        return None
    each, (starts, ends) = np.frombuffer(data, np.uint8), bounds
    firsts = each[starts]
    is_string, is_word = firsts == _QUOTE, firsts >= ord("a")
    if (is_string & ((each[ends - 1] != _QUOTE) | (ends - starts < 2))).any():
        return None
    parts = _cut(data, starts + is_string, ends - is_string)
    places = np.arange(1, 2 * starts.size, 2, dtype=np.int32).reshape(starts.shape)
    columns: dict[int, pa.Array] = {}
    # Any value may be of any type, but a group of one type takes the least work.
    for group in ColumnGroups(zip(is_string.any(0), is_word.all(0), strict=True)).groups:
        these = (array.T[group].ravel() for array in (places, is_string, is_word))
        try:
            columns |= split_group(_cells(parts, *these, null_text=null_text), group)
        except ValueError:
            return None
    return [columns[index] for index in range(len(keys))]


def _bounds(data: bytes, rows: int, keys: Sequence[str]) -> tuple[np.ndarray, np.ndarray] | None:
    """Where the values start and end, by row and key, if all that lies between them is as it must be."""
    names = [json.dumps(key, ensure_ascii=False).encode() for key in keys]
    gap = b" " * data.startswith(b"{%b: " % names[0])
    line_end = b"\r\n" if data.endswith(b"\r\n") else b"\n"
    openings = [b"%b%b:%b" % (b"," + gap if at else b"{", name, gap) for at, name in enumerate(names)]
    each, step = np.frombuffer(data, np.uint8), 1 + len(gap)
    is_cut = each == ord("\n")
    is_before_key = (each[:-step] == ord(",")) & (each[step:] == _QUOTE)
    is_cut[:-step] |= is_before_key & (each[1:-1] == ord(gap)) if gap else is_before_key
    if np.count_nonzero(is_cut) != rows * len(keys) or np.count_nonzero(each < ord(" ")) != rows * len(line_end):
        return None
    cuts = np.flatnonzero(is_cut)
    starts, ends = np.roll(cuts, 1).reshape(rows, -1), cuts.reshape(rows, -1)
    starts[:, 0] += 1
    starts[0, 0] = 0
    if (ends[:, -1] - starts[:, 0]).max() > PIECE_BYTES:
        return None
    starts += list(map(len, openings))
    ends[:, -1] -= len(line_end)
    if (ends <= starts).any():
        return None
    between = _cut(data, starts, ends).take(np.arange(0, 2 * starts.size + 1, 2))
    return (starts, ends) if utf8(between) == b"".join([*openings, b"}", line_end]) * rows else None


def _cut(data: bytes, starts: np.ndarray, ends: np.ndarray) -> pa.Array:
    """The data in parts, with no copy. Those with odd indexes lie between a start and its end."""
    offsets = np.empty(2 * starts.size + 2, np.int32)
    offsets[0], offsets[1:-1:2], offsets[2::2], offsets[-1] = 0, starts.ravel(), ends.ravel(), len(data)
    return cut_at(data, offsets)


def _cells(
    parts: pa.Array, places: np.ndarray, is_string: np.ndarray, is_word: np.ndarray, *, null_text: str | None
) -> pa.Array:
    """Raises ValueError for a part that is no value."""

    def only(is_it: np.ndarray) -> pa.Array:
        return parts.take(pa.array(places, mask=None if is_it.all() else ~is_it))

    found = []
    if is_string.any():
        found.append((_strings(only(is_string), null_text), pa.nulls(len(places), pa.string())))
    if is_word.any():
        found.append(_words(only(is_word)))
    if (is_number := ~(is_string | is_word)).any():
        found.append(_numbers(only(is_number)))
    return loose(*map(_merged, zip(*found, strict=True)))


def _merged(arrays: Sequence[pa.Array]) -> pa.Array:
    filled = [array for array in arrays if array.null_count < len(array)] or arrays[:1]
    return pc.coalesce(*filled) if len(filled) > 1 else filled[0]


def _strings(text: pa.Array, null_text: str | None) -> pa.Array:
    if b"\\" in (data := utf8(text)) or b'"' in data:
        text = _unescaped(text)
    return text if null_text is None else pc.if_else(pc.equal(text, scalar(null_text)), NULL, text)


def _unescaped(text: pa.Array) -> pa.Array:
    """Arrow parses each as a line of its own. A bare quote gives it a second key or a second row, or is no JSON."""
    lines = utf8(fill_null(concatenate(['{"":"', text, '"}\n']), "{}\n"))
    reading = pyarrow.json.ReadOptions(use_threads=False, block_size=len(lines) + 1)
    parsed = pyarrow.json.read_json(pa.BufferReader(lines), reading, _ONE_STRING)[0].chunk(0)
    # Half a surrogate pair is not UTF-8.
    parsed.validate(full=True)
    if len(parsed) != len(text):
        raise ValueError
    return parsed


def _words(text: pa.Array) -> tuple[pa.Array, pa.Array]:
    if (which := pc.index_in(text, _WORDS)).null_count > text.null_count:
        raise ValueError
    return _BOOLEANS.take(which), _KINDS_OF_WORDS.take(which)


def _numbers(text: pa.Array) -> tuple[pa.Array, pa.Array]:
    kinds = _KINDS_OF_NUMBERS.take(pc.ascii_is_decimal(pc.ascii_ltrim(text, "-")).cast(pa.int8()))
    if not (is_odd := mismatches(text, PLAIN_NUMBER).fill_null(False)).true_count:
        return text, kinds
    if not all_match(odd := text.filter(is_odd), _NUMBER):
        raise ValueError
    odd_text, odd_kinds = map(strings, zip(*map(number_cell, odd.to_pylist()), strict=True))
    return pc.replace_with_mask(text, is_odd, odd_text), pc.replace_with_mask(kinds, is_odd, odd_kinds)
