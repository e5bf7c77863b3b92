"""JSON Lines: one object a row."""

import base64
import json
import re
from collections.abc import Iterator, Sequence
from itertools import chain

import pyarrow as pa
import pyarrow.compute as pc

from gds.rows import (
    BATCH_BYTES,
    FLOATS,
    INTEGERS,
    NUMBERS,
    Column,
    Kind,
    Rows,
    bytes_of,
    distinct_names,
    each_value,
    text_and_strays,
    utf8,
)
from gds.rows.batches import SmallBatch, Value
from gds.rows.formats.base import Content, Format, WriteOptions
from gds.rows.formats.long_values import (
    LongRow,
    as_base64,
    byte_pieces,
    gathered,
    long_rows_apart,
    pieces,
    replace_each,
)
from gds.rows.formats.reading.jsonl import decode
from gds.rows.formats.vectorized import Piece, SpecialCharacters, concatenate, or_else, scalar, strings

_NOT_FINITE = ("NaN", "Infinity", "-Infinity")
# With these escaped too, a line survives a SOAP reply and readers that split at any Unicode line end.
_ALSO_ESCAPED = "\x85\u2028\u2029\ufffe\uffff"
_ESCAPES = {character: json.dumps(character)[1:-1] for character in ["\\", '"', *map(chr, range(32))]}
_ESCAPES |= {character: json.dumps(character)[1:-1] for character in _ALSO_ESCAPED}
_ESCAPED = re.compile(f"[{re.escape(''.join(_ESCAPES))}]")
_SPECIALS = SpecialCharacters(filter(str.isascii, _ESCAPES))


def encode(rows: Rows, _: WriteOptions) -> Iterator[bytes]:
    keys = [_value(name, Kind.TEXT) for name in distinct_names(rows.columns)]
    # Every line repeats the names, and SQLite names an expression by its whole text.
    step = max(1, 4 * BATCH_BYTES // sum(map(len, keys)))
    for whole in rows.batches:
        if isinstance(whole, SmallBatch):
            yield from (_line(keys, row) for row in whole.rows)
            continue
        for batch in (it for start in range(0, len(whole), step) for it in long_rows_apart(whole.slice(start, step))):
            if isinstance(batch, list):
                yield from gathered(_in_pieces(keys, rows.columns, batch))
                continue
            parts: list[Piece] = ["{"]
            for key, column, values in zip(keys, rows.columns, batch.columns, strict=True):
                parts += [f"{key}:", or_else(all_values(column, values), "null"), ","]
            parts[-1] = "}\n"
            yield utf8(concatenate(parts))


def _line(keys: list[str], row: Sequence[Value]) -> bytes:
    pairs = [f"{key}:{'null' if it[0] is None else _value(it[0], it[1])}" for key, it in zip(keys, row, strict=True)]
    return f"{{{','.join(pairs)}}}\n".encode()


def _in_pieces(keys: list[str], columns: Sequence[Column], row: LongRow) -> Iterator[bytes]:
    for index, (key, column, (data, stray)) in enumerate(zip(keys, columns, row, strict=True)):
        yield f"{',' if index else '{'}{key}:".encode()
        kind = stray or column.kind
        if data is None:
            yield b"null"
        elif kind is Kind.TEXT:
            yield from chain([b'"'], (replace_each(it, _ESCAPES) for it in pieces(data)), [b'"'])
        elif kind in (Kind.BINARY, Kind.UNDECODABLE):
            before, _, after = _value("\\x", kind).encode().partition(b'""')
            yield from chain([before, b'"'], as_base64(byte_pieces(data)), [b'"', after])
        else:
            yield _value(str(data, "utf-8"), kind).encode()
    yield b"}\n"


def all_values(column: Column, values: pa.Array) -> pa.Array:
    text, strays = text_and_strays(values)
    if strays is not None or column.kind is Kind.BINARY:
        return one_by_one(column, values)
    if column.kind in INTEGERS:
        return text
    if column.kind is Kind.BOOLEAN:
        return pc.if_else(pc.equal(text, scalar("t")), scalar("true"), scalar("false"))
    data = utf8(text)
    if column.kind in NUMBERS:
        if b"N" in data or b"I" in data:
            return one_by_one(column, values)
        return pc.replace_substring_regex(text, r"^(-?\d+)$", r"\1.0") if column.kind in FLOATS else text
    present = _SPECIALS.within(data)
    if not data.isascii():
        present |= {character for character in _ALSO_ESCAPED if character.encode() in data}
    for character in filter(present.__contains__, _ESCAPES):
        text = pc.replace_substring(text, character, _ESCAPES[character])
    return concatenate(['"', text, '"'])


def one_by_one(column: Column, values: pa.Array) -> pa.Array:
    """The plain path, which handles every value."""
    return strings(None if text is None else _value(text, kind) for text, kind in each_value(column, values))


def _value(text: str, kind: Kind) -> str:
    if kind in (Kind.BINARY, Kind.UNDECODABLE):
        note = ',"type":"text"' if kind is Kind.UNDECODABLE else ""
        return f'{{"base64":"{base64.b64encode(bytes_of(text)).decode()}"{note}}}'
    if kind is Kind.BOOLEAN:
        return "true" if text == "t" else "false"
    if kind in NUMBERS and text not in _NOT_FINITE:
        # Without a point, readers would take a whole float for an integer, and -0 for 0.
        return f"{text}.0" if kind in FLOATS and text.lstrip("-").isdigit() else text
    return f'"{_ESCAPED.sub(_escape, text)}"'


def _escape(found: re.Match[str]) -> str:
    return _ESCAPES[found[0]]


JSON_LINES = Format("jsonStream", "application/jsonl; charset=utf-8", Content.TEXT, encode, decode, takes=(SmallBatch,))
