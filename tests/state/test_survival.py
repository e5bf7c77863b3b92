"""One real server that is killed, told to stop, loses its database, or runs out of disk."""

import resource
import signal
import sqlite3
from contextlib import closing, contextmanager

import pytest
import requests

import gds
from gds.errors import DatabaseUnavailable
from tests import calls
from tests.servers.programs import eventually
from tests.state.sites import INPUT, KEEP, STORED, Data, Server, numbers, outcome, to_file
from tests.writing.documents import load, update

pytestmark = pytest.mark.slow

GUEST = "<o:add><o:serviceLocator><o:handle>urn:guest</o:handle></o:serviceLocator><o:content><a/></o:content></o:add>"


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return Data(tmp_path_factory.mktemp("data"))


@pytest.fixture(scope="module")
def shared_server(tmp_path_factory, data):
    with Server(tmp_path_factory.mktemp("site")).configure(data.settings, registrars=["anyone"]) as server:
        yield server


@pytest.fixture
def server(shared_server):
    return shared_server.start()


@contextmanager
def no_file_beyond(size, server):
    resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))
    try:
        yield
    finally:
        resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)


def refusal(function, *arguments):
    with pytest.raises(calls.Fault) as raised:
        function(*arguments)
    return raised.value.code


def test_a_full_disk_fails_a_request_that_spools_or_keeps_and_no_other(server):
    handle, (sql, expected) = calls.create(server.factory), numbers(150_000)
    spooling = calls.query(sql) + calls.stream("first") + calls.stream("second")
    with no_file_beyond(5 << 20, server):
        assert refusal(calls.perform, handle, calls.query(sql), KEEP) == "disk-full"
        assert not list((server.state_dir / "kept").iterdir())
        calls.perform(handle, spooling)
        with pytest.raises((requests.HTTPError, requests.exceptions.ChunkedEncodingError)):
            requests.get(f"{handle}/streams/first").raise_for_status()
        assert outcome(handle) == ("ERROR", "disk-full")
        assert calls.payload(calls.perform(handle, calls.query(sql)), "rows") == expected
    calls.perform(handle, spooling)
    assert [requests.get(f"{handle}/streams/{it}").content for it in ("first", "second")] == [expected] * 2


def test_a_full_state_database_refuses_new_work_and_catches_up_when_there_is_room(server, data):
    idle, loading, doomed = (calls.create(server.factory) for _ in range(3))
    calls.perform(loading, INPUT, load("t", element="csvStream"))
    # A request in the background writes its audit record after the reply, and does not run without one.
    with closing(sqlite3.connect(server.state_dir / "state.db")) as state:
        eventually(lambda: state.execute("select 1 from audit_records where ended is null").fetchall())
    # The log of the state database is past this size, and the small resource is not.
    with no_file_beyond(40_000, server):
        assert refusal(calls.create, server.factory) == "disk-full"
        assert refusal(calls.perform, idle, update("insert into t values (1)")) == "disk-full"
        with pytest.raises(calls.Fault, match="state database is full"):
            calls.perform(idle, "<beginTransaction/>")
        assert requests.put(f"{loading}/streams/in", b"n\n2\n").ok
        assert outcome(loading) == "COMPLETED"
        calls.call(doomed, "<o:destroy/>")
    calls.perform(idle, update("insert into t values (3)"))
    assert data.select("select n from t where n < 10") == [2, 3]
    server.process.terminate()
    assert server.process.wait() == 0
    server.start()
    assert (calls.status(loading), refusal(calls.status, doomed)) == ("COMPLETED", "service-has-terminated")


def test_a_full_state_database_lets_callers_roll_back_and_terminate(server, data):
    writing, reading = (calls.create(server.factory) for _ in range(2))
    for step in ("<beginTransaction/>", update("insert into t values (50)")):
        calls.perform(writing, step)
    calls.perform(reading, calls.query(calls.ENDLESS), calls.stream())
    eventually(lambda: calls.service_data(reading, "runningRequests")[0].find(".//{*}activity").get("rows") != "0")
    with no_file_beyond(40_000, server):
        assert refusal(calls.perform, writing, "<commitTransaction/>") == "audit-unavailable"
        calls.perform(writing, "<rollbackTransaction/>")
        # It would wait for the transaction's lock.
        data.select("delete from t where n = 0")
        calls.perform(reading, "<terminate/>")
        assert outcome(reading) == ("TERMINATED", "terminated")
    assert not data.select("select n from t where n = 50")


