"""Reads the record, a page at a time."""

import json
from dataclasses import dataclass, fields
from datetime import UTC, datetime
from typing import Any

from sqlalchemy import Row, case, func, select, true

from gds.container.audit import retention
from gds.container.audit.record import AuditRecord, Outcome, WriteOutcome
from gds.container.state.database import StateDatabase
from gds.container.state.tables import audit_records as records
from gds.errors import NotFound

# A record as JSON has it.
Facts = dict[str, Any]

PAGE = 200
_SEARCHED_AT_ONCE = 10000
_NAMES = ["id", "started", "ended"]
_NAMES += [it.name for it in fields(AuditRecord) if it.name not in _NAMES]
# A count is stored when its request ends, which may be before its session's transaction is rolled back.
ROWS_CHANGED = case((records.c.writes == WriteOutcome.NOT_APPLIED.value, 0), else_=records.c.rows_changed)
_COLUMNS = [ROWS_CHANGED if name == "rows_changed" else records.c[name] for name in _NAMES]


@dataclass(frozen=True)
class AuditFilter:
    user: str | None = None
    resource: str | None = None
    outcome: Outcome | None = None
    since: float | None = None
    until: float | None = None
    # The id at which the page before this one ended.
    before: int | None = None


def page(state: StateDatabase, wanted: AuditFilter) -> list[Facts]:
    """The latest first."""
    conditions = [
        records.c[name] == str(value) for name in ("user", "resource", "outcome") if (value := getattr(wanted, name))
    ]
    conditions += [] if wanted.since is None else [records.c.started >= wanted.since]
    conditions += [] if wanted.until is None else [records.c.started < wanted.until]
    query = select(*_COLUMNS).where(*conditions).order_by(records.c.id.desc())
    rows: list[Row[Any]] = []
    end = wanted.before
    while len(rows) < PAGE:
        with retention.giving_way(state) as connection:
            latest = connection.scalar(
                select(func.max(records.c.id)).where(true() if end is None else records.c.id < end)
            )
            if latest is None:
                break
            end = latest - _SEARCHED_AT_ONCE
            rows += connection.execute(query.where(records.c.id.between(end, latest)).limit(PAGE - len(rows)))
    return [
        dict(zip(_NAMES, row, strict=True))
        | {"started": spell(row.started), "ended": row.ended and spell(row.ended), "parts": json.loads(row.parts)}
        for row in rows
    ]


def document(state: StateDatabase, record_id: int) -> tuple[str, int]:
    """As much as was kept of it, and the size of the whole."""
    with state.transaction() as connection:
        query = select(records.c.document, records.c.document_bytes).where(records.c.id == record_id)
        row = connection.execute(query).first()
    if not row or row.document is None:
        raise NotFound(f"The record {record_id} has no document." if row else f"There is no record {record_id}.")
    return row.document.decode(), row.document_bytes


def spell(time: float) -> str:
    return datetime.fromtimestamp(time, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
