"""`explain` before a query runs it, and lists what was fetched in place of its rows. `explain plan` does not run it."""

from dataclasses import replace
from typing import Any

import pyarrow as pa

from gds.core import threads
from gds.resources.duckdb.sql import SYNTAX
from gds.resources.sql.statement import Purpose, Statement
from gds.rows import Column, Kind, RowWriter, schema_of
from gds.services.federation.fetching import requests, row_counts, staging
from gds.services.federation.fetching.attempt import describe, unreadable_fragment
from gds.services.federation.fetching.replicas import ReplicaReader
from gds.services.federation.fetching.requests import FragmentRequest
from gds.services.federation.query_state import Evaluation, Fetch, FetchState

_WORD, _PLAN = "explain", "plan"
_TEXTS = ("step", "table", "fragment", "source", "sql", "parameters", "state")
_COLUMNS = (
    *(Column(name, Kind.TEXT, "VARCHAR") for name in _TEXTS),
    *(Column(name, Kind.BIGINT, "BIGINT") for name in ("rows", "bytes", "age", "estimate")),
    Column("note", Kind.TEXT, "VARCHAR"),
)
_LARGEST_BIGINT = 2**63 - 1


def parse(sql: str, purpose: Purpose) -> Statement:
    """The statement's text is the query alone. Its words begin with any `explain` or `explain plan`."""
    expected = [(_WORD,), ("analyze", _PLAN)] if purpose is Purpose.QUERY else []
    start, position, words = 0, 0, []
    for token, is_blank in SYNTAX.tokens(sql):
        position += len(token)
        if not is_blank:
            if not expected or token.lower() not in expected.pop(0):
                break
            start = position
            words.append(token.lower())
    statement = SYNTAX.parse(sql[start:], purpose)
    return replace(statement, words=(*words, *statement.words)) if start else statement


def is_requested(statement: Statement) -> bool:
    return statement.words[:1] == (_WORD,)


def is_plan_only(statement: Statement) -> bool:
    return statement.words[:2] == (_WORD, _PLAN)


def plan_fetches(evaluation: Evaluation, *, sends_keys: bool) -> None:
    """Record the fetches that a run would make, before any join keys. The sources are asked only for estimates."""
    replicas, cancellation = ReplicaReader(evaluation), evaluation.cancellation
    links = staging.key_links(evaluation.plan) if sends_keys else []

    def planned(request: FragmentRequest, note: str) -> Fetch:
        if not (ranked := replicas.ranked(request.fragment.replicas, cancellation)):
            raise unreadable_fragment(request.table, request.fragment)
        estimate = row_counts.estimate(evaluation, request, ranked[0], cancellation)
        return replace(describe(request, ranked[0]), state=FetchState.PLANNED, estimate=estimate, note=note)

    notes: dict[FragmentRequest, str] = {}
    for scan in evaluation.plan.scans:
        staging.note_skipped(evaluation, scan, asked := requests.for_rows(scan, scan.predicate))
        keys = ", ".join(f"{link.scan.relation.name}.{link.column}" for link in links if link.to is scan)
        notes |= dict.fromkeys(asked, keys and f"Join keys may narrow it: {keys}.")
    with threads.executor(staging.FETCHES_AT_ONCE, "estimate") as executor:
        evaluation.fetches += list(executor.map(planned, notes, notes.values()))


def write(evaluation: Evaluation, to: RowWriter, *, has_run: bool) -> None:
    steps = [vars(fetch) for fetch in evaluation.fetches if has_run or fetch.step == "fetch"]
    totals = [("calls", function.name, evaluation.calls[function.name]) for function in evaluation.plan.functions]
    for step, source, rows in [*totals, ("result", evaluation.engine, evaluation.rows)]:
        state = FetchState.COMPLETED if has_run else FetchState.PLANNED
        steps.append({"step": step, "source": source, "state": state, "rows": rows})
    steps[-1]["note"] = " ".join(evaluation.plan.reasons)
    to.begin(_COLUMNS)
    to.write(pa.RecordBatch.from_pylist([_texts(step, has_run) for step in steps], schema_of(_COLUMNS)))


def _texts(step: dict[str, Any], has_run: bool) -> dict[str, str]:
    step = step | ({} if has_run else {"rows": None, "bytes": None})
    if step.get("estimate"):
        step["estimate"] = min(step["estimate"], _LARGEST_BIGINT)
    return {name: str(value) for name, value in step.items() if value not in (None, "")}
