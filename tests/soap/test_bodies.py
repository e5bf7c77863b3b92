"""A request's body arrives whole or the request fails, also when another server of the site forwards it."""

import gzip
import socket
import sqlite3
import subprocess
from contextlib import closing
from pathlib import Path
from urllib.parse import urlencode, urlsplit

import pytest

from tests import calls
from tests.servers.programs import eventually, free_port, program
from tests.state.sites import INPUT, outcome
from tests.transfers import progress
from tests.writing.documents import load, update

pytestmark = pytest.mark.slow

REPLACE = INPUT + load("t", 'mode="replace"', element="csvStream")
CSV = b"n\n1\n2\n"
UPGRADE = "Connection: Upgrade, HTTP2-Settings\r\nUpgrade: h2c\r\nHTTP2-Settings: AAMAAABkAAQCAAAAAAIAAAAA\r\n"


@pytest.fixture(scope="module")
def database(make_sqlite):
    return make_sqlite("pragma journal_mode = wal; create table t (n integer)")


@pytest.fixture(scope="module")
def servers(start_module_site, postgres, database):
    """The addresses of two servers of one site."""
    url, ports = f"sqlite:///{database}", (free_port(), free_port())
    shared = {"state_url": postgres.url(postgres.create_database(), "postgres")}
    shared["public_url"] = f"http://127.0.0.1:{ports[0]}"
    for port in ports:
        resource = {"url": url, "write_url": url, "writers": ["anyone"]}
        start_module_site(resources={"data": resource}, server=shared | {"port": port})
    return [f"http://127.0.0.1:{port}" for port in ports]


@pytest.fixture
def rows(database):
    with closing(sqlite3.connect(database, isolation_level=None, timeout=30)) as direct:
        direct.executescript("delete from t; insert into t values (0)")
        yield lambda: [n for (n,) in direct.execute("select n from t order by n")]


@pytest.fixture(params=["direct", "forwarded"])
def handle(request, servers, rows):
    handle = calls.create(f"{servers[0]}/ogsa/services/ogsadai/data")
    return handle.replace(servers[0], servers[request.param == "forwarded"])


def curl(url, body, *options):
    command = [program("curl", "curl"), "-sS", "--fail-with-body", "--http2", "--data-binary", "@-", *options, url]
    return subprocess.run(command, input=body, capture_output=True, check=True).stdout


def connected(url):
    return socket.create_connection((urlsplit(url).hostname, urlsplit(url).port), timeout=60)


def head(method, url, headers):
    return f"{method} {urlsplit(url).path} HTTP/1.1\r\nHost: {urlsplit(url).netloc}\r\n{headers}\r\n".encode()


def exchange(url, request):
    with connected(url) as wire, wire.makefile("rb") as reply:
        wire.sendall(request)
        return reply.read()


@pytest.mark.parametrize("header", ["Accept: */*", "Transfer-Encoding: chunked", "Expect: 100-continue"])
def test_curl_asking_for_h2c_has_its_body_read(handle, rows, header):
    calls.perform(handle, REPLACE)
    assert b"COMPLETED" in curl(f"{handle}/streams/in", CSV, "-X", "PUT", "-H", header)
    assert rows() == [1, 2]
    curl(
        handle, calls.perform_message(update("insert into t values (3)")), "-H", header, "-H", "Content-Type: text/xml"
    )
    assert (outcome(handle), rows()) == ("COMPLETED", [1, 2, 3])


def test_a_large_compressed_body_is_read_after_an_upgrade_header(handle, rows):
    calls.perform(handle, REPLACE)
    body = gzip.compress(b"n\n" + b"".join(b"%d\n" % n for n in range(150_000)), 1)
    curl(f"{handle}/streams/in", body, "-X", "PUT", "-H", "Content-Encoding: gzip", "-H", "Expect:")
    assert rows() == list(range(150_000))


def test_a_console_form_is_read_after_an_upgrade_header(servers):
    form = urlencode({"action": "no_such_action"}).encode()
    page = f"{servers[0]}/console/ogsa/services/ogsadai/data"
    assert b"no_such_action" in curl(page, form, "--no-fail-with-body", "-H", f"Origin: {servers[0]}")


def test_javas_http_client_has_its_bodies_read(servers, rows):
    program("javac", "default-jdk-headless")
    handle = calls.create(f"{servers[0]}/ogsa/services/ogsadai/data")
    sends = ["POST", handle, calls.perform_message(REPLACE), "PUT", f"{handle}/streams/in", CSV]
    java = [program("java", "default-jdk-headless"), Path(__file__).with_name("Send.java")]
    assert subprocess.run([*java, *sends], capture_output=True, check=True).stdout.split() == [b"200", b"200"]
    assert rows() == [1, 2]


