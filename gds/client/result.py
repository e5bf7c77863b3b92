"""The rows of a query, which stream from the service and can be read once."""

import io
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from gds.client import frames
from gds.rows import Column, Rows
from gds.rows.formats import arrow, python
from gds.rows.formats.base import WriteOptions
from gds.rows.formats.decimals import with_decimal_sizes
from gds.rows.formats.to_arrow import distinctly_typed, typed

if TYPE_CHECKING:
    import polars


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

    def to_pandas(self, decimals: frames.Decimals = "auto") -> Any:
        """A pandas DataFrame with Arrow's types. A second column called `id` becomes `id_2`.

        A decimal column holds floats if all its values have at most 15 digits, and otherwise `Decimal` objects.
        `decimals="exact"` always gives those objects, and `"float"` always the nearest floats.
        """
        frames.library("pandas")
        frames.check(decimals)
        return frames.pandas_frame(self.as_text(), self._in_memory, decimals)

    def to_polars(self) -> "polars.DataFrame":
        """A second column called `id` becomes `id_2`."""
        frames.library("polars")
        return frames.polars_frame(self.as_text(), self._in_memory)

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
