"""Turns the text of rows into typed Arrow arrays, or names the value that has no such form."""

from collections.abc import Iterator
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc

from gds.errors import ValueDoesNotFit
from gds.rows import Column, Kind, Rows, bytes_of, distinct_names, each_value, text_and_strays
from gds.rows.batches import ColumnGroups
from gds.rows.formats.base import WriteOptions
from gds.rows.formats.decimals import DECIMAL128_DIGITS, as_text_hint, with_decimal_sizes
from gds.rows.formats.vectorized import concatenate

_TYPES = {
    Kind.BOOLEAN: pa.bool_(),
    Kind.SMALLINT: pa.int16(),
    Kind.INTEGER: pa.int32(),
    Kind.BIGINT: pa.int64(),
    Kind.REAL: pa.float32(),
    Kind.DOUBLE: pa.float64(),
    Kind.TEXT: pa.string(),
    Kind.BINARY: pa.binary(),
    Kind.DATE: pa.date32(),
    Kind.TIME: pa.time64("us"),
    Kind.TIMESTAMP: pa.timestamp("us"),
    Kind.INSTANT: pa.timestamp("us", "UTC"),
}


def _arrow_type(column: Column) -> pa.DataType:
    if column.kind is not Kind.DECIMAL:
        return _TYPES[column.kind]
    assert column.precision is not None
    return (pa.decimal128 if column.precision <= DECIMAL128_DIGITS else pa.decimal256)(column.precision, column.scale)


def temporal(text: pa.Array, kind: Kind) -> pa.Array:
    """Dates or times in their Arrow type. Raises ArrowInvalid for one that it cannot hold."""
    if kind is Kind.TIME:
        return concatenate(["1970-01-01 ", text]).cast(_TYPES[Kind.TIMESTAMP]).view(_TYPES[kind])
    return text.cast(_TYPES[kind])


def typed(rows: Rows, options: WriteOptions) -> tuple[pa.Schema, Iterator[pa.RecordBatch]]:
    rows, as_text = with_decimal_sizes(rows, options), options.text_columns(rows.columns)
    schema = pa.schema(
        pa.field(
            column.name,
            pa.string() if index in as_text else _arrow_type(column),
            metadata={"sql_type": column.type_name},
        )
        for index, column in enumerate(rows.columns)
    )

    # Text needs no work, and a variant column has its own.
    keys = [
        index if column.loose or kind == pa.string() else kind
        for index, (column, kind) in enumerate(zip(rows.columns, schema.types, strict=True))
    ]

    def convert(rows_before: int, index: int, values: pa.Array) -> pa.Array:
        if index in as_text:
            return text_and_strays(values)[0]
        return _convert_or_fail(rows.columns[index], index + 1, values, rows_before)

    def batches() -> Iterator[pa.RecordBatch]:
        done = 0
        for batch in rows.batches:
            try:
                arrays = ColumnGroups.for_batch(keys, batch).map(partial(convert, done), batch.columns)
            except ValueDoesNotFit:
                # Only a column by itself gives the right place for the message.
                arrays = [convert(done, index, values) for index, values in enumerate(batch.columns)]
            yield pa.RecordBatch.from_arrays(arrays, schema=schema)
            done += batch.num_rows

    return schema, batches()


def distinctly_typed(rows: Rows, options: WriteOptions) -> tuple[pa.Schema, Iterator[pa.RecordBatch]]:
    """As `typed`, for a reader that finds columns by name."""
    schema, batches = typed(rows, options)
    schema = pa.schema(field.with_name(name) for field, name in zip(schema, distinct_names(rows.columns), strict=True))
    return schema, (pa.RecordBatch.from_arrays(batch.columns, schema=schema) for batch in batches)


def _convert_or_fail(column: Column, position: int, values: pa.Array, rows_before: int) -> pa.Array:
    convert = partial(_converted, column)
    if (array := convert(values)) is not None:
        return array
    while len(values) > 1:
        half = len(values) // 2
        if convert(values[:half]) is None:
            values = values[:half]
        else:
            values, rows_before = values[half:], rows_before + half
    text, kind = next(each_value(column, values))
    guessed = " The first rows decided that type; if they are all NULL, sort them last." if column.loose else ""
    raise ValueDoesNotFit(
        f"Row {rows_before + 1}, column '{column.name}': the {kind} value {str(text)[:60]!r} "
        f"does not fit the column's Arrow type, {_arrow_type(column)}.{guessed}",
        hint=as_text_hint(column, position),
    )


def _converted(column: Column, values: pa.Array) -> pa.Array | None:
    text, strays = text_and_strays(values)
    if strays is not None and not all(_is_also(column, *value) for value in each_value(column, values)):
        return None
    try:
        match column.kind:
            case Kind.TEXT:
                return text
            case Kind.BOOLEAN:
                return pc.equal(text, "t")
            case Kind.BINARY:
                return pa.array([value and bytes_of(value) for value in text.to_pylist()], pa.binary())
            case Kind.TIME:
                return temporal(text, Kind.TIME)
            case _:
                return text.cast(_arrow_type(column))
    except pa.ArrowInvalid:
        return None


def _is_also(column: Column, text: str | None, kind: Kind) -> bool:
    """Whether a value is one of its column's kind: SQLite stores 2.00 in a DECIMAL column as the integer 2."""
    if text is None or kind is column.kind:
        return True
    return (kind, column.kind) == (Kind.BIGINT, Kind.DOUBLE) and float(text) == int(text)
