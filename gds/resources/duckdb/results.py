"""The rows of a checked query. A column that it only shows comes from its shadow column, unchanged."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import pyarrow as pa
from duckdb import DuckDBPyConnection, DuckDBPyRelation

from gds.resources.duckdb import values, worker
from gds.resources.duckdb.checks import CheckedQuery
from gds.resources.duckdb.tables import TypedTable
from gds.rows import LOOSE, Column, Kind, loose

# By index in the result: the table, its column, and the index of its shadow column. Those come last in the SQL.
ShadowedColumns = Mapping[int, tuple[TypedTable, str, int]]


def answer(
    connection: DuckDBPyConnection, query: CheckedQuery, shown: ShadowedColumns, likely_rows: int
) -> worker.Answer:
    rows = connection.sql(query.sql)
    width = min((at for *_, at in shown.values()), default=len(query.columns))
    columns, parts = [], []
    for index, (column, text) in enumerate(zip(query.columns[:width], texts(query, rows), strict=False)):
        if index in shown:
            table, name, at = shown[index]
            is_own_name = column.name == table.scan.columns[name]
            column = table.shadows[name] if is_own_name else replace(table.shadows[name], name=column.name)
            parts += [f"(#{at + 1}).{part.name}" for part in LOOSE] if column.loose else [f"#{at + 1}"]
        else:
            parts.append(text)
        columns.append(column)
    return columns, (_joined(batch, columns) for batch in worker.batches_of(rows, parts, likely_rows))


def texts(query: CheckedQuery, rows: DuckDBPyRelation) -> list[str]:
    """SQL for the text of each column. One that no type holds has never stopped being text."""
    kinds = (
        Kind.TEXT if own.id == "union" else column.kind for column, own in zip(query.columns, rows.types, strict=False)
    )
    return [values.to_text(f"#{position}", kind) for position, kind in enumerate(kinds, 1)]


def _joined(batch: pa.RecordBatch, columns: Sequence[Column]) -> pa.RecordBatch:
    """A loose column comes as two, because an outer join would make a pair of them NULL as a whole."""
    parts = iter(batch.columns)
    arrays = [loose(next(parts), next(parts)) if column.loose else next(parts) for column in columns]
    return pa.record_batch(arrays, [column.name for column in columns])
