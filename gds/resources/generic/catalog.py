"""The tables of a login's default schema, by SQLAlchemy's reflection."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from typing import Any

import sqlalchemy
from sqlalchemy import Connection, Inspector
from sqlalchemy.exc import DBAPIError, SQLAlchemyError

from gds.soap.catalog import ForeignKey, Table, TableColumn


def read(connection: Connection) -> list[Table]:
    inspector = sqlalchemy.inspect(connection)
    views = _if_reflected(inspector.get_view_names) or []
    names = [name for name in sorted({*inspector.get_table_names(), *views}) if _is_readable(connection, name)]
    tables = [_table(inspector, name, name in views) for name in names]
    # A key would give away the name of a hidden table.
    shown = {(table.schema, table.name) for table in tables}
    return [
        replace(table, foreign_keys=tuple(key for key in table.foreign_keys if (key.schema, key.table) in shown))
        for table in tables
    ]


def _is_readable(connection: Connection, name: str) -> bool:
    """Reflection knows nothing of privileges."""
    nothing = sqlalchemy.select(sqlalchemy.text("*")).select_from(sqlalchemy.table(name)).where(sqlalchemy.text("1=0"))
    try:
        connection.execute(nothing).close()
    except DBAPIError as error:
        if error.connection_invalidated:
            raise
        connection.rollback()
        return False
    return True


def _table(inspector: Inspector, name: str, is_view: bool) -> Table:
    dialect = inspector.dialect

    def stored(*names: str) -> tuple[str, ...]:
        """SQLAlchemy turns a name in capitals into small letters, which in quotes would not find it."""
        return tuple(map(str, map(dialect.denormalize_name, names) if dialect.requires_name_normalize else names))

    columns = tuple(
        TableColumn(
            stored(column["name"])[0],
            _type_name(column["type"], inspector),
            column["nullable"],
            getattr(column["type"], "length", None) or getattr(column["type"], "precision", None),
            getattr(column["type"], "scale", None),
            column.get("comment"),
        )
        for column in inspector.get_columns(name)
    )
    primary_key = (_if_reflected(inspector.get_pk_constraint, name) or {}).get("constrained_columns") or ()
    keys: Iterable[Any] = _if_reflected(inspector.get_foreign_keys, name) or ()
    foreign_keys = tuple(
        ForeignKey(
            stored(*key["constrained_columns"]),
            key["referred_schema"],
            stored(key["referred_table"])[0],
            stored(*key["referred_columns"]),
        )
        for key in keys
    )
    comment = (_if_reflected(inspector.get_table_comment, name) or {}).get("text")
    return Table(None, stored(name)[0], is_view, columns, stored(*primary_key), foreign_keys, comment)


def _type_name(sql_type: Any, inspector: Inspector) -> str:
    with suppress(SQLAlchemyError):
        return str(sql_type.compile(inspector.dialect)).partition("(")[0]
    return ""


def _if_reflected(ask: Callable[..., Any], *arguments: str) -> Any:
    try:
        return ask(*arguments)
    except NotImplementedError:
        return None
