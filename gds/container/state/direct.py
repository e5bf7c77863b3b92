"""Runs single statements on the SQLite driver itself. SQLAlchemy's way there costs ten times what they do."""

import os
import sqlite3
from collections.abc import Iterable, Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any

import sqlalchemy

from gds.container.state.encryption import SecretBinary, SecretText

Statement = sqlalchemy.Select[*tuple[Any, ...]] | sqlalchemy.Insert | sqlalchemy.Update
Values = Mapping[str, object]


class DirectSqlite:
    """The state's SQLite connection, without SQLAlchemy's execution. One thread uses it at a time.

    Values come as the driver has them: a Boolean as 0 or 1, and a secret encrypted.
    """

    def __init__(self, engine: sqlalchemy.Engine) -> None:
        self._dialect = engine.dialect
        with engine.connect() as only:
            self._connection: sqlite3.Connection = only.connection.driver_connection  # type: ignore[assignment]
        self._compiled = lru_cache(64)(self._compile)

    def execute(self, statement: Statement, values: Values) -> sqlite3.Cursor:
        sql, defaults, secret_types = self._compiled(statement, *values)
        given = [values.get(name, default) for name, default in defaults]
        for position, secret_type in secret_types:
            given[position] = secret_type.process_bind_param(given[position], self._dialect)
        return self._connection.execute(sql, given)

    def execute_all(self, statement: Statement, rows: Iterable[Values]) -> list[int | None]:
        """In one transaction. It gives the id of each row that it inserts."""
        self._connection.execute("begin immediate")
        with self._connection:
            return [self.execute(statement, values).lastrowid for values in rows]

    def sync(self) -> None:
        """A commit is in the write-ahead log, or in what a checkpoint has synced. The log has no locks to lose."""
        (_, _, path) = self._connection.execute("pragma database_list").fetchall()[0]
        with Path(f"{path}-wal").open("rb") as log:
            os.fsync(log)

    def _compile(
        self, statement: Statement, *names: str
    ) -> tuple[str, list[tuple[str, object]], list[tuple[int, Any]]]:
        compiled = statement.compile(dialect=self._dialect, column_keys=list(names))
        binds = [(name, compiled.binds[name]) for name in compiled.positiontup or ()]
        secret_types = [
            (at, bind.type) for at, (_, bind) in enumerate(binds) if isinstance(bind.type, SecretBinary | SecretText)
        ]
        return compiled.string, [(name, bind.value) for name, bind in binds], secret_types
