import gzip
import io
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import httpx
import pytest

import gds
from gds.builder import templates
from gds.errors import (
    BadDocument,
    LimitExceeded,
    NotPermitted,
    RequestIdTaken,
    SqlError,
    TransactionError,
    TransactionLost,
)
from tests import calls
from tests.calls import document
from tests.servers.programs import eventually
from tests.writing.documents import count, fed, load, update

TABLE = "create table t (id integer primary key); create table log (n integer)"
BEGIN, COMMIT, ROLLBACK = (document(f"<{it}Transaction/>") for it in ("begin", "commit", "rollback"))


@pytest.fixture
def db(publish, system, clock):
    return publish(system, TABLE, clock=clock)


def state(session):
    return session.service_data("transactionStatus")[0].text


def begins(session):
    with suppress(LimitExceeded):
        return session.perform(BEGIN) == {}


def test_a_transactions_queries_see_its_writes_and_nobody_else_does(db):
    with gds.connect(db.site.factory) as other, db.session.transaction():
        db.session.update("insert into t values (1)")
        db.session.load("t", io.BytesIO(b"id\n2\n"))
        assert list(db.session.query("select count(*) from t")) == [(2,)]
        assert list(other.query("select count(*) from t")) == [(0,)]
        assert state(db.session) == "OPEN"
    assert (db.rows("select count(*) from t"), state(db.session)) == ([(2,)], "NONE")


def test_an_exception_rolls_back(db):
    with pytest.raises(ZeroDivisionError), db.session.transaction():
        db.session.update("insert into t values (1)")
        raise ZeroDivisionError
    assert db.session.update("insert into t values (1)") == 1


def test_once_it_is_lost_every_request_faults_until_the_client_rolls_back(db):
    db.session.perform(BEGIN)
    db.session.update("insert into t values (1)")
    with pytest.raises(SqlError):
        db.session.update("insert into t values (1)")
    assert state(db.session) == "LOST"
    for request in (document(update("insert into t values (2)")), document(calls.query("select 1")), COMMIT, BEGIN):
        with pytest.raises(TransactionLost):
            db.session.perform(request)
    db.session.perform(ROLLBACK)
    db.session.update("insert into t values (3)")
    assert db.rows("select id from t") == [(3,)]


@pytest.mark.parametrize("how", ["expiry", "destroy"])
def test_the_sessions_end_rolls_back_and_frees_the_locks(publish, system, clock, how):
    db = publish(system, TABLE, clock=clock, open_transactions=1)
    handle = calls.create(db.site.factory)
    calls.perform(handle, "<beginTransaction/>")
    calls.perform(handle, update("insert into t values (1)"))
    with pytest.raises(LimitExceeded, match="open_transactions"):
        db.session.perform(BEGIN)
    if how == "expiry":
        clock.ahead = 4000
    else:
        calls.call(handle, "<o:destroy/>")
    with gds.connect(db.site.factory) as other:
        assert other.update("insert into t values (1)") == 1
        eventually(lambda: begins(other))


def test_a_restart_loses_it_visibly(make_database, system, start_site, tmp_path):
    db = make_database(system, TABLE)
    first = start_site(resources={"data": db.settings}, folder=tmp_path)
    handle = calls.create(first.factory)
    calls.perform(handle, "<beginTransaction/>")
    calls.perform(handle, update("insert into t values (1)"))
    first.stop()
    second = start_site(resources={"data": db.settings}, folder=tmp_path)
    with pytest.raises(calls.Fault, match="restarted") as raised:
        calls.perform(handle.replace(first.url, second.url), update("insert into t values (2)"))
    assert (raised.value.code, db.rows("select * from t")) == ("transaction-lost", [])


def test_a_killed_connection_loses_it_visibly(publish):
    db = publish("postgresql", TABLE)
    with pytest.raises(gds.GdsError, match="unavailable"), db.session.transaction():
        db.session.update("insert into t values (1)")
        db.direct("select pg_terminate_backend(pid, 5000) from pg_stat_activity where state = 'idle in transaction'")
    assert db.rows("select * from t") == []
    assert db.session.update("insert into t values (1)") == 1


def test_controls_out_of_place_are_refused(publish):
    session = publish("sqlite", TABLE).session
    with pytest.raises(TransactionError, match="no transaction"):
        session.perform(COMMIT)
    with pytest.raises(BadDocument, match="alone"):
        session.perform(document("<beginTransaction/>", update("delete from t")))
    session.perform(ROLLBACK)
    session.perform(BEGIN)
    with pytest.raises(TransactionError, match="already"):
        session.perform(BEGIN)
    assert state(session) == "OPEN"


def test_a_retry_under_the_same_id_gives_the_first_outcome(db):
    assert db.session.load("log", io.BytesIO(b"n\n1\n2\n"), request_id="monday") == 2
    with gds.connect(db.site.factory) as later:
        assert later.load("log", io.BytesIO(b"n\n1\n2\n"), request_id="monday") == 2
        assert later.update("delete from log where n = 1", request_id="tuesday") == 1
        assert later.update("delete from log where n = 1", request_id="tuesday") == 1
    assert db.rows("select n from log") == [(2,)]
    assert {it.name for it in db.session.schema()} == {"t", "log"}


def test_a_retry_does_not_run_what_only_fed_the_writes(db):
    db.direct("insert into t values (1)")
    request = document(calls.query("select id from t"), update("insert into log values ?", fed("rows")))
    request = request.replace("<gridDataServicePerform", '<gridDataServicePerform requestId="copy"')
    assert db.session.perform(request) == {"u": count(1)}
    db.direct("drop table t")
    assert db.session.perform(request) == {"u": count(1)}


