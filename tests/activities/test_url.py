import gzip
import hashlib
from base64 import b64encode

import pytest

import gds
from gds.errors import AddressRefused, TransferFailed
from tests import calls
from tests.calls import document, from_url
from tests.servers.programs import eventually, free_port

pytestmark = pytest.mark.slow


@pytest.fixture
def closed_url():
    return f"http://127.0.0.1:{free_port()}/"


@pytest.fixture
def site(start_site, web, closed_url):
    remotes = {"private": {"url": f"{web.url}/private/", "token": "t0ken"}, "open": {"url": f"{web.url}/open"}}
    return start_site(remotes=remotes | {"down": {"url": closed_url}})


def fetch(session, url):
    return session.perform(document(from_url(f"\n  {url}\n", options='encoding="base64"')))["fetched"]


def digest(bits):
    return b"sha-%d=:%b:" % (bits, b64encode(hashlib.new(f"sha{bits}", b"whole").digest()))


def test_a_digest_can_stand_for_the_length(session, web):
    web.answers["/open/a"] = b"HTTP/1.0 200 OK\r\nContent-Digest: %b, %b\r\n\r\nwhole" % (digest(256), digest(512))
    assert fetch(session, f"{web.url}/open/a") == b"whole"


def test_content_arrives_exactly(session, web):
    content = bytes(range(256)) * 30_000
    assert fetch(session, web.publish("/open/a%20b?x=1&y", content)) == content


def test_a_fetched_value_can_be_the_sql_or_a_parameter(session, web):
    sql = calls.query("", "x").replace("<expression>", '<expression from="fetched">')
    assert session.perform(document(from_url(web.publish("/open/sql", b"select ? as v")), sql))["rows"] == b"v\nx\n"
    sql = calls.query("select ? as v", "").replace('"1"', '"1" from="fetched"')
    assert session.perform(document(sql, from_url(web.publish("/open/value", b"y"))))["rows"] == b"v\ny\n"


def test_a_redirect_passes_the_guard_and_the_token_stays_with_its_remote(session, web):
    web.publish("/private/there", b"found")
    assert fetch(session, web.publish("/private/here", b"", "302 Found", {"Location": "there"})) == b"found"
    assert [headers["Authorization"] for _, headers in web.seen] == ["Bearer t0ken"] * 2
    with pytest.raises(AddressRefused, match="out of its remote"):
        fetch(session, web.publish("/private/away", b"", "302 Found", {"Location": "../open/there"}))
    with pytest.raises(AddressRefused, match="/secret"):
        fetch(session, web.publish("/open/out", b"", "302 Found", {"Location": "/secret"}))
    assert "/secret" not in dict(web.seen)
    with pytest.raises(TransferFailed, match="redirects more than"):
        fetch(session, web.publish("/open/loop", b"", "302 Found", {"Location": "loop"}))


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        (b"HTTP/1.1 404 Not Found\r\nContent-Length: 0\r\n\r\n", "404 Not Found"),
        (b"HTTP/1.1 206 Partial Content\r\nContent-Length: 1\r\n\r\nx", "206"),
        (b"HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\ncut", "without sending complete"),
        (b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n3\r\ncut\r\n", "without sending complete"),
        (b"HTTP/1.1 200 OK\r\nContent-Encoding: gzip\r\n\r\n" + gzip.compress(b"x", mtime=0), "gzip"),
        (b"HTTP/1.0 200 OK\r\n\r\ncut", "no length, chunks or digest"),
        (b"HTTP/1.0 200 OK\r\nContent-Digest: %b\r\n\r\nwho" % digest(256), "SHA-256"),
        (b"HTTP/1.1 200 OK\r\nContent-Length: 5\r\nRepr-Digest: md5=::, %b\r\n\r\nwhale" % digest(512), "SHA-512"),
    ],
)
def test_less_than_the_whole_content_fails(session, web, answer, cause):
    web.answers["/open/a"] = answer
    with pytest.raises(TransferFailed, match=f"activity 'fetch'.*/open/a.*{cause}"):
        fetch(session, f"{web.url}/open/a")


def test_a_server_that_is_down_is_named(session, closed_url):
    with pytest.raises(TransferFailed, match=f"{closed_url}.*refused"):
        fetch(session, closed_url)


@pytest.mark.parametrize("sent", [b"", b"HTTP/1.0 200 OK\r\nContent-Digest: sha-256=::\r\n\r\nthe start"])
def test_terminate_interrupts_a_stalled_server(session, web, sent):
    web.answers["/open/slow"] = sent
    web.stalling.add("/open/slow")
    calls.perform(session.handle, from_url(f"{web.url}/open/slow"), calls.stream(source="fetched"))
    eventually(lambda: web.seen)
    assert calls.perform(session.handle, "<terminate/>")[-1].get("status") == "TERMINATED"
    assert web.hung_up.wait(10)


def test_a_site_without_remotes_contacts_nothing(start_site, web):
    with (
        gds.connect(start_site().factory) as session,
        pytest.raises(AddressRefused, match=r"\[remotes\.127_0_0_1\]\nurl = "),
    ):
        fetch(session, web.publish("/a", b""))
    assert not web.seen
