"""New tables. CREATE TABLE would commit the transaction, so another connection makes each under a temporary name.

Beside that stage stands a marker table, into which the transaction writes the true name. So the marker has a row
exactly if the request committed, and whoever finds an abandoned stage can tell whether to rename it or drop it.
A stage is in use for as long as a connection holds the lock of its name.
"""

import hashlib
import logging
import secrets
import string
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace

import pymysql

from gds.core.cancellation import Cancellation
from gds.errors import SqlError
from gds.resources.mariadb.catalog import STAGE
from gds.resources.mariadb.new_types import types_for
from gds.resources.mariadb.pool import MariaDbPool, code_of
from gds.resources.mariadb.protocol import MariaDbConnection
from gds.resources.mariadb.sql import literal, quoted
from gds.resources.mariadb.tables import exists
from gds.resources.sql.statement import TableName
from gds.rows import Column
from gds.rows.column_names import shortened

_MARKER = "_to"
_MARKERS = f"""
    select table_schema, table_name from information_schema.tables
    where table_name regexp '^{STAGE}[0-9a-f]{{32}}{_MARKER}$'
"""
_NO_SUCH_TABLE = (1017, 1146)
# A table is a file, in whose name any other character than these takes up to five bytes.
_PLAIN_IN_A_FILE_NAME = frozenset(string.ascii_letters + string.digits + "_")
_LONGEST_FILE_NAME = 250
_SECONDS_TO_SETTLE = 60
_LONGEST_COLUMN_NAME = 64


def new_stage(table: TableName) -> TableName:
    return replace(table, name=STAGE + secrets.token_hex(16))


def make(
    side: MariaDbConnection, table: TableName, stage: TableName, columns: Sequence[Column], key: Sequence[str]
) -> None:
    """Whatever could stop the renaming is found now, before anything commits."""
    if sum(1 if character in _PLAIN_IN_A_FILE_NAME else 5 for character in table.name) > _LONGEST_FILE_NAME:
        raise SqlError(f"The name '{table.name}' is too long for a table.", hint="Shorten it.")
    lock(side, "create", table)
    check_is_free(side, table)
    try:
        side.run(f"rename table {quoted(stage)} to {quoted(table)}")
    except pymysql.Error as error:
        if code_of(error) not in _NO_SUCH_TABLE:
            raise
    side.run(f"do get_lock('{stage.name}', 0)")
    side.run(f"create table {quoted(_marker(stage))} (name varbinary(256) primary key) engine = InnoDB")
    side.run(f"create table {quoted(stage)} {_definition(columns, key, side.product)}")


def mark(connection: MariaDbConnection, table: TableName, stage: TableName) -> None:
    connection.run(f"insert into {quoted(_marker(stage))} values ({literal(table.name)})")


def check_is_free(side: MariaDbConnection, table: TableName) -> None:
    if exists(side, table):
        raise SqlError(f"The table '{table.name}' already exists.", hint="It was made while this request ran.")


def lock(connection: MariaDbConnection, purpose: str, table: TableName) -> None:
    """Wait for other requests that do the same to the table, and keep them out until the connection closes."""
    name = hashlib.sha256(f"{purpose} {quoted(table)}".encode()).hexdigest()
    if not _get_lock(connection, name, 2_000_000):
        raise SqlError(f"The wait for another request to {purpose} '{table.name}' was interrupted.")


def settle(side: MariaDbConnection, stage: TableName) -> None:
    """Rename the stage if its transaction committed, else drop it."""
    side.run(f"set lock_wait_timeout = {_SECONDS_TO_SETTLE}, innodb_lock_wait_timeout = {_SECONDS_TO_SETTLE}")
    if exists(side, stage):
        # With a lock, the read waits for a commit that is still under way.
        if found := side.run(f"select name from {quoted(_marker(stage))} lock in share mode"):
            side.run(f"rename table {quoted(stage)} to {quoted(replace(stage, name=found[0][0].decode()))}")
        else:
            side.run(f"drop table {quoted(stage)}")
    side.run(f"drop table if exists {quoted(_marker(stage))}")


def sweep(pool: MariaDbPool, cancellation: Cancellation, ours: Sequence[TableName] = ()) -> None:
    """Settle every stage that is not in use. The connection that held `ours` may take a moment to end."""
    with closing(pool.connect(cancellation)) as side:
        with pool.using(side, cancellation):
            stages = [TableName(schema, name.removesuffix(_MARKER)) for schema, name in side.run(_MARKERS)]
        for stage in stages:
            try:
                with pool.using(side, cancellation):
                    if _get_lock(side, stage.name, _SECONDS_TO_SETTLE if stage in ours else 0):
                        settle(side, stage)
            except SqlError as error:
                logging.getLogger("gds").warning("The staging table %s is left for now: %s", quoted(stage), error)


def _get_lock(connection: MariaDbConnection, name: str, seconds: int) -> bool:
    return connection.run(f"select get_lock('{name}', {seconds})") == (("1",),)


def _marker(stage: TableName) -> TableName:
    return replace(stage, name=stage.name + _MARKER)


def _definition(columns: Sequence[Column], key: Sequence[str], server: str) -> str:
    """What follows the name in CREATE TABLE. Text is compared by its bytes, so 'a', 'A' and 'a ' are three keys."""
    parts = [
        f"{_column_name(column.name)} {sql_type} {'not null' if column.name in key else 'null'}"
        for column, sql_type in zip(columns, types_for(columns, key, server), strict=True)
    ]
    parts += [f"primary key ({', '.join(map(_column_name, key))})"] if key else []
    collation = "utf8mb4_nopad_bin" if server == "MariaDB" else "utf8mb4_0900_bin"
    return f"({', '.join(parts)}) engine = InnoDB row_format = dynamic collate {collation}"


def _column_name(name: str) -> str:
    # No column's name can end in a blank, as a file's heading may.
    return quoted(name.rstrip() if len(name.rstrip()) <= _LONGEST_COLUMN_NAME else shortened(name))
