"""A request that only answers begins on its caller's thread, and ends as any other does wherever it is handed over."""

import gzip
import threading

import pytest
import requests

from gds.perform import run
from gds.perform.activities.sql import SqlQueryStatement
from gds.server import calling
from tests import calls

ROWS = "with recursive n(i) as (select 1 union all select i + 1 from n where i < 50) select i from n"
# The seconds after which a call is overdue, and the bytes that its thread writes before it hands over.
WAYS = {"whole": (20, 1 << 20), "too slow": (0, 1 << 20), "too large": (20, 300), "just too large": (20, 560)}
GZIP = '<gzipCompression name="z"><input from="rows"/><compressedOutput name="packed"/></gzipCompression>'


@pytest.fixture(params=WAYS.values(), ids=WAYS)
def watched(request, monkeypatch, start_site):
    monkeypatch.setattr(calling, "_PATIENCE_SECONDS", request.param[0])
    monkeypatch.setattr(run, "_INLINE_BYTES", request.param[1])
    site, records = start_site(running_requests=1), []
    site.site.container.audit.listeners.append(records.append)
    return calls.create(site.factory), records


def test_it_is_recorded_and_gives_up_its_place_before_its_reply(watched):
    handle, records = watched
    for count in (1, 2):
        reply = calls.perform(handle, calls.query(ROWS, output="jsonStream"))
        assert calls.payload(reply, "rows") == b"".join(b'{"i":%d}\n' % i for i in range(1, 51))
        assert [(it.outcome, it.rows, it.parts[0].whole) for it in records] == [("completed", 50, True)] * count
        assert calls.status(handle) == "COMPLETED"


def test_linked_activities_give_the_same_result(watched):
    handle, records = watched
    reply = calls.perform(handle, GZIP, calls.query(ROWS), calls.query("select 7 as n", name="q2", to="other"))
    assert gzip.decompress(calls.payload(reply, "packed")).split() == [b"i", *(b"%d" % i for i in range(1, 51))]
    assert calls.payload(reply, "other").split() == [b"n", b"7"]
    assert [(it.outcome, it.rows) for it in records] == [("completed", 51)]


@pytest.mark.parametrize(
    ("sql", "code"),
    [("select * from nowhere", "sql-error"), (f"{ROWS} union all select char(27)", "value-does-not-fit")],
)
def test_its_failure_is_a_fault_with_one_record(watched, sql, code):
    handle, records = watched
    with pytest.raises(calls.Fault) as fault:
        calls.perform(handle, calls.query(sql))
    assert (fault.value.code, calls.status(handle), calls.last_fault_code(handle)) == (code, "ERROR", code)
    assert [(it.outcome, it.fault) for it in records] == [("failed", code)]


def test_a_quick_one_takes_one_thread_and_writes_only_its_record(monkeypatch, start_site):
    monkeypatch.setattr(calling, "_PATIENCE_SECONDS", 20)
    site = start_site()
    handle, container, threads, written = calls.create(site.factory), site.site.container, [], []
    calls.perform(handle, calls.query(ROWS))
    query, start = SqlQueryStatement.run, container.threads.start
    container.audit.listeners.append(lambda _: threads.append(threading.get_ident()))
    monkeypatch.setattr(SqlQueryStatement, "run", lambda *it: threads.append(threading.get_ident()) or query(*it))
    monkeypatch.setattr(container.threads, "start", lambda work, name: written.append(name) or start(work, name))
    with container.state.transaction() as state:
        state.connection.driver_connection.set_trace_callback(written.append)
    calls.perform(handle, calls.query(ROWS))
    assert len(threads) == 2 and len(set(threads)) == 1
    assert not [it for it in written if it in ("request", "activity") or "session_status" in it]
    assert [it.split()[0] for it in written if "audit_records" in it and "'rows'" in it.replace('"', "'")] == [
        "INSERT",
        "UPDATE",
    ]


@pytest.mark.parametrize("steps", [1, 2, 3])
def test_it_ends_if_no_thread_is_to_be_had_for_its_next_step(monkeypatch, start_site, steps):
    site = start_site(running_requests=1)
    handle, container = calls.create(site.factory), site.site.container

    def refuse(*_):
        raise RuntimeError("can't start new thread")

    def leave_unfinished(_, batch):
        return [call for call in batch if all(call.step() for _ in range(steps))]

    with monkeypatch.context() as patch:
        patch.setattr(calling.CallScheduler, "_run_batch", leave_unfinished)
        patch.setattr(container.threads, "start", refuse)
        reply = requests.post(handle, calls.perform_message(calls.query(ROWS)), headers=calls.HEADERS, timeout=60)
    assert (reply.status_code, container.audit.running_requests) == (500, 0)
    assert calls.payload(calls.perform(handle, calls.query("select 7 as n")), "rows").split() == [b"n", b"7"]
