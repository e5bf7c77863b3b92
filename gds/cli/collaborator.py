"""The commands that use a site: find, schema, query and perform."""

import os
import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO
from urllib.parse import quote

import typer

from gds.catalog import Table
from gds.cli import terminal
from gds.cli.files import output_file
from gds.cli.reaching import Target
from gds.client.kept import FORMAT_OF_SUFFIX
from gds.client.registry import Listing
from gds.connecting.connect import connect
from gds.documents import Untyped

if TYPE_CHECKING:
    from gds.client.result import Result

_FORMAT_OF_SUFFIX = FORMAT_OF_SUFFIX | {".txt": "table"}


def show_listings(listings: Sequence[Listing]) -> None:
    if not listings:
        more = "" if os.environ.get("GDS_TOKEN") else " It may show more to a user with a token in GDS_TOKEN."
        print(f"Nothing in the registry matches.{more}", file=sys.stderr)
        return
    rows = [(it.resource, it.dbms, str(len(it.tables)), it.factory, it.description) for it in listings]
    print(*terminal.table(["resource", "dbms", "tables", "factory", "description"], rows, {2}), sep="\n")


def schema(target: Target) -> None:
    with target.session() as session:
        if any((it.text or "").endswith(":collectionSchema") for it in session.service_data("serviceDataName")):
            counts = [
                (it.get("path", ""), it.get("resourceCount", "")) for it in session.service_data("collectionSchema")[0]
            ]
            print(*terminal.table(["collection", "resources"], counts, {1}), sep="\n")
            return
        tables = session.schema()
    if not tables:
        print("The resource's login may read no table.", file=sys.stderr)
    for table in tables:
        print(*describe(table), "", sep="\n")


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
    return ".".join(it if re.fullmatch(bare, it) else '"' + it.replace('"', '""') + '"' for it in names if it)


def format_for(row_format: str | None, output: Path | None) -> str:
    row_format = row_format or (_FORMAT_OF_SUFFIX.get(output.suffix.lower()) if output else "table")
    if not row_format:
        raise typer.BadParameter(f"give --format, or end the file's name in {', '.join(_FORMAT_OF_SUFFIX)}")
    if row_format in ("arrow", "parquet", "xlsx") and not output and sys.stdout.isatty():
        raise typer.BadParameter(f"{row_format} is binary: save it with -o FILE")
    return row_format


def query(
    target: Target,
    sql: str,
    typed_in: list[str],
    row_format: str | None,
    output: Path | None,
    as_text: list[str],
) -> None:
    row_format, on_screen = format_for(row_format, output), not output and sys.stdout.isatty()
    parameters = list(map(Untyped, typed_in))
    with output_file(output) as file, target.session() as session, terminal.progress(on_screen) as advance:
        if row_format == "table":
            chunks = (f"{line}\n".encode() for line in result_table(session.query(sql, parameters)))
        else:
            chunks = session.export(sql, parameters, format=row_format, as_text=as_text)  # type: ignore[assignment]
        for chunk in chunks:
            file.write(chunk)
            advance(len(chunk))


def result_table(result: "Result") -> Iterator[str]:
    from gds.rows import NUMBERS, text_and_strays

    count = 0

    def rows() -> Iterator[Sequence[str]]:
        nonlocal count
        for batch in result.as_text().batches:
            count += batch.num_rows
            yield from zip(*(map(_cell, text_and_strays(it)[0].to_pylist()) for it in batch.columns), strict=True)

    numeric = {index for index, column in enumerate(result.columns) if column.kind in NUMBERS}
    yield from terminal.table([column.name for column in result.columns], rows(), numeric)
    yield f"({count} row{'' if count == 1 else 's'})"


def _cell(text: str | None) -> str:
    if text is None:
        return "NULL"
    return f"'{text}'" if text in ("", "NULL") or text != text.strip(" ") else text


def perform(factory: str, document: bytes, output: Path | None) -> None:
    folder = output if output and output.is_dir() else None
    files: dict[str, BinaryIO] = {}
    with (
        connect(factory) as session,
        ExitStack() as drafts,
        terminal.progress(not output and sys.stdout.isatty()) as advance,
    ):
        for name, chunk in session.perform_in_parts(document):
            if name not in files:
                if files and output and not folder:
                    raise typer.BadParameter("the document has several results: give -o FOLDER/")
                # The service chose the name, so it must not be able to leave the folder.
                safe_name = quote(name, safe=" ").replace(".", "%2E", name.startswith("."))
                files[name] = drafts.enter_context(output_file(folder / safe_name if folder else output))
            files[name].write(chunk)
            advance(len(chunk))
    print("COMPLETED", file=sys.stderr)
