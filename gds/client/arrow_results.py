"""A result's rows as Arrow data and as data frames. This is slow to import, so only those readers do."""

import io
from collections.abc import Callable, Iterator
from dataclasses import replace
from decimal import Decimal
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from gds.rows import Column, Kind, Rows
from gds.rows.formats.base import WriteOptions
from gds.rows.formats.decimals import DECIMAL128_DIGITS, DECIMAL256_DIGITS
from gds.rows.formats.to_arrow import distinctly_typed, settle_types, typed, with_all_seen

# A double gives back any number of so many digits, unless it is too near to zero.
_DOUBLE_DIGITS = 15
_TOO_SMALL = "." + "0" * 300


def batches(rows: Rows, as_text: str) -> Iterator[pa.RecordBatch]:
    return typed(rows, WriteOptions(as_text))[1]


def table(rows: Rows, as_text: str) -> pa.Table:
    schema, batches = typed(*_in_memory(rows, as_text))
    return pa.Table.from_batches(list(batches), schema)


def table_for_polars(rows: Rows, as_text: str) -> pa.Table:
    return _distinct_table(*_in_memory(rows, as_text, DECIMAL128_DIGITS))


def batches_for_polars(rows: Rows, as_text: str) -> Iterator[pa.RecordBatch]:
    return distinctly_typed(*settle_types(rows, WriteOptions(as_text), DECIMAL128_DIGITS))[1]


def surveyed(rows: Rows) -> tuple[Rows, list[Column]]:
    return with_all_seen(rows, WriteOptions().scratch, DECIMAL128_DIGITS)


def lazy_reader(rows: Rows, as_text: str, take: Callable[[], Rows]) -> tuple[Rows, pa.RecordBatchReader]:
    """The rows with their types settled, and a reader that calls `take` for them only once it is read."""

    def batches() -> Iterator[pa.RecordBatch]:
        yield from take().batches

    rows, options = settle_types(rows, WriteOptions(as_text))
    return rows, pa.RecordBatchReader.from_batches(*distinctly_typed(Rows(rows.columns, batches()), options))


def pandas_frame(pandas: Any, rows: Rows, as_text: str, decimals: str) -> Any:
    """NumPy's types would turn integers with a NULL into floats, and NaN into NULL, so the columns keep Arrow's.

    Arrow's decimals are the exception: pandas cannot sort or describe them, and it cuts their mean to their scale.
    """
    texts = WriteOptions(as_text).text_columns(rows.columns)
    indexes = {index for index, column in enumerate(rows.columns) if column.kind is Kind.DECIMAL} - texts
    columns = [
        replace(column, kind=Kind.TEXT) if index in indexes else column for index, column in enumerate(rows.columns)
    ]
    table = _distinct_table(*_in_memory(replace(rows, columns=columns), as_text))
    floats = {index for index in indexes if decimals == "float" or (decimals == "auto" and _fits_double(table[index]))}
    for index in floats:
        table = table.set_column(index, table.column_names[index], table[index].cast(pa.float64()))
    frame = table.to_pandas(types_mapper=pandas.ArrowDtype)
    for index in indexes - floats:
        values = [None if text is None else Decimal(text) for text in table[index].to_pylist()]
        frame.isetitem(index, pandas.Series(values, dtype=object))
    return frame


def _in_memory(rows: Rows, as_text: str, most_digits: int = DECIMAL256_DIGITS) -> tuple[Rows, WriteOptions]:
    """For a reader that will hold all the rows anyway."""
    return settle_types(rows, WriteOptions(as_text, scratch=io.BytesIO), most_digits, reads_all=True)


def _distinct_table(rows: Rows, options: WriteOptions) -> pa.Table:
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
