"""Rows as data frames."""

from dataclasses import replace
from decimal import Decimal
from importlib import import_module
from typing import TYPE_CHECKING, Any, Literal, get_args

import pyarrow as pa
import pyarrow.compute as pc

from gds.rows import Kind, Rows
from gds.rows.formats.base import WriteOptions
from gds.rows.formats.decimals import DECIMAL128_DIGITS, with_decimal_sizes
from gds.rows.formats.to_arrow import distinctly_typed

if TYPE_CHECKING:
    import polars

Decimals = Literal["auto", "exact", "float"]

# A double gives back any number of so many digits, unless it is too near to zero.
_DOUBLE_DIGITS = 15
_TOO_SMALL = "." + "0" * 300


def library(name: str) -> Any:
    try:
        return import_module(name)
    except ModuleNotFoundError as error:
        if error.name != name:
            raise
        raise ModuleNotFoundError(f"to_{name} needs {name}: pip install {name}", name=name) from None


def check(decimals: Decimals) -> None:
    if decimals not in get_args(Decimals):
        raise ValueError(f"decimals is 'auto', 'exact' or 'float', and not {decimals!r}.")


def pandas_frame(rows: Rows, options: WriteOptions, decimals: Decimals) -> Any:
    """NumPy's types would turn integers with a NULL into floats, and NaN into NULL, so the columns keep Arrow's.

    Arrow's decimals are the exception: pandas cannot sort or describe them, and it cuts their mean to their scale.
    """
    pandas, as_text = library("pandas"), options.text_columns(rows.columns)
    indexes = {index for index, column in enumerate(rows.columns) if column.kind is Kind.DECIMAL} - as_text
    columns = [
        replace(column, kind=Kind.TEXT) if index in indexes else column for index, column in enumerate(rows.columns)
    ]
    table = _table(replace(rows, columns=columns), options)
    floats = {index for index in indexes if decimals == "float" or (decimals == "auto" and _fits_double(table[index]))}
    for index in floats:
        table = table.set_column(index, table.column_names[index], table[index].cast(pa.float64()))
    frame = table.to_pandas(types_mapper=pandas.ArrowDtype)
    for index in indexes - floats:
        values = [None if text is None else Decimal(text) for text in table[index].to_pylist()]
        frame.isetitem(index, pandas.Series(values, dtype=object))
    return frame


def polars_frame(rows: Rows, options: WriteOptions) -> "polars.DataFrame":
    frame: polars.DataFrame = library("polars").from_arrow(
        _table(with_decimal_sizes(rows, options, DECIMAL128_DIGITS), options)
    )
    return frame


def _table(rows: Rows, options: WriteOptions) -> pa.Table:
    schema, batches = distinctly_typed(rows, options)
    return pa.Table.from_batches(list(batches), schema)


def _fits_double(text: pa.ChunkedArray) -> bool:
    long = text.filter(pc.greater(pc.binary_length(text), _DOUBLE_DIGITS))
    has_point = pc.match_substring(long, ".")
    digits = pc.replace_substring(
        pc.ascii_ltrim(pc.if_else(has_point, pc.ascii_rtrim(long, "0"), long), "-0."), ".", ""
    )
    too_long = pc.greater(pc.binary_length(digits), _DOUBLE_DIGITS)
    return not pc.any(pc.or_(too_long, pc.match_substring(long, _TOO_SMALL))).as_py()
