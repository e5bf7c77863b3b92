"""JSON Lines, with one object a row, and the same objects as one JSON array."""

from collections.abc import Collection, Iterator, Sequence
from itertools import chain

import pyarrow as pa

from gds.rows import BATCH_BYTES, Column, Kind, Rows, batched, distinct_names, utf8
from gds.rows.batches import SmallBatch, Value
from gds.rows.formats.base import Content, Format, WriteOptions
from gds.rows.formats.json_values import (
    ENCODERS,
    ESCAPES,
    all_quoted,
    can_nest,
    encode_column,
    encode_nested,
    encode_value,
)
from gds.rows.formats.long_values import (
    LongRow,
    as_base64,
    byte_pieces,
    pieces,
    rechunk,
    replace_each,
    split_long_rows,
)
from gds.rows.formats.reading.jsonl import decode
from gds.rows.formats.vectorized import Piece, concatenate, fill_null
from gds.soap.compound import converted_indexes


def encode(rows: Rows, options: WriteOptions) -> Iterator[bytes]:
    keys = all_quoted(distinct_names(rows.columns))
    # Every line repeats the names, and SQLite names an expression by its whole text.
    step = max(1, 4 * BATCH_BYTES // sum(map(len, keys)))
    nested = {index for index in converted_indexes(options.as_text, rows.columns) if can_nest(rows.columns[index])}
    encoders = [encode_nested if index in nested else encode_column for index in range(len(keys))]
    for whole in batched(rows.batches) if nested else rows.batches:
        if isinstance(whole, SmallBatch):
            for row in whole.rows:
                yield _line(keys, row)
            continue
        slices = (whole.slice(start, step) for start in range(0, len(whole), step))
        for batch in chain.from_iterable(map(split_long_rows, slices)):
            if isinstance(batch, list):
                yield from rechunk(_in_pieces(keys, rows.columns, nested, batch))
                continue
            parts: list[Piece] = ["{"]
            for key, encoder, column, values in zip(keys, encoders, rows.columns, batch.columns, strict=True):
                parts += [f"{key}:", fill_null(encoder(column, values), "null"), ","]
            parts[-1] = "}\n"
            yield utf8(concatenate(parts))


def encode_array(rows: Rows, options: WriteOptions) -> Iterator[bytes]:
    """JSON escapes every line break within a value, so each that is left ends a row."""
    before = b"["
    for chunk in filter(None, encode(rows, options)):
        yield before + chunk.removesuffix(b"\n").replace(b"\n", b",\n")
        before = b",\n" if chunk.endswith(b"\n") else b""
    yield b"[]\n" if before == b"[" else b"]\n"


def _line(keys: list[str], row: Sequence[Value]) -> bytes:
    pairs = [
        f"{key}:{'null' if text is None else ENCODERS[kind](text)}" for key, (text, kind) in zip(keys, row, strict=True)
    ]
    return f"{{{','.join(pairs)}}}\n".encode()


def _in_pieces(keys: list[str], columns: Sequence[Column], nested: Collection[int], row: LongRow) -> Iterator[bytes]:
    for index, (key, column, (data, stray)) in enumerate(zip(keys, columns, row, strict=True)):
        yield f"{',' if index else '{'}{key}:".encode()
        kind = stray or column.kind
        if data is None:
            yield b"null"
        elif index in nested:
            encoded = encode_nested(column, pa.array([data], pa.binary()).view(pa.string()))
            yield from pieces(memoryview(encoded[0].as_buffer()).cast("B"))
        elif kind is Kind.TEXT:
            yield from chain([b'"'], (replace_each(piece, ESCAPES) for piece in pieces(data)), [b'"'])
        elif kind in (Kind.BINARY, Kind.UNDECODABLE):
            before, _, after = encode_value("\\x", kind).encode().partition(b'""')
            yield from chain([before, b'"'], as_base64(byte_pieces(data)), [b'"', after])
        else:
            yield encode_value(str(data, "utf-8"), kind).encode()
    yield b"}\n"


JSON_LINES = Format("jsonStream", "application/jsonl; charset=utf-8", Content.TEXT, encode, decode, takes=(SmallBatch,))
JSON_ARRAY = Format("jsonStream", "application/json", Content.TEXT, encode_array, takes=(SmallBatch,))
