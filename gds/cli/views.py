"""Formats registry listings, schemas and rows for a terminal."""

import os
import re
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from gds.cli import terminal
from gds.client.registry import Listing
from gds.resources.sql.names import quote_name
from gds.soap.catalog import Table

if TYPE_CHECKING:
    from gds.client.result import Result


def show_listings(listings: Sequence[Listing]) -> None:
    if not listings:
        more = "" if os.environ.get("GDS_TOKEN") else " It may show more to a user with a token in GDS_TOKEN."
        terminal.say(f"Nothing in the registry matches.{more}")
        return
    rows = [
        (listing.resource, listing.dbms, str(len(listing.tables)), listing.factory, listing.description)
        for listing in listings
    ]
    print(*terminal.table(["resource", "dbms", "tables", "factory", "description"], rows, {2}), sep="\n")


def describe(table: Table) -> Iterator[str]:
    title = [
        _as_in_sql(table, table.schema, table.name),
        "(view)" if table.is_view else "",
        f"-- {table.comment}" if table.comment else "",
    ]
    yield terminal.printable(" ".join(filter(None, title)))
    rows = []
    for column in table.columns:
        size = ",".join(str(part) for part in (column.length, column.scale) if part is not None)
        notes = ["primary key"] if column.name in table.primary_key else []
        notes += [
            f"references {_as_in_sql(table, key.schema, key.table, target)}"
            for key in table.foreign_keys
            for own, target in zip(key.columns, key.references, strict=False)
            if own == column.name
        ]
        notes += [column.comment] if column.comment else []
        sql_type = f"{column.sql_type}({size})" if size else column.sql_type
        rows.append((_as_in_sql(table, column.name), sql_type, "yes" if column.nullable else "no", "; ".join(notes)))
    yield from (f"  {line}" for line in terminal.table(["column", "type", "null", "notes"], rows))


def _as_in_sql(table: Table, *names: str | None) -> str:
    """A dotted name that can be pasted into a query. A database with schemas folds bare names to lower case."""
    bare = "[a-z_][a-z0-9_]*" if table.schema else "[A-Za-z_][A-Za-z0-9_]*"
    return ".".join(name if re.fullmatch(bare, name) else quote_name(name) for name in names if name)


def result_table(result: "Result") -> Iterator[str]:
    from gds.rows import NUMBERS, text_and_strays

    count = 0

    def rows() -> Iterator[Sequence[str]]:
        nonlocal count
        for batch in result.as_text().batches:
            count += batch.num_rows
            columns = (map(_cell, text_and_strays(column)[0].to_pylist()) for column in batch.columns)
            yield from zip(*columns, strict=True)

    numeric = {index for index, column in enumerate(result.columns) if column.kind in NUMBERS}
    yield from terminal.table([column.name for column in result.columns], rows(), numeric)
    yield f"({count} row{'' if count == 1 else 's'})"


def _cell(text: str | None) -> str:
    if text is None:
        return "NULL"
    return f"'{text}'" if text in ("", "NULL") or text != text.strip(" ") else text
