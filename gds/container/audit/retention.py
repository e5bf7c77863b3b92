"""Keeps the record within its limits, and closes the records that a dead server left open."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from sqlalchemy import ColumnElement, Connection, func, select

from gds.container.audit.record import AuditRecord, Outcome, WriteOutcome
from gds.container.state.database import StateDatabase
from gds.container.state.tables import audit_records as records
from gds.container.state.tables import audit_writers as writers
from gds.core.settings import MEGABYTE, Limits

# The stored name of the category of jobs' polls.
POLLS = "looks"
# Each kind of record has its own share of the space, so that no flood of one kind pushes out another.
_SHARES = {"requests": 0.6, "anonymous requests": 0.25, "refusals": 0.05, "anonymous refusals": 0.05, POLLS: 0.05}
_SILENT_SECONDS = 30
_REMOVED_AT_ONCE = 500
_OPEN = (Outcome.RUNNING.value, Outcome.UNCOMMITTED.value)


def category_of(record: AuditRecord) -> str:
    if record.is_poll:
        return POLLS
    return f"{'' if record.user else 'anonymous '}{'refusals' if record.is_refusal else 'requests'}"


@contextmanager
def throttled_transaction(state: StateDatabase) -> Iterator[Connection]:
    """A transaction for one step of long work. Requests wait for SQLite meanwhile, so it then pauses for as long."""
    with state.transaction() as connection:
        began = time.monotonic()
        yield connection
    time.sleep(time.monotonic() - began)


def forget_other_writers(state: StateDatabase) -> None:
    """A SQLite file has one server, so any other has died."""
    with state.transaction() as connection:
        if connection.dialect.name == "sqlite":
            connection.execute(writers.delete())


def report_alive(state: StateDatabase, writer: str) -> None:
    with state.transaction() as connection:
        if not connection.execute(writers.update().where(writers.c.name == writer).values(seen=time.time())).rowcount:
            connection.execute(writers.insert().values(name=writer, seen=time.time()))


def sign_off(state: StateDatabase, writer: str) -> None:
    with state.transaction() as connection:
        connection.execute(writers.delete().where(writers.c.name == writer))
    close_abandoned(state)


def close_abandoned(state: StateDatabase) -> None:
    abandoned = records.update().where(records.c.outcome.in_(_OPEN), records.c.writer.not_in(select(writers.c.name)))
    is_pending = records.c.writes == WriteOutcome.PENDING.value
    with state.transaction() as connection:
        connection.execute(writers.delete().where(writers.c.seen < time.time() - _SILENT_SECONDS))
        # A session's transaction dies with its connection. A running request's own may have committed.
        uncommitted = abandoned.where(is_pending, records.c.outcome == Outcome.UNCOMMITTED.value)
        connection.execute(uncommitted.values(outcome=Outcome.ROLLED_BACK.value, writes=WriteOutcome.NOT_APPLIED.value))
        connection.execute(abandoned.where(is_pending).values(writes=WriteOutcome.UNKNOWN.value))
        connection.execute(abandoned.values(outcome=Outcome.CUT_OFF.value))


def trim(state: StateDatabase, limits: Limits, now: float) -> None:
    while _remove_oldest(state, records.c.started < now - limits.audit_days * 86400, records.c.started):
        pass
    for category, share in _SHARES.items():
        is_there = records.c.shelf == category
        with throttled_transaction(state) as connection:
            by_user = select(records.c.user, func.sum(records.c.size)).where(is_there).group_by(records.c.user)
            sizes = {user: int(size) for user, size in connection.execute(by_user)}
        most = _fair_share(list(sizes.values()), share * limits.audit_megabytes * MEGABYTE)
        for user, size in sizes.items():
            theirs = is_there & (records.c.user == user)
            while size > most and (freed := _remove_oldest(state, theirs, records.c.id, size - most)):
                size -= freed


def _fair_share(sizes: list[int], space: float) -> float:
    """The most that any user can keep, if those who have less keep all of theirs."""
    for index, size in enumerate(sorted(sizes)):
        if size > (share := space / (len(sizes) - index)):
            return share
        space -= size
    return float("inf")


def _remove_oldest(
    state: StateDatabase, which: ColumnElement[bool], age: ColumnElement[float], enough: float = float("inf")
) -> int:
    """Returns the bytes freed."""
    closed = select(records.c.id, records.c.size).where(which, records.c.outcome.not_in(_OPEN))
    doomed, freed = [], 0
    with throttled_transaction(state) as connection:
        for row in connection.execute(closed.order_by(age).limit(_REMOVED_AT_ONCE)).all():
            if freed < enough:
                doomed.append(row.id)
                freed += row.size
        connection.execute(records.delete().where(records.c.id.in_(doomed)))
    return freed
