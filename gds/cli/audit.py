"""The command by which an owner reads the audit record: from the state database, or from a running site."""

import json
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import click
import requests

from gds.cli import durations, tables, terminal
from gds.client import rules
from gds.client.http import Credentials
from gds.client.link import HttpLink, service_address
from gds.container.audit.record import AuditFilter, Facts, Outcome, routes_of
from gds.core.hosts import check_can_serve
from gds.errors import BadMessage, nearest
from gds.markup import GDS, Element, element
from gds.soap import addresses, lifetime

_HEADINGS = ("id", "started (UTC)", "user", "address", "resource", "operation", "outcome", "rows", "bytes", "detail")
_LONGEST_QUERY = 100


@dataclass(frozen=True)
class _Audit:
    """An audit record, wherever it is."""

    page: Callable[[AuditFilter], list[Facts]]
    # A record's document, and its whole size in bytes.
    document: Callable[[int], tuple[str, int]]


class _RemoteAudit:
    """The audit record of a running site."""

    def __init__(self, site: str, http: requests.Session) -> None:
        """`site` is the site's address, or that of any of its services."""
        self._link, self._handle = HttpLink(http), addresses.site_of(service_address(site)) + addresses.AUDIT

    def page(self, wanted: AuditFilter) -> list[Facts]:
        usual = vars(AuditFilter())
        given = {name: value for name, value in vars(wanted).items() if value != usual[name]}
        given |= {name: lifetime.format_time(given[name]) for name in given.keys() & {"since", "until"}}
        query = rules.to_xml("queryAudit", given)
        return list(map(json.loads, found.auditRecord)) if (found := self._ask(query)) else []

    def document(self, record_id: int) -> tuple[str, int]:
        found = self._ask(element(GDS("queryAuditDocument"), str(record_id))).auditDocument
        return found._value_1, found.bytes

    def _ask(self, query: Element) -> Any:
        return self._link.call_typed("Audit", self._handle, "findServiceData", queryExpression={"_value_1": query})


@contextmanager
def _open_audit(source: str | Path) -> Iterator[_Audit]:
    if isinstance(source, Path):
        check_can_serve("`gds audit --config`", hint="Give the site's address instead.")
        # The state database is slow to load, and a site's address needs none of it.
        from gds.container.audit import retention, search
        from gds.container.state.database import open_state
        from gds.server import configuration

        with open_state(configuration.from_file(source, {}).server, to_serve=False) as state:
            retention.close_abandoned(state)
            yield _Audit(partial(search.page, state), partial(search.document, state))
    else:
        with Credentials().http() as http:
            remote = _RemoteAudit(source, http)
            yield _Audit(remote.page, remote.document)


def filter_for(
    user: str | None, resource: str | None, outcome: str | None, since: str | None, until: str | None, polls: bool
) -> AuditFilter:
    if outcome is not None and outcome not in list(Outcome):
        raise click.BadParameter(f"there is no outcome '{outcome}'. {nearest(outcome, Outcome)}")
    times = _parse_time(since), _parse_time(until)
    return AuditFilter(user, resource, Outcome(outcome) if outcome else None, *times, polls=polls)


def show(source: str | Path, wanted: AuditFilter, limit: int | None, as_json: bool) -> None:
    with _open_audit(source) as audit:
        found = _records(audit, wanted)
        # A table is for a glance. JSON Lines are for a program, which must not be given a part in silence.
        shown = islice(found, (None if as_json else 50) if limit is None else limit or None)
        for line in map(json.dumps, shown) if as_json else tables.table(_HEADINGS, map(_row, shown), (0, 7, 8)):
            print(line)
        if limit is None and next(found, None):
            terminal.say("There are older records. --limit 0 shows them all.")


def show_document(source: str | Path, record_id: int) -> None:
    with _open_audit(source) as audit:
        text, size = audit.document(record_id)
    if sys.stdout.isatty():
        print(*map(terminal.printable, text.expandtabs().split("\n")), sep="\n")
    else:
        sys.stdout.buffer.write(text.encode())
    if (kept_bytes := len(text.encode())) < size:
        terminal.say(f"These are the first {kept_bytes} of the document's {size} bytes.")


def _records(audit: _Audit, wanted: AuditFilter) -> Iterator[Facts]:
    while page := audit.page(wanted):
        yield from page
        wanted = replace(wanted, before=page[-1]["id"])


def _row(record: Facts) -> list[str]:
    detail = [f"{record['calls']} calls"] if record["calls"] > 1 else []
    detail += [record["fault"]] if record["fault"] else []
    detail += [f"writes {record['writes']}"] if record["writes"] else []
    detail += [f"job {part['place']}" for part in record["parts"] if part["kind"] == "job"]
    detail += routes_of(record)
    if query := " ".join((record.get("query") or "").split()):
        detail.append(query if len(query) <= _LONGEST_QUERY else f"{query[:_LONGEST_QUERY]}...")
    words = [record[name] or "-" for name in ("user", "address", "resource", "operation", "outcome")]
    counts = [record["rows"] + record["rows_changed"], record["bytes_out"] + record["bytes_in"]]
    return [str(record["id"]), record["started"][:19].replace("T", " "), *words, *map(str, counts), "; ".join(detail)]


def _parse_time(text: str | None) -> float | None:
    if text is None:
        return None
    try:
        return lifetime.parse_time(text)
    except BadMessage:
        try:
            return max(time.time() - durations.seconds_in(text), 0)
        except click.BadParameter:
            raise click.BadParameter(f"'{text}' is no time: write it like 2030-01-31T12:00Z, or 12h for ago") from None
