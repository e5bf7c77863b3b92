"""New PostgreSQL tables for rows, with the types that the rows had at their source.

A column's type names come from whoever sent the rows. Only the server's own spelling of a type goes into the table.
"""

import re
from collections.abc import Sequence
from typing import NamedTuple

import psycopg2
from psycopg2.extensions import cursor as Cursor

from gds.errors import SqlError
from gds.resources.postgresql.catalog import BUILT_IN
from gds.resources.postgresql.libpq import libpq
from gds.resources.postgresql.tables import quote_whole_name
from gds.resources.sql.names import quote_name
from gds.resources.sql.statement import TableName
from gds.rows import Column, Kind
from gds.rows.column_names import shortened

_TYPES = dict(BUILT_IN.values()) | {Kind.TEXT: "text"}
_NOT_TEXT = re.compile(r"[\0\ud800-\udfff]")
_MAX_DIGITS = 1000
# The classes of error that a type's name can cause: a bad value, schema or syntax, or an unsupported form.
_OF_A_NAME = ("0A", "22", "3F", "42")
_TYPE = """
    select format_type(oid, %s),
           array(select enumlabel::text from pg_enum where enumtypid = t.oid order by enumsortorder)
    from pg_type t where oid = %s and typtype <> 'p'
"""


class _Type(NamedTuple):
    sql: str
    kind: Kind
    labels: tuple[str, ...]


def create(cursor: Cursor, table: TableName, columns: Sequence[Column], key: Sequence[str]) -> None:
    quote_whole_name(table.name)
    parts = [f"{quote_name(shortened(column.name))} {_type(cursor, table, column)}" for column in columns]
    parts += [f"primary key ({', '.join(quote_name(shortened(name)) for name in key)})"] if key else []
    cursor.execute(f"create table {table.quoted()} ({', '.join(parts)})")


def _type(cursor: Cursor, table: TableName, column: Column) -> str:
    name, precision, scale = column.type_name, column.precision, column.scale or 0
    if not name:
        return "int8" if column.kind in (Kind.SMALLINT, Kind.INTEGER) else _TYPES[column.kind]
    if column.kind is Kind.DECIMAL and precision and 0 < precision <= _MAX_DIGITS:
        takes_any_scale = name == "numeric" and cursor.connection.server_version >= 150000
        if 0 <= scale <= precision or (takes_any_scale and abs(scale) <= _MAX_DIGITS):
            return f"numeric({precision:d},{scale:d})"
    if column.kind is Kind.TEXT and name in ("varchar", "bpchar"):
        return f"{name}({precision:d})" if precision else name
    if column.kind is Kind.TEXT and name == "BIT" and precision:
        return f"bit({precision:d})"
    # PostgreSQL's names are in lower case. Another system's JSON need not behave like its own.
    if not re.match(r'[a-z"]', name) or _NOT_TEXT.search(name):
        return _TYPES[column.kind]
    if column.kind is Kind.TEXT and (labels := column.labels or column.element_labels):
        enum = _enum(cursor, table, (column.declared_type or name).removesuffix("[]"), labels)
        return enum if column.labels else f"{enum}[]"
    if column.declared_type and (declared := _find(cursor, column.declared_type)) and declared.kind is column.kind:
        return declared.sql
    if column.kind is Kind.TEXT:
        cursor.execute(
            "select format_type(oid, -1) from pg_type where format_type(oid, null) = %s and typtype <> 'p'", [name]
        )
        if found := cursor.fetchone():
            return str(found[0])
    return _TYPES[column.kind]


def _enum(cursor: Cursor, table: TableName, name: str, labels: tuple[str, ...]) -> str:
    """The type of that name, in the new table's schema or else as the source wrote it. A missing one is made."""
    if _NOT_TEXT.search("".join((name, *labels))):
        raise SqlError("An enum's name or label has a character that PostgreSQL text cannot hold.")
    cursor.execute("select pg_catalog.parse_ident(%s)", [name])
    bare_name = cursor.fetchall()[0][0][-1]
    beside_table = ".".join(map(quote_whole_name, filter(None, [table.schema, bare_name])))
    found = [known for text in (beside_table, name) if (known := _find(cursor, text))]
    for known in found:
        # It may have been given a new label before the source's was.
        if tuple(filter(set(labels).__contains__, known.labels)) == labels:
            return known.sql
    if found:
        raise SqlError(
            f"The type {found[0].sql} exists, and is not an enum with the source's labels in the same order.",
            hint="Alter or rename that type, create the table yourself, or cast the column to text at the source.",
        )
    cursor.execute(f"create type {beside_table} as enum {cursor.mogrify('%s', [labels]).decode()}")
    return beside_table


def _find(cursor: Cursor, text: str) -> _Type | None:
    """The type that `text` declares, if it is exactly one type's name and modifiers."""
    if _NOT_TEXT.search(text):
        return None
    try:
        cursor.execute("savepoint gds_type; select pg_catalog.to_regtype(%s) is not null", [text])
        if not cursor.fetchall()[0][0]:
            return None
        # The server has confirmed what the text is. The line end keeps a `--` comment away from the bracket.
        cursor.execute(f"select cast(null as {text}\n) limit 0")
        assert cursor.description
        oid, modifier = cursor.description[0].type_code, libpq.PQfmod(cursor.pgresult_ptr, 0)
        cursor.execute(_TYPE, [modifier, oid])
        found = cursor.fetchone()
    except psycopg2.Error as error:
        if not (error.pgcode or "").startswith(_OF_A_NAME):
            raise
        return None
    finally:
        if not cursor.connection.closed:
            cursor.execute("rollback to gds_type; release gds_type")
    return _Type(found[0], BUILT_IN[oid][0] if oid in BUILT_IN else Kind.TEXT, tuple(found[1])) if found else None
