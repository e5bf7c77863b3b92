"""Runs a caller's statement on a SQLite connection, under an authorizer."""

import sqlite3
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import cache
from itertools import groupby

from gds.errors import SqlError
from gds.resources.relational import LEDGER, Parameter, RowRefused
from gds.resources.sql.names import quote_name
from gds.resources.sql.statement import SqlSyntax, Statement
from gds.resources.sqlite import rows
from gds.resources.sqlite.connection import authorize_query, translated
from gds.resources.sqlite.parameters import Binder, Layout
from gds.rows import RowWriter
from gds.soap.catalog import Estimate

Authorizer = Callable[..., int]

SYNTAX = SqlSyntax(
    r"'[^']*'?",
    r'"[^"]*"?',
    r"`[^`]*`?",
    r"\[[^\]]*\]?",
    "->>?|<<|>>|<>|[<>!=]=",
    nested_comments=False,
    line_ends=r"\n",
)
_DEFINING = {
    sqlite3.SQLITE_ALTER_TABLE,
    sqlite3.SQLITE_CREATE_INDEX,
    sqlite3.SQLITE_CREATE_TABLE,
    sqlite3.SQLITE_CREATE_VIEW,
    sqlite3.SQLITE_DROP_INDEX,
    sqlite3.SQLITE_DROP_TABLE,
    sqlite3.SQLITE_DROP_TRIGGER,
    sqlite3.SQLITE_DROP_VIEW,
    sqlite3.SQLITE_REINDEX,
}


class SqliteQuery:
    """A statement that has been confirmed as a query, under an authorizer. It holds until the schema changes."""

    def __init__(
        self, connection: sqlite3.Connection, statement: Statement, authorize: Authorizer = authorize_query
    ) -> None:
        self._connection = connection
        self._declared = _declared_types(connection, _with_nulls(statement))
        connection.execute("pragma query_only = on")
        self.binder = _binder(connection, statement, authorize)
        self._latest: tuple[Layout, rows.Reader] | None = None
        _refuse_unknown_names(connection, statement)

    def run(self, parameters: Sequence[Parameter], to: RowWriter) -> None:
        layout, values = self.binder.bind(parameters)
        cursor = self._connection.execute(layout.sql, values)
        if not self._latest or self._latest[0] is not layout:
            names = [layout.as_written(column[0]) for column in cursor.description]
            self._latest = layout, rows.Reader(names, self._declared)
        self._latest[1].copy(cursor, to)


def query(connection: sqlite3.Connection, statement: Statement, parameters: Sequence[Parameter], to: RowWriter) -> None:
    SqliteQuery(connection, statement).run(parameters, to)
    _lift_restrictions(connection)


def estimate(connection: sqlite3.Connection, statement: Statement, parameters: Sequence[Parameter]) -> Estimate:
    layout, values = SqliteQuery(connection, statement).binder.bind(parameters)
    depths, lines = {0: -1}, []
    for step, parent, _, detail in connection.execute(f"explain query plan {layout.sql}", values):
        depths[step] = depths.get(parent, -1) + 1
        lines.append("  " * depths[step] + detail.encode(errors="backslashreplace").decode())
    _lift_restrictions(connection)
    return Estimate(plan="\n".join(lines), note="Rows and bytes are unknown: SQLite does not estimate them.")


def _lift_restrictions(connection: sqlite3.Connection) -> None:
    """Even a next query needs to write, since it is checked by way of a temporary view."""
    connection.set_authorizer(None)
    connection.execute("pragma query_only = off")


def update(connection: sqlite3.Connection, statement: Statement, runs: Iterable[Sequence[Parameter]]) -> int:
    if alters := statement.defines and statement.words[0].lower() == "alter":
        # A new column's expression is read only when the statement runs.
        statement = replace(statement, parts=tuple(map(_with_backticks, statement.parts)))
    binder, count = _binder(connection, statement, _authorize_update), 0
    if not alters:
        _refuse_unknown_names(connection, statement)
    for index, parameters in enumerate(runs):
        try:
            (layout, values), before = binder.bind(parameters), connection.total_changes
            for _ in connection.execute(layout.sql, values):
                pass
            # The driver's own count misses a statement that starts with WITH or a comment.
            if connection.total_changes != before and not statement.defines:
                count += connection.execute("select changes()").fetchone()[0]
        except (sqlite3.Error, SqlError) as cause:
            error = translated(cause) if isinstance(cause, sqlite3.Error) else cause
            if not isinstance(error, SqlError) or getattr(cause, "sqlite_errorcode", 0) == sqlite3.SQLITE_INTERRUPT:
                raise
            raise RowRefused.for_error(index, None, error) from None
    connection.set_authorizer(None)
    return count


