"""Streams sent to a session: by PUT, and by zeep with its default settings."""

import itertools
import random
import socket
import sqlite3
import subprocess
from contextlib import closing, contextmanager
from http.client import HTTPResponse
from urllib.parse import urlsplit

import pytest
import requests
import zeep
from zeep.exceptions import Fault as ZeepFault

from tests import calls
from tests.calls import Fault, perform, stream
from tests.servers.programs import program
from tests.transfers import TABLE, eventually, get, insert, outcome, progress, put, receive, reply_in, terminate

LINES = (b"x" * 9999 + b"\n") * 10


@pytest.fixture(scope="module")
def database(make_sqlite):
    return make_sqlite(TABLE)


@pytest.fixture(scope="module")
def site(start_module_site, database):
    url = f"sqlite:///{database}"
    return start_module_site(resources={"data": {"url": url, "write_url": url}}, message_megabytes=1)


@pytest.fixture
def rows(database):
    with closing(sqlite3.connect(database, isolation_level=None)) as direct:
        direct.execute("delete from t")
        yield lambda: [value for (value,) in direct.execute("select v from t")]


@pytest.fixture
def handle(session, rows):
    perform(session.handle, receive(), insert())
    return session.handle


@pytest.fixture
def stub(handle):
    with requests.Session() as http:
        yield zeep.Client(f"{handle}?wsdl", transport=zeep.Transport(session=http)).service


@contextmanager
def putting(handle, framing="Content-Length: 1000000000"):
    address = urlsplit(handle)
    with socket.create_connection((address.hostname, address.port), timeout=60) as wire:
        wire.sendall(f"PUT {address.path}/streams/in HTTP/1.1\r\nHost: localhost\r\n{framing}\r\n\r\n".encode())
        yield wire


def test_success_means_committed_and_the_body_may_pass_the_message_limit(handle, rows):
    assert put(handle, itertools.repeat(LINES, 30)) == "COMPLETED"
    assert len(rows()) == 300
    assert b'updateCount="300"' in get(handle, "insert-data")


def test_a_client_may_send_everything_before_it_reads(session):
    data = random.Random(1).randbytes(20_000_000)
    perform(session.handle, '<request name="r">', receive(), stream(source="data"), "</request>")
    assert put(session.handle, data, "r/in") == "PROCESSING"
    assert get(session.handle, "s") == data
    assert outcome(session.handle) == "COMPLETED"


def test_only_the_last_input_waits_for_the_outcome(session, rows):
    perform(session.handle, receive(), insert(), receive("other", "more"), insert("more"))
    assert put(session.handle, b"b", "other") == "PROCESSING"
    assert rows() == []
    assert put(session.handle, b"a") == "COMPLETED"
    assert rows() == ["a", "b"]


def test_a_consumer_that_waits_holds_the_sender_back(session, database, rows):
    with closing(sqlite3.connect(database, isolation_level=None)) as blocker:
        blocker.execute("begin immediate")
        perform(session.handle, receive(), insert())
        with putting(session.handle) as wire, pytest.raises(TimeoutError):
            wire.settimeout(1)
            for _ in range(1000):
                wire.sendall(LINES)
        assert progress(session.handle, "in") < 20_000_000


@pytest.mark.parametrize(
    ("framing", "part"), [("Content-Length: 9", b"a\nb\n"), ("Transfer-Encoding: chunked", b"4\r\na\nb\n\r\n")]
)
def test_a_sender_that_dies_commits_nothing(handle, rows, framing, part):
    with putting(handle, framing) as wire:
        wire.sendall(part)
        eventually(lambda: progress(handle, "in") == 4)
    assert outcome(handle).startswith("caller-gone")
    assert rows() == []


def test_a_failure_reaches_requests_while_it_is_still_sending(handle, rows):
    body = itertools.chain([LINES, b"bad\n"], itertools.repeat(LINES, 1_000_000))
    with pytest.raises(Fault, match="CHECK"):
        put(handle, body)
    assert next(body)
    assert rows() == []


def test_a_failure_reaches_curl_while_it_is_still_sending(handle):
    script = f"yes bad | head -c 100G | {program('curl', 'curl')} -sS -T - {handle}/streams/in"
    with pytest.raises(Fault, match="CHECK"):
        reply_in(subprocess.run(script, shell=True, capture_output=True, check=True).stdout)