def test_after_kill_9_all_is_back_and_what_was_cut_has_failed_and_left_nothing(server, data):
    idle, delivering, keeping, writing = (calls.create(server.factory) for _ in range(4))
    calls.perform(idle, STORED)
    calls.call(server.registry, GUEST)
    calls.perform(delivering, calls.query("select 1 as n"), to_file(data.outbox / "cut.csv"), calls.stream())
    calls.perform(keeping, calls.query("select 1 as n"), KEEP, calls.stream())
    for step in ("<beginTransaction/>", update("insert into t values (10)")):
        calls.perform(writing, step)
    eventually(lambda: data.delivered() and list((server.state_dir / "kept").iterdir()))
    server.kill()
    server.start()
    assert calls.payload(calls.perform(idle, '<execute requestName="r"/>'), "rows") == b"n\n1\n"
    assert {entry[1][0].text for entry in calls.service_data(server.registry, "entry")} == {"urn:guest", server.factory}
    assert outcome(delivering) == outcome(keeping) == ("ERROR", "server-restarted")
    assert refusal(calls.perform, writing, "<commitTransaction/>") == "transaction-lost"
    assert not data.select("select n from t where n = 10")
    eventually(lambda: not data.delivered())
    assert not list((server.state_dir / "kept").iterdir())


def test_sigterm_lets_running_work_finish_and_a_second_signal_ends_the_rest(server, data):
    (sql, expected), (reading, unread, writing, idle) = numbers(60_000), (calls.create(server.factory) for _ in "1234")
    calls.perform(reading, calls.query(sql), calls.stream())
    calls.perform(unread, calls.query("select 1 as n"), to_file(data.outbox / "cut.csv"), calls.stream())
    calls.perform(writing, "<beginTransaction/>")
    eventually(data.delivered)
    server.process.terminate()

    def is_refused():
        try:
            calls.perform(idle, calls.query("select 1"))
        except calls.Fault as fault:
            return fault.code == "server-unavailable"

    eventually(is_refused)
    assert requests.get(f"{reading}/streams/s").content == expected
    for step in (update("insert into t values (20)"), "<commitTransaction/>"):
        calls.perform(writing, step)
    assert (data.select("select n from t where n = 20"), calls.status(unread)) == ([20], "PROCESSING")
    server.process.send_signal(signal.SIGINT)
    assert (server.process.wait(20), data.delivered()) == (0, [])


def test_a_drain_runs_the_requests_that_were_waiting_for_a_place(tmp_path):
    data = Data(tmp_path)
    with Server(tmp_path).configure(data.settings | {"limits": {"running_requests": 1}}).start() as server:
        first, waiting = (calls.create(server.factory) for _ in range(2))
        calls.perform(first, calls.query("select 1 as n"), calls.stream())
        calls.perform(waiting, update("insert into t values (2)"), calls.query("select 2 as n"), calls.stream())
        server.process.terminate()
        eventually(lambda: requests.get(f"{server.url}/health").status_code == 503)
        assert [requests.get(f"{it}/streams/s").text for it in (first, waiting)] == ["n\n1\n", "n\n2\n"]
        assert (server.process.wait(20), data.select("select n from t")) == (0, [2])


def test_a_restarted_database_is_reconnected_to_and_a_drain_has_its_time_limit(postgres, tmp_path):
    database = postgres.create_database("create table t (n int); grant all on t to writer")
    resources = {"data": {"url": postgres.url(database), "write_url": postgres.url(database, "writer")}}
    with Server(tmp_path).configure({"resources": resources}, drain_seconds=0.5).start() as server:
        with gds.connect(server.factory) as session:
            for _ in range(2):
                assert list(session.query("select 1")) == [(1,)]
                calls.perform(session.handle, update("insert into t values (1)"))
                postgres.control("restart")
            postgres.control("stop")
            try:
                with pytest.raises(DatabaseUnavailable):
                    list(session.query("select 1"))
            finally:
                postgres.control("start")
            assert list(session.query("select 2")) == [(2,)]
        calls.perform(calls.create(server.factory), calls.query("select pg_sleep(100)"), calls.stream())
        eventually(lambda: postgres.running("pg_sleep(100)"))
        server.process.terminate()
        assert server.process.wait(20) == 0
    eventually(lambda: not postgres.running("pg_sleep(100)"))
