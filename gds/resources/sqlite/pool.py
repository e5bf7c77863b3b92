"""Read-only connections that serve one query after another, for a moment.

None is kept for long, because an open connection is in the way of an owner who replaces the file or changes its mode.
"""

import sqlite3
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from gds.core import threads
from gds.core.cancellation import Cancellation
from gds.resources.relational import Parameter
from gds.resources.sql.statement import Statement
from gds.resources.sqlite import statements
from gds.resources.sqlite.connection import authorize_query, connect, interruptible, reporting, when_unlocked
from gds.rows import RowWriter

_SECONDS_KEPT = 0.25
_SECONDS_TO_WAIT = 0.03
_MAX_KEPT = 16
_MAX_STATEMENTS = 16


class SqlitePool:
    """The idle read-only connections to one file."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._idle: list[_Reader] = []
        # Set while the connections that were opened under it may be kept.
        self._timer: object = None
        self._changing = threading.Lock()
        # Held by the query whose turn it is, since this time.
        self._fetching, self._began = threading.Lock(), 0.0

    def query(
        self, statement: Statement, parameters: Sequence[Parameter], to: RowWriter, cancellation: Cancellation
    ) -> None:
        with reporting(cancellation), self._one_at_a_time(cancellation):
            while True:
                reader = self._take()
                try:
                    with interruptible(reader.connection, cancellation):
                        if is_current := reader.begin(cancellation):
                            reader.query(statement, parameters, to)
                    cancellation.check()
                except BaseException:
                    reader.connection.close()
                    raise
                if is_current:
                    self._keep(reader)
                    return
                reader.connection.close()

    def close(self) -> None:
        with self._changing:
            idle, self._idle, self._timer = self._idle, [], None
        for reader in idle:
            reader.connection.close()

    @contextmanager
    def _one_at_a_time(self, cancellation: Cancellation) -> Iterator[None]:
        """Quick queries run one after another. Nobody waits for a slow one.

        The driver lets go of the interpreter at every value, and threads that fetch together spend their time on that.
        """
        is_ours = self._fetching.acquire(blocking=False)
        while not is_ours and (seconds := self._began + _SECONDS_TO_WAIT - time.monotonic()) > 0:
            cancellation.check()
            is_ours = self._fetching.acquire(timeout=seconds)
        if is_ours:
            self._began = time.monotonic()
        try:
            yield
        finally:
            if is_ours:
                self._fetching.release()

    def _take(self) -> "_Reader":
        file = _identity(self._path)
        with self._changing:
            if self._idle and self._idle[-1].file == file:
                return self._idle.pop()
            if not self._timer:
                self._timer = threads.start_after(_SECONDS_KEPT, self.close)
            stale, self._idle, timer = self._idle, [], self._timer
        for reader in stale:
            reader.connection.close()
        return _Reader(connect(self._path, "ro"), file, timer)

    def _keep(self, reader: "_Reader") -> None:
        with self._changing:
            if reader.timer is self._timer and len(self._idle) < _MAX_KEPT:
                self._idle.append(reader)
                return
        reader.connection.close()


class _Guard:
    """An authorizer that is off for our own statements. Changing it would make SQLite prepare all of them anew."""

    is_on = False

    def __call__(self, *action: Any) -> int:
        return authorize_query(*action) if self.is_on else sqlite3.SQLITE_OK


class _Reader:
    def __init__(self, connection: sqlite3.Connection, file: object, timer: object) -> None:
        self.connection, self.file, self.timer = connection, file, timer
        self._schema: object = None
        self._prepared: dict[Statement, statements.SqliteQuery] = {}
        self._guard = _Guard()

    def begin(self, cancellation: Cancellation) -> bool:
        """Whether the schema is still the one that its statements were prepared for."""
        self.connection.execute("begin")
        schema = when_unlocked(self.connection, "pragma schema_version", cancellation)
        self._schema = self._schema or schema
        return schema == self._schema

    def query(self, statement: Statement, parameters: Sequence[Parameter], to: RowWriter) -> None:
        if not (query := self._prepared.get(statement)):
            if len(self._prepared) == _MAX_STATEMENTS:
                self._prepared.clear()
            self.connection.execute("pragma query_only = off")
            query = self._prepared[statement] = statements.SqliteQuery(self.connection, statement, self._guard)
        self._guard.is_on = True
        query.run(parameters, to)
        self._guard.is_on = False
        self.connection.execute("commit")


def _identity(path: Path) -> object:
    """It changes when the file is replaced, or written over."""
    with suppress(OSError):
        status = path.stat()
        return status.st_dev, status.st_ino, status.st_size, status.st_ctime_ns
    return object()
