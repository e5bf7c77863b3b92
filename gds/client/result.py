"""The rows of a query, which stream from the service and can be read once."""

import io
from collections.abc import Iterator, Sequence
from dataclasses import replace
from decimal import Decimal
from importlib import import_module
from typing import TYPE_CHECKING, Any, Literal, get_args

import pyarrow as pa
import pyarrow.compute as pc

from gds.rows import Column, Kind, Rows
from gds.rows.formats import arrow, python
from gds.rows.formats.base import WriteOptions
from gds.rows.formats.decimals import DECIMAL128_DIGITS, with_decimal_sizes
from gds.rows.formats.to_arrow import distinctly_typed, typed

if TYPE_CHECKING:
    import polars

Decimals = Literal["auto", "exact", "float"]

# A double gives back any number of so many digits, unless it is too near to zero.
_DOUBLE_DIGITS = 15
_TOO_SMALL = "." + "0" * 300


def _library(name: str) -> Any:
    try:
        return import_module(name)
    except ModuleNotFoundError as error:
        if error.name != name:
            raise
        raise ModuleNotFoundError(f"to_{name} needs {name}: pip install {name}", name=name) from None


def _pandas_frame(rows: Rows, options: WriteOptions, decimals: Decimals) -> Any:
    """NumPy's types would turn integers with a NULL into floats, and NaN into NULL, so the columns keep Arrow's.

    Arrow's decimals are the exception: pandas cannot sort or describe them, and it cuts their mean to their scale.
    """
    pandas, as_text = _library("pandas"), options.text_columns(rows.columns)
    indexes = {index for index, column in enumerate(rows.columns) if column.kind is Kind.DECIMAL} - as_text
    columns = [
        replace(column, kind=Kind.TEXT) if index in indexes else column for index, column in enumerate(rows.columns)
    ]
    table = _distinct_table(replace(rows, columns=columns), options)
    floats = {index for index in indexes if decimals == "float" or (decimals == "auto" and _fits_double(table[index]))}
    for index in floats:
        table = table.set_column(index, table.column_names[index], table[index].cast(pa.float64()))
    frame = table.to_pandas(types_mapper=pandas.ArrowDtype)
    for index in indexes - floats:
        values = [None if text is None else Decimal(text) for text in table[index].to_pylist()]
        frame.isetitem(index, pandas.Series(values, dtype=object))
    return frame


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


class Result:
    """A query's rows. Each way of reading them ends without an error only if every row has arrived."""

    def __init__(self, chunks: Iterator[bytes], as_text: str) -> None:
        self._rows: Rows | None = arrow.decode_lossless(chunks)
        self._options = WriteOptions(as_text)
        # For a reader that will hold all the rows anyway.
        self._in_memory = WriteOptions(as_text, scratch=io.BytesIO)
        self.columns: Sequence[Column] = self._rows.columns

    def rows(self) -> Iterator[tuple[Any, ...]]:
        """Tuples of Python values. One that Python has no type for is the database's text."""
        return python.tuples(self.as_text())

    __iter__ = rows

    def batches(self) -> Iterator[pa.RecordBatch]:
        return typed(self.as_text(), self._options)[1]

    def table(self) -> pa.Table:
        schema, batches = typed(self.as_text(), self._in_memory)
        return pa.Table.from_batches(list(batches), schema)

    def to_pandas(self, decimals: Decimals = "auto") -> Any:
        """A pandas DataFrame with Arrow's types. A second column called `id` becomes `id_2`.

        A decimal column holds floats if all its values have at most 15 digits, and otherwise `Decimal` objects.
        `decimals="exact"` always gives those objects, and `"float"` always the nearest floats.
        """
        _library("pandas")
        if decimals not in get_args(Decimals):
            raise ValueError(f"decimals is 'auto', 'exact' or 'float', and not {decimals!r}.")
        return _pandas_frame(self.as_text(), self._in_memory, decimals)

    def to_polars(self) -> "polars.DataFrame":
        """A second column called `id` becomes `id_2`."""
        module = _library("polars")
        rows = with_decimal_sizes(self.as_text(), self._in_memory, DECIMAL128_DIGITS)
        frame: polars.DataFrame = module.from_arrow(_distinct_table(rows, self._in_memory))
        return frame

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        """DuckDB first asks for a stream only to see its schema, so the rows are not taken until a batch is."""

        def batches() -> Iterator[pa.RecordBatch]:
            yield from self.as_text().batches

        self._rows = rows = with_decimal_sizes(self.as_text(), self._options)
        reader = pa.RecordBatchReader.from_batches(*distinctly_typed(Rows(rows.columns, batches()), self._options))
        return reader.__arrow_c_stream__(requested_schema)

    def as_text(self) -> Rows:
        """The rows as they travel, with every value as the database's text."""
        rows, self._rows = self._rows, None
        if rows is None:
            raise ValueError("A result can be read once. Keep its rows, or run the query again.")
        return rows
