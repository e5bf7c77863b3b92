"""The commands that use a site: schema, query and perform."""

import sys
from contextlib import ExitStack
from pathlib import Path
from typing import BinaryIO
from urllib.parse import quote

import typer

from gds.builder.values import Untyped
from gds.cli import terminal
from gds.cli.files import format_for, output_file
from gds.cli.reaching import Target
from gds.cli.views import describe, result_table
from gds.connecting.connect import connect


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
        terminal.say("The resource's login may read no table.")
    for table in tables:
        print(*describe(table), "", sep="\n")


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
    terminal.say("COMPLETED")
