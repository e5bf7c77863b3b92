"""The dialect for federations, folders and kept results. Their SQL is DuckDB's, which is nearly PostgreSQL's."""

# SQLAlchemy's dialect has no annotations.
# mypy: disable-error-code="misc"

from collections.abc import Callable
from dataclasses import replace
from datetime import date, datetime
from typing import Any

from sqlalchemy import Connection, types

from gds.dbapi.dialects.base import Dialect
from gds.dbapi.dialects.postgresql import PostgreSqlSyntax, reading_text
from gds.dbapi.dialects.reflection import SchemaReflection
from gds.soap.catalog import TableColumn

_TYPES: dict[str, Any] = {
    **dict.fromkeys(("tinyint", "utinyint", "int2"), types.SMALLINT),
    **dict.fromkeys(("int", "mediumint", "usmallint", "int4"), types.INTEGER),
    **dict.fromkeys(("uinteger", "int8"), types.BIGINT),
    # These arrive as decimals.
    **dict.fromkeys(("ubigint", "hugeint", "uhugeint", "decimal"), types.NUMERIC),
    **dict.fromkeys(("double", "float8"), types.DOUBLE),
    **dict.fromkeys(("datetime", "timestamptz"), types.TIMESTAMP),
    "varchar": types.VARCHAR,
    "blob": types.BLOB,
}


# A date that comes from SQLite arrives as its text.
class _Date(types.Date):
    render_bind_cast = True

    def result_processor(self, dialect: Any, coltype: object) -> Callable[[Any], Any]:
        return reading_text(date)


class _DateTime(types.DateTime):
    render_bind_cast = True

    def result_processor(self, dialect: Any, coltype: object) -> Callable[[Any], Any]:
        return reading_text(datetime)


class DuckDbDialect(Dialect, SchemaReflection, PostgreSqlSyntax):
    """DuckDB's SQL, through a site."""

    # Tools take the name `duckdb` for a promise of DuckDB's own Python objects.
    name = "gds"
    ischema_names = {**PostgreSqlSyntax.ischema_names, **_TYPES}  # noqa: RUF012
    colspecs = {**PostgreSqlSyntax.colspecs, types.Date: _Date, types.DateTime: _DateTime}  # noqa: RUF012
    # Otherwise a division would cast to NUMERIC, which here has three decimal places.
    div_is_floordiv = False
    max_identifier_length = 255

    def _get_default_schema_name(self, connection: Connection) -> Any:
        return None

    def type_of(self, column: TableColumn) -> types.TypeEngine[Any]:
        if not column.sql_type.endswith("[]"):
            return super().type_of(column)
        element = super().type_of(replace(column, sql_type=column.sql_type.removesuffix("[]")))
        return element if isinstance(element, types.NullType) else types.ARRAY(element)
