"""The commands that use a site: schema, query and perform."""

import sys
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import BinaryIO
from urllib.parse import quote

import typer

from gds.builder.values import Untyped
from gds.cli import terminal
from gds.cli.output import format_for, output_file
from gds.cli.target import QueryTarget
from gds.cli.views import describe, result_table
from gds.client.connect import connect


def schema(target: QueryTarget) -> None:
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
    target: QueryTarget,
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


def perform(factory: str, document: BinaryIO, output: Path | None, inputs: Sequence[str]) -> None:
    """`inputs` are as typed: `NAME=FILE`, or `FILE` for the only input stream."""
    can_read_stdin = document is not sys.stdin.buffer and not sys.stdin.isatty()
    folder = output if output and output.is_dir() else None
    files: dict[str, BinaryIO] = {}
    with (
        connect(factory) as session,
        ExitStack() as drafts,
        terminal.progress(not output and sys.stdout.isatty()) as advance,
    ):

        def contents(streams: Sequence[str]) -> dict[str, BinaryIO]:
            typed = inputs or (["-"] if len(streams) == 1 and can_read_stdin else [])
            return {
                name: sys.stdin.buffer if file == "-" else drafts.enter_context(Path(file).expanduser().open("rb"))
                for name, file in _input_files(typed, streams, document is sys.stdin.buffer).items()
            }

        for name, chunk in session.perform_in_parts(document.read(), contents):
            if name not in files:
                if files and output and not folder:
                    raise typer.BadParameter("the document has several results: give -o FOLDER/")
                # The service chose the name, so it must not be able to leave the folder.
                safe_name = quote(name, safe=" ").replace(".", "%2E", name.startswith("."))
                files[name] = drafts.enter_context(output_file(folder / safe_name if folder else output))
            files[name].write(chunk)
            advance(len(chunk))
    terminal.say("COMPLETED")


def _input_files(typed: Sequence[str], streams: Sequence[str], is_stdin_taken: bool) -> dict[str, str]:
    files = {}
    for word in typed:
        name, equals, file = word.partition("=")
        if len(streams) == 1 and not (equals and name in streams):
            name, file = streams[0], word
        if name in files:
            raise typer.BadParameter(f"--input gives the stream {name!r} twice")
        files[name] = file
    if list(files.values()).count("-") + is_stdin_taken > 1:
        raise typer.BadParameter("standard input can be read only once: give --input a file")
    return files
