"""Keeps writes away from tables that cannot roll back, such as MyISAM, Aria and MEMORY ones.

The server has no way to forbid them. So before a statement runs, we follow it through the views, triggers and
routines whose text the login can see; and afterwards we ask the server whether one was changed all the same.
"""

from collections.abc import Iterator

from gds.errors import SqlError
from gds.resources.mariadb.protocol import MariaDbConnection
from gds.resources.mariadb.sql import for_table, literal, quoted, unquoted, words_of
from gds.resources.sql.statement import TableName

# The words that end the list of tables which each verb may change.
_AFTER_INSERT = {"(", "values", "value", "select", "set", "with", "table"}
_VERBS = {"insert": _AFTER_INSERT, "replace": _AFTER_INSERT, "update": {"set"}, "delete": {"where", "returning"}}
_AFTER_FROM = ("select", "where", "group", "having", "order")
_ENGINE = """
    select table_name, engine, engine in (select engine from information_schema.engines where transactions = 'YES')
    from information_schema.tables where {table}
"""
_VIEW = "select view_definition from information_schema.views where {table}"
_TRIGGERS = """
    select action_statement from information_schema.triggers
    where event_object_schema = {schema} and event_object_table = {name}
"""
_ROUTINES = """
    select routine_schema, routine_definition from information_schema.routines
    where (routine_schema, routine_name) in ({names})
"""
_NOT_ROLLED_BACK = "1196"
IRREVERSIBLE_CHANGE = (
    "A trigger, view or routine has changed a table that cannot roll back, such as a MyISAM one. "
    "That change stays; the request's other writes are undone."
)
POSSIBLE_CHANGE = (
    "A trigger, view or routine may have changed a table that cannot roll back, such as a MyISAM one. "
    "If so, that change stays."
)
INNODB_HINT = "The owner can run: ALTER TABLE {table} ENGINE = InnoDB;"


class StorageEngines:
    """One transaction's check that it writes only to tables that can roll back."""

    def __init__(self, connection: MariaDbConnection, database: str | None) -> None:
        self._connection, self._database = connection, database
        self._tables: set[TableName] = set()
        self._routines: set[TableName] = set()
        # Whether SQL may have run that we could not read.
        self._ran_unseen_sql = False
        # Whether the server's answer is lacking for the last statement, and whether one had two meanings.
        self.is_unprobed = self._is_ambiguous = False

    @property
    def may_have_kept_a_change(self) -> bool:
        return self._is_ambiguous or (self._ran_unseen_sql and self.is_unprobed)

    def check_statement(self, sql: str, schema: str | None = None) -> None:
        called, end = set(), set[str]()
        self._ran_unseen_sql |= not sql
        for before, word, after, name in _names(sql, schema or self._database):
            self._ran_unseen_sql |= word == "execute"
            if word in end or word == ";":
                end = set()
            elif end and word not in ("into", "from", ",", "."):
                self.check_table(name)
            elif word in _VERBS and before not in ("key", "for") and (after != "(" or word == "update"):
                end = _VERBS[word]
            if after == "(" or before == "call":
                called.add(name)
        if called := called - self._routines:
            self._routines |= called
            names = ", ".join(f"({literal(routine.schema or '')}, {literal(routine.name)})" for routine in called)
            for own_schema, text in self._connection.run(_ROUTINES.format(names=names)):
                self.check_statement(text or "", own_schema)

    def check_table(self, table: TableName) -> None:
        if table in self._tables:
            return
        self._tables.add(table)
        for _, engine, rolls_back in self._connection.run(for_table(_ENGINE, table)):
            if engine and rolls_back != "1":
                raise SqlError(
                    f"The table '{table.name}' uses the engine {engine}, which cannot roll a write back.",
                    hint=INNODB_HINT.format(table=quoted(table)),
                )
            for (text,) in () if engine else self._connection.run(for_table(_VIEW, table)):
                self._ran_unseen_sql |= not text
                for *_, name in _names(text or "", table.schema):
                    self.check_table(name)
            for (text,) in self._connection.run(for_table(_TRIGGERS, table)):
                self.check_statement(text or "", table.schema)

    def have_kept_a_change(self) -> bool:
        self._connection.run("savepoint gds_probe")
        self._connection.run("rollback to gds_probe")
        self.is_unprobed = False
        warnings = self._connection.run("show warnings") if self._connection.warnings else ()
        if all(code != _NOT_ROLLED_BACK for _, code, _ in warnings):
            return False
        # MariaDB gives the same warning once a procedure has made a temporary table, which ends with the connection.
        made = self._connection.run("show session status like 'Com\\_%\\_temporary\\_table'")
        self._is_ambiguous = any(count != "0" for _, count in made)
        return not self._is_ambiguous


def non_transactional(
    connection: MariaDbConnection, sql: str, schema: str | None, seen: frozenset[TableName] = frozenset()
) -> Iterator[tuple[TableName, str]]:
    """Each such table that a query names, also through the views whose text the login can see, with its engine."""
    named = set(_tables_read(sql, schema)) - seen
    for own_schema in {table.schema for table in named if table.schema} - {"information_schema"}:
        names = ", ".join(literal(table.name) for table in named if table.schema == own_schema)
        condition = f"table_schema = {literal(own_schema)} and table_name in ({names})"
        for name, engine, rolls_back in connection.run(_ENGINE.format(table=condition)):
            table = TableName(own_schema, name)
            if engine and rolls_back != "1":
                yield table, engine
            for (text,) in () if engine else connection.run(for_table(_VIEW, table)):
                yield from non_transactional(connection, text or "", own_schema, seen | {table})


def _tables_read(sql: str, schema: str | None) -> Iterator[TableName]:
    """The names in each FROM clause."""
    # One for each bracket that is open.
    in_from = [False]
    for before, word, _, name in _names(sql, schema):
        if word == "(":
            in_from.append(in_from[-1])
        elif word == ")":
            in_from = in_from[:-1] or [False]
        elif word in ("from", "table", *_AFTER_FROM):
            in_from[-1] = word not in _AFTER_FROM
        elif in_from[-1] and before in ("from", "table", "join", "straight_join", ",", "(", "."):
            yield name


def _names(sql: str, schema: str | None) -> Iterator[tuple[str, str, str, TableName]]:
    """Each word in lower case, between those around it, and the table or routine that it might name."""
    padded = ["", "", *words_of(sql), ""]
    for first, before, word, after in zip(padded, padded[1:], padded[2:], padded[3:], strict=False):
        name = TableName(unquoted(first) if before == "." else schema, unquoted(word))
        # No table's name has such a character, and information_schema cannot be asked about one.
        if not word.startswith("'") and max(f"{name.schema}{word}") <= "\uffff":
            yield before.lower(), word.lower(), after, name
