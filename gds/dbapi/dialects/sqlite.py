"""The dialect for SQLite."""

# SQLAlchemy's dialect has no annotations.
# mypy: disable-error-code="no-untyped-call, misc"

from collections.abc import Callable
from typing import Any

from sqlalchemy import Connection, types
from sqlalchemy.dialects import sqlite
from sqlalchemy.dialects.sqlite.base import SQLiteDialect

from gds.dbapi.dialects.base import Dialect, ExactFloat, ExactNumeric
from gds.dbapi.dialects.reflection import CatalogReflection


def _with_offset(write: Any) -> Callable[[Any], Any]:
    """SQLAlchemy would drop a value's offset from UTC."""

    def process(value: Any) -> Any:
        if getattr(value, "tzinfo", None) is None:
            return write(value)
        return write(value) + value.isoformat().removeprefix(value.replace(tzinfo=None).isoformat())

    return process


class _DateTime(sqlite.DATETIME):
    def bind_processor(self, dialect: Any) -> Callable[[Any], Any]:
        return _with_offset(super().bind_processor(dialect))


class _Time(sqlite.TIME):
    def bind_processor(self, dialect: Any) -> Callable[[Any], Any]:
        return _with_offset(super().bind_processor(dialect))


class SqliteDialect(Dialect, CatalogReflection, SQLiteDialect):
    """SQLite's SQL, through a site."""

    key_query = "select last_insert_rowid()"
    colspecs = {  # noqa: RUF012
        **SQLiteDialect.colspecs,
        types.Numeric: ExactNumeric,
        types.Float: ExactFloat,
        types.DateTime: _DateTime,
        types.Time: _Time,
    }

    def get_schema_names(self, connection: Connection, **kw: Any) -> list[str]:
        return ["main"]

    def _get_table_pragma(self, connection: Connection, pragma: str, table_name: str, schema: str | None = None) -> Any:
        """PRAGMA is no query, but each of these is a function too."""
        return connection.exec_driver_sql(f"select * from pragma_{pragma}(?, ?)", (table_name, schema or "main")).all()
