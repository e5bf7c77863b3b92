"""Requests that arrive together share the commits of their records, and each is still recorded before it runs."""

import socket
import threading
from contextlib import ExitStack
from http.client import HTTPResponse
from urllib.parse import urlsplit

import pytest

from gds.perform.activities.sql import SqlQueryStatement
from gds.server import calling
from tests import calls
from tests.audit import records
from tests.audit.test_records import failing

CLIENTS = 6


@pytest.fixture
def together(monkeypatch):
    """Sends a query to each of several sessions, in such a way that they make one batch."""
    monkeypatch.setattr(calling, "_PATIENCE_SECONDS", 20)
    monkeypatch.setattr(calling, "_QUICK_SECONDS", 20)

    def send(site, each_reply=lambda: None):
        paths = [urlsplit(calls.create(site.factory)).path for _ in range(CLIENTS + 1)]
        holding, sent = threading.Event(), threading.Event()
        first = site.site.container.find(paths[0])
        # While its batch is held up, so is the event loop.
        first.admit = lambda *_: holding.set() or sent.wait(20)
        with ExitStack() as stack:
            address = urlsplit(site.url).hostname, urlsplit(site.url).port
            connections = [stack.enter_context(socket.create_connection(address, 20)) for _ in paths]
            for connection in connections:
                connection.sendall(b"GET /health HTTP/1.1\r\nHost: localhost\r\n\r\n")
                reply_on(connection)
            for number, (connection, path) in enumerate(zip(connections, paths, strict=True)):
                body = calls.perform_message(calls.query(f"select {number} as n") if number else "<documentation/>")
                head = f"POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(body)}\r\n\r\n"
                connection.sendall(head.encode() + body)
                assert holding.wait(20)
            sent.set()
            return [(reply_on(connection), each_reply())[0] for connection in connections[1:]]

    return send


def reply_on(connection):
    (response := HTTPResponse(connection)).begin()
    return response.read()


@pytest.fixture(params=["SQLite", "PostgreSQL"])
def site_with_each_state(request, start_site):
    if request.param == "SQLite":
        return start_site()
    postgres = request.getfixturevalue("postgres")
    return start_site(server={"state_url": postgres.url(postgres.create_database(), "postgres")})


def test_two_commits_serve_them_all(site_with_each_state, together, monkeypatch):
    site, writes, seen, after = site_with_each_state, [], [], []
    state, run = site.site.container.state, SqlQueryStatement.run
    write_all = state.write_all
    monkeypatch.setattr(state, "write_all", lambda *it: writes.append(len(it[1])) or write_all(*it))

    def outcomes():
        return [record["outcome"] for record in records.of(site)]

    monkeypatch.setattr(SqlQueryStatement, "run", lambda *it: seen.append(outcomes()) or run(*it))
    replies = together(site, lambda: after.append(outcomes()))
    assert all(b"n\n%d\n" % number in reply for number, reply in enumerate(replies, 1))
    assert writes == [CLIENTS, CLIENTS]
    assert (seen, after) == ([["running"] * CLIENTS] * CLIENTS, [["completed"] * CLIENTS] * CLIENTS)
    documents = sorted(records.document_of(site, record) for record in records.of(site))
    assert all(f"select {number} as n" in document for number, document in enumerate(documents, 1))


def test_none_runs_if_their_records_cannot_be_written(start_site, together, monkeypatch):
    site, ran = start_site(), []
    monkeypatch.setattr(SqlQueryStatement, "run", lambda *_: ran.append(None))
    with failing(site, "insert"):
        replies = together(site)
    assert (ran, [b"audit-unavailable" in reply for reply in replies]) == ([], [True] * CLIENTS)
    assert len(together(site)) == len(records.of(site)) == CLIENTS


def test_outcomes_that_cannot_be_written_at_once_are_written_later(start_site, together):
    with failing(site := start_site(), "update"):
        assert all(b'status="COMPLETED"' in reply for reply in together(site))
    site.site.container.audit.catch_up()
    assert [record["outcome"] for record in records.of(site)] == ["completed"] * CLIENTS


def test_they_take_turns_at_fewer_slots_than_they_are(start_site, together):
    site = start_site(running_requests=1)
    assert all(b'status="COMPLETED"' in reply for reply in together(site))