def test_requests_that_follow_an_upgrade_header_in_one_packet_are_answered(handle, rows):
    calls.perform(handle, REPLACE)
    put = head("PUT", f"{handle}/streams/in", f"{UPGRADE}Content-Length: {len(CSV)}\r\n") + CSV
    last = head("GET", handle, UPGRADE.replace("Upgrade,", "close, Upgrade,"))
    assert exchange(handle, put + last).count(b"HTTP/1.1 200 OK") == 2
    assert rows() == [1, 2]


def cut_short(body):
    """Each body is whole but for its framing, so nothing but the framing can show the cut."""
    packed = gzip.compress(body)
    return {
        "length": (f"Content-Length: {len(body) + 1}\r\n", body),
        "chunks": ("Transfer-Encoding: chunked\r\n", b"%x\r\n%b\r\n" % (len(body), body)),
        "gzip": (f"Content-Encoding: gzip\r\nContent-Length: {len(packed) + 1}\r\n", packed),
    }


@pytest.mark.parametrize("upgrade", ["", UPGRADE], ids=["plain", "upgrade"])
@pytest.mark.parametrize("framing", ["length", "chunks", "gzip"])
def test_a_stream_shorter_than_it_declared_fails(handle, rows, upgrade, framing):
    calls.perform(handle, REPLACE)
    headers, body = cut_short(CSV)[framing]
    with connected(handle) as wire:
        wire.sendall(head("PUT", f"{handle}/streams/in", upgrade + headers) + body)
        eventually(lambda: progress(handle, "in") == len(CSV))
    assert (outcome(handle), rows()) == (("TERMINATED", "caller-gone"), [0])


@pytest.mark.parametrize("upgrade", ["", UPGRADE], ids=["plain", "upgrade"])
@pytest.mark.parametrize("framing", ["length", "chunks", "gzip"])
def test_a_message_or_form_shorter_than_it_declared_is_not_acted_on(handle, servers, upgrade, framing):
    page = handle.replace("/ogsa/", "/console/ogsa/")
    for url, kind, whole in (
        (handle, "Content-Type: text/xml\r\n", calls.envelope("<o:destroy/>").encode()),
        (page, f"Origin: {servers[0]}\r\n", b"action=destroy"),
    ):
        headers, body = cut_short(whole)[framing]
        with connected(url) as wire:
            wire.sendall(head("POST", url, kind + upgrade + headers) + body)
            wire.settimeout(0.1)
            with pytest.raises(TimeoutError):
                wire.recv(1)
            wire.settimeout(60)
            wire.shutdown(socket.SHUT_WR)
            assert wire.recv(1) == b""
    assert calls.status(handle) == "IDLE"


@pytest.mark.parametrize("kept", [0, -8])
def test_a_compressed_stream_without_its_end_fails(handle, rows, kept):
    calls.perform(handle, REPLACE)
    body = gzip.compress(CSV)[:kept]
    headers = f"Connection: close\r\nContent-Encoding: gzip\r\nContent-Length: {len(body)}\r\n"
    assert b"cut short" in exchange(handle, head("PUT", f"{handle}/streams/in", headers) + body)
    assert (outcome(handle)[0], rows()) == ("TERMINATED", [0])


@pytest.mark.parametrize(
    ("headers", "cause"),
    [("", b"needs a Content-Length"), ("Transfer-Encoding: gzip, chunked\r\n", b"only Transfer-Encoding is chunked")],
)
def test_a_stream_whose_framing_would_be_misread_is_refused(handle, rows, headers, cause):
    calls.perform(handle, REPLACE)
    assert cause in exchange(handle, head("PUT", f"{handle}/streams/in", f"Connection: close\r\n{headers}"))
    assert (calls.status(handle), rows()) == ("PROCESSING", [0])
    calls.call(handle, "<o:destroy/>")


def test_a_trailer_is_no_header(handle):
    body = calls.envelope("<o:destroy/>").encode()
    chunks = b"%x\r\n%b\r\n0\r\nAuthorization: Bearer wrong\r\n\r\n" % (len(body), body)
    request = head("POST", handle, "Connection: close\r\nContent-Type: text/xml\r\nTransfer-Encoding: chunked\r\n")
    assert b"destroyResponse" in exchange(handle, request + chunks)
