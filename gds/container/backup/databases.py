"""Copies a state database. An archive always holds a SQLite file, so it can be restored to either kind."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import cast

import sqlalchemy
from alembic.util import CommandError
from sqlalchemy import Connection, MetaData, Table, func, select

from gds.container.state import database
from gds.container.state.lease import NOW
from gds.container.state.tables import servers
from gds.core.settings import Server
from gds.errors import BadSetting

_ROWS_AT_ONCE = 500
_NO_TIME_LIMITS = "set local statement_timeout = 0; set local idle_in_transaction_session_timeout = 0"


@contextmanager
def reporting(server: Server) -> Iterator[None]:
    try:
        yield
    except (sqlalchemy.exc.DBAPIError, sqlite3.Error) as error:
        setting = "state_url" if server.state_url else "state_dir"
        cause = str(getattr(error, "orig", error)).strip()
        raise BadSetting(f"server.{setting}: cannot copy the state database: {cause}") from None
    except CommandError:
        raise BadSetting("server.state_url: a later version of the service wrote that database.") from None


@contextmanager
def snapshot(server: Server) -> Iterator[Connection]:
    """The state as of its first query. It holds up no server, and unlike `open_state` it migrates nothing."""
    if not server.state_url:
        with sqlite_file(server.state_dir / database.SQLITE_FILE) as connection:
            yield connection
        return
    with _postgresql(server) as engine, engine.execution_options(isolation_level="REPEATABLE READ").begin() as state:
        state.exec_driver_sql(_NO_TIME_LIMITS)
        yield state


@contextmanager
def sqlite_file(path: Path) -> Iterator[Connection]:
    """A transaction on a file that exists."""
    with closing(sqlite3.connect(f"{path.absolute().as_uri()}?mode=rw", uri=True, isolation_level=None)) as raw:
        engine = sqlalchemy.create_engine("sqlite://", creator=lambda: raw, poolclass=sqlalchemy.StaticPool)
        with engine.begin() as connection:
            connection.exec_driver_sql("begin")
            yield connection


def has_tables(state: Connection) -> bool:
    return sqlalchemy.inspect(state).has_table(servers.name)


def save(state: Connection, path: Path) -> list[str]:
    """Copy a snapshot to a new SQLite file. It names any tables that it leaves, as no installed feature has them."""
    path.touch(mode=0o600, exist_ok=False)
    if state.dialect.name == "sqlite":
        with closing(sqlite3.connect(path)) as copy:
            copy.execute("pragma synchronous = off")
            cast(sqlite3.Connection, state.connection.driver_connection).backup(copy)
        return []
    tables = _tables_of(state)
    with sqlite_file(path) as target:
        for name, folder in database.revision_folders().items():
            if name in tables and (revision := state.scalar(select(tables[name]))):
                database.upgrade(target, name, folder, revision)
        known = _tables_of(target)
        _copy_rows(state, tables, target, known)
    return sorted(tables.keys() - known.keys())


def check_no_server_runs(state: Connection) -> None:
    if url := state.scalar(select(servers.c.url).where(servers.c.expires > NOW)):
        raise BadSetting(
            f"server.state_url: the server at {url} is using the state database.",
            hint="Stop all of the site's servers. One that was killed counts as running until its lease has expired.",
        )


def load(path: Path, server: Server) -> None:
    """Replace the content of a PostgreSQL state database, in one transaction that a starting server waits for."""
    with _postgresql(server) as engine, engine.begin() as target, sqlite_file(path) as source:
        database.upgrade_all(target)
        target.exec_driver_sql(f"{_NO_TIME_LIMITS}; lock table {servers.name}")
        check_no_server_runs(target)
        saved = _tables_of(source)
        tables = {name: table for name, table in _tables_of(target).items() if name in saved}
        quote = target.dialect.identifier_preparer.format_table
        target.exec_driver_sql(f"truncate {', '.join(map(quote, tables.values()))} cascade")
        _copy_rows(source, saved, target, tables)
        for table in tables.values():
            if (key := table.autoincrement_column) is not None:
                sequence = func.pg_get_serial_sequence(quote(table), key.name)
                target.execute(select(func.setval(sequence, func.max(key))))


@contextmanager
def _postgresql(server: Server) -> Iterator[sqlalchemy.Engine]:
    assert server.state_url
    engine = database.postgresql_engine(server.state_url.get_secret_value())
    try:
        yield engine
    finally:
        engine.dispose()


def _tables_of(connection: Connection) -> dict[str, Table]:
    """As the database has them, so encrypted values stay as they are. Each comes after those that it refers to."""
    (metadata := MetaData()).reflect(connection)
    return {table.name: table for table in metadata.sorted_tables}


def _copy_rows(source: Connection, tables: dict[str, Table], target: Connection, into: dict[str, Table]) -> None:
    for name, table in into.items():
        target.execute(table.delete())
        if name in tables:
            rows = source.execute(select(tables[name]), execution_options={"yield_per": _ROWS_AT_ONCE})
            for batch in rows.partitions(_ROWS_AT_ONCE):
                target.execute(table.insert(), [row._asdict() for row in batch])
