"""Read-only transactions, and transactions that are left idle."""

import time

import pytest

import gds
from gds.builder import templates
from gds.errors import LimitExceeded, TransactionError, TransactionLost
from tests import calls
from tests.audit import records
from tests.servers.programs import eventually
from tests.writing.test_transactions import BEGIN, COMMIT, begins, state

TABLES = "create table orders (total integer); create table items (n integer); insert into orders values (0)"
BEGIN_READ_ONLY = templates.begin_read_only()


def totals(session):
    return [*session.query("select total from orders"), *session.query("select count(*) from items")]


def test_a_reader_sees_one_moment_over_several_requests(publish, system):
    db = publish(system, TABLES, {"write_url": None})
    if system == "sqlite":
        db.direct("pragma journal_mode = wal")
    db.session.perform(BEGIN_READ_ONLY)
    assert list(db.session.query("select total from orders")) == [(0,)]
    db.direct("insert into items values (1)")
    db.direct("update orders set total = 1")
    assert (totals(db.session), state(db.session)) == ([(0,), (0,)], "OPEN")
    assert db.session.estimate("select * from items").plan
    db.session.perform(COMMIT)
    assert (totals(db.session), state(db.session)) == ([(1,), (1,)], "NONE")


def test_it_refuses_a_write_and_counts_as_an_open_transaction(publish):
    db = publish("sqlite", TABLES, open_transactions=1)
    db.session.perform(BEGIN_READ_ONLY)
    with pytest.raises(TransactionError, match="read-only"):
        db.session.update("delete from orders")
    assert (totals(db.session), state(db.session)) == ([(0,), (0,)], "OPEN")
    with gds.connect(db.site.factory) as other, pytest.raises(LimitExceeded, match="open_transactions"):
        other.perform(BEGIN_READ_ONLY)


def test_a_resource_without_snapshots_refuses_it(start_site, tmp_path):
    site = start_site(f"files:{tmp_path}")
    with gds.connect(site.factory) as session:
        with pytest.raises(TransactionError, match="has no read-only transactions"):
            session.perform(BEGIN_READ_ONLY)
        assert state(session) == "NONE"


def test_an_idle_transaction_is_rolled_back_and_frees_its_locks(publish, system):
    db = publish(system, TABLES, transaction_idle_seconds=0.5, open_transactions=1)
    db.session.perform(BEGIN)
    db.session.update("update orders set total = 1")
    # Asking for its status is no request.
    eventually(lambda: state(db.session) == "LOST")
    with gds.connect(db.site.factory) as other:
        assert other.update("update orders set total = total + 2") == 1
        assert begins(other)
    with pytest.raises(TransactionLost, match="transaction_idle_seconds"):
        db.session.perform(COMMIT)
    assert db.rows("select total from orders") == [(2,)]


def test_a_transaction_is_not_idle_while_its_request_runs(publish):
    db = publish("postgresql", TABLES, transaction_idle_seconds=1)
    with db.session.transaction():
        db.session.update("update orders set total = 1 where pg_sleep(1.2) is not null")
    assert db.rows("select total from orders") == [(1,)]


def test_a_keep_alive_holds_a_transaction_open_and_leaves_no_trace(publish):
    db = publish("sqlite", TABLES, transaction_idle_seconds=1)
    with db.session.transaction():
        db.session.update("update orders set total = 1")
        recorded = len(records.of(db.site))
        for _ in range(15):
            time.sleep(0.1)
            calls.call(db.session.handle, f"<g:perform>{templates.keep_alive().decode()}</g:perform>")
        assert (calls.status(db.session.handle), len(records.of(db.site))) == ("COMPLETED", recorded)
    assert db.rows("select total from orders") == [(1,)]
