"""Reflection. Either way, it lists the tables of the service data `databaseSchema`, which the caller may read."""

import re
from collections.abc import Mapping
from typing import Any, NoReturn, cast

from sqlalchemy import Connection, exc, types
from sqlalchemy.engine import reflection
from sqlalchemy.engine.default import DefaultDialect
from sqlalchemy.types import TypeEngine

from gds import dbapi
from gds.soap.catalog import Table, TableColumn

_SIZE = re.compile(r"\((\d+)(?:, ?(\d+))?\)")
_STANDARD_TYPES: Mapping[str, Any] = {
    **{
        name.lower(): getattr(types, name)
        for name in dir(types)
        if name.isupper() and callable(getattr(types, name)) and name != "ARRAY"
    },
    "double precision": types.DOUBLE_PRECISION,
}


def driver_connection(connection: Connection) -> dbapi.Connection:
    return cast(dbapi.Connection, connection.connection.dbapi_connection)


class _Listing(DefaultDialect):
    @reflection.cache
    def _schemas(self, connection: Connection, **kw: Any) -> dict[str | None, dict[str, Table]]:
        """The tables by schema and name. Those that need no schema are also under None."""
        try:
            tables = driver_connection(connection).schema()
        except dbapi.Error as error:
            raise exc.DBAPIError.instance(None, None, error, dbapi.Error) from error
        schemas: dict[str | None, dict[str, Table]] = {}
        for table in tables:
            schemas.setdefault(table.schema, {})[table.name] = table
            if table.in_default_schema or table.schema is None:
                schemas.setdefault(None, {})[table.name] = table
                schemas.setdefault(self.default_schema_name, {})[table.name] = table
        return schemas

    def _tables(self, connection: Connection, schema: str | None, kw: Mapping[str, Any]) -> dict[str, Table]:
        return self._schemas(connection, info_cache=kw.get("info_cache")).get(schema or None, {})


class CatalogReflection(_Listing):
    """A mixin for a dialect whose own reflection works, because it needs nothing but queries.

    That tells far more than `databaseSchema`, and sees the transaction's own tables. It knows nothing of privileges.
    """

    def _listed(self, connection: Connection, schema: str | None, kw: Mapping[str, Any]) -> dict[str, Table] | None:
        """None in a transaction, whose tables and login are not those of `databaseSchema`."""
        return None if driver_connection(connection).in_transaction else self._tables(connection, schema, kw)

    def _readable(self, names: list[str], *where: Any) -> list[str]:
        listed = self._listed(*where)
        return [name for name in names if listed is None or name in listed]

    def get_table_names(self, connection: Connection, schema: str | None = None, **kw: Any) -> list[str]:
        return self._readable(super().get_table_names(connection, schema, **kw), connection, schema, kw)

    def get_view_names(self, connection: Connection, schema: str | None = None, **kw: Any) -> list[str]:
        return self._readable(super().get_view_names(connection, schema, **kw), connection, schema, kw)


