"""Reads the audit record: a page of it, one document, or its sums by user and resource."""

import json
from collections import Counter, defaultdict
from dataclasses import dataclass, field, fields
from datetime import UTC, datetime
from typing import Any

from sqlalchemy import Row, case, func, select, true

from gds import markup
from gds.container.audit import retention
from gds.container.audit.record import REPLICATE, AuditFilter, AuditRecord, Facts, Outcome, WriteOutcome
from gds.container.state.database import StateDatabase
from gds.container.state.tables import audit_records as records
from gds.errors import NotFound
from gds.markup import Element

PAGE = 200
_SEARCHED_AT_ONCE = 10000
_NAMES = ["id", "started", "ended"]
_NAMES += [field.name for field in fields(AuditRecord) if field.name not in _NAMES]
# A count is stored when its request ends, which may be before its session's transaction is rolled back.
ROWS_CHANGED = case((records.c.writes == WriteOutcome.NOT_APPLIED.value, 0), else_=records.c.rows_changed)
_COLUMNS = [ROWS_CHANGED if name == "rows_changed" else records.c[name] for name in _NAMES]
_DOCUMENT_START = func.substr(records.c.document, 1, 65536, type_=records.c.document.type)
_LONGEST_QUERY = 500


def page(state: StateDatabase, wanted: AuditFilter) -> list[Facts]:
    """One page of the matching records, the latest first."""
    conditions = [
        records.c[name] == str(value) for name in ("user", "resource", "outcome") if (value := getattr(wanted, name))
    ]
    conditions += [] if wanted.since is None else [records.c.started >= wanted.since]
    conditions += [] if wanted.until is None else [records.c.started < wanted.until]
    conditions += [] if wanted.polls else [records.c.shelf != retention.POLLS]
    query = select(*_COLUMNS, _DOCUMENT_START).where(*conditions).order_by(records.c.id.desc())
    rows: list[Row[Any]] = []
    end = wanted.before
    while len(rows) < PAGE:
        with retention.throttled_transaction(state) as connection:
            is_unsearched = true() if end is None else records.c.id < end
            latest = connection.scalar(select(func.max(records.c.id)).where(is_unsearched))
            if latest is None:
                break
            end = latest - _SEARCHED_AT_ONCE
            rows += connection.execute(query.where(records.c.id.between(end, latest)).limit(PAGE - len(rows)))
    return list(map(_facts, rows))


def _facts(row: Row[Any]) -> Facts:
    times = {"started": format_time(row.started), "ended": row.ended and format_time(row.ended)}
    values, start = row[:-1], row[-1]
    derived = {"parts": json.loads(row.parts), "query": _query_in(start) if start else None}
    return dict(zip(_NAMES, values, strict=True)) | times | derived


def _query_in(start: bytes) -> str | None:
    """What a perform document, or a job's rules, ask for. The record may hold only the document's start."""
    if (root := markup.parse_start(bytes(start), "utf-8")[0]) is None:
        return None
    asked = [node.text for node in root.iter("{*}expression", "{*}query")] or list(map(_table_in, _source_tables(root)))
    text = "; ".join(part.strip() for part in asked if part)
    if condition := root.findtext("{*}filter"):
        text = f"{text} (where {condition})".strip()
    return (text if len(text) <= _LONGEST_QUERY else f"{text[:_LONGEST_QUERY]}...") or None


def _source_tables(rules: Element) -> list[Element]:
    reads_tables = markup.local_name(rules) in ("subscription", "publication", "replication")
    return list(markup.children(rules, "table")) if reads_tables else []


def _table_in(rule: Element) -> str:
    return f"table {rule.findtext('{*}name') or rule.text}"


def document(state: StateDatabase, record_id: int) -> tuple[str, int]:
    """As much as was kept of a record's document, and the size of the whole."""
    with state.transaction() as connection:
        query = select(records.c.document, records.c.document_bytes).where(records.c.id == record_id)
        row = connection.execute(query).first()
    if not row or row.document is None:
        raise NotFound(f"The record {record_id} has no document." if row else f"There is no record {record_id}.")
    return row.document.decode(), row.document_bytes


def format_time(time: float) -> str:
    return datetime.fromtimestamp(time, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


_SUMMED_AT_ONCE = 10000
_UNSUCCESSFUL = [str(outcome) for outcome in (Outcome.FAILED, Outcome.CUT_OFF, Outcome.REFUSED, Outcome.DENIED)]
_FIGURES = {
    "requests": records.c.calls,
    "failed": case((records.c.outcome.in_(_UNSUCCESSFUL), records.c.calls), else_=0),
    **{name: records.c[name] for name in ("rows", "bytes_out", "bytes_in")},
    "rows_changed": case((records.c.writes == WriteOutcome.PENDING.value, 0), else_=ROWS_CHANGED),
}


@dataclass(frozen=True)
class Usage:
    """The sums of `_FIGURES`, by user and by resource. None stands for callers without a token, or for no resource."""

    by_user: dict[str | None, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))
    by_resource: dict[str | None, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))


def usage_since(state: StateDatabase, start: float) -> Usage:
    usage, is_recent, keys = Usage(), records.c.started >= start, (records.c.user, records.c.resource)
    query = select(*keys, *map(func.sum, _FIGURES.values())).where(is_recent, records.c.operation != REPLICATE)
    query = query.group_by(*keys)
    with state.transaction() as connection:
        first, last = connection.execute(select(func.min(records.c.id), func.max(records.c.id)).where(is_recent)).one()
    for at in range(first, last + 1, _SUMMED_AT_ONCE) if first else ():
        with retention.throttled_transaction(state) as connection:
            rows = connection.execute(query.where(records.c.id.between(at, at + _SUMMED_AT_ONCE - 1))).all()
        for user, resource, *sums in rows:
            figures = {name: int(value or 0) for name, value in zip(_FIGURES, sums, strict=True)}
            usage.by_user[user].update(figures)
            usage.by_resource[resource].update(figures)
    return usage
