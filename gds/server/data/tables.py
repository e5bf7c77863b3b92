"""Finds the table that an address names, among those that the caller may read."""

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, cast

from gds.core.cancellation import Cancellation
from gds.errors import NotFound, SqlError, nearest
from gds.perform.activity import Scope
from gds.resources.sql.names import quote_name
from gds.resources.sql.whole_table import select_table
from gds.services.session.description import catalog_slot, tables_named, tables_of
from gds.soap.catalog import Table

# Only a site that federates loads the SQL parser.
if TYPE_CHECKING:
    from gds.services.federation.database import Federation

_LONGEST_HINT = 500
_IN_NO_NAME = re.compile(r"[\x00\ud800-\udfff]")


def select_from(scope: Scope, path: Sequence[str]) -> str:
    """The query for a whole table. `path` is its name, its schema and its name, or those two joined by a dot."""
    if _IN_NO_NAME.search("".join(path)):
        raise NotFound("There is no table whose name has a NUL, or is not UTF-8.")
    if (dbms := scope.resource.product.name) == "Federation":
        return f"select * from {quote_name(*_federated_path(scope, path))}"
    # Listing all the tables can take long, so it is the last resort.
    found = _named(tables_named(scope, path[-1], Cancellation()), path) or _among_all(scope, path)
    return select_table(dbms, found) if found.columns else f"select * from {quote_name(found.schema, found.name)}"


def some_tables(scope: Scope) -> str:
    """A sentence for a hint, which names the first tables as their addresses do."""
    names = ", ".join("/".join(_paths_of(table)[0]) for table in tables_of(scope))
    if len(names) > _LONGEST_HINT:
        return f"Its tables include {names[:_LONGEST_HINT].rpartition(', ')[0]}. `gds schema` lists them all."
    return f"Its tables are {names}." if names else "It has no table that you may read."


def _named(tables: Sequence[Table], path: Sequence[str]) -> Table | None:
    return next((table for table in tables if tuple(path) in _paths_of(table)), None)


def _paths_of(table: Table) -> list[tuple[str, ...]]:
    """The usual one is first."""
    bare: list[tuple[str, ...]] = [(table.name,)] if table.in_default_schema or not table.schema else []
    return [*bare, (table.schema, table.name)] if table.schema else bare


def _among_all(scope: Scope, path: Sequence[str]) -> Table:
    tables, asked = tables_of(scope), "/".join(path)
    if exact := _named(tables, path):
        return exact
    dotted = [table for table in tables if table.schema and [f"{table.schema}.{table.name}"] == list(path)]
    if len(dotted) == 1:
        return dotted[0]
    hint = nearest(asked, ["/".join(_paths_of(table)[0]) for table in dotted or tables])
    raise NotFound(
        f"'{scope.name}' has no table '{asked}' that you may read.",
        hint=hint if len(hint) < _LONGEST_HINT else "`gds schema` and the console list the tables.",
    )


def _federated_path(scope: Scope, path: Sequence[str]) -> Sequence[str]:
    """Only the source that is named is asked, so the others may be down."""
    with catalog_slot(scope, Cancellation()) as in_time:
        try:
            names = path if len(path) > 1 else path[0].split(".")
            return cast("Federation", scope.resource).schema.find(names, in_time).path
        except SqlError as error:
            raise NotFound(error.message, hint=error.hint) from None
