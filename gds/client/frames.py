"""Rows as data frames, in which every value is still exact."""

from collections.abc import Sequence
from decimal import Decimal
from importlib import import_module
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from gds.errors import ValueDoesNotFit

if TYPE_CHECKING:
    import polars

_POLARS_DIGITS = 38


def library(name: str) -> Any:
    try:
        return import_module(name)
    except ModuleNotFoundError as error:
        if error.name != name:
            raise
        raise ModuleNotFoundError(f"to_{name} needs {name}: pip install {name}", name=name) from None


def pandas_frame(table: pa.Table, decimals: Sequence[int]) -> Any:
    """NumPy's types would turn integers with a NULL into floats, and NaN into NULL, so the columns keep Arrow's."""
    pandas = library("pandas")
    frame = table.to_pandas(types_mapper=pandas.ArrowDtype)
    for index in decimals:
        if pa.types.is_string(table[index].type):
            frame.isetitem(index, pandas.Series(_decimals(table[index]), dtype=object))
    return frame


def polars_frame(table: pa.Table, decimals: Sequence[int]) -> "polars.DataFrame":
    for index in decimals:
        if not pa.types.is_decimal128(table[index].type):
            name = table.column_names[index]
            table = table.set_column(index, name, _narrowed(_decimals(table[index]), name, index + 1))
    frame: polars.DataFrame = library("polars").from_arrow(table)
    return frame


def _decimals(column: pa.ChunkedArray) -> list[Decimal | None]:
    return [None if value is None else Decimal(value) for value in column.to_pylist()]


def _narrowed(values: list[Decimal | None], name: str, position: int) -> pa.Array:
    """In the one scale that holds them all."""
    whole = scale = 0
    for row, value in enumerate(values, 1):
        if value is None:
            continue
        if value.is_finite():
            whole, scale = max(whole, value.adjusted() + 1), max(scale, -int(value.as_tuple().exponent))
        if not value.is_finite() or whole + scale > _POLARS_DIGITS:
            raise ValueDoesNotFit(
                f"Row {row}, column '{name}': {str(value)[:60]} does not fit a Polars decimal column, "
                f"which has {_POLARS_DIGITS} digits and one scale.",
                hint=f"Round it in the query, or carry the column as text with as_text='{position}'.",
            )
    return pa.array(values, pa.decimal128(_POLARS_DIGITS, scale))
