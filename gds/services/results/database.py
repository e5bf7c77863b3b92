"""SQL over a kept result."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from importlib import metadata

from gds.core.cancellation import Cancellation
from gds.core.process import Template
from gds.core.settings import Limits
from gds.errors import NotPermitted
from gds.resources.base import Product, Transaction
from gds.resources.duckdb import process
from gds.resources.duckdb.sql import SYNTAX, query_of
from gds.resources.duckdb.tables import StagedFiles, TypedTable
from gds.resources.relational import Parameter
from gds.resources.sql.statement import Purpose, Statement
from gds.rows import Rows, RowWriter, copy
from gds.rows.files import RowsFile
from gds.services.results.duckdb_job import TABLE, FindTypes, RunQuery
from gds.services.results.settings import ResultLimits
from gds.services.results.store import ResultStore
from gds.soap.catalog import Table, TableColumn, nested_column

_EVERYTHING = re.compile(r'(select \* from|table) (result|"result")', re.IGNORECASE)

# Waits for, and then holds, the slot of one query.
Slot = Callable[[Cancellation], AbstractContextManager[object]]


class KeptDatabase:
    """A kept result as a database of one table. DuckDB answers each query, in a child process."""

    def __init__(
        self, file: Callable[[], RowsFile], store: ResultStore, limits: Limits, slot: Slot, template: Template
    ) -> None:
        self._slot = slot
        self._template = template
        self.product = Product("DuckDB", metadata.version("duckdb"), "duckdb")
        self._file = file
        self._store = store
        self._limits = duckdb_limits(limits)
        self._typed_table: TypedTable | None = None

    def tables(self, cancellation: Cancellation) -> list[Table]:
        table = self._table(cancellation)
        return [Table(None, TABLE, False, tuple(_described(table, name) for name in table.scan.columns))]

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
        job = RunQuery(self._table(cancellation), file.row_count, query_of(statement, parameters))
        with self._process(cancellation) as duckdb, duckdb.answer(job) as rows:
            copy(rows, to, cancellation.check)

    def begin(self, cancellation: Cancellation) -> Transaction:
        raise NotPermitted("A kept result is read-only.")

    def close(self) -> None:
        """No process outlasts its query."""

    def _table(self, cancellation: Cancellation) -> TypedTable:
        if self._typed_table is None:
            file = self._file()
            scan = StagedFiles.whole(TABLE, "the kept result", file.path, file.columns)
            with self._process(cancellation) as duckdb:
                self._typed_table = TypedTable.from_dict(scan, duckdb.json_answer(FindTypes(scan)))
        return self._typed_table

    @contextmanager
    def _process(self, cancellation: Cancellation) -> Iterator[process.DuckDbProcess]:
        with (
            self._slot(cancellation),
            self._store.scratch() as scratch,
            process.started(self._template, scratch, self._limits, cancellation, [RunQuery.__module__]) as started,
        ):
            yield started


def duckdb_limits(limits: Limits) -> process.DuckDbLimits:
    megabytes = ResultLimits.of(limits).kept_query_megabytes
    return process.DuckDbLimits(megabytes, "limits.kept_query_megabytes", limits.spool_megabytes)


def _described(table: TypedTable, name: str) -> TableColumn:
    """A type that the engine lacks keeps its own name, so that a federation does not take it for text."""
    source, exact = table.sources[name], table.types.get(name)
    if source.nested_type:
        return nested_column(name, source.nested_type)
    if not exact:
        comment = f"It holds {table.inexact[name]}, so a query can only show it or cast it to varchar."
        return TableColumn(name, source.type_name or source.kind, True, scale=source.scale, comment=comment)
    if exact.element:
        return TableColumn(name, source.type_name, True)
    if exact.text_type:
        return TableColumn(name, exact.text_type.name, True, labels=exact.text_type.labels)
    return TableColumn(name, exact.view_type or exact.sql_type, True)
