"""What `gds jobs` shows: all jobs, one job, and privileges."""

import json
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from itertools import groupby
from textwrap import shorten

from rich.filesize import decimal

from gds import markup
from gds.cli import terminal
from gds.cli.progress import progress_of, short_id
from gds.cli.schedules import local
from gds.client.job import Job
from gds.client.jobs import Privilege
from gds.errors import GdsError
from gds.markup import GDS, Element
from gds.soap.job_proxy import JobState

_HEADINGS = ("id", "kind", "name", "owner", "status", "progress", "moved", "next run", "last error")
_MOST_ALIKE = 5


def show_all(states: Sequence[JobState], as_json: bool) -> None:
    if not states:
        terminal.say("You have no jobs at this site.")
    elif as_json:
        print(*map(_json, states), sep="\n")
    else:
        print(*terminal.table(_HEADINGS, _rows(states), {6}), sep="\n")


def show_one(job: Job, as_json: bool, in_full: bool) -> None:
    state = job.state()
    print(*([_json(state)] if as_json else map(terminal.printable, _details(job, state, in_full))), sep="\n")


def show_privileges(privileges: Sequence[Privilege]) -> None:
    rows = [(it.address, "read, write" if it.may_write else "read") for it in privileges]
    print(*terminal.table(("address", "rights"), rows), sep="\n")


def _rows(states: Sequence[JobState]) -> Iterator[list[str]]:
    """A subscription's propagations and consumptions stand indented below it."""
    places = {it.id: place for place, it in enumerate(states)}
    makers = {it.id: places.get(it.id.rpartition("/")[0]) for it in states}
    families = {job: places[job] if maker is None else maker for job, maker in makers.items()}
    for state in sorted(states, key=lambda it: families[it.id]):
        yield _row(state, "" if makers[state.id] is None else "  ")


def _row(state: JobState, indent: str) -> list[str]:
    error = f"{_is_past(state)}{shorten(state.last_error.message, 120)}" if state.last_error else ""
    cells = [short_id(state.id), indent + state.kind, state.name, state.owner, state.status, progress_of(state)]
    return [it or "-" for it in (*cells, decimal(state.bytes_moved), local(state.next_run), error)]


def _is_past(state: JobState) -> str:
    return "" if state.failures or state.is_halted else "(earlier) "


def _details(job: Job, state: JobState, in_full: bool) -> Iterator[str]:
    facts = {
        "id": state.id,
        "kind": state.kind,
        "owner": state.owner,
        "status": state.status,
        "progress": progress_of(state),
        "runs": f"{state.runs} of {state.runs_asked} asked for",
        "failures in a row": state.failures,
        "moved": f"{state.bytes_moved:,} bytes, {state.rows_moved:,} rows",
        "last success": local(state.last_success),
        "next run": local(state.next_run),
        "ends": local(state.ends),
        "last error": state.last_error and f"{_is_past(state)}{state.last_error.message}",
        "hint": state.last_error and state.last_error.hint,
    }
    for name, value in facts.items():
        if value:
            yield from f"{name}: {value}".replace("\n", "\n  ").split("\n")
    yield "rules:"
    yield from _outlines(job.service_data("rules")[0][-1], "  ", in_full)
    if others := [it for it in _own_names(job) if it not in ("job", "rules")]:
        yield from _outlines(job.service_data(*others), "", in_full)


def _outlines(nodes: Iterable[Element], indent: str, in_full: bool) -> Iterator[str]:
    """Of many with one name, such as a transfer's files, the first few. Those with an error come first."""
    for name, group in groupby(nodes, markup.local_name):
        alike = sorted(group, key=lambda it: markup.child(it, "error") is None)
        for node in (shown := alike if in_full else alike[:_MOST_ALIKE]):
            yield from _outline(node, indent)
        if left := len(alike) - len(shown):
            yield f"{indent}{name}: and {left:,} more, which --all shows"


def _own_names(job: Job) -> Iterator[str]:
    """Those of the service data that the job has for its kind."""
    for node in job.service_data("serviceDataName"):
        prefix, _, name = (node.text or "").rpartition(":")
        if node.nsmap.get(prefix) == str(GDS):
            yield name


def _outline(node: Element, indent: str) -> Iterator[str]:
    words = [" ".join((node.text or "").split("\n")), *(f"{name!s}={value!s}" for name, value in node.attrib.items())]
    yield " ".join([f"{indent}{markup.local_name(node)}:", *filter(str.strip, words)])
    for child in node:
        yield from _outline(child, f"{indent}  ")


def _json(state: JobState) -> str:
    def plain(value: datetime | GdsError) -> object:
        if isinstance(value, datetime):
            return value.isoformat()
        return {"code": value.code, "message": value.message, "hint": value.hint}

    return json.dumps(vars(state), default=plain)
