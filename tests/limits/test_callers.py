"""A caller who is slow, silent or sends too much holds nothing for long."""

import gzip
import socket
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from urllib.parse import urlsplit

import pytest
import requests

import gds
from tests import calls
from tests.calls import Fault, query, stream
from tests.limits.users import HOLDING, ONE, User
from tests.results.keeping import get_rows, kept, numbers
from tests.servers.programs import eventually
from tests.writing.documents import load

pytestmark = pytest.mark.slow

CREATE = calls.envelope("<o:createService/>")
LOAD = '<inputStream name="in"><toLocal name="rows"/></inputStream>' + load("t", element="csvStream")


@contextmanager
def sending(url, data=b""):
    address = urlsplit(url)
    with socket.create_connection((address.hostname, address.port), timeout=20) as wire:
        wire.sendall(data)
        yield wire


def head(method, url, length=0, more=""):
    return (
        f"{method} {urlsplit(url).path} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {length}\r\n{more}\r\n".encode()
    )


def until(wire, end):
    received = b""
    while end not in received:
        chunk = wire.recv(1 << 16)
        assert chunk, received
        received += chunk
    return received


def connections(site):
    """Those that the server holds open, whatever it has yet to send."""
    port = f":{urlsplit(site.url).port:04X}"
    with Path("/proc/net/tcp").open() as table:
        return sum(it[1].endswith(port) and it[3] != "0A" and it[9] != "0" for it in map(str.split, table))


@pytest.fixture(scope="module")
def hasty(start_module_site, make_sqlite):
    url = f"sqlite:///{make_sqlite('create table t (n integer)')}"
    limits = {"header_seconds": 1, "message_seconds": 1, "idle_seconds": 1}
    return start_module_site(resources={"data": {"url": url, "write_url": url}}, **limits)


def test_a_connection_that_never_finishes_a_call_is_told_which_limit_ended_it(hasty):
    starts = [
        (b"", b"header_seconds"),
        (b"POST / HTTP/1.1\r\nHost: loc", b"header_seconds"),
        (head("GET", hasty.factory) + b"GET / HT", b"header_seconds"),
        (head("POST", hasty.factory, 100) + b"<", b"message_seconds"),
        (head("POST", hasty.factory, 2**30), b"message_megabytes"),
    ]
    with ExitStack() as stack:
        wires = [stack.enter_context(sending(hasty.url, data)) for data, _ in starts]
        for wire, (_, setting) in zip(wires, starts, strict=True):
            until(wire, b"limits." + setting)
        eventually(lambda: not connections(hasty))


def test_headers_that_trickle_get_no_more_time(hasty):
    with sending(hasty.url, b"GET / HTTP/1.1\r\nX: ") as wire:
        wire.settimeout(0.1)
        for _ in range(200):
            with suppress(TimeoutError):
                assert b"limits.header_seconds" in wire.recv(1000)
                return
            wire.sendall(b"x")
    pytest.fail("The connection is still open.")


def test_endless_headers_are_refused(site):
    with sending(site.url, b"GET / HTTP/1.1\r\nX: " + b"x" * 65536) as wire:
        assert until(wire, b"64 KB").startswith(b"HTTP/1.1 431")


def test_a_request_whose_caller_goes_silent_fails_and_commits_nothing(hasty):
    user = User(hasty.factory)
    unclaimed, small, begun = user.start(HOLDING), user.start(ONE, stream()), user.start(HOLDING)
    calls.call(begun, "<g:getBlock><g:streamId>s</g:streamId><g:blockNumber>1</g:blockNumber></g:getBlock>")
    unsent, blocks = user.start(LOAD), user.start(LOAD)
    block = "<g:streamId>in</g:streamId><g:blockNumber>1</g:blockNumber><g:data>bgoxCg==</g:data>"
    calls.call(blocks, f"<g:putBlock>{block}</g:putBlock>")
    put, get, reply = user.start(LOAD), user.start(HOLDING), user.session()
    message = calls.perform_message(query(numbers(10**9, "hex(zeroblob(5000))")))
    with (
        sending(put, head("PUT", f"{put}/streams/in", 100) + b"n\n1\n") as sender,
        sending(get, head("GET", f"{get}/streams/s")),
        sending(reply, head("POST", reply, len(message)) + message),
    ):
        for handle in (unclaimed, small, begun, unsent, blocks, put, get, reply):
            eventually(lambda handle=handle: calls.status(handle) == "ERROR", seconds=20)
            assert "limits.idle_seconds" in "".join(user.data(handle, "lastFault").itertext())
        until(sender, b"time-limit-exceeded")
        eventually(lambda: not connections(hasty))
    assert user.run(query("select count(*) as n from t")) == b"n\n0\n"


def test_a_slow_query_is_no_idle_caller(start_site, empty_postgres_url):
    user = User(start_site(empty_postgres_url, idle_seconds=1).factory)
    slow = query("select 1 as n from pg_sleep(2.5)")
    polled = user.start(slow, stream())
    assert calls.payload(user.perform(user.session(), query("select 1 as n from pg_sleep(2)")), "rows") == b"n\n1\n"
    assert requests.get(f"{polled}/streams/s").content == b"n\n1\n"


