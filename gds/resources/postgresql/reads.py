"""Queries in a PostgreSQL transaction that lasts for more than one."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from psycopg2.extensions import cursor as Cursor

from gds.core.cancellation import Cancellation
from gds.errors import DatabaseUnavailable
from gds.resources.postgresql import estimate, statements
from gds.resources.postgresql.pool import PostgreSqlPool, release, using
from gds.resources.relational import Parameter, Snapshot
from gds.resources.sql.statement import Statement
from gds.rows import RowWriter
from gds.rows.catalog import Estimate

# To an older snapshot, a table looks empty after TRUNCATE or a rewriting ALTER TABLE, and its name finds whatever
# has it now. This compares the snapshot's row in pg_class with the present one, for each table that a query locked.
_REPLACED = """
    select present.identity
    from pg_catalog.pg_locks
    cross join pg_catalog.pg_identify_object('pg_catalog.pg_class'::regclass, relation, 0) as present
    left join pg_catalog.pg_class c on c.oid = relation
    left join pg_catalog.pg_namespace n on n.oid = c.relnamespace
    where pid = pg_catalog.pg_backend_pid() and locktype = 'relation' and present.schema <> 'pg_catalog'
      and present.type in ('table', 'view', 'materialized view')
      and (present.identity, coalesce(pg_catalog.pg_relation_filenode(relation), 0)) is distinct from
          (pg_catalog.quote_ident(nspname) || '.' || pg_catalog.quote_ident(relname), relfilenode)
"""


class PostgreSqlReads:
    """A transaction in which each query runs read-only, under a savepoint."""

    def __init__(self, pool: PostgreSqlPool, modes: str, cancellation: Cancellation) -> None:
        self._pooled = pool.begin(modes, cancellation)

    def query(
        self, statement: Statement, parameters: Sequence[Parameter], to: RowWriter, cancellation: Cancellation
    ) -> None:
        with self._reading(cancellation) as cursor:
            statements.query(cursor, statement, parameters, to)

    def estimate(self, statement: Statement, parameters: Sequence[Parameter], cancellation: Cancellation) -> Estimate:
        with self._reading(cancellation) as cursor:
            return estimate.estimate(cursor, statement, parameters)

    def abort(self) -> None:
        release(self._pooled)

    @contextmanager
    def _reading(self, cancellation: Cancellation) -> Iterator[Cursor]:
        with using(self._pooled, cancellation) as cursor:
            cursor.execute("savepoint gds_query; set transaction read only")
            yield cursor
            cursor.execute("rollback to gds_query; release gds_query")


class PostgreSqlSnapshot(PostgreSqlReads, Snapshot):
    """A read-only transaction at the level REPEATABLE READ."""

    def __init__(self, pool: PostgreSqlPool, cancellation: Cancellation) -> None:
        super().__init__(pool, "isolation level repeatable read, read only", cancellation)
        with using(self._pooled, cancellation) as cursor:
            # The first query fixes the moment.
            cursor.execute("select")

    def query(
        self, statement: Statement, parameters: Sequence[Parameter], to: RowWriter, cancellation: Cancellation
    ) -> None:
        with self._reading(cancellation) as cursor:
            statements.query(cursor, statement, parameters, to)
            cursor.execute(_REPLACED)
            if cursor.rowcount:
                raise DatabaseUnavailable(
                    "A table of the query has been made, renamed, truncated or rewritten since the snapshot began.",
                    hint="Begin a new transaction, and read again.",
                )
