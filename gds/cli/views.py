"""Formats registry listings and schemas for a terminal."""

import os
import re
from collections.abc import Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING

from gds.cli import tables, terminal
from gds.resources.sql.names import quote_name
from gds.soap.catalog import Table

if TYPE_CHECKING:
    from gds.client.registry import Listing


def show_listings(listings: Sequence["Listing"]) -> None:
    if not listings:
        more = "" if os.environ.get("GDS_TOKEN") else " It may show more to a user with a token in GDS_TOKEN."
        terminal.say(f"Nothing in the registry matches.{more}")
        return
    rows = [
        (listing.resource, listing.dbms, str(len(listing.tables)), listing.factory, listing.description)
        for listing in listings
    ]
    print(*tables.table(["resource", "dbms", "tables", "factory", "description"], rows, {2}), sep="\n")


def describe(table: Table) -> Iterator[str]:
    title = [
        _as_in_sql(table, table.schema, table.name),
        "(view)" if table.is_view else "",
        f"-- {table.comment}" if table.comment else "",
    ]
    yield terminal.printable(" ".join(filter(None, title)))
    rows = []
    for column in table.columns:
        notes = table.notes_on(column, partial(_as_in_sql, table))
        rows.append((_as_in_sql(table, column.name), column.sized_type, "yes" if column.nullable else "no", notes))
    yield from (f"  {line}" for line in tables.table(["column", "type", "null", "notes"], rows))


def _as_in_sql(table: Table, *names: str | None) -> str:
    """A dotted name that can be pasted into a query. A database with schemas folds bare names to lower case."""
    bare = "[a-z_][a-z0-9_]*" if table.schema else "[A-Za-z_][A-Za-z0-9_]*"
    return ".".join(name if re.fullmatch(bare, name) else quote_name(name) for name in names if name)
