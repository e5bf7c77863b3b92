"""A few rows as a Polars frame, made from Python values, because Arrow's kernels take longer than the query."""

from decimal import Decimal
from typing import Any

from gds.client import python_values
from gds.soap import compound
from gds.soap.columns import TEMPORAL, Column, Kind
from gds.soap.raw_results import SmallResult

_MOST_DIGITS = 38


def polars_frame(polars: Any, result: SmallResult) -> Any:
    """The frame that Arrow would give, or None if a name, a type or a value needs Arrow's rules."""
    types = {
        Kind.BOOLEAN: polars.Boolean,
        Kind.SMALLINT: polars.Int16,
        Kind.INTEGER: polars.Int32,
        Kind.BIGINT: polars.Int64,
        Kind.DOUBLE: polars.Float64,
        Kind.TEXT: polars.String,
        Kind.DATE: polars.Date,
        Kind.TIMESTAMP: polars.Datetime("us"),
    }
    schema = {}
    for column in result.columns:
        schema[column.name] = _decimal(polars, column) if column.kind is Kind.DECIMAL else types.get(column.kind)
        if schema[column.name] is None or not column.name or compound.is_compound(column):
            return None
    if len(schema) < len(result.columns) or any(type(cell) is list for row in result.rows for cell in row):
        return None
    rows = list(python_values.tuples(result, "false"))
    for index, column in enumerate(result.columns):
        if column.kind in (*TEMPORAL, Kind.DECIMAL) and not all(_is_ordinary(column, row[index]) for row in rows):
            return None
    return polars.DataFrame(rows, schema, orient="row")


def _decimal(polars: Any, column: Column) -> Any:
    if column.precision is None or column.scale is None or not 0 <= column.scale <= column.precision <= _MOST_DIGITS:
        return None
    return polars.Decimal(column.precision, column.scale)


def _is_ordinary(column: Column, value: object) -> bool:
    """A date that Python lacks is text. Polars would round a decimal."""
    if isinstance(value, Decimal):
        return value.as_tuple().exponent == -(column.scale or 0)
    return not isinstance(value, str)
