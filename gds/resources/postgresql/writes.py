"""A transaction that writes to PostgreSQL."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial

import psycopg2.errors
from psycopg2.extensions import cursor as Cursor

from gds.core.cancellation import Cancellation
from gds.resources.database_server import committing, ledger_refusal
from gds.resources.postgresql import create, load, procedures, statements, tables
from gds.resources.postgresql.pool import CLEAN, PIN_SETTINGS, PostgreSqlPool, using
from gds.resources.postgresql.reads import PostgreSqlReads
from gds.resources.relational import LEDGER, ChangeWriter, LoadMode, Parameter, TargetTable
from gds.resources.sql.statement import Statement, TableName
from gds.rows import Column, Rows, RowWriter

_CREATE_LEDGER = (
    f"CREATE TABLE IF NOT EXISTS {LEDGER} (id text PRIMARY KEY, outcome text, recorded timestamptz DEFAULT now())"
)


class PostgreSqlWrites(PostgreSqlReads):
    """A transaction of the write login."""

    def __init__(self, pool: PostgreSqlPool, cancellation: Cancellation) -> None:
        super().__init__(pool, "read write", cancellation)
        self._at_commit: str | None = None
        self._parents: set[TableName] = set()

    def update(self, statement: Statement, runs: Iterable[Sequence[Parameter]], cancellation: Cancellation) -> int:
        with self._running_callers_sql(cancellation) as cursor:
            return statements.update(cursor, statement, runs)

    def call(
        self, statement: Statement, parameters: Sequence[Parameter], to: RowWriter | None, cancellation: Cancellation
    ) -> int:
        with self._running_callers_sql(cancellation) as cursor:
            procedures.call(cursor, statement, parameters, to)
        return 0

    def table_names(self, cancellation: Cancellation) -> Iterator[tuple[TableName, bool]]:
        with using(self._pooled, cancellation) as cursor:
            found = tables.names(cursor)
        self._parents = {table for table, _, is_parent in found if is_parent}
        return ((table, is_visible) for table, is_visible, _ in found)

    def in_sql(self, table: TableName) -> str:
        return tables.own_rows(table, table in self._parents)

    def lock(self, table: TableName, cancellation: Cancellation) -> None:
        with using(self._pooled, cancellation) as cursor:
            # PostgreSQL cannot lock a foreign table.
            if not (described := tables.describe(cursor, table)).is_foreign:
                load.lock(cursor, described)

    def target(self, table: TableName, cancellation: Cancellation) -> TargetTable:
        with using(self._pooled, cancellation) as cursor:
            return tables.describe(cursor, table).target

    def create(
        self, table: TableName, columns: Sequence[Column], key: Sequence[str], cancellation: Cancellation
    ) -> TargetTable:
        with using(self._pooled, cancellation) as cursor:
            create.create(cursor, table, columns, key)
        return self.target(table, cancellation)

    def load(self, target: TargetTable, rows: Rows, mode: LoadMode, cancellation: Cancellation) -> None:
        with using(self._pooled, cancellation) as cursor:
            load.load(cursor, tables.describe(cursor, target.table), rows, mode)

    @contextmanager
    def changing(self, target: TargetTable, cancellation: Cancellation) -> Iterator[ChangeWriter]:
        with using(self._pooled, cancellation) as cursor:
            table = tables.describe(cursor, target.table)
            cursor.execute("set constraints all deferred")
            store = partial(load.load, cursor, table, mode=LoadMode.CHANGES)
            yield ChangeWriter(partial(load.delete, cursor, table), store, cursor.execute)

    def manage(self, database: str, *, create: bool, cancellation: Cancellation) -> None:
        self._at_commit = f"{'create' if create else 'drop'} database {tables.quote_whole_name(database)}"

    def claim(self, key: str, cancellation: Cancellation) -> str | None:
        with using(self._pooled, cancellation) as cursor:
            try:
                cursor.execute("select pg_catalog.to_regclass(%s) is null", [LEDGER])
                if cursor.fetchall()[0][0]:
                    # Of two that create it at once, the second would fail.
                    cursor.execute(f"select pg_advisory_xact_lock(hashtext('{LEDGER}')); {_CREATE_LEDGER}")
                cursor.execute(f"insert into {LEDGER} (id) values (%s) on conflict do nothing", [key])
                cursor.execute(f"update {LEDGER} set outcome = outcome where id = %s returning outcome", [key])
            except (psycopg2.errors.InsufficientPrivilege, psycopg2.errors.InvalidSchemaName):
                raise ledger_refusal(_CREATE_LEDGER) from None
            outcome: str | None = cursor.fetchall()[0][0]
        return outcome

    def record(self, key: str, outcome: str, cancellation: Cancellation) -> None:
        with using(self._pooled, cancellation) as cursor:
            cursor.execute(f"update {LEDGER} set outcome = %s, recorded = default where id = %s", [outcome, key])

    def commit(self, cancellation: Cancellation) -> None:
        # Deferred constraints can be slow or fail. After them, only the connection can.
        with using(self._pooled, cancellation) as cursor:
            cursor.execute("set constraints all immediate")
        with committing(cancellation) as confirmed, using(self._pooled, cancellation) as cursor:
            if self._at_commit:
                cursor.execute(CLEAN)
                cursor.execute(self._at_commit)
            else:
                # The new transaction keeps a pooler from giving the connection to another client before it is clean.
                cursor.execute("commit; begin read only")
            confirmed()
        self.abort()

    @contextmanager
    def _running_callers_sql(self, cancellation: Cancellation) -> Iterator[Cursor]:
        with using(self._pooled, cancellation) as cursor:
            yield cursor
            # A routine's SET would last until the commit.
            cursor.execute(PIN_SETTINGS)