def test_a_failure_reaches_a_sender_that_is_silent(handle):
    with putting(handle) as wire, closing(HTTPResponse(wire)) as response:
        wire.sendall(b"a")
        eventually(lambda: progress(handle, "in"))
        terminate(handle)
        response.begin()
        with pytest.raises(Fault, match="was terminated"):
            reply_in(response.read())


def test_a_refused_put_leaves_the_stream_for_a_good_one(handle, rows):
    with pytest.raises(Fault, match="Did you mean 'in'"):
        put(handle, LINES * 100, "inn")
    for header in ("Content-Encoding", "Content-Range"):
        with pytest.raises(Fault, match=header):
            put(handle, b"a", **{header: "br"})
    assert put(handle, b"b") == "COMPLETED"
    with pytest.raises(Fault, match="already has a sender"):
        put(handle, b"c")
    assert rows() == ["b"]


def test_the_input_of_a_replayed_request_is_drained(session, rows):
    message = calls.perform_message(receive(), insert()).replace(b"Perform xmlns", b'Perform requestId="1" xmlns')
    for _ in range(2):
        calls.post(session.handle, message)
        assert put(session.handle, LINES * 100) == "COMPLETED"
        assert b'updateCount="1000"' in get(session.handle, "insert-data")
    assert len(rows()) == 1000


@pytest.mark.parametrize(("data", "expected"), [(b"a\nb", ["a", "b"]), (b"", [])])
def test_put_fully_can_be_repeated(stub, rows, data, expected):
    assert stub.putFully("in", data).status == stub.putFully("in", data).status == "COMPLETED"
    with pytest.raises(ZeepFault, match="other bytes"):
        stub.putFully("in", b"c")
    assert rows() == expected


def test_blocks_and_the_end_can_be_repeated_but_not_skipped(stub, handle, rows):
    for number, data in [(1, b"a"), (2, b"b\n"), (2, b"b\n"), (1, b"a")]:
        stub.putBlock("in", number, data)
    with pytest.raises(ZeepFault, match="Send block 3 next"):
        stub.putBlock("in", 4, b"d")
    with pytest.raises(Fault, match="already has a sender"):
        put(handle, b"e")
    report = stub.putBlock("in")
    assert (report.status, report.blocks, report.bytes, report.wantsRows, rows()) == ("PROCESSING", 2, 3, False, [])
    for _ in range(2):
        assert stub.putBlock("in", 3, b"c", {"blocks": 3, "bytes": 4}).status == "COMPLETED"
    with pytest.raises(ZeepFault, match="past the end"):
        stub.putBlock("in", 4, b"d")
    assert rows() == ["ab", "c"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"blockNumber": 1, "data": b"c\n"}, "other bytes"),
        ({"end": {"blocks": 2, "bytes": 2}}, "but 1 blocks and 2 bytes"),
        ({"end": {"blocks": 1, "bytes": 3}}, "but 1 blocks and 2 bytes"),
        ({"blockNumber": 2, "data": b"bad", "end": {"blocks": 2, "bytes": 5}}, "CHECK"),
    ],
)
def test_a_failed_stream_of_blocks_gives_the_same_fault_to_every_end(stub, rows, arguments, message):
    stub.putBlock("in", 1, b"a\n")
    for sent in (arguments, arguments, {"end": {"blocks": 1, "bytes": 2}}):
        with pytest.raises(ZeepFault, match=message):
            stub.putBlock("in", **sent)
    assert rows() == []


def test_a_sender_can_abort(stub, handle, rows):
    stub.putBlock("in", 1, b"a\n")
    stub.abortStream("in", "The disk failed.")
    assert "The disk failed." in outcome(handle)
    assert rows() == []


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("<g:blockNumber>1</g:blockNumber><g:data>é*</g:data>", "not base64"),
        ("<g:data>YQ==</g:data>", "needs a blockNumber"),
        ('<g:end blocks="0"/>', "bytes must be a whole number"),
    ],
)
def test_a_malformed_block_is_refused(handle, content, message):
    with pytest.raises(Fault, match=message):
        calls.call(handle, f"<g:putBlock><g:streamId>in</g:streamId>{content}</g:putBlock>")
    assert calls.status(handle) == "PROCESSING"


def test_a_sender_gets_the_fault_when_the_reader_has_given_up(session):
    perform(session.handle, receive(), stream("out", "data"))
    calls.call(session.handle, "<g:abortStream><g:streamId>out</g:streamId><g:reason>full</g:reason></g:abortStream>")
    assert ">caller-gone<" in requests.put(f"{session.handle}/streams/in", b"a\n", timeout=60).text
