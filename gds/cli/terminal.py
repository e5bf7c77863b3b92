"""Writes messages and progress to a terminal."""

import re
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import TypeVar

from gds.core import threads

T = TypeVar("T")

# Data must not be able to move the cursor, recolour the screen or reorder a line.
_CONTROLS = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_SECONDS_BEFORE_A_DISPLAY = 0.3


def printable(text: str) -> str:
    return _CONTROLS.sub(lambda found: ascii(found[0])[1:-1], text)


def say(*lines: str) -> None:
    print(*map(printable, lines), sep="\n", file=sys.stderr)


@contextmanager
def progress(data_is_on_screen: bool) -> Iterator[Callable[[int], None]]:
    """A function to call with each count of bytes. The display is on standard error, if that is a terminal."""
    if data_is_on_screen or not sys.stderr.isatty():
        yield lambda _: None
        return

    def show(stack: ExitStack) -> Callable[[int], None]:
        from rich import progress as bars
        from rich.console import Console

        columns = (bars.SpinnerColumn(), bars.FileSizeColumn(), bars.TransferSpeedColumn(), bars.TimeElapsedColumn())
        display = bars.Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False)
        task = stack.enter_context(display).add_task("result", total=None)
        return lambda size: display.update(task, completed=size)

    total = 0
    with _delayed(show, 0) as update:

        def advance(size: int) -> None:
            nonlocal total
            update(total := total + size)

        yield advance


@contextmanager
def progress_bar(data_is_on_screen: bool) -> Iterator[Callable[[int, int | None], None]]:
    """As `progress`, for a function that is given the bytes so far, and their total if it is known."""
    if data_is_on_screen or not sys.stderr.isatty():
        yield lambda *_: None
        return

    def show(stack: ExitStack) -> Callable[[tuple[int, int | None]], None]:
        from rich import progress as bars
        from rich.console import Console

        columns = (bars.BarColumn(), bars.DownloadColumn(), bars.TransferSpeedColumn(), bars.TimeRemainingColumn())
        display = bars.Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False)
        task = stack.enter_context(display).add_task("files", total=None)
        return lambda counts: display.update(task, completed=counts[0], total=counts[1])

    start: tuple[int, int | None] = (0, None)
    with _delayed(show, start) as update:
        yield lambda done, total: update((done, total))


@contextmanager
def status() -> Iterator[Callable[[str], None]]:
    """A function that replaces one line of news. The line is on standard error, if that is a terminal."""
    if not sys.stderr.isatty():
        yield lambda _: None
        return

    def show(stack: ExitStack) -> Callable[[str], None]:
        from rich.console import Console

        return stack.enter_context(Console(stderr=True).status("")).update

    with _delayed(show, "") as update:
        yield update


@contextmanager
def _delayed(show: Callable[[ExitStack], Callable[[T], None]], latest: T) -> Iterator[Callable[[T], None]]:
    """A display that appears only if the block is slow, since rich takes longer to load than a small request to run."""
    lock, stack, is_over = threading.Lock(), ExitStack(), False
    shown: Callable[[T], None] | None = None

    def start() -> None:
        nonlocal shown
        with lock:
            if not is_over:
                (shown := show(stack))(latest)

    def update(value: T) -> None:
        nonlocal latest
        latest = value
        if shown:
            shown(value)

    call_off = threads.start_after(_SECONDS_BEFORE_A_DISPLAY, start)
    try:
        yield update
    finally:
        call_off()
        with lock, stack:
            is_over = True
