"""The dialects for MariaDB and MySQL."""

from collections.abc import Callable
from dataclasses import replace
from decimal import Decimal
from typing import Any

from sqlalchemy import Connection, types
from sqlalchemy.dialects import mysql
from sqlalchemy.dialects.mysql.base import MySQLCompiler, MySQLDialect, MySQLTypeCompiler
from sqlalchemy.dialects.mysql.mariadb import MariaDBDialect
from sqlalchemy.engine import reflection
from sqlalchemy.types import TypeEngine

from gds.dbapi.dialects.base import Dialect
from gds.dbapi.dialects.reflection import SchemaReflection
from gds.soap.catalog import TableColumn

_INDEXES = """
    select index_name, non_unique, column_name from information_schema.statistics
    where table_schema = ? and table_name = ? and index_name <> 'PRIMARY' order by seq_in_index
"""


class _Time(mysql.TIME):
    def result_processor(self, dialect: Any, coltype: object) -> Any:
        """It arrives as a time, and not as the timedelta of other drivers."""
        return None


class _Bit(mysql.BIT):
    def result_processor(self, dialect: Any, coltype: object) -> Callable[[Any], Any]:
        return lambda value: int(value, 2) if isinstance(value, str) else value


class _BigInteger(mysql.BIGINT):
    def result_processor(self, dialect: Any, coltype: object) -> Any:
        """An unsigned one arrives as a decimal."""
        if self.unsigned:
            return lambda value: int(value) if isinstance(value, Decimal) and value == int(value) else value
        return None


class _Compiler(MySQLCompiler):
    def visit_frame_clause(self, frameclause: Any, **kw: Any) -> Any:
        """The site has the database bind the parameters, and MariaDB takes none in a window's frame."""
        return super().visit_frame_clause(frameclause, **kw | {"literal_execute": True})  # type: ignore[no-untyped-call]


class _TypeCompiler(MySQLTypeCompiler):
    """The plain DATETIME and TIME would drop Python's microseconds."""

    def visit_datetime(self, type_: Any, **kw: Any) -> str:
        return "DATETIME(6)"

    def visit_time(self, type_: Any, **kw: Any) -> str:
        return "TIME(6)"


class MySqlDialect(Dialect, SchemaReflection, MySQLDialect):
    """MySQL's SQL, through a site. SQLAlchemy's own reflection would need SHOW, which is no query."""

    key_query = "select last_insert_id()"
    statement_compiler = _Compiler
    type_compiler_cls = _TypeCompiler
    ischema_names = MySQLDialect.ischema_names
    colspecs = {  # noqa: RUF012
        **MySQLDialect.colspecs,
        types.Time: _Time,
        mysql.BIT: _Bit,
        mysql.BIGINT: _BigInteger,
    }

    def _detect_charset(self, connection: Connection) -> str:
        return "utf8mb4"

    def initialize(self, connection: Connection) -> None:
        super().initialize(connection)
        # Only a query could tell a sequence's next value, and a query may not advance it.
        self.supports_sequences = False

    @reflection.cache
    def get_indexes(self, connection: Connection, table_name: str, schema: str | None = None, **kw: Any) -> Any:
        table, indexes = self._table(connection, table_name, schema, kw), dict[str, Any]()
        for name, repeats, column in connection.exec_driver_sql(_INDEXES, (table.schema, table.name)):
            index = indexes.setdefault(name, {"name": name, "unique": not repeats, "column_names": []})
            index["column_names"].append(column)
        readable = {column.name for column in table.columns}
        return [index for _, index in sorted(indexes.items()) if readable.issuperset(index["column_names"])]

    def type_of(self, column: TableColumn) -> TypeEngine[Any]:
        name = column.sql_type.removesuffix(" UNSIGNED")
        # The schema does not list a SET's members, nor every ENUM's.
        if name in ("SET", "ENUM"):
            return mysql.ENUM(*column.labels) if column.labels else mysql.TEXT()
        found: Any = super().type_of(replace(column, sql_type=name))
        if name != column.sql_type:
            found.unsigned = True
        return found  # type: ignore[no-any-return]


class MariaDbDialect(MySqlDialect, MariaDBDialect):
    """MariaDB's SQL, through a site."""