class SchemaReflection(_Listing):
    """A mixin that replaces a dialect's own reflection with what `databaseSchema` tells."""

    ischema_names: Mapping[str, Any] = _STANDARD_TYPES

    def _table(self, connection: Connection, name: str, schema: str | None, kw: Mapping[str, Any]) -> Table:
        if not (table := self._tables(connection, schema, kw).get(name)):
            raise exc.NoSuchTableError(f"{schema}.{name}" if schema else name)
        return table

    def get_schema_names(self, connection: Connection, **kw: Any) -> list[str]:
        schemas = self._schemas(connection, info_cache=kw.get("info_cache"))
        return sorted(filter(None, {*schemas, self.default_schema_name}))

    def get_table_names(self, connection: Connection, schema: str | None = None, **kw: Any) -> list[str]:
        return [table.name for table in self._tables(connection, schema, kw).values() if not table.is_view]

    def get_view_names(self, connection: Connection, schema: str | None = None, **kw: Any) -> list[str]:
        return [table.name for table in self._tables(connection, schema, kw).values() if table.is_view]

    def has_table(self, connection: Connection, table_name: str, schema: str | None = None, **kw: Any) -> bool:
        self._ensure_has_table_connection(connection)
        return table_name in self._tables(connection, schema, kw)

    def get_columns(self, connection: Connection, table_name: str, schema: str | None = None, **kw: Any) -> list[Any]:
        return [
            {"name": column.name, "type": self.type_of(column), "nullable": column.nullable, "default": None}
            | ({"comment": column.comment} if self.supports_comments else {})
            for column in self._table(connection, table_name, schema, kw).columns
        ]

    def get_pk_constraint(self, connection: Connection, table_name: str, schema: str | None = None, **kw: Any) -> Any:
        return {"name": None, "constrained_columns": list(self._table(connection, table_name, schema, kw).primary_key)}

    def get_foreign_keys(self, connection: Connection, table_name: str, schema: str | None = None, **kw: Any) -> Any:
        return [
            {
                "name": None,
                "constrained_columns": list(key.columns),
                "referred_schema": None if not schema and key.schema == self.default_schema_name else key.schema,
                "referred_table": key.table,
                "referred_columns": list(key.references),
                "options": {},
            }
            for key in self._table(connection, table_name, schema, kw).foreign_keys
        ]

    def get_indexes(self, connection: Connection, table_name: str, schema: str | None = None, **kw: Any) -> Any:
        """`databaseSchema` lists none."""
        self._table(connection, table_name, schema, kw)
        return []

    def get_table_comment(self, connection: Connection, table_name: str, schema: str | None = None, **kw: Any) -> Any:
        if not self.supports_comments:
            raise NotImplementedError("The database has no comments.")
        return {"text": self._table(connection, table_name, schema, kw).comment}

    def _not_told(self, *_: Any, **kw: Any) -> NoReturn:
        raise NotImplementedError("A site's databaseSchema does not tell this.")

    get_unique_constraints = get_check_constraints = get_table_options = get_view_definition = _not_told
    get_multi_unique_constraints = get_multi_check_constraints = get_multi_table_options = _not_told
    get_materialized_view_names = get_temp_table_names = get_temp_view_names = _not_told

    # PostgreSQL's dialect has its own of these, where the default ones call the methods above.
    get_multi_columns = DefaultDialect.get_multi_columns
    get_multi_pk_constraint = DefaultDialect.get_multi_pk_constraint
    get_multi_foreign_keys = DefaultDialect.get_multi_foreign_keys
    get_multi_indexes = DefaultDialect.get_multi_indexes
    get_multi_table_comment = DefaultDialect.get_multi_table_comment
    has_multi_table = DefaultDialect.has_multi_table
    has_schema = DefaultDialect.has_schema

    def type_of(self, column: TableColumn) -> TypeEngine[Any]:
        """A type that has no class is `NullType`, whose values arrive as they are."""
        if column.labels:
            return types.Enum(*column.labels, name=column.sql_type.lower())
        name, length, scale = column.sql_type.lower(), column.length, column.scale
        if size := _SIZE.search(name):
            name, length, scale = _SIZE.sub("", name), int(size[1]), int(size[2]) if size[2] else None
        if not (kind := self.ischema_names.get(name) or self.ischema_names.get(name.upper())):
            return types.NULLTYPE
        options: dict[str, Any] = {}
        if issubclass(kind, types.Float):
            options = {"asdecimal": False}
        elif issubclass(kind, types.Numeric):
            options = {"precision": length, "scale": scale}
        elif issubclass(kind, types.DateTime | types.Time):
            options = {"timezone": name.endswith(("with time zone", "tz"))}
        elif length and "length" in dir(kind()):
            options = {"length": length}
        found: TypeEngine[Any] = kind(**options)
        return found
