"""Reads a SQLite file's tables, views and keys."""

import re
import sqlite3
from dataclasses import replace
from itertools import groupby

from gds.catalog import ForeignKey, Table, TableColumn
from gds.resources.loading import sqlite_values
from gds.resources.relational import LEDGER, Slot, TableName, Target, quoted

_HIDDEN = 1
_SIZE = re.compile(r"\(\s*(\d{1,9})\s*(?:,\s*(\d{1,9})\s*)?\)")


def names(connection: sqlite3.Connection) -> list[tuple[str, bool]]:
    """Each table's or view's name, and whether it is a view."""
    listed = connection.execute(
        r"""select name, type = 'view' from sqlite_master
            where type in ('table', 'view') and name not like 'sqlite\_%' escape '\' and name <> ? order by name""",
        [LEDGER],
    )
    return [(name, bool(is_view)) for name, is_view in listed]


def target(connection: sqlite3.Connection, name: str) -> Target:
    found = connection.execute(
        'select name, type, "notnull", pk, dflt_value, hidden from pragma_table_xinfo(?) where hidden <> ?',
        [name, _HIDDEN],
    ).fetchall()
    key = tuple(row[0] for row in sorted(found, key=lambda row: row[3]) if row[3])
    slots = []
    for column, declared, not_null, in_key, default, hidden in found:
        # SQLite would make up a row id for a NULL, and would keep many NULLs in any other key.
        has_default = default is not None or (key == (column,) and declared.upper() == "INTEGER")
        described = sqlite_values.column_of(
            column, "" if declared.upper() == "ANY" and _is_strict(connection, name) else declared
        )
        slots.append(Slot(described, not (not_null or in_key), has_default, generated=bool(hidden)))
    children = connection.execute(
        """select distinct child.name from sqlite_master child, pragma_foreign_key_list(child.name) link
           where child.type = 'table' and link."table" = ?1 collate nocase and child.name <> ?1
             and link.on_delete not in ('NO ACTION', 'RESTRICT')""",
        [name],
    )
    own = connection.execute('select 1 from pragma_foreign_key_list(?1) where "table" = ?1 collate nocase', [name])
    return Target(TableName(None, name), tuple(slots), key, tuple(it for (it,) in children), bool(own.fetchall()))


def broken_reference(connection: sqlite3.Connection) -> str:
    """SQLite's own message names neither table nor value."""
    broken = 'select "table", rowid, parent, fkid from pragma_foreign_key_check order by rowid desc'
    table, row_id, parent, link = connection.execute(broken).fetchone()
    if row_id is None:
        return f"FOREIGN KEY constraint failed: a row of '{table}' refers to no row of '{parent}'."
    keys = [
        it for (it,) in connection.execute('select "from" from pragma_foreign_key_list(?) where id = ?', [table, link])
    ]
    values = connection.execute(
        f"select {', '.join(map(quoted, keys))} from {quoted(table)} where _rowid_ = ?", [row_id]
    )
    said = ", ".join(f"{key} = {value!r}" for key, value in zip(keys, values.fetchone(), strict=True))
    return f"FOREIGN KEY constraint failed: the row of '{table}' with {said} refers to no row of '{parent}'."


def _is_strict(connection: sqlite3.Connection, name: str) -> bool:
    return bool(connection.execute("select strict from pragma_table_list(?)", [name]).fetchone()[0])


def read(connection: sqlite3.Connection) -> list[Table]:
    readable = filter(None, (_table(connection, name, is_view) for name, is_view in names(connection)))
    tables = {_folded(table.name): table for table in readable}
    return [replace(table, foreign_keys=_foreign_keys(connection, table, tables)) for table in tables.values()]


def _folded(name: str) -> bytes:
    """SQLite ignores case in names, but only in ASCII."""
    return name.encode(errors="surrogateescape").lower()


def _table(connection: sqlite3.Connection, name: str, is_view: bool) -> Table | None:
    try:
        found = connection.execute(
            'select name, type, "notnull", pk from pragma_table_xinfo(?) where hidden <> ?', [name, _HIDDEN]
        ).fetchall()
    except UnicodeEncodeError:
        # No SQL that a caller can send spells a name that is not UTF-8.
        return None
    except sqlite3.OperationalError as error:
        if error.sqlite_errorcode != sqlite3.SQLITE_ERROR:
            raise
        # A view of a dropped table, or a table of a module that is not loaded: nobody can read it.
        return None
    key = tuple(column for column, _, _, position in sorted(found, key=lambda row: row[3]) if position)
    columns = []
    for column, declared, not_null, _ in found:
        is_row_id = key == (column,) and declared.upper() == "INTEGER"
        size = _SIZE.search(declared)
        length, scale = (int(part) if part else None for part in (size.groups() if size else (None, None)))
        sql_type = _SIZE.sub("", declared).strip().upper()
        columns.append(TableColumn(column, sql_type, not (not_null or is_row_id), length, scale))
    return Table(None, name, is_view, tuple(columns), key)


def _foreign_keys(connection: sqlite3.Connection, table: Table, tables: dict[bytes, Table]) -> tuple[ForeignKey, ...]:
    links = connection.execute(
        'select id, "table", "from", "to" from pragma_foreign_key_list(?) order by id desc, seq', [table.name]
    )
    keys = []
    for (_, target_name), group in groupby(links, key=lambda link: link[:2]):
        _, _, columns, references = zip(*group, strict=True)
        if parent := tables.get(_folded(target_name)):
            keys.append(ForeignKey(columns, None, parent.name, references if references[0] else parent.primary_key))
    return tuple(keys)
