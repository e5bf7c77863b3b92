"""Shows a job's progress on standard error: a bar in a terminal, and plain lines elsewhere."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import typer
from rich.filesize import decimal

from gds.cli import schedules
from gds.cli.terminal import say
from gds.client.job import Job, Watcher, check_is_live
from gds.errors import GdsError, ServiceUnreachable
from gds.soap import addresses
from gds.soap.job_proxy import JobState

_SECONDS_BETWEEN_LINES = 10


def wait(job: Job, steered: Job | None = None) -> JobState:
    """`steered` is the job that the user knows, if this one is a part of it."""
    again = f"gds jobs {addresses.site_of(job.id)} {short_id((steered or job).id)}"
    try:
        with _bar() if sys.stderr.isatty() else _lines() as show:
            state = job.wait(_both(troubles(), show))
    except KeyboardInterrupt:
        say(f"The job goes on at the site. `{again}` shows it; add wait or cancel.")
        raise typer.Exit(130) from None
    except ServiceUnreachable:
        say(f"The job is kept at the site. `{again}` shows it.")
        raise
    if state.status == "FAILED":
        check_is_live(state)
    say(f"The {state.kind} {'is complete' if state.status == 'COMPLETED' else 'has run'}{_moved(state)}.")
    return state


def troubles() -> Watcher:
    """Tells of each failed attempt, and of a site that has gone and come back."""
    failures, is_away = 0, False

    def tell(news: JobState | GdsError) -> None:
        nonlocal failures, is_away
        if isinstance(news, GdsError):
            if not is_away:
                say(f"{news.message} Waiting for the site.")
        else:
            if is_away:
                say("The site is back.")
            if news.failures not in (0, failures) and news.last_error and not news.is_halted:
                when = f"at {schedules.local(news.next_run)}" if news.next_run else "now"
                say(f"Attempt {news.failures} failed: {news.last_error.message} Trying again {when}.")
            failures = news.failures
        is_away = isinstance(news, GdsError)

    return tell


def short_id(job_id: str) -> str:
    return job_id.rpartition("/")[2][:8]


def progress_of(state: JobState) -> str:
    if not (state.done or state.total):
        return ""
    done, total = (decimal(it) if state.unit == "bytes" else f"{it:,}" for it in (state.done, state.total or 0))
    unit = "" if state.unit == "bytes" else f" {state.unit}"
    return f"{100 * state.done // state.total}% of {total}{unit}" if state.total else f"{done}{unit}"


def _moved(state: JobState) -> str:
    amounts = [f"{state.rows_moved:,} row{'s' * (state.rows_moved != 1)}"] if state.rows_moved else []
    amounts += [decimal(state.bytes_moved)] if state.bytes_moved else []
    return f": {', '.join(amounts)} moved{' in all' * (state.runs > 1)}" if amounts else ""


def _both(tell: Watcher, show: Callable[[JobState], None]) -> Watcher:
    def watch(news: JobState | GdsError) -> None:
        tell(news)
        if isinstance(news, JobState):
            show(news)

    return watch


@contextmanager
def _lines() -> Iterator[Callable[[JobState], None]]:
    last, due = "", 0.0

    def show(state: JobState) -> None:
        nonlocal last, due
        if state.status == "RUNNING" and (line := progress_of(state)) not in ("", last) and time.monotonic() >= due:
            last, due = line, time.monotonic() + _SECONDS_BETWEEN_LINES
            say(f"{state.kind}: {line}")

    yield show


@contextmanager
def _bar() -> Iterator[Callable[[JobState], None]]:
    from rich import progress as bars
    from rich.console import Console

    columns = (
        bars.TextColumn("{task.description}", markup=False),
        bars.BarColumn(),
        bars.TextColumn("{task.fields[amount]}", markup=False),
        bars.TimeElapsedColumn(),
        bars.TimeRemainingColumn(),
    )
    with bars.Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as display:
        task = display.add_task("", total=None, amount="")

        def show(state: JobState) -> None:
            # Before a run begins, the counts are those of the one before.
            done, amount = (0, "") if state.status == "WAITING" else (state.done, progress_of(state))
            title = f"{state.kind} {state.status.lower()}"
            display.update(task, description=title, total=state.total, completed=done, amount=amount)

        yield show
