"""The command that loads a file into a table."""

import io
import sys
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from pathlib import Path
from typing import Any, BinaryIO

from gds.cli import terminal
from gds.client.connect import connect
from gds.client.sources import format_of


def load(factory: str, table: str, file: str, row_format: str | None, options: Mapping[str, Any]) -> None:
    """`options` are the keywords of `Session.load`."""
    with nullcontext(sys.stdin.buffer) if file == "-" else Path(file).open("rb") as source:
        row_format = row_format or ("csv" if file == "-" else format_of(Path(file)))
        with connect(factory) as session, terminal.progress(data_is_on_screen=False) as advance:
            count = session.load(table, _Watched(source, advance), format=row_format, **options)
    for note in session.notes:
        terminal.say(note)
    print(count)


class _Watched(io.BytesIO):
    """Reads from another file, and tells how much."""

    def __init__(self, file: BinaryIO, advance: Callable[[int], None]) -> None:
        self._file, self._advance = file, advance

    def read(self, size: int | None = -1, /) -> bytes:
        data = self._file.read(-1 if size is None else size)
        self._advance(len(data))
        return data
