"""Retention, floods and dead servers, with the state in SQLite and in PostgreSQL."""

import pytest
import sqlalchemy

from gds import errors, markup
from gds.container.audit import retention, search
from gds.container.audit.record import AuditRecord, Outcome, WriteOutcome
from gds.container.audit.writer import AuditWriter
from gds.container.state.database import open_state
from gds.container.state.tables import audit_records, audit_writers
from gds.core.settings import MEGABYTE, Limits, Server
from gds.core.timer import Timer

DOCUMENT = markup.element("gridDataServicePerform", "x" * 20000)


@pytest.fixture(params=["sqlite", "postgresql"])
def state(request, tmp_path):
    url = None
    if request.param == "postgresql":
        postgres = request.getfixturevalue("postgres")
        url = postgres.url(postgres.create_database(), "postgres")
    with open_state(Server(state_dir=tmp_path, state_url=url)) as state:
        yield state


@pytest.fixture
def trail(state, clock):
    trail = AuditWriter(state, Limits(audit_megabytes=1, audit_days=2), clock, Timer())
    trail.catch_up()
    return trail


def begin(trail, user, **facts):
    trail.begin(record := AuditRecord(user, "192.0.2.1", "data", "/path", "perform", **facts), DOCUMENT)
    return record


def run(trail, user):
    trail.finish(record := begin(trail, user), None)
    return record.id


def deny(trail, address, user=None):
    trail.refuse(AuditRecord(user, address, None, "/\0", "perform"), errors.NotPermitted("No \ud800."), DOCUMENT)


def column(state, name, *conditions):
    with state.transaction() as connection:
        query = sqlalchemy.select(audit_records.c[name]).where(*conditions).order_by(audit_records.c.id)
        return list(connection.scalars(query))


def test_old_records_go_but_not_those_that_are_running(state, trail, clock):
    run(trail, "alice")
    running = begin(trail, "alice")
    clock.ahead = 86400
    recent = run(trail, "alice")
    clock.ahead = 2.5 * 86400
    trail.trim()
    assert column(state, "id") == [running.id, recent]


def test_a_flood_pushes_out_only_its_own_records(state, trail):
    alices = [run(trail, "alice") for _ in range(5)]
    deny(trail, "192.0.2.1", "alice")
    for number in range(50):
        latest = run(trail, "bob")
        run(trail, None)
        deny(trail, f"192.0.2.{number}")
    assert sum(column(state, "size")) > 2 * MEGABYTE
    trail.trim()
    assert 0.8 * MEGABYTE < sum(column(state, "size")) <= MEGABYTE
    assert column(state, "id", audit_records.c.user == "alice") == [*alices, alices[-1] + 1]
    assert column(state, "id", audit_records.c.user == "bob")[-1] == latest


def test_a_flood_of_refusals_is_counted_and_not_written(state, trail, clock):
    for _ in range(100):
        deny(trail, "192.0.2.1")
    for number in range(1000):
        deny(trail, f"2001:db8::{number}")
    deny(trail, "192.0.2.1", "alice")
    assert len(column(state, "id")) == 601
    clock.ahead = 61
    trail.catch_up()
    counted = [(it["address"], it["calls"]) for it in search.page(state, search.AuditFilter())[:3]]
    assert counted == [("", 460), ("192.0.2.1", 40), ("192.0.2.1", 1)]
    deny(trail, "192.0.2.1")
    assert len(column(state, "id")) == 604


def test_another_server_closes_the_records_of_one_that_has_fallen_silent(state, trail, clock):
    begin(trail, "alice")
    begin(trail, "alice", writes=WriteOutcome.PENDING)
    for name in ("open", "committing"):
        record = begin(trail, "alice", writes=WriteOutcome.PENDING, transaction=name)
        record.outcome = Outcome.UNCOMMITTED
        trail.finish(record, None)
    trail.before_commit("committing")
    other = AuditWriter(state, Limits(), clock, Timer())
    other.catch_up()
    assert column(state, "outcome") == ["running", "running", "uncommitted", "uncommitted"]
    with state.transaction() as connection:
        connection.execute(audit_writers.update().values(seen=audit_writers.c.seen - 31))
    other.catch_up()
    assert column(state, "outcome") == ["cut-off", "cut-off", "rolled-back", "cut-off"]
    assert column(state, "writes") == [None, "unknown", "not-applied", "unknown"]

    # It was alive after all.
    trail.finish_transaction("open", WriteOutcome.APPLIED)
    retention.close_abandoned(state)
    assert (column(state, "outcome")[2], column(state, "writes")[2]) == ("completed", "applied")
    assert search.document(state, record.id)[0] == markup.serialise(DOCUMENT).decode()


def test_a_search_finds_records_however_far_apart_they_lie(state, trail):
    ids = [1, 9999, 10000, 10001, 20000, 20001, 10**12]
    with state.transaction() as connection:
        alike = {"writer": "", "shelf": "", "size": 1, "started": 1, "outcome": "completed", "parts": "[]"}
        connection.execute(audit_records.insert(), [alike | {"id": number} for number in ids])
    assert [it["id"] for it in search.page(state, search.AuditFilter())] == ids[::-1]
    assert [it["id"] for it in search.page(state, search.AuditFilter(before=20001))] == ids[-3::-1]
