"""Writes messages, tables and progress to a terminal."""

import re
import sys
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain, islice

from rich.cells import cell_len

# Data must not be able to move the cursor, recolour the screen or reorder a line.
_CONTROLS = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_ROWS_MEASURED = 1000
_WIDEST_PADDING = 80


def printable(text: str) -> str:
    return _CONTROLS.sub(lambda found: ascii(found[0])[1:-1], text)


def say(*lines: str) -> None:
    print(*map(printable, lines), sep="\n", file=sys.stderr)


def table(headings: Sequence[str], rows: Iterable[Sequence[str]], right_aligned: Collection[int] = ()) -> Iterator[str]:
    """The lines of a table, as its rows arrive. The first rows set the widths, and no value is ever cut."""
    cells = ([printable(cell) for cell in row] for row in chain([headings], rows))
    first = list(islice(cells, _ROWS_MEASURED))
    widths = [min(max(map(cell_len, column)), _WIDEST_PADDING) for column in zip(*first, strict=True)]
    first.insert(1, ["-" * width for width in widths])
    for row in chain(first, cells):
        padded = []
        for index, (cell, width) in enumerate(zip(row, widths, strict=True)):
            padding = " " * (width - cell_len(cell))
            padded.append(padding + cell if index in right_aligned else cell + padding)
        yield "  ".join(padded).rstrip()


@contextmanager
def progress(data_is_on_screen: bool) -> Iterator[Callable[[int], None]]:
    """A function to call with each count of bytes. The display is on standard error, if that is a terminal."""
    if data_is_on_screen or not sys.stderr.isatty():
        yield lambda _: None
        return
    from rich import progress as bars
    from rich.console import Console

    columns = (bars.SpinnerColumn(), bars.FileSizeColumn(), bars.TransferSpeedColumn(), bars.TimeElapsedColumn())
    with bars.Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as display:
        task = display.add_task("result", total=None)
        yield lambda size: display.advance(task, size)


@contextmanager
def status() -> Iterator[Callable[[str], None]]:
    """A function that replaces one line of news. The line is on standard error, if that is a terminal."""
    if not sys.stderr.isatty():
        yield lambda _: None
        return
    from rich.console import Console

    with Console(stderr=True).status("") as line:
        yield line.update
