"""Connections to MariaDB or MySQL: pinned, checked, cancellable, and clean for the next caller."""

import re
import socket
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from importlib.util import find_spec
from typing import Any

import pymysql
from pymysql.constants import CLIENT
from sqlalchemy import URL

from gds.core import threads
from gds.core.cancellation import Cancellation
from gds.errors import BadSetting, DatabaseUnavailable, GdsError, SqlError, Subcode, nearest
from gds.resources.mariadb import tls
from gds.resources.mariadb.protocol import OUT_PARAMETERS, MariaDbConnection
from gds.resources.mariadb.watchdog import Watchdog

# Not the driver's every option: some would let a server read our files, or let a caller send two statements.
_OPTIONS: dict[str, Callable[[str], object]] = {
    **dict.fromkeys(["unix_socket", "read_default_file", "charset"], str),
    **tls.OPTIONS,
    "connect_timeout": float,
}
# Without ANSI_QUOTES, a name in double quotes would be taken for a string.
SQL_MODE = "ANSI_QUOTES,STRICT_ALL_TABLES,ERROR_FOR_DIVISION_BY_ZERO,NO_ENGINE_SUBSTITUTION"
# The time limits are ours to enforce.
_PINNED = f"""
    set names utf8mb4, time_zone = '+00:00', autocommit = 1, sql_notes = 1, /*M! max_error_count = 65535, */
        sql_mode = '{SQL_MODE}',
        sql_select_limit = 18446744073709551615, sql_auto_is_null = 0, group_concat_max_len = 1073741824,
        foreign_key_checks = 1, unique_checks = 1, default_storage_engine = InnoDB,
        net_write_timeout = 2000000, wait_timeout = 2000000, innodb_lock_wait_timeout = 2000000
"""
_GRANT = re.compile(r"GRANT (.+?) ON (\*\.\*|`mysql`\.(?:\*|`user`|`global_priv`)) TO (.+)")
_UNSAFE_PRIVILEGES = {
    **dict.fromkeys(["ALL PRIVILEGES", "SUPER", "CREATE USER"], "administer the database server"),
    "FILE": "reach the database server's files",
    "SELECT": "read the password hashes in mysql.user",
    **dict.fromkeys(["INSERT", "UPDATE"], "change the logins in mysql.user"),
}
# The server is going away, or has ended the connection.
_GONE = (1053, 1927, 4031)
_SUBCODES = {
    **dict.fromkeys([1020, 1205, 1213], Subcode.CONFLICT),
    **dict.fromkeys([1216, 1217, 1451, 1452], Subcode.FOREIGN_KEY),
    **dict.fromkeys([1022, 1048, 1062, 1169, 1364, 1586, 3819, 4025], Subcode.CONSTRAINT),
    **dict.fromkeys([1264, 1265, 1292, 1365, 1366, 1367, 1406, 1411, 1441, 1690, 3140], Subcode.BAD_VALUE),
    1060: Subcode.DUPLICATE_COLUMN,
}
_MAX_IDLE = 5
_SECONDS_OF_GRACE = 2


