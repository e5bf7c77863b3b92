"""What a sink is sent, and when."""

import threading
import time
from itertools import pairwise

import pytest

import gds
from gds.soap import lifetime
from tests import calls
from tests.notification.sinks import add_entry, eventually, sink_server, subscribe

ONE = calls.query("select 1")


@pytest.fixture
def handle(site):
    return calls.create(site.factory)


def test_a_sink_follows_a_request_and_its_progress_to_the_end(sinks, handle):
    path, _ = sinks.subscribe(handle, "requestStatus", "dai:runningRequests", "lastFault")
    assert sinks.texts(path) == ["IDLE"]
    calls.perform(handle, calls.query(calls.ENDLESS), calls.stream())
    eventually(lambda: sinks.messages(path)[-1].xpath("*/*/*[@rows > 0]"))
    calls.perform(handle, "<terminate/>")
    sinks.await_last(path, "TERMINATED")
    last = sinks.messages(path)[-1]
    assert (last[1][0].get("status"), last[2].findtext("*/{*}faultcode")) == ("TERMINATED", "terminated")
    assert set(sinks.texts(path)[1:-1]) == {"PROCESSING"}


def test_a_request_between_two_looks_is_heard_of_though_the_status_is_the_same(sinks, handle):
    calls.perform(handle, ONE)
    path, _ = sinks.subscribe(handle, "requestStatus", intervals='o:minInterval="PT1S"')
    calls.perform(handle, ONE)
    eventually(lambda: sinks.texts(path).count("COMPLETED") == 2)


def test_changes_are_coalesced_to_the_minimum_interval_and_the_last_arrives(sinks, handle):
    path, _ = sinks.subscribe(handle, "requestStatus", intervals='minInterval="PT0.3S"')
    for _ in range(30):
        calls.perform(handle, ONE)
    with pytest.raises(calls.Fault):
        calls.perform(handle, calls.query("select nothing"))
    sinks.await_last(path, "ERROR")
    assert min(later - earlier for earlier, later in pairwise(sinks.tried[path])) >= 0.3


def test_only_a_maximum_interval_repeats_a_message(sinks, handle):
    quiet, _ = sinks.subscribe(handle, "requestStatus", intervals='o:maxInterval="infinity"')
    other, _ = sinks.subscribe(handle, "transactionStatus")
    repeated, _ = sinks.subscribe(handle, "requestStatus", intervals='o:maxInterval="PT0.1S"')
    eventually(lambda: len(sinks.bodies[repeated]) > 5)
    assert (set(sinks.texts(repeated)), sinks.texts(quiet)) == ({"IDLE"}, ["IDLE"])
    calls.perform(handle, ONE)
    sinks.await_last(quiet, "COMPLETED")
    assert sinks.texts(other, "transactionStatus") == ["NONE"]
    calls.call(handle, "<o:destroy/>")


def test_a_sink_follows_a_transaction(start_site, sinks, make_sqlite):
    url = f"sqlite:///{make_sqlite('create table t (n int)')}"
    site = start_site(resources={"data": {"url": url, "write_url": url}}, remotes=sinks.remote())
    with gds.connect(site.factory) as session:
        path, _ = sinks.subscribe(session.handle, "transactionStatus")
        with session.transaction():
            sinks.await_last(path, "OPEN", "transactionStatus")
        sinks.await_last(path, "NONE", "transactionStatus")


@pytest.mark.parametrize("status", [503, 307])
def test_a_sink_that_was_away_gets_the_last_state_and_no_redirect_is_followed(sinks, handle, status):
    path, subscription = sinks.subscribe(handle, "requestStatus")
    sinks.statuses[path] = status
    calls.perform(handle, ONE)
    (fault,) = eventually(lambda: calls.service_data(subscription, "lastFault"))
    assert f"answered {status}" in fault.findtext("*/{*}description")
    del sinks.statuses[path]
    sinks.await_last(path, "COMPLETED")
    eventually(lambda: not calls.service_data(subscription, "lastFault"))
    assert not sinks.tried["/moved"]


def test_the_last_state_of_a_destroyed_session_is_still_sent(sinks, handle):
    path, subscription = sinks.subscribe(handle, "requestStatus", intervals='o:minInterval="PT1H"')
    calls.perform(handle, calls.query(calls.SILENT), calls.stream())
    calls.call(handle, "<o:destroy/>")
    sinks.await_last(path, "TERMINATED")
    with pytest.raises(calls.Fault, match="subscription ended because its session was destroyed"):
        calls.service_data(subscription, "sinkLocator")


def test_sinks_that_hang_hold_up_neither_the_source_nor_another_sink(start_site):
    with sink_server() as sinks:
        site = start_site(remotes=sinks.remote())
        handle = calls.create(site.factory)
        sinks.hanging.add("/hangs")
        stuck = [subscribe(handle, f"{sinks.url}/hangs", "requestStatus") for _ in range(20)]
        eventually(lambda: len(sinks.tried["/hangs"]) == 20)
        path, _ = sinks.subscribe(handle, "requestStatus")
        calls.perform(handle, ONE)
        sinks.await_last(path, "COMPLETED")
        # None has yet timed out.
        assert not calls.service_data(stuck[0], "lastFault")
        site.stop()
        assert not [it for it in threading.enumerate() if it.name == "job" and it.join(5) is None and it.is_alive()]


def test_a_sink_hears_of_entries_that_are_added_removed_or_lapse(site, sinks):
    path, subscription = sinks.subscribe(site.registry, "entry")

    def await_members(*others):
        eventually(lambda: sinks.members(path)[-1] == [site.factory, *others])

    entry = add_entry(site.registry, "urn:a")
    await_members("urn:a")
    other = add_entry(site.registry, "urn:b")
    await_members("urn:a", "urn:b")
    calls.call(entry, "<o:destroy/>")
    await_members("urn:b")
    soon = f"<o:terminationTime>{lifetime.format_time(time.time() + 0.3)}</o:terminationTime>"
    calls.call(other, f"<o:requestTerminationBefore>{soon}</o:requestTerminationBefore>")
    await_members()
    assert len(calls.service_data(site.registry, "entry")) == 1
    calls.call(subscription, "<o:destroy/>")


def test_a_sink_hears_when_a_kept_result_is_whole(site, sinks):
    kept = gds.detach(site.factory, calls.ENDLESS + " limit 400000")
    path, _ = sinks.subscribe(kept.handle, "requestStatus", "rowCount")
    sinks.await_last(path, "400000", "rowCount")
    assert sinks.texts(path)[-1] == "COMPLETED"
    with gds.connect(kept.handle) as session:
        assert sinks.texts(sinks.subscribe(session.handle, "requestStatus")[0]) == ["IDLE"]
