"""Applies one query to a delivery's file, in DuckDB's process.

A query that goes row by row is run on each batch. A column that it only shows then keeps its source's text and type.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
from duckdb import DuckDBPyConnection

from gds.errors import BadInput, SqlError
from gds.resources.duckdb import checks, restricted, results, tables, worker
from gds.resources.duckdb.tables import StagedFiles
from gds.rows import BATCH_VALUES, CHANGE, LOOSE, Column, Kind, Rows, folded, loose, text_and_strays
from gds.services.distribution.transform.query import TABLE, TransformQuery

_TEXT, _ROW = "delivery_text", "gds_row_number"


class TransformStep:
    """One filter or transformation, bound to the file that it reads."""

    def __init__(self, connection: DuckDBPyConnection, rule: str, sql: str, file: Path, has_changes: bool) -> None:
        self._connection, self._rule, self._has_changes = connection, rule, has_changes
        restricted.check(connection, sql, [TABLE])
        self._given = worker.FileScan(file)
        given = self._given.columns
        if has_changes and (len(given) < 2 or given[0].name != CHANGE):
            raise BadInput(f"The first column of a delivery with changes must be {CHANGE}.")
        connection.register(_TEXT, self._given)
        # The query does not see CHANGE.
        self._table = tables.infer_types(connection, StagedFiles.whole(TABLE, "the delivery", file, given, has_changes))
        self._shown, self._names = range(has_changes, len(given)), list(self._table.scan.columns)
        self._offer()
        self._query = checks.check_query(connection, sql, [self._table])
        self._parsed = TransformQuery(connection, rule, self._query.sql, has_changes)

    def apply(self, key: Sequence[str]) -> tuple[Rows, tuple[str, ...]]:
        """The rows, and what has become of the key."""
        computed, answer = self._query.columns, self._connection.sql(self._query.sql)
        as_text = results.texts(self._query, answer)
        if self._parsed.obstacle:
            # Pages of the result, and attempts at it, must agree.
            is_sorted = any(modifier["type"] == "ORDER_MODIFIER" for modifier in self._parsed.node["modifiers"])
            return Rows(computed, worker.batches_of(answer if is_sorted else answer.order("all"), as_text, 1000)), ()
        sources, given = self._sources(), self._given.columns
        own_names = dict(zip(self._shown, self._names, strict=True))
        columns = [
            column
            if at is None
            else given[at]
            if column.name == own_names[at]
            else replace(given[at], name=column.name)
            for column, at in zip(computed, sources, strict=True)
        ]
        keys = self._keys(key, sources)
        head = [Column(CHANGE, Kind.TEXT, given[0].type_name)] if self._has_changes else []
        return Rows(head + columns, self._batches(as_text, sources, keys)), tuple(columns[at].name for at in keys)

    def _sources(self) -> list[int | None]:
        """For each column of the result, the column of the file that it only shows."""
        selected, width = self._parsed.selected_columns(TABLE, self._names), len(self._query.columns)
        # The `*` of a struct makes several columns.
        selected = selected if len(selected) == width else [None] * width
        return [None if at is None else self._shown[at] for at in selected]

    def _keys(self, key: Sequence[str], sources: list[int | None]) -> list[int]:
        names = [None if at is None else self._given.columns[at].name for at in sources]
        if not all(name in names for name in key):
            key, names = list(map(folded, key)), [name and folded(name) for name in names]
        lost = [name for name in key if name not in names]
        if self._has_changes and not key:
            raise BadInput("A delivery with changes needs its key to be transformed.", hint="Give the key.")
        if self._has_changes and lost:
            raise SqlError(
                f"The {self._rule} loses '{lost[0]}', which is in the key that changes need.",
                hint="Select that column as it is. It may get another name.",
            )
        return [] if lost else [names.index(name) for name in key]

    def _batches(self, as_text: list[str], sources: list[int | None], keys: list[int]) -> Iterator[pa.RecordBatch]:
        parsed = self._parsed
        numbered = parsed.sql_with(select_list=[*parsed.node["select_list"], parsed.item(f"{_ROW} as gds_passed")])
        texts = [text for text, at in zip(as_text, sources, strict=True) if at is None]
        for batch in self._given.batches():
            numbers = pa.array(range(len(batch)), pa.int32())
            change = text_and_strays(batch[0])[0] if self._has_changes else pa.repeat("insert", len(batch))
            passes = pc.not_equal(change, "delete").fill_null(True)
            if parsed.node.get("where_clause"):
                self._connection.register(_TEXT, pa.table(batch.append_column(_ROW, numbers).filter(passes)))
                self._offer(_ROW)
                passed = self._connection.sql(numbered).project("gds_passed").to_arrow_table()
                passes = pc.is_in(numbers, passed[0].combine_chunks())
            computed: Iterator[pa.Array] = iter([])
            if texts:
                self._connection.register(_TEXT, pa.table(batch.filter(passes)))
                self._offer()
                parts = list(worker.batches_of(self._connection.sql(self._query.sql), texts, BATCH_VALUES))
                computed = (
                    pa.chunked_array([part[n] for part in parts], pa.string()).combine_chunks()
                    for n in range(len(texts))
                )
            # A delete stays one, and an update that has left the filter becomes one.
            stays = pc.or_(passes, pc.not_equal(change, "insert").fill_null(True))
            rows, passes = batch.filter(stays), passes.filter(stays)
            indexes = pc.if_else(passes, pc.subtract(pc.cumulative_sum(passes.cast(pa.int32())), 1), None)
            arrays = [
                next(computed).take(indexes) if at is None else rows[at] if n in keys else _only(rows[at], passes)
                for n, at in enumerate(sources)
            ]
            head = [pc.if_else(passes, change.filter(stays), "delete")] if self._has_changes else []
            yield pa.record_batch(head + arrays, [f"c{n}" for n in range(len(head + arrays))])

    def _offer(self, *more: str) -> None:
        tables.create_view(self._connection, self._table, _TEXT, *more)


def _only(column: pa.Array, where: pa.Array) -> pa.Array:
    """NULL in the other rows."""
    if not where.false_count:
        return column
    if column.type == LOOSE:
        return loose(*(_only(part, where) for part in column.flatten()))
    return pc.if_else(where, column, None)
