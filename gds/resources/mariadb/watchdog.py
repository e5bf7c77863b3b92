"""Has the server end a long statement if this process dies.

A server notices that its client is gone only when it has something to send, or in SLEEP. So a connection that has been
silent for a while gets a guard: a second connection, whose statement sleeps until it is cut off, and then kills the
first.
"""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress

import pymysql

from gds.core.timer import Periodic, Timer
from gds.resources.mariadb.protocol import MariaDbConnection

_SECONDS_OF_SILENCE = 1
_SECONDS_BETWEEN_CHECKS = 0.25
_SECONDS_OF_SLEEP = 365 * 24 * 3600
_IDENTITY = "select connection_id(), @@max_user_connections, @@hostname, @@port"


class Watchdog:
    """A thread that gives each long-silent connection a guard."""

    def __init__(self, connect: Callable[[], MariaDbConnection]) -> None:
        self._connect = connect
        self._lock = threading.Lock()
        self._in_use: list[MariaDbConnection] = []
        self._is_running = False
        self._checks = Periodic(Timer(), _SECONDS_BETWEEN_CHECKS, self._check, "watchdog")

    @staticmethod
    def prepare(connection: MariaDbConnection) -> None:
        """A login with a limit of connections gets no guards, since they could use it up."""
        ((number, limit, *server),) = connection.run(_IDENTITY)
        connection.to_guard = (int(number), server) if limit == "0" else None

    @contextmanager
    def watching(self, connection: MariaDbConnection) -> Iterator[None]:
        """If the connection has a `guard` afterwards, that stays until it is closed."""
        with self._lock:
            self._in_use.append(connection)
            if not self._is_running:
                self._checks.start()
                self._is_running = True
        try:
            yield
        finally:
            with self._lock:
                self._in_use.remove(connection)

    def _check(self) -> None:
        with self._lock:
            if not (connections := list(self._in_use)):
                self._checks.stop(wait=False)
                self._is_running = False
        for connection in connections:
            if connection.to_guard and time.monotonic() - connection.last_active > _SECONDS_OF_SILENCE:
                identity, connection.to_guard = connection.to_guard, None
                with suppress(pymysql.Error, OSError):
                    self._guard(connection, *identity)

    def _guard(self, connection: MariaDbConnection, number: int, server: list[str]) -> None:
        with ExitStack() as unless_needed:
            unless_needed.callback((guard := self._connect()).close)
            # Through a proxy it may have reached another server, where the number is somebody else's.
            ((_, _, *reached),) = guard.run(_IDENTITY)
            with self._lock:
                if reached == server and connection in self._in_use and connection.is_open:
                    guard.send(f"kill if(sleep({_SECONDS_OF_SLEEP}) = 0, {number}, null)")
                    connection.guard = guard
                    unless_needed.pop_all()
