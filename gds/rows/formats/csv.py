"""CSV as PostgreSQL's COPY writes it: a header row, NULL as nothing, and the empty string as `""`."""

import re
from collections.abc import Iterator, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from gds.rows import Column, Kind, Rows, each_value, text_and_strays, utf8
from gds.rows.batches import CsvBlock, SmallBatch, Value
from gds.rows.formats.base import Content, Format, ReadContext, WriteOptions, peek
from gds.rows.formats.long_values import LongRow, pieces, rechunk, split_long_rows
from gds.rows.formats.reading import csv, jsonl
from gds.rows.formats.vectorized import SpecialCharacters, concatenate, joined, scalar, strings

_SPECIALS = SpecialCharacters('",\r\n\\')
_NEEDS_QUOTES = r'^$|[",\r\n]'
# Alone on a line, `\.` would end a load by COPY.
_END_OF_COPY = r"|^\\\.$"
# Where text and bytes can share a column, quotes tell the text `\x00` from the byte.
_LIKE_BINARY = r"|^\\x"


def encode(rows: Rows, _: WriteOptions) -> Iterator[bytes]:
    pattern = _NEEDS_QUOTES + (_END_OF_COPY if len(rows.columns) == 1 else "")
    yield (",".join([_field(column.name, pattern) for column in rows.columns]) + "\n").encode()
    for batch in rows.batches:
        if isinstance(batch, CsvBlock):
            yield batch.data
            continue
        if isinstance(batch, SmallBatch):
            each = zip(rows.columns, zip(*batch.rows, strict=True), strict=True)
            lines = zip(*(_few_fields(column, values, pattern) for column, values in each), strict=True)
            yield "".join(",".join(line) + "\n" for line in lines).encode()
            continue
        for part in split_long_rows(batch):
            if isinstance(part, list):
                yield from rechunk(_in_pieces(rows.columns, part, pattern))
                continue
            columns = zip(rows.columns, part.columns, strict=True)
            yield joined([_fields(*column, pattern) for column in columns], ",", "", "\n", null="")


def _in_pieces(columns: Sequence[Column], row: LongRow, pattern: str) -> Iterator[bytes]:
    for index, (column, (data, stray)) in enumerate(zip(columns, row, strict=True)):
        yield b"," * bool(index)
        if data is None:
            continue
        kind, head = stray or column.kind, next(pieces(data), b"").decode()
        needs_quotes = kind is Kind.TEXT and (
            stray is not None
            or re.search(pattern + (_LIKE_BINARY if column.loose else ""), head) is not None
            or any(_SPECIALS.within(piece) - {"\\"} for piece in pieces(data))
        )
        yield b'"' * needs_quotes
        yield from (piece.replace(b'"', b'""') for piece in pieces(data))
        yield b'"' * needs_quotes
    yield b"\n"


def _fields(column: Column, values: pa.Array, pattern: str) -> pa.Array:
    text, strays = text_and_strays(values)
    if strays is not None:
        # In a mixed column all text is quoted, so that "7" and 7 differ.
        return strings(
            '"' + value.replace('"', '""') + '"' if value is not None and kind is Kind.TEXT else value
            for value, kind in each_value(column, values)
        )
    if column.kind is not Kind.TEXT:
        return text
    return _quoted(text, pattern + (_LIKE_BINARY if column.loose else ""))


def _few_fields(column: Column, values: Sequence[Value], pattern: str) -> list[str]:
    is_mixed = any(text is not None and kind is not column.kind for text, kind in values)
    pattern = "" if is_mixed else pattern + (_LIKE_BINARY if column.loose else "")
    return ["" if text is None else _field(text, pattern) if kind is Kind.TEXT else text for text, kind in values]


def _field(text: str, pattern: str) -> str:
    return '"' + text.replace('"', '""') + '"' if re.search(pattern, text) else text


def _quoted(text: pa.Array, pattern: str) -> pa.Array:
    if not _SPECIALS.within(utf8(text)):
        return pc.if_else(pc.equal(text, scalar("")), scalar('""'), text)
    quoted = concatenate(['"', pc.replace_substring(text, '"', '""'), '"'])
    return pc.if_else(pc.match_substring_regex(text, pattern), quoted, text)


def decode(chunks: Iterator[bytes], context: ReadContext) -> Rows:
    """CSV is what a stream of no known format is called, so it may be JSON.

    That is no task for `Format.recognises`, by which a parameter's value that is JSON would become rows.
    """
    head, chunks = peek(chunks, 1024)
    return (jsonl.decode if jsonl.is_json(head) else csv.decode)(chunks, context)


CSV = Format("csvStream", "text/csv; charset=utf-8", Content.TEXT, encode, decode, takes=(CsvBlock, SmallBatch))
