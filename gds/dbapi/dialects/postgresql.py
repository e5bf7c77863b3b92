"""The dialect for PostgreSQL."""

# SQLAlchemy's dialect has no annotations.
# mypy: disable-error-code="no-untyped-call, misc, override"

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from datetime import date, time
from typing import Any
from uuid import UUID

from sqlalchemy import BindParameter, Column, Connection, types
from sqlalchemy.dialects import postgresql
from sqlalchemy.dialects.postgresql import pg_catalog
from sqlalchemy.dialects.postgresql.base import PGCompiler, PGDialect, PGExecutionContext

from gds.builder.values import parameter_form
from gds.dbapi.dialects.base import Dialect, ExactFloat, ExactNumeric
from gds.dbapi.dialects.reflection import CatalogReflection

# NULL if the column owns no sequence, or the login may not read it.
_KEY_QUERY = """
    select case when has_sequence_privilege(name, 'usage, select') then currval(name) end
    from pg_get_serial_sequence(?, ?) as name
"""
_INEXACT = re.compile(r"(?:^|[ T])24:|\.\d{7}")


# These values travel as text, so where no column gives them a type, a cast must.
class _Date(types.Date):
    render_bind_cast = True


class _DateTime(types.DateTime):
    render_bind_cast = True


class _Json(postgresql.JSON):
    render_bind_cast = True


class _Jsonb(postgresql.JSONB):
    render_bind_cast = True


class _Interval(postgresql.INTERVAL):
    render_bind_cast = True

    @classmethod
    def adapt_emulated_to_native(cls, interval: types.Interval, **kw: Any) -> "_Interval":
        return cls(precision=interval.second_precision)


def reading_text(kind: type[date | time]) -> Callable[[Any], Any]:
    """Makes that kind of value from text. Text that Python would change, such as 24:00 or nanoseconds, stays."""

    def read(value: Any) -> Any:
        with suppress(ValueError):
            return kind.fromisoformat(value) if isinstance(value, str) and not _INEXACT.search(value) else value
        return value

    return read


class _Time(types.Time):
    render_bind_cast = True

    def result_processor(self, dialect: Any, coltype: object) -> Callable[[Any], Any]:
        """A time with a zone arrives as text."""
        return reading_text(time)


class _Uuid(postgresql.base.PGUuid[Any]):
    def result_processor(self, dialect: Any, coltype: object) -> Any:
        if self.native_uuid and self.as_uuid:
            return lambda value: value and UUID(value)
        return super().result_processor(dialect, coltype)


class _Array(postgresql.ARRAY[Any]):
    render_bind_cast = True

    def bind_processor(self, dialect: Any) -> Callable[[Any], Any]:
        convert: Any = super().bind_processor(dialect)
        return lambda value: value if value is None or isinstance(value, str) else _array_text(convert(value))

    def result_processor(self, dialect: Any, coltype: object) -> Callable[[Any], Any]:
        convert = super().result_processor(dialect, coltype)
        # An array that has no form as a list arrives as text.
        return lambda value: value if isinstance(value, str) else convert(value)


def _array_text(value: Any) -> str:
    if isinstance(value, list):
        return f"{{{','.join(map(_array_text, value))}}}"
    text = f"\\x{value.hex()}" if isinstance(value, bytes) else value
    if (text := text if isinstance(text, str) else parameter_form(text, 1)[1]) is None:
        return "NULL"
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"') + '"'


class _Vector(pg_catalog._SpaceVector, pg_catalog.INT2VECTOR):
    pass


class _OidVector(pg_catalog._SpaceVector, pg_catalog.OIDVECTOR):
    pass


class _Oid(postgresql.OID):
    def result_processor(self, dialect: Any, coltype: object) -> Callable[[Any], Any]:
        return lambda value: value and int(value)


class _Compiler(PGCompiler):
    def visit_bindparam(self, bindparam: BindParameter[Any], *arguments: Any, **kw: Any) -> Any:
        return super().visit_bindparam(bindparam, *arguments, **kw | {"is_assigned": bindparam._is_crud})

    def bindparam_string(self, name: str, *arguments: Any, is_assigned: bool = False, **kw: Any) -> str:
        """Without casts, an INSERT of many rows runs as a load, which is quicker and rounds nothing."""
        if is_assigned and getattr(self.statement, "select", None) is None:
            kw["bindparam_type"] = None
        return super().bindparam_string(name, *arguments, **kw)

    def _generate_generic_binary(self, binary: Any, opstring: str, *arguments: Any, **kw: Any) -> str:
        """jsonb's operators have question marks."""
        return super()._generate_generic_binary(binary, opstring.replace("?", "??"), *arguments, **kw)


class _Context(PGExecutionContext):
    def fire_sequence(self, seq: Any, type_: Any) -> Any:
        """A query may not advance a sequence, and a call may."""
        name = self.identifier_preparer.format_sequence(seq, use_schema=True).replace("'", "''")
        return self._execute_scalar(f"call nextval('{name}')", type_)


class PostgreSqlSyntax(PGDialect):
    """PostgreSQL's SQL and types, as they pass through a site."""

    statement_compiler = _Compiler
    execution_ctx_cls = _Context
    supports_native_json_deserialization = dialect_injects_custom_json_deserializer = True
    colspecs = {  # noqa: RUF012
        **PGDialect.colspecs,
        types.Numeric: ExactNumeric,
        types.Float: ExactFloat,
        types.Date: _Date,
        types.Time: _Time,
        types.DateTime: _DateTime,
        types.Interval: _Interval,
        postgresql.INTERVAL: _Interval,
        types.JSON: _Json,
        postgresql.JSONB: _Jsonb,
        types.Uuid: _Uuid,
        types.ARRAY: _Array,
        postgresql.OID: _Oid,
        pg_catalog.INT2VECTOR: _Vector,
        pg_catalog.OIDVECTOR: _OidVector,
    }

    def _set_backslash_escapes(self, connection: Connection) -> None:
        """The site insists on standard_conforming_strings."""
        self._backslash_escapes = False


class PostgreSqlDialect(Dialect, CatalogReflection, PostgreSqlSyntax):
    """The dialect for a PostgreSQL database."""

    def key_query(self, column: Column[Any], context: Any) -> tuple[str, Sequence[Any]]:
        preparer, schema = self.identifier_preparer, context.root_connection.schema_for_object(column.table)
        table = ".".join(filter(None, [schema and preparer.quote_schema(schema), preparer.quote(column.table.name)]))
        return _KEY_QUERY, [table, str(column.name)]

    def get_multi_columns(self, connection: Connection, *, schema: str | None = None, **kw: Any) -> Iterator[Any]:
        """A login may be allowed only some of a table's columns."""
        for key, columns in super().get_multi_columns(connection, schema=schema, **kw):
            readable = self._readable_columns(connection, key, kw)
            yield key, [column for column in columns if not readable or column["name"] in readable]

    def get_multi_pk_constraint(self, connection: Connection, *, schema: str | None = None, **kw: Any) -> Iterator[Any]:
        """A part of a key must not pass for the whole."""
        for key, constraint in super().get_multi_pk_constraint(connection, schema=schema, **kw):
            readable = self._readable_columns(connection, key, kw)
            is_whole = not readable or readable.issuperset(constraint["constrained_columns"])
            yield key, constraint if is_whole else {"name": None, "constrained_columns": []}

    def _readable_columns(self, connection: Connection, key: tuple[str | None, str], kw: Any) -> set[str]:
        table = (self._listed(connection, key[0], kw) or {}).get(key[1])
        return {column.name for column in table.columns} if table else set()
