"""The commands for kept results: query --detach, fetch and keep."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

from gds.builder.values import Untyped
from gds.cli import terminal
from gds.cli.durations import seconds_in
from gds.cli.output import format_for, output_file
from gds.cli.tables import result_table
from gds.client import kept_results
from gds.client.kept_results import KeptResult, Progress, Watcher

_CHUNK_BYTES = 1 << 20


def detach(factory: str, sql: str, values: Sequence[str], duration: str | None) -> None:
    seconds = None if duration is None else seconds_in(duration)
    print(kept_results.detach(factory, sql, list(map(Untyped, values)), keep=seconds).handle)


def keep(handle: str, duration: str) -> None:
    terminal.say(f"Kept until {KeptResult(handle).keep(seconds_in(duration)):%Y-%m-%d %H:%M:%S %Z}.")


def fetch(handle: str, row_format: str | None, output: Path | None, as_text: Sequence[str]) -> None:
    row_format, result = format_for(row_format, output), KeptResult(handle)
    with _progress_display(not output and sys.stdout.isatty()) as watcher:
        if row_format == "table":
            _fetch_table(result, output, watcher)
        elif output:
            result.fetch(output, format=row_format, as_text=as_text, watcher=watcher)
        else:
            with output_file(None) as file:
                file.writelines(result.export(format=row_format, as_text=as_text, watcher=watcher))


def _fetch_table(result: KeptResult, output: Path | None, watcher: Watcher) -> None:
    """We draw a table ourselves, so what resumes is the download of its rows."""
    from gds.client.result import Result

    source = result.source("arrow", lossless=True, watcher=watcher)
    with ExitStack() as stack:
        if output and (output.is_file() or not output.exists()):
            rows = stack.enter_context(stack.enter_context(source.draft(output.resolve())).open("rb"))
            chunks = iter(partial(rows.read, _CHUNK_BYTES), b"")
        else:
            chunks = source.chunks()
        with output_file(output) as file:
            file.writelines(f"{line}\n".encode() for line in result_table(Result(chunks, "false")))


@contextmanager
def _progress_display(data_is_on_screen: bool) -> Iterator[Watcher]:
    with ExitStack() as display:
        show = display.enter_context(terminal.status())

        def watch(progress: Progress) -> None:
            if not progress.is_complete:
                show(f"The query is running: {progress.rows:,} rows so far")
            elif data_is_on_screen:
                display.close()
            else:
                show(f"Downloading {progress.rows:,} rows: {progress.bytes / 1e6:,.1f} MB so far")

        yield watch
