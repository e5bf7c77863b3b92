"""The rows of a query, which stream from the service and can be read once."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from importlib import import_module
from itertools import chain
from typing import TYPE_CHECKING, Any, Literal, cast, get_args

from gds.client import python_values, small_frames
from gds.soap.columns import Column
from gds.soap.raw_results import SmallResult

# Arrow is slow to load, and a small result that is read as Python values needs none of it.
if TYPE_CHECKING:
    import polars
    import pyarrow as pa

    from gds.rows import Rows

Decimals = Literal["auto", "exact", "float"]
_ROWS_SHOWN = 20


def _library(name: str) -> Any:
    try:
        return import_module(name)
    except ModuleNotFoundError as error:
        if error.name != name:
            raise
        raise ModuleNotFoundError(f"to_{name} needs {name}: pip install {name}", name=name) from None


class Result:
    """A query's rows. Each way of reading them ends without an error only if every row has arrived."""

    def __init__(self, chunks: Iterator[bytes], as_text: str) -> None:
        self._as_text = as_text
        self._rows: Rows | SmallResult | None
        chunks = chain([first := next(filter(None, chunks), b"")], chunks)
        if SmallResult.recognises(first):
            self._rows = SmallResult.decode(b"".join(chunks))
        else:
            from gds.rows.lossless import decode_lossless

            self._rows = decode_lossless(chunks)
        self.columns: Sequence[Column] = self._rows.columns
        self._surveyed: Sequence[Column] = ()

    def rows(self) -> Iterator[tuple[Any, ...]]:
        """Tuples of Python values. One that Python has no type for is the database's text."""
        return python_values.tuples(self.as_sent(), self._as_text)

    __iter__ = rows

    def batches(self) -> Iterator["pa.RecordBatch"]:
        from gds.client import arrow_results

        return arrow_results.batches(self.as_text(), self._as_text)

    def table(self) -> "pa.Table":
        from gds.client import arrow_results

        return arrow_results.table(self.as_text(), self._as_text)

    def to_pandas(self, decimals: Decimals = "auto") -> Any:
        """A pandas DataFrame with Arrow's types. A second column called `id` becomes `id_2`.

        A decimal column holds floats if all its values have at most 15 digits, and otherwise `Decimal` objects.
        `decimals="exact"` always gives those objects, and `"float"` always the nearest floats.
        """
        from gds.client import arrow_results

        pandas = _library("pandas")
        if decimals not in get_args(Decimals):
            raise ValueError(f"decimals is 'auto', 'exact' or 'float', and not {decimals!r}.")
        return arrow_results.pandas_frame(pandas, self.as_text(), self._as_text, decimals)

    def to_polars(self) -> "polars.DataFrame":
        """A second column called `id` becomes `id_2`."""
        module = _library("polars")
        frame: polars.DataFrame | None = None
        if isinstance(self._rows, SmallResult) and self._as_text == "false":
            frame = small_frames.polars_frame(module, self._rows)
        if frame is not None:
            self._rows = None
            return frame
        from gds.client import arrow_results

        table = arrow_results.table_for_polars(self.as_text(), self._as_text)
        return cast("polars.DataFrame", module.from_arrow(table))

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        """DuckDB first asks for a stream only to see its schema, so the rows are not taken until a batch is."""
        from gds.client import arrow_results

        self._rows, reader = arrow_results.lazy_reader(self.as_text(), self._as_text, self.as_text)
        return reader.__arrow_c_stream__(requested_schema)

    def surveyed_columns(self) -> Sequence[Column]:
        """The columns, with what all their values tell of their types. That may read the rows to a file."""
        from gds.client import arrow_results

        if not self._surveyed:
            self._rows, self._surveyed = arrow_results.surveyed(self.as_text())
        return self._surveyed

    def _repr_html_(self) -> str:
        """The first rows, for a notebook. They can still be read."""
        from gds.core.html_table import html_table

        names = [column.name for column in self.columns]
        if self._rows is None:
            return html_table(names, (), "The rows have been read.")
        first = self._first_rows(_ROWS_SHOWN + 1)
        if len(first) > _ROWS_SHOWN:
            return html_table(names, first[:_ROWS_SHOWN], f"The first {_ROWS_SHOWN} rows. There are more.")
        return html_table(names, first, f"{len(first)} row{'s' * (len(first) != 1)}.")

    def _first_rows(self, count: int) -> list[Sequence[str | None]]:
        """Each value as its text. If the result fails meanwhile, it is used up, and so cannot pass for a whole one."""
        if isinstance(rows := self.as_sent(), SmallResult):
            self._rows = rows
            return [[cell[0] if isinstance(cell, list) else cell for cell in row] for row in rows.rows[:count]]
        from gds.rows import text_and_strays

        taken, first = [], list[Sequence[str | None]]()
        while len(first) < count and (batch := next(rows.batches, None)) is not None:
            taken.append(batch)
            texts = (text_and_strays(values)[0].to_pylist() for values in batch[: count - len(first)].columns)
            first += zip(*texts, strict=True)
        self._rows = replace(rows, batches=chain(taken, rows.batches))
        return first

    def as_text(self) -> "Rows":
        """The rows in Arrow batches, with every value as the database's text."""
        if not isinstance(rows := self.as_sent(), SmallResult):
            return rows
        from gds.rows.batches import rows_of

        return rows_of(rows)

    def as_sent(self) -> "Rows | SmallResult":
        rows, self._rows = self._rows, None
        if rows is None:
            raise ValueError("A result can be read once. Keep its rows, or run the query again.")
        return rows
