"""However a request is stopped, the stop reaches the database and frees what the request held."""

import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from urllib.parse import urlsplit

import pytest
import requests

import gds
from gds.errors import TimeLimitExceeded
from tests import calls
from tests.calls import Fault, perform, query, stream
from tests.servers.programs import eventually

pytestmark = pytest.mark.slow

SLEEP = "select pg_sleep(120)"


@contextmanager
def caller_that_never_reads(url, message=None):
    address = urlsplit(url)
    with socket.create_connection((address.hostname, address.port), timeout=30) as wire:
        head = f"{'POST' if message else 'GET'} {address.path} HTTP/1.1\r\nHost: {address.netloc}\r\n"
        wire.sendall(f"{head}Content-Length: {len(message or b'')}\r\n\r\n".encode() + (message or b""))
        yield wire


def request_threads():
    return [thread for thread in threading.enumerate() if thread.name in ("request", "activity")]


@pytest.mark.parametrize("route", ["reply", "stream"])
@pytest.mark.parametrize("stop", ["hang up", "destroy", "expire", "terminate", "shut down"])
def test_a_sleeping_query_is_gone_within_two_seconds(start_site, postgres, empty_postgres_url, clock, route, stop):
    site = start_site(empty_postgres_url, clock=clock, running_requests=1)
    handle = calls.create(site.factory)
    request = f'<request name="r">{query(SLEEP)}{stream() if route == "stream" else ""}</request>'
    if route == "stream":
        caller = caller_that_never_reads(perform(handle, request)[0].get("url"))
    else:
        caller = caller_that_never_reads(handle, calls.perform_message(request))
    with caller as wire:
        eventually(lambda: postgres.running("copy (\n" + SLEEP))
        match stop:
            case "hang up":
                wire.close()
            case "destroy":
                calls.call(handle, "<o:destroy/>")
            case "expire":
                clock.ahead = 3601
            case "terminate":
                assert perform(handle, '<terminate requestName="r"/>')[-1].get("status") == "TERMINATED"
            case "shut down":
                site.stop()
        eventually(lambda: not postgres.running(SLEEP), seconds=2)
        if stop != "hang up":
            assert wire.recv(12) == b"HTTP/1.1 500"
    eventually(lambda: not request_threads())
    if stop in ("hang up", "terminate"):
        assert calls.status(handle) == "TERMINATED"
    if stop != "shut down":
        assert calls.payload(perform(calls.create(site.factory), query("select 1 as n")), "rows") == b"n\n1\n"


@pytest.mark.parametrize("database", ["postgresql", "sqlite"])
def test_a_cancel_at_any_moment_is_not_lost(start_site, postgres, empty_postgres_url, database):
    handle = calls.create(start_site(empty_postgres_url if database == "postgresql" else None).factory)
    for _ in range(30):
        perform(handle, query(calls.SILENT), stream())
        assert perform(handle, "<terminate/>")[-1].get("status") == "TERMINATED"
    eventually(lambda: not postgres.running("recursive"), seconds=2)


@pytest.mark.parametrize("database", ["postgresql", "sqlite"])
def test_the_time_limit_stops_every_route_with_one_code(start_site, postgres, empty_postgres_url, database):
    site = start_site(empty_postgres_url if database == "postgresql" else None, query_seconds=2)
    spin = '<xsl:for-each select="//*">' * 9 + "<xsl:if test='0'/>" + "</xsl:for-each>" * 9
    attempts = [
        lambda session, form=form: sum(map(len, session.export(calls.ENDLESS, format=form)))
        for form in ("csv", "webrowset", "rowset", "jsonl", "arrow", "parquet")
    ]
    attempts += [
        lambda session: list(session.query(calls.SILENT)),
        lambda session: session.perform(calls.document(query(calls.ENDLESS, output="webRowSetStream"))),
        lambda session: session.perform(
            calls.document(query("select 1", output="webRowSetStream"), calls.transform(calls.stylesheet(spin)))
        ),
    ]

    def stopped(attempt):
        with gds.connect(site.factory) as session, pytest.raises(TimeLimitExceeded, match=r"limits\.query_seconds"):
            attempt(session)

    with ThreadPoolExecutor(len(attempts)) as pool:
        list(pool.map(stopped, attempts))

    unread, unpulled = calls.create(site.factory), calls.create(site.factory)
    perform(unpulled, query(calls.ENDLESS), stream())
    with caller_that_never_reads(unread, calls.perform_message(query(calls.ENDLESS, output="webRowSetStream"))) as wire:
        for handle in (unread, unpulled):
            eventually(lambda handle=handle: calls.status(handle) == "ERROR")
            assert calls.last_fault_code(handle) == "time-limit-exceeded"
        assert not b"".join(iter(lambda: wire.recv(1 << 20), b"")).endswith(b"0\r\n\r\n")
    eventually(lambda: not postgres.running("recursive") and not request_threads())


def test_a_full_house_of_queries_holds_up_no_other_operation(start_site, postgres, empty_postgres_url):
    site = start_site(empty_postgres_url, running_requests=45, queue_seconds=0.1)
    handles = [calls.create(site.factory) for _ in range(45)]
    with ThreadPoolExecutor(len(handles)) as pool:
        replies = [pool.submit(requests.post, handle, calls.perform_message(query(SLEEP))) for handle in handles]
        try:
            eventually(lambda: postgres.running("copy (\n" + SLEEP) == len(handles))
            with pytest.raises(Fault, match=r"limits\.running_requests"):
                perform(calls.create(site.factory), query("select 1"))
        finally:
            for handle in handles:
                calls.call(handle, "<o:destroy/>")
    assert all("The session was destroyed" in reply.result().text for reply in replies)
