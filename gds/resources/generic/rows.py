"""Reads the Python values of any driver into batches of text, or names the one that has no certain text."""

import math
from collections.abc import Iterable, Iterator, Sequence
from datetime import UTC, date, datetime, time
from decimal import Decimal
from itertools import chain, repeat
from typing import Any
from uuid import UUID

import pyarrow as pa

from gds.core.cancellation import Cancellation
from gds.errors import ValueDoesNotFit
from gds.rows import (
    BATCH_BYTES,
    BATCH_VALUES,
    LARGEST_ROW_BYTES,
    Column,
    Kind,
    RowWriter,
    counting,
    loose,
    schema_of,
    too_large,
)

Spelled = tuple[str, Kind] | tuple[None, None]

# Many drivers describe a column by the Python type of its values.
_KINDS = {
    bool: Kind.BOOLEAN,
    int: Kind.BIGINT,
    float: Kind.DOUBLE,
    Decimal: Kind.DECIMAL,
    str: Kind.TEXT,
    bytes: Kind.BINARY,
    date: Kind.DATE,
    time: Kind.TIME,
    datetime: Kind.TIMESTAMP,
}
_TYPE_NAMES = {Kind.TEXT: "VARCHAR", Kind.BINARY: "VARBINARY", Kind.INSTANT: "TIMESTAMP WITH TIME ZONE"}


def copy(description: Sequence[Any], rows: Iterable[Sequence[Any]], to: RowWriter, cancellation: Cancellation) -> None:
    blocks = _blocks([str(described[0]) for described in description], counting(rows, to), cancellation)
    first = next(blocks, None)
    columns = list(map(_column, description, first or repeat(())))
    to.begin(columns)
    schema = schema_of(columns)
    for block in chain([first] if first else [], blocks):
        to.write(pa.RecordBatch.from_arrays(list(map(_array, columns, block)), schema=schema))


def _blocks(
    names: Sequence[str], rows: Iterable[Sequence[Any]], cancellation: Cancellation
) -> Iterator[list[Sequence[Spelled]]]:
    """About a batch of rows at a time, as columns."""
    block: list[list[Spelled]] = []
    size = 0
    for number, row in enumerate(rows, 1):
        cancellation.check()
        block.append([_text_of_value(value, number, name) for value, name in zip(row, names, strict=True)])
        size += (row_size := sum(len(text) for text, _ in block[-1] if text))
        if row_size > LARGEST_ROW_BYTES:
            raise too_large()
        if size >= BATCH_BYTES or len(block) * len(names) >= BATCH_VALUES:
            yield list(zip(*block, strict=True))
            block, size = [], 0
    if block:
        yield list(zip(*block, strict=True))


def _column(described: Sequence[Any], sample: Sequence[Spelled]) -> Column:
    """No description can be trusted for every driver, so the column is loose, and its first rows have the last word."""
    seen = {kind for _, kind in sample if kind}
    declared = _KINDS.get(described[1]) if isinstance(described[1], type) else None
    if seen == {Kind.BIGINT, Kind.DECIMAL}:
        seen = {Kind.DECIMAL}
    kind = seen.pop() if len(seen) == 1 else declared if declared and not seen else Kind.TEXT
    return Column(str(described[0]), kind, _TYPE_NAMES.get(kind, kind.upper()), loose=True)


def _array(column: Column, values: Sequence[Spelled]) -> pa.Array:
    alike = (column.kind, Kind.BIGINT) if column.kind is Kind.DECIMAL else (column.kind,)
    texts = pa.array([text for text, _ in values], pa.string())
    strays = pa.array([None if kind in alike else kind for _, kind in values], pa.string())
    return loose(texts, strays)


def _text_of_value(value: Any, row: int, column: str) -> Spelled:
    # A large value may come as a file.
    if hasattr(value, "read"):
        value = value.read()
    if spelled := _spelled(value):
        return spelled
    raise ValueDoesNotFit(
        f"Row {row}, column '{column}': the driver gives a {type(value).__name__}, which has no certain text.",
        hint="Cast the column to text in the SQL.",
    )


def _spelled(value: object) -> Spelled | None:
    match value:
        case None:
            return None, None
        case bool():
            return "t" if value else "f", Kind.BOOLEAN
        case int():
            return str(value), Kind.BIGINT if -(2**63) <= value < 2**63 else Kind.DECIMAL
        case float():
            return repr(float(value)) if math.isfinite(value) else str(Decimal(value)), Kind.DOUBLE
        case Decimal():
            return f"{value:f}", Kind.DECIMAL
        case str() | UUID():
            return str(value), Kind.TEXT
        case bytes() | bytearray() | memoryview():
            return "\\x" + value.hex(), Kind.BINARY
        case datetime() if value.tzinfo:
            return _trimmed(value.astimezone(UTC).replace(tzinfo=None)) + "+00", Kind.INSTANT
        case datetime():
            return _trimmed(value), Kind.TIMESTAMP
        case date():
            return value.isoformat(), Kind.DATE
        case time() if not value.tzinfo:
            return _trimmed(value), Kind.TIME
    return None


def _trimmed(value: datetime | time) -> str:
    return str(value).rstrip("0") if value.microsecond else str(value)