def test_an_id_is_used_up_only_by_a_commit(db):
    with pytest.raises(gds.GdsError, match="Row 2"):
        db.session.load("log", io.BytesIO(b"n\n1\nx\n"), request_id="a")
    with pytest.raises(ZeroDivisionError), db.session.transaction():
        db.session.load("log", io.BytesIO(b"n\n1\n"), request_id="a")
        raise ZeroDivisionError
    assert db.session.load("log", io.BytesIO(b"n\n1\n2\n3\n"), request_id="a") == 3
    assert db.rows("select count(*) from log") == [(3,)]


def test_an_id_cannot_hide_a_different_request(db):
    db.session.update("insert into log values (?)", [1], request_id="a")
    with pytest.raises(BadDocument, match="different request"):
        db.session.update("insert into log values (?)", [2], request_id="a")


def test_an_id_cannot_hide_other_data_in_the_document(publish):
    db = publish("sqlite", "create table t (v text)")

    def send(value):
        request = document(calls.query("select ?", value), update("insert into t values ?", fed("rows")))
        return db.session.perform(request.replace("<gridDataServicePerform", '<gridDataServicePerform requestId="a"'))

    assert send("x") == send("x") == {"u": count(1)}
    for other in ("y", "x "):
        with pytest.raises(BadDocument, match="different request"):
            send(other)


def test_a_retry_may_pull_from_a_new_stream(publish):
    db = publish("sqlite", "create table t (n integer)")
    for _ in range(2):
        calls.perform(source := calls.create(db.site.factory), calls.query("select 1 n"), calls.stream())
        pull = f'<fromGDT streamId="s">{source}</fromGDT><toLocal name="rows"/>'
        request = document(f'<deliverFromGDT name="d">{pull}</deliverFromGDT>', load("t", element="csvStream"))
        request = request.replace("<gridDataServicePerform", '<gridDataServicePerform requestId="a"')
        assert db.session.perform(request) == {"load": count(1)}
    assert db.rows("select n from t") == [(1,)]


@pytest.mark.parametrize("number", [None, 7])
def test_other_rows_under_a_used_id_are_refused(db, number):
    def send(rows):
        handle = calls.create(db.site.factory)
        request = templates.load({"tableName": "log"}, (), "csv", {}, "nightly", number)
        calls.call(handle, f"<g:perform>{request.decode()}</g:perform>")
        return httpx.put(f"{handle}/streams/source", content=rows)

    assert send(b"n\n1\n2\n").is_success
    assert "request-id-taken" in send(b"n\n3\n4\n").text
    assert send(b"n\n1\n2\n").is_success
    assert db.rows("select n from log order by n") == [(1,), (2,)]


def test_other_rows_from_a_url_or_another_session_are_refused_under_a_used_id(publish, tmp_path):
    db = publish("sqlite", "create table t (n integer)", remotes={"files": {"url": f"file://{tmp_path}/"}})

    def send(request_id, *activities):
        request = document(*activities, load("t", element="csvStream"))
        return db.session.perform(request.replace("Perform", f'Perform requestId="{request_id}"', 1))

    def fetch(n):
        (tmp_path / "n.gz").write_bytes(gzip.compress(b"n\n%d\n" % n, mtime=0))
        return send("fetched", from_url)

    def pull(n):
        calls.perform(source := calls.create(db.site.factory), calls.query(f"select {n} n"), calls.stream())
        parts = f'<fromGDT streamId="s">{source}</fromGDT><toLocal name="rows"/>'
        return send("pulled", f'<deliverFromGDT name="d">{parts}</deliverFromGDT>')

    place = f'<fromURL>file://{tmp_path}/n.gz</fromURL><toLocal name="rows"/>'
    from_url = f'<deliverFromURL name="d">{place}</deliverFromURL>'
    for get in (fetch, pull):
        assert get(1) == {"load": count(1)}
        with pytest.raises(RequestIdTaken, match="Other data"):
            get(2)
        assert get(1) == {"load": count(1)}
    (tmp_path / "n.gz").unlink()
    with pytest.raises(gds.GdsError, match="has committed under this requestId"):
        send("fetched", from_url)
    assert db.rows("select n from t") == [(1,), (1,)]


def test_an_entry_without_a_digest_of_its_rows_takes_that_of_its_first_retry(publish):
    db = publish("sqlite", TABLE)
    db.session.load("log", io.BytesIO(b"n\n1\n"), request_id="a")
    db.direct("update gds_ledger set outcome = json_remove(outcome, '$.inputs')")
    assert db.session.load("log", io.BytesIO(b"n\n1\n"), request_id="a") == 1
    with pytest.raises(RequestIdTaken):
        db.session.load("log", io.BytesIO(b"n\n2\n"), request_id="a")
    assert db.rows("select n from log") == [(1,)]


def test_retries_that_race_apply_once(db):
    def send(_):
        with gds.connect(db.site.factory) as session:
            return session.update("insert into log values (1)", request_id="once")

    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(send, range(6))) == [1] * 6
    assert db.rows("select n from log") == [(1,)]


def test_an_id_is_refused_where_the_login_can_have_no_ledger_and_the_hint_mends_that(publish):
    db = publish("postgresql", f"{TABLE}; reset role; revoke create on schema public from writer")
    with pytest.raises(NotPermitted, match="gds_ledger") as raised:
        db.session.update("insert into log values (1)", request_id="a")
    assert db.rows("select n from log") == []
    db.direct(raised.value.hint.partition("run: ")[2].replace("LOGIN", "writer"))
    assert db.session.update("insert into log values (1)", request_id="a") == 1
