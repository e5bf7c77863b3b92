"""A source or a target of tables, as its factory describes it now."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Self

from gds import catalog, markup
from gds.cancellation import Cancellation
from gds.catalog import Table
from gds.errors import BadMessage, NotFound, NotPermitted, TargetInvalid, nearest
from gds.federation import global_schema
from gds.federation.global_schema import Listed
from gds.federation.schema import Selection
from gds.federation.sources import dialects
from gds.markup import element
from gds.ogsi.queries import by_names
from gds.reaching.data_service import DataService
from gds.rows import Rows, folded, text_and_strays

_SERVICE_DATA = ("dataResourceManagementSystem", "databaseSchema", "replicas")


@dataclass(frozen=True)
class Database:
    service: DataService
    cancellation: Cancellation
    dbms: str
    tables: Sequence[Table]
    replicas: Sequence[Listed]
    # The fragments of global tables that our copies in it may stand for.
    takes: Sequence[str]

    @classmethod
    def of(cls, service: DataService, cancellation: Cancellation) -> Self:
        try:
            data = element("data", *service.find(by_names(*_SERVICE_DATA), cancellation))
        except TargetInvalid:
            data = element("data")
        if (schema := markup.child(data, "databaseSchema")) is None:
            raise BadMessage(
                f"{service.address} is not the factory of a relational database.",
                hint="`gds find SITE` lists a site's factories.",
            )
        if schema.get("freeSql") == "false":
            raise NotPermitted(f"{service.address} runs only the requests that its owner has published.")
        dbms, held = data.findtext("{*}dataResourceManagementSystem") or "", data[-1]
        replicas, takes = global_schema.replicas_in(held), markup.texts(held, "takes")
        return cls(service, cancellation, dbms, catalog.from_xml(schema), list(replicas), takes)

    def find(self, name: str) -> Table | None:
        """As a load does: by the exact name, else as `schema.name`, else either of those in any case."""
        for same in (str, folded):
            bare = [it for it in self.tables if same(name_of(it)) == same(name) and name_of(it) == it.name]
            full = [it for it in self.tables if it.schema and same(f"{it.schema}.{it.name}") == same(name)]
            if len(found := bare or full) > 1:
                choices = " or ".join(f"'{name_of(it)}'" for it in found)
                raise BadMessage(f"The table '{name}' could be {choices}.", hint="Write its name in the exact case.")
            if found:
                return found[0]
        return None

    def require(self, name: str) -> Table:
        if not (table := self.find(name)):
            hint = nearest(name, list(map(name_of, self.tables)))
            raise NotFound(f"{self.service.address} has no table '{name}'.", hint=hint if len(hint) < 500 else None)
        return table

    def place_for(self, name: str) -> Table:
        """Where a table of that name is, or would be made. One that is not there yet has no columns."""
        if table := self.find(name):
            return table
        schema, dot, bare = name.partition(".")
        if dot and self._has_schema(schema):
            is_default = any(it.in_default_schema and it.schema == schema for it in self.tables)
            return Table(schema, bare, False, (), in_default_schema=is_default)
        return Table(None, name, False, (), in_default_schema=True)

    def listed(self, table: Table) -> list[Listed]:
        place = table.schema, table.name
        return [it for it in self.replicas if it.table and (it.table.schema, it.table.name) == place]

    def rows(self, table: Table, cancellation: Cancellation) -> AbstractContextManager[Rows]:
        selection = Selection(table, tuple(it.name for it in table.columns))
        return self.service.rows(*dialects.statement(self.dbms, selection), cancellation)

    def count(self, table: Table) -> int:
        return self._number(*dialects.statement(self.dbms, Selection(table, (), counted=True)))

    def _has_schema(self, name: str) -> bool:
        if self.dbms != "PostgreSQL":
            return any(it.schema == name for it in self.tables)
        return bool(self._number("select count(*) from pg_catalog.pg_namespace where nspname = ?", [name]))

    def _number(self, sql: str, parameters: Sequence[object]) -> int:
        with self.service.rows(sql, parameters, self.cancellation) as rows:
            (batch,) = filter(len, rows.batches)
        return int(text_and_strays(batch.column(0))[0][0].as_py())


def name_of(table: Table) -> str:
    return table.name if table.in_default_schema or not table.schema else f"{table.schema}.{table.name}"