def test_a_download_that_is_never_read_loses_its_connection(start_site):
    site = start_site(idle_seconds=1)
    user = User(site.factory)
    big = query(numbers(3000, "hex(zeroblob(5000))"))
    handle = user.run(
        big, '<deliverToResource name="rows2"><fromLocal from="rows"/></deliverToResource>', result="rows2"
    )
    with sending(site.url, head("GET", f"{handle.decode()}/streams/csvStream")) as wire:
        until(wire, b"200 OK")
        assert connections(site)
        eventually(lambda: not connections(site))


def test_a_download_holds_its_place_until_its_reader_goes(start_site):
    site = start_site(kept_downloads=1, queue_seconds=0.2)
    handle = kept(site.factory, numbers(3000, "hex(zeroblob(5000))")).handle
    with sending(site.url, head("GET", address := f"{handle}/streams/csvStream")) as wire:
        until(wire, b"200 OK")
        with pytest.raises(Fault, match=r"limits\.kept_downloads"):
            get_rows(handle, 0, 1)
    eventually(lambda: requests.get(address).ok)


def test_the_time_limit_stops_the_routes_that_keep_and_carry_rows(start_site, url, tmp_path):
    remotes = {"out": {"url": tmp_path.as_uri(), "write": True}}
    site = start_site(resources={"data": {"url": url, "write_url": url}}, remotes=remotes, query_seconds=2)
    user, endless = User(site.factory), query(calls.ENDLESS)
    to_file = f'<deliverToURL name="d"><fromLocal from="rows"/><toURL>{tmp_path.as_uri()}/f</toURL></deliverToURL>'
    handles = [
        user.start(LOAD),
        user.start(endless, to_file),
        blocks := user.start(HOLDING),
        got := user.start(HOLDING),
    ]
    handles.append(gds.detach(site.factory, calls.SILENT).handle)
    with sending(got, head("GET", f"{got}/streams/s")):
        for handle in handles:
            eventually(lambda handle=handle: calls.status(handle) == "ERROR")
            assert calls.last_fault_code(handle) == "time-limit-exceeded"
    with pytest.raises(Fault, match=r"limits\.query_seconds"):
        calls.call(blocks, "<g:getBlock><g:streamId>s</g:streamId><g:blockNumber>1</g:blockNumber></g:getBlock>")
    assert list(tmp_path.iterdir()) == []


def test_one_address_cannot_take_every_connection(users):
    alice, _, _ = users(connections=4)
    with sending(alice.factory), sending(alice.factory), sending(alice.factory) as third:
        assert until(third, b"half of limits.connections").startswith(b"HTTP/1.1 503")
    eventually(lambda: requests.get(alice.factory).ok)


@pytest.mark.parametrize(("depth", "is_refused"), [(256, False), (257, True), (5000, True)])
def test_nesting_is_limited(site, depth, is_refused):
    header = f"<s:Header>{'<a>' * (depth - 2)}{'</a>' * (depth - 2)}</s:Header>"
    reply = requests.post(site.factory, calls.envelope("<o:createService/>", header))
    assert (reply.ok, "limits.xml_depth" in reply.text) == (not is_refused, is_refused)


@pytest.mark.parametrize(
    "encode", [str.encode, lambda text: text.encode("utf-16"), lambda it: gzip.compress(it.encode())]
)
def test_a_message_is_weighed_as_the_tree_that_it_would_become(users, encode):
    alice, _, stranger = users(anonymous_memory_megabytes=4)
    message = encode(calls.envelope("<o:createService/>", f"<s:Header>{'<a/>' * 50_000}</s:Header>"))
    headers = {"Content-Type": "text/xml"} | ({"Content-Encoding": "gzip"} if message[:2] == b"\x1f\x8b" else {})
    with pytest.raises(Fault, match=r"limits\.anonymous_memory_megabytes"):
        calls.post(stranger.factory, message, headers)
    assert calls.post(alice.factory, message, headers | calls.bearer(alice.token)).findtext(".//{*}handle")


def test_strangers_share_their_memory_and_leave_users_theirs(users):
    alice, _, stranger = users(anonymous_memory_megabytes=4)
    padding = " " * 900_000
    token = (
        f"<s:Header><Security><UsernameToken><Password>{alice.token}</Password></UsernameToken></Security></s:Header>"
    )

    def is_refused():
        return "anonymous_memory_megabytes" in requests.post(stranger.factory, CREATE + padding).text

    with ExitStack() as holders:

        def hold_and_try():
            holders.enter_context(
                sending(stranger.factory, head("POST", stranger.factory, 10**6) + (CREATE + padding).encode())
            )
            return is_refused()

        assert any(hold_and_try() for _ in range(10))
        assert stranger.session()
        signed = calls.envelope("<o:createService/>", token) + padding
        assert calls.post(alice.factory, signed.encode()).findtext(".//{*}handle")
    eventually(lambda: not is_refused())
