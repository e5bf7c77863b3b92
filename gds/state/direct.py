"""Runs single statements on the SQLite driver itself. SQLAlchemy's way there costs ten times what they do."""

import os
import sqlite3
from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any

import sqlalchemy

Statement = sqlalchemy.Select[*tuple[Any, ...]] | sqlalchemy.Insert | sqlalchemy.Update
Values = Mapping[str, object]


class Direct:
    """Values go and come as the driver has them, so a Boolean is read as 0 or 1. Use it on one thread at a time."""

    def __init__(self, engine: sqlalchemy.Engine) -> None:
        self._dialect = engine.dialect
        with engine.connect() as only:
            self._connection: sqlite3.Connection = only.connection.driver_connection  # type: ignore[assignment]
        self._compiled = lru_cache(64)(self._compile)

    def execute(self, statement: Statement, values: Values) -> sqlite3.Cursor:
        sql, defaults = self._compiled(statement, *values)
        return self._connection.execute(sql, [values.get(name, default) for name, default in defaults])

    def sync(self) -> None:
        """A commit is in the write-ahead log, or in what a checkpoint has synced. The log has no locks to lose."""
        (_, _, path) = self._connection.execute("pragma database_list").fetchall()[0]
        with Path(f"{path}-wal").open("rb") as log:
            os.fsync(log)

    def _compile(self, statement: Statement, *names: str) -> tuple[str, list[tuple[str, object]]]:
        compiled = statement.compile(dialect=self._dialect, column_keys=list(names))
        return compiled.string, [(name, compiled.binds[name].value) for name in compiled.positiontup or ()]