class MariaDbPool:
    """The connections of one login."""

    def __init__(self, url: URL, *, runs_callers_sql: bool = True) -> None:
        self._runs_callers_sql = runs_callers_sql
        self.name = "MySQL" if url.get_backend_name() == "mysql" else "MariaDB"
        self.database = url.database
        options = _options(url)
        self._tls = tls.Tls(options)
        self._options = {name: value for name, value in options.items() if name not in tls.OPTIONS}
        self._watchdog = Watchdog(self._open)
        self._idle: deque[MariaDbConnection] = deque()
        self._max_idle = _MAX_IDLE

    @contextmanager
    def reading(self, cancellation: Cancellation) -> Iterator[MariaDbConnection]:
        """A connection in a read-only transaction that is never committed."""
        connection = self._working_connection(cancellation)
        with self.closing_on_failure(connection, cancellation):
            # For the session too: otherwise TRUNCATE would first commit the transaction, and then run.
            connection.run("set session transaction read only")
            connection.run("start transaction read only")
            yield connection
            connection.reset()
        if len(self._idle) < self._max_idle and not connection.guard:
            self._idle.append(connection)
        else:
            connection.close()

    def connect(self, cancellation: Cancellation) -> MariaDbConnection:
        """A new connection, for the caller to close."""
        cancellation.check()
        try:
            connection = self._open()
        except (pymysql.Error, OSError) as error:
            raise self._unavailable(error) from None
        except ValueError as error:
            raise BadSetting(f"The URL's options are wrong: {error}") from None
        except RuntimeError:
            # The driver imports it only when a server asks for such a login.
            if find_spec("nacl"):
                raise
            raise BadSetting("An ed25519 login needs the package PyNaCl.", hint="Run: pip install PyNaCl") from None
        # Either scheme may name either server.
        self.name = connection.product
        with self.closing_on_failure(connection, cancellation):
            pin(connection)
            self._watchdog.prepare(connection)
            if self._runs_callers_sql:
                _refuse_unsafe_login(connection)
        return connection

    @contextmanager
    def closing_on_failure(self, connection: MariaDbConnection, cancellation: Cancellation) -> Iterator[None]:
        """As `using`, for a connection that is of no use unless the block succeeds."""
        try:
            with self.using(connection, cancellation):
                yield
        except BaseException:
            connection.close()
            raise

    @contextmanager
    def using(self, connection: MariaDbConnection, cancellation: Cancellation) -> Iterator[None]:
        """Lets the signal interrupt the block, and turns the driver's errors into ours."""

        def cut() -> None:
            with suppress(OSError):
                connection.socket.shutdown(socket.SHUT_RDWR)

        cancellation.check()
        try:
            with cancellation.calling(cut), self._watchdog.watching(connection):
                yield
            cancellation.check()
        except BaseException as error:
            # After a restart of the server, the id of a lost connection could be another's.
            if cancellation.reason or (connection.busy and connection.is_open):
                connection.close()
                self._kill(connection.id)
            if isinstance(error, pymysql.Error):
                cancellation.check()
                raise self.translated(error) from None
            raise

    def translated(self, error: pymysql.Error) -> GdsError:
        code = code_of(error)
        if code in _GONE or code < 1000 or 2000 <= code < 3000:
            return self._unavailable(error)
        message = f"{self.name} says: {error.args[1]} (error {code})."
        return SqlError(message, hint=_HINTS.get(code), subcode=_SUBCODES.get(code))

    def close(self) -> None:
        self._max_idle = 0
        with suppress(IndexError):
            while True:
                self._idle.pop().close()

    def _open(self) -> MariaDbConnection:
        return MariaDbConnection(**self._options, **self._tls.for_driver())

    def _working_connection(self, cancellation: Cancellation) -> MariaDbConnection:
        while True:
            try:
                connection = self._idle.pop()
            except IndexError:
                return self.connect(cancellation)
            with suppress(GdsError):
                with self.closing_on_failure(connection, cancellation):
                    pin(connection)
                return connection
            cancellation.check()

    def _kill(self, connection: int) -> None:
        """A server does not notice a cut until it has a row to send. KILL QUERY could fall between two statements."""

        def kill() -> None:
            with suppress(pymysql.Error, OSError), closing(self._open()) as other:
                other.run(f"kill connection {connection}")

        threads.start(kill, "cancel").wait(_SECONDS_OF_GRACE)

    def _unavailable(self, error: Exception) -> GdsError:
        return DatabaseUnavailable(f"{self.name} is unavailable: {error.args[-1] or 'the connection is lost'}")


_HINTS = {
    1054: "Write a string in single quotes: double quotes make a name.",
    1399: "The request commits its writes. A procedure may not commit, roll back, or define a table.",
    1414: "Write ? for each OUT parameter, and give it a nil sqlParameter.",
    4091: "The server's owner can run: SET PERSIST xa_detach_on_prepare = OFF;",
}


def pin(connection: MariaDbConnection) -> None:
    connection.run(_PINNED)


def code_of(error: pymysql.Error) -> int:
    return error.args[0] if error.args and isinstance(error.args[0], int) else 0


def _options(url: URL) -> dict[str, Any]:
    options: dict[str, Any] = {"connect_timeout": 10}
    for name, values in url.normalized_query.items():
        if name not in _OPTIONS:
            raise BadSetting(f"The URL has the unknown option '{name}'.", hint=nearest(name, _OPTIONS))
        try:
            options[name] = _OPTIONS[name](values[-1])
        except ValueError:
            raise BadSetting(f"The URL's option {name} cannot be '{values[-1]}'.") from None
    return options | {
        "host": url.host,
        "port": url.port,
        "user": url.username,
        "password": (url.password or "").encode(),
        "database": url.database,
        "charset": "utf8mb4",
        "local_infile": False,
        "client_flag": CLIENT.FOUND_ROWS | OUT_PARAMETERS,
        "program_name": "grid-data-service",
    }


def _refuse_unsafe_login(connection: MariaDbConnection) -> None:
    """SHOW GRANTS includes the roles that are active, and a caller's SQL cannot set another."""
    lines = [line.replace('"', "`") for (line,) in connection.run("show grants")]
    grants = [line.split(" IDENTIFIED ")[0].split(" WITH ")[0] for line in lines]
    for grant in filter(None, map(_GRANT.fullmatch, grants)):
        privileges, scope, holder = grant.groups()
        if found := [name for name in re.findall(r"[A-Z][A-Z_ ]*[A-Z]", privileges) if name in _UNSAFE_PRIVILEGES]:
            ((login,),) = connection.run("select current_user()")
            # MySQL lists a role's privileges as the login's own.
            roles = [line[6:].partition(" TO ")[0] for line in grants if line.startswith("GRANT `")]
            holders = ", ".join([holder, *(roles if connection.product == "MySQL" else [])])
            raise BadSetting(
                f"The login '{login}' would let callers {_UNSAFE_PRIVILEGES[found[0]]}: it has {found[0]} on {scope}.",
                hint=f"Run: REVOKE {', '.join(found)} ON {scope} FROM {holders}; or make a login for the purpose: "
                "CREATE USER reader IDENTIFIED BY '...'; GRANT SELECT ON your_database.* TO reader;",
            )
