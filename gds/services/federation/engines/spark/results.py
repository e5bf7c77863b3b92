"""Spark's typed result, as the text of `gds.rows`."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from gds.resources.duckdb import restricted, worker
from gds.resources.duckdb.shadow_columns import column_of
from gds.rows import Column, Rows, loose, schema_of

_MEGABYTES = 512


@dataclass(frozen=True)
class ShadowColumn:
    """A column as its sources gave it."""

    column: Column
    # What the query calls it.
    label: str
    # In Spark's SQL. A loose value has its kind and a colon before it.
    sql: str


def twin(index: int, label: str, described: Sequence[Column]) -> ShadowColumn:
    """Of the fetched column at that index, which each partition describes."""
    column = column_of(described)
    return ShadowColumn(column, label, f"concat(kind{index}, ':', text{index})" if column.loose else f"text{index}")


def rows(
    tables: Iterable[pa.Table], columns: Sequence[Column], twins: Mapping[int, tuple[int, ShadowColumn]], scratch: Path
) -> Rows:
    """`twins` has, by index in the result, the index of the column that stands in for it. Those come last."""
    shown = list(columns[: min((at for at, _ in twins.values()), default=None)])
    for index, (_, it) in twins.items():
        label = shown[index].name
        shown[index] = it.column if label == it.label else replace(it.column, name=label)

    def batches() -> Iterator[pa.RecordBatch]:
        # DuckDB spells the values, so that both engines give the same text. It runs none of the caller's SQL here.
        with restricted.connect(scratch, memory_megabytes=_MEGABYTES, scratch_megabytes=1, threads=1) as connection:
            for table in tables:
                for batch in worker.as_text(connection.from_arrow(table), len(table))[1]:
                    arrays = batch.columns[: len(shown)]
                    for index, (at, it) in twins.items():
                        arrays[index] = _loose(batch[at], it.column) if it.column.loose else batch[at]
                    yield pa.RecordBatch.from_arrays(arrays, schema=schema_of(shown))

    return Rows(shown, batches())


def _loose(tagged: pa.Array, column: Column) -> pa.Array:
    kinds, text = pc.extract_regex(tagged, r"(?s)^(?P<kind>\w+):(?P<text>.*)$").flatten()
    strays = pc.if_else(pc.equal(kinds, column.kind.value), None, kinds)
    return loose(text, strays)
