"""Reads a SQLite cursor, in which each value has a type of its own, into batches."""

import marshal
import math
import sqlite3
from collections.abc import Iterator, Sequence
from itertools import chain, islice, repeat
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from gds.resources.loading import sqlite_values
from gds.rows import (
    BATCH_BYTES,
    BATCH_VALUES,
    LARGEST_ROW_BYTES,
    LOOSE,
    Column,
    Kind,
    RowWriter,
    batches,
    schema_of,
    too_large,
    write_unbatched,
)

Values = Sequence[Any]

# Text is read as a bytearray: it need not be decoded, and still differs from a blob.
_KINDS = {int: Kind.BIGINT, float: Kind.DOUBLE, bytearray: Kind.TEXT, bytes: Kind.BINARY}
_TYPE_NAMES = {Kind.BIGINT: "INTEGER", Kind.DOUBLE: "REAL", Kind.TEXT: "TEXT", Kind.BINARY: "BLOB"}
_STORED_AS: dict[Kind | None, Kind] = {**{kind: kind for kind in _TYPE_NAMES}, Kind.DECIMAL: Kind.DOUBLE}
# Binary doubles in size as text.
LARGEST_BYTES = LARGEST_ROW_BYTES // 2
# With fewer doubles than this, starting Arrow's kernels takes longer than a loop.
_FEW = 100
# Within these bounds, neither Arrow nor Python writes an exponent.
_LEAST_PLAIN, _PAST_PLAIN = pa.scalar(1e-4), pa.scalar(1e10)
_LOOSE_FIELDS = list(LOOSE)
_NOTHING, _NO_FRACTION = pa.scalar(""), pa.scalar(".0")


def copy(cursor: sqlite3.Cursor, names: Sequence[str], declared: Sequence[str], to: RowWriter) -> None:
    blocks = _blocks(cursor)
    first = next(blocks, None)
    columns = list(map(_column, names, declared or repeat(""), first or repeat(())))
    to.begin(columns)
    if first and len(first[0]) <= batches.MOST_ROWS and len(marshal.dumps(first, 2)) <= batches.MOST_BYTES:
        write_unbatched(to, batches.SmallBatch(columns, [list(map(_spelled, row)) for row in zip(*first, strict=True)]))
        first = next(blocks, None)
    if not first:
        return
    schema = schema_of(columns)
    for block in chain([first], blocks):
        no_strays = pa.nulls(len(block[0]), pa.string())
        arrays = [_array(column.kind, values, no_strays) for column, values in zip(columns, block, strict=True)]
        to.write(pa.RecordBatch.from_arrays(arrays, schema=schema))


def _blocks(cursor: sqlite3.Cursor) -> Iterator[list[Values]]:
    """About a batch of rows at a time, as columns."""
    width = len(cursor.description)
    while values := _next_values(cursor, BATCH_VALUES // width):
        yield [values[index::width] for index in range(width)]


def _next_values(cursor: sqlite3.Cursor, most_rows: int) -> Values:
    """The values of one row after another."""
    values: list[Any] = []
    size, packed, connection = 0, marshal.dumps, cursor.connection
    usual, connection.text_factory = connection.text_factory, bytearray
    try:
        for row in islice(cursor, most_rows):
            values += row
            # The quickest way to weigh a row, and version 2 looks for no repeats. Any row may hold a large blob.
            if (size := size + len(packed(row, 2))) >= BATCH_BYTES:
                break
    finally:
        connection.text_factory = usual
    if size > LARGEST_BYTES + BATCH_BYTES:
        raise too_large(LARGEST_BYTES)
    return values


def _column(name: str, declared: str, sample: Values) -> Column:
    """A declared type is only a wish, so the first rows have the last word."""
    wished = _STORED_AS.get(sqlite_values.declared_kind(declared))
    seen = {_KINDS[python_type] for python_type in set(map(type, sample)) - {type(None)}}
    whole_so_far = seen == {Kind.BIGINT} and wished is Kind.DOUBLE and max(abs(value or 0) for value in sample) <= 2**53
    if seen == {Kind.BIGINT, Kind.DOUBLE} or whole_so_far:
        kind = Kind.DOUBLE
    elif len(seen) == 1:
        kind = next(iter(seen))
    else:
        kind = wished if wished and not seen else Kind.TEXT
    return Column(name, kind, declared or ("ANY" if len(seen) > 1 else _TYPE_NAMES[kind]), loose=True)


def _array(kind: Kind, values: Values, no_strays: pa.Array) -> pa.Array:
    text, strays = _all_at_once(kind, values), no_strays
    if text is None:
        spelled = list(map(_spelled, values))
        text = pa.array([value for value, _ in spelled], pa.string())
        strays = pa.array([None if own is kind else own for _, own in spelled], pa.string())
    return pa.StructArray.from_arrays([text, strays], fields=_LOOSE_FIELDS)


def _all_at_once(kind: Kind, values: Values) -> pa.Array | None:
    if any(_KINDS.get(python_type, kind) is not kind for python_type in set(map(type, values))):
        return None
    if kind is Kind.BIGINT:
        return pa.array(values, pa.int64()).cast(pa.string())
    if kind is Kind.TEXT:
        try:
            return pa.array(values, pa.binary()).cast(pa.string())
        except pa.ArrowInvalid:
            return None
    if kind is Kind.DOUBLE and len(values) >= _FEW:
        return _doubles(pa.array(values, pa.float64()))
    return pa.array([_spelled(value)[0] for value in values], pa.string())


def _doubles(numbers: pa.Array) -> pa.Array:
    """As `_spelled` has them. Arrow finds the same digits, but lays some out in another way."""
    text, sizes = numbers.cast(pa.string()), pc.abs(numbers)
    if pc.any(whole := pc.equal(numbers, pc.trunc(numbers))).as_py():
        text = pc.binary_join_element_wise(text, pc.if_else(whole, _NO_FRACTION, _NOTHING), _NOTHING)
    tiny = pc.and_not(pc.less(sizes, _LEAST_PLAIN), whole)
    if pc.any(others := pc.or_(tiny, pc.greater_equal(sizes, _PAST_PLAIN))).as_py():
        spelled = [_spelled(number)[0] for number in numbers.filter(others).to_pylist()]
        text = pc.replace_with_mask(text, others, pa.array(spelled, pa.string()))
    return text


def _spelled(value: object) -> tuple[str | None, Kind | None]:
    match value:
        case float():
            infinity = "Infinity" if value > 0 else "-Infinity"
            return infinity if math.isinf(value) else repr(value), Kind.DOUBLE
        case int():
            return str(value), Kind.BIGINT
        case bytes():
            return "\\x" + value.hex(), Kind.BINARY
        case bytearray():
            try:
                return value.decode(), Kind.TEXT
            except UnicodeDecodeError:
                return "\\x" + value.hex(), Kind.UNDECODABLE
    return None, None
