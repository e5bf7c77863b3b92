"""A kept result as a database of one table. DuckDB answers each query, in a process that can be capped and killed."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from importlib import metadata

from gds.cancellation import Cancellation
from gds.catalog import Table, TableColumn
from gds.errors import NotPermitted
from gds.kept.job import TABLE, FindTypes, RunQuery
from gds.kept.rows_file import RowsFile
from gds.kept.store import Store
from gds.resources.base import Product, Transaction
from gds.resources.duckdb import process, values, worker
from gds.resources.duckdb.names import offered
from gds.resources.duckdb.sql import SYNTAX, query_of
from gds.resources.relational import Parameter
from gds.resources.statement import Purpose, Statement
from gds.rows import Column, Rows, RowWriter, copy
from gds.settings import Limits

_EVERYTHING = re.compile(r'(select \* from|table) (result|"result")', re.IGNORECASE)

# Waits for, and then holds, the place of one query.
Place = Callable[[Cancellation], AbstractContextManager[object]]


class KeptDatabase:
    def __init__(self, file: Callable[[], RowsFile], store: Store, limits: Limits, place: Place) -> None:
        self._place = place
        self.product = Product("DuckDB", metadata.version("duckdb"), "duckdb")
        self._file = file
        self._store = store
        self._limits = limits
        self._exact_types: list[str | None] | None = None

    def tables(self, cancellation: Cancellation) -> list[Table]:
        columns = self._file().columns
        described = (
            TableColumn(name, sql_type, True)
            if sql_type
            else TableColumn(name, values.TEXT, True, comment=f"{it.type_name or it.kind} as text, to keep it exact")
            for it, name, sql_type in zip(columns, _names(columns), self._types(cancellation), strict=True)
        )
        return [Table(None, TABLE, False, tuple(described))]

    def parse(self, sql: str, purpose: Purpose) -> Statement:
        return SYNTAX.parse(sql, purpose)

    def query(
        self, statement: Statement, parameters: Sequence[Parameter], to: RowWriter, cancellation: Cancellation
    ) -> None:
        file = self._file()
        if _EVERYTHING.fullmatch(" ".join(statement.words)):
            # The engine would give each column one type and scale, and a name of its own.
            copy(Rows(file.columns, file.batches()), to, cancellation.check)
            return
        types = [sql_type or values.TEXT for sql_type in self._types(cancellation)]
        job = RunQuery(file.path, file.row_count, _names(file.columns), types, query_of(statement, parameters))
        with self._answer(job, cancellation) as rows:
            copy(rows, to, cancellation.check)

    def begin(self, cancellation: Cancellation) -> Transaction:
        raise NotPermitted("A kept result is read-only.")

    def close(self) -> None:
        """No process outlasts its query."""

    def _types(self, cancellation: Cancellation) -> list[str | None]:
        if self._exact_types is None:
            with self._answer(FindTypes(self._file().path), cancellation) as rows:
                found = [sql_type for batch in rows.batches for sql_type in batch.column(0).to_pylist()]
            self._exact_types = found
        return self._exact_types

    @contextmanager
    def _answer(self, job: worker.Job, cancellation: Cancellation) -> Iterator[Rows]:
        limits = self._limits
        bounds = process.Bounds(limits.kept_query_megabytes, "limits.kept_query_megabytes", limits.spool_megabytes)
        with (
            self._place(cancellation),
            self._store.scratch() as scratch,
            process.started(scratch, bounds, cancellation) as started,
            started.answer(job) as rows,
        ):
            yield rows


def _names(columns: Sequence[Column]) -> list[str]:
    return offered([it.name for it in columns])