def _refuse_unknown_names(connection: sqlite3.Connection, statement: Statement) -> None:
    """SQLite takes a "name" that is no column for a string, but never a `name`.

    Its switch for that would also break the owner's old views and triggers, and needs Python 3.12. The statement
    itself runs as it was written, since its text names the result's columns and is stored in the schema.
    """
    if not any(word.startswith('"') for word in statement.words):
        return
    sql = _with_nulls(statement)
    if [word.lower() for word in statement.words[:2]] == ["create", "view"]:
        # A view's names are not looked up until it is used.
        tokens = [token for token, _ in SYNTAX.tokens(sql)]
        sql = "".join(tokens[next((n for n, token in enumerate(tokens, 1) if token.lower() == "as"), 0) :])
    if refusal := _compile_error(connection, _with_backticks(sql)):
        hint = "Write a string in single quotes: double quotes make a name."
        raise _compile_error(connection, sql) or SqlError(f"SQLite says: {refusal}", hint=hint)


def _compile_error(connection: sqlite3.Connection, sql: str) -> sqlite3.Error | None:
    try:
        connection.execute(f"explain {sql}").close()
    except sqlite3.OperationalError as error:
        if error.sqlite_errorcode != sqlite3.SQLITE_ERROR:
            raise
        return error
    return None


def _with_nulls(statement: Statement) -> str:
    return " null ".join(statement.parts)


def _with_backticks(sql: str) -> str:
    pieces = []
    # A doubled quote ends one token and starts the next.
    for is_quoted, tokens in groupby((token for token, _ in SYNTAX.tokens(sql)), lambda token: token[0] == '"'):
        text = "".join(tokens)
        if is_quoted and text.count('"') % 2 == 0:
            text = " " + quote_name(text[1:-1].replace('""', '"'), mark="`") + " "
        pieces.append(text)
    return "".join(pieces)


def _authorize_update(action: int, first: str | None, second: str | None, *_: str | None) -> int:
    if LEDGER in (first, second) and action != sqlite3.SQLITE_READ:
        return sqlite3.SQLITE_DENY
    return sqlite3.SQLITE_OK if action in _DEFINING else authorize_query(action, first, second)


def _binder(connection: sqlite3.Connection, statement: Statement, authorize: Authorizer) -> Binder:
    connection.set_authorizer(authorize)
    typed = cache(lambda: _typed_columns(connection, _with_nulls(statement), authorize))
    return Binder(list(SYNTAX.tokens(statement.text)), lambda name: name in typed())


def _declared_types(connection: sqlite3.Connection, sql: str) -> list[str]:
    """The driver does not tell a result's types, but a view's can be read. Only a query can be a view."""
    connection.execute(f"create temp view gds_result as {sql}")
    try:
        types = [column[2] for column in connection.execute("pragma temp.table_info(gds_result)")]
    except sqlite3.OperationalError:
        # A view needs every column's collation, such as Android's own, and the query may not. It will say.
        types = []
    connection.execute("drop view temp.gds_result")
    return types


def _typed_columns(connection: sqlite3.Connection, sql: str, authorize: Authorizer) -> set[str]:
    """The names of the columns that a statement reads, if every column of that name has a declared type."""
    read: set[tuple[str | None, str | None]] = set()

    def note(action: int, table: str | None, column: str | None, *_: str | None) -> int:
        if action == sqlite3.SQLITE_READ:
            read.add((table, column))
        return authorize(action, table, column)

    connection.set_authorizer(note)
    connection.execute(f"explain {sql}").close()
    connection.set_authorizer(authorize)
    untyped = "select 1 from pragma_table_xinfo(?) where name = ? and (type in ('', 'ANY') or type like '%blob%')"
    doubtful = {str(pair[1]).lower() for pair in read if connection.execute(untyped, pair).fetchone()}
    return {str(column).lower() for _, column in read} - doubtful
