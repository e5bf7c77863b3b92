"""A read-only transaction whose queries all see a SQLite file as of one moment."""

import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from gds.core.cancellation import Cancellation
from gds.resources.relational import Parameter
from gds.resources.sql.statement import Statement
from gds.resources.sqlite import estimate, statements
from gds.resources.sqlite.connection import begin_reading, connect, interruptible, reporting
from gds.rows import RowWriter
from gds.rows.catalog import Estimate


class SqliteSnapshot:
    """Unless the file is in WAL mode, no write can commit until it ends."""

    def __init__(self, path: Path, cancellation: Cancellation) -> None:
        with reporting(cancellation):
            self._connection = connect(path, "ro")
            try:
                begin_reading(self._connection, cancellation)
            except BaseException:
                self.abort()
                raise

    def query(
        self, statement: Statement, parameters: Sequence[Parameter], to: RowWriter, cancellation: Cancellation
    ) -> None:
        with self._using(cancellation) as connection:
            statements.query(connection, statement, parameters, to)

    def estimate(self, statement: Statement, parameters: Sequence[Parameter], cancellation: Cancellation) -> Estimate:
        with self._using(cancellation) as connection:
            return estimate.estimate(connection, statement, parameters)

    def commit(self, cancellation: Cancellation) -> None:
        self.abort()

    def abort(self) -> None:
        self._connection.close()

    @contextmanager
    def _using(self, cancellation: Cancellation) -> Iterator[sqlite3.Connection]:
        with reporting(cancellation), interruptible(self._connection, cancellation):
            yield self._connection
            # The next query is checked by way of a temporary view.
            self._connection.execute("pragma query_only = off")
