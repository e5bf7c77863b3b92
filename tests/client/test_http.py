"""The client sends its calls with urllib3, and keeps to what requests has chosen for their address."""

import os
import signal
import socket
import ssl
import threading
from contextlib import closing

import pytest

import gds
from gds.client.http import Credentials
from gds.client.link import HttpLink
from gds.errors import ServiceUnreachable
from tests import calls
from tests.servers.certificates import certificates
from tests.servers.programs import eventually
from tests.servers.relays import pausing_relay, tunnelling_proxy

# The web server closes each connection after one reply.
CLOSE = {"Connection": "close"}


@pytest.fixture
def link():
    with closing(HttpLink(Credentials("").http(), keeps_connections=True)) as link:
        yield link


def get(link, url, seconds=None):
    with link.open("GET", url, seconds=seconds) as response:
        return response.read()


def test_a_proxy_from_the_environment_is_used_with_its_password(link, web, monkeypatch):
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("http_proxy", web.url.replace("//", "//me:word@"))
    web.publish(url := "http://site.invalid/a", b"proxied", headers=CLOSE)
    assert [get(link, url), get(link, url)] == [b"proxied"] * 2
    assert [headers["Proxy-Authorization"] for _, headers in web.seen] == ["Basic bWU6d29yZA=="] * 2


@pytest.mark.parametrize("scheme", ["http", "https"])
def test_https_is_tunnelled_through_a_proxy_from_the_environment(start_site, tmp_path, monkeypatch, scheme):
    made, tls = certificates(tmp_path), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(made.server, made.server_key)
    site = start_site(server={"tls_cert": made.server, "tls_key": made.server_key})
    port = int(site.url.strip("/").rpartition(":")[2])
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    with tunnelling_proxy(port, tls if scheme == "https" else None) as proxy:
        monkeypatch.setenv("https_proxy", f"{scheme}://me:word@127.0.0.1:{proxy.port}")
        with gds.connect(site.factory, ca=made.ca) as session:
            assert b"".join(session.export(f"{calls.ENDLESS} limit 5000")).count(b"\n") == 5001
        (head,) = proxy.asked
        assert head.startswith(f"CONNECT 127.0.0.1:{port} ") and "Basic bWU6d29yZA==" in head
        if scheme == "http":
            with pytest.raises(ServiceUnreachable, match="certificate is not trusted"):
                gds.connect(site.factory)


def test_a_redirect_is_not_followed(link, web):
    moved = web.publish("/a", b"", "307 Temporary Redirect", {"Location": web.publish("/b", b"")})
    with pytest.raises(ServiceUnreachable, match="HTTP status 307"):
        get(link, moved)
    assert [path for path, _ in web.seen] == ["/a"]


def test_a_cookie_is_sent_back(link, web):
    first = web.publish("/a", b"", headers={"Set-Cookie": "server=2", **CLOSE})
    second = web.publish("/b", b"")
    for url in (first, first, second):
        get(link, url)
    assert [headers["Cookie"] for _, headers in web.seen] == [None, "server=2", "server=2"]


def test_a_silent_site_is_given_up(link, web):
    web.answers["/a"], web.stalling = b"", {"/a"}
    with pytest.raises(ServiceUnreachable, match="timed out"):
        get(link, f"{web.url}/a", seconds=0.1)
    assert web.hung_up.wait(10)


@pytest.mark.parametrize("as_sent", [bytes, lambda content: iter([content])], ids=["message", "stream"])
def test_sending_may_take_longer_than_connecting_may(link, web, monkeypatch, as_sent):
    monkeypatch.setattr("gds.client.http._CONNECT_SECONDS", 0.2)
    web.publish("/a", b"", headers=CLOSE)
    content = bytes(32 << 20)
    with pausing_relay(web.server_port) as relay:
        relay.flowing.clear()
        threading.Timer(0.6, relay.flowing.set).start()
        link.open(
            "PUT", f"http://127.0.0.1:{relay.port}/a", as_sent(content), {"Content-Length": str(len(content))}
        ).close()
    assert len(web.kept["/a"]) == len(content)


@pytest.mark.parametrize("body", [None, bytes(1 << 20), iter([b"a"])], ids=["none", "message", "stream"])
def test_connecting_has_a_limit_whatever_is_to_be_sent(link, monkeypatch, body):
    monkeypatch.setattr("gds.client.http._CONNECT_SECONDS", 0.1)
    # It never answers the TLS handshake.
    with socket.create_server(("127.0.0.1", 0)) as silent, pytest.raises(ServiceUnreachable, match="timed out"):
        link.open("PUT", f"https://127.0.0.1:{silent.getsockname()[1]}/a", body)


def test_a_programs_default_timeout_leaves_a_connection_waiting_for_its_reply(link, web):
    url = web.publish("/a", b"", headers={"GDS-Caller-Port": "1"})
    socket.setdefaulttimeout(60)
    try:
        with link.open("GET", url) as response:
            assert os.get_blocking(response.fileno())
    finally:
        socket.setdefaulttimeout(None)


def test_ctrl_c_stops_a_query_and_leaves_the_session_usable(session):
    def interrupt():
        eventually(lambda: calls.status(session.handle) == "PROCESSING")
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            threading.Thread(target=interrupt).start()
            session.query(calls.SILENT)
    finally:
        signal.signal(signal.SIGINT, before)
    eventually(lambda: calls.status(session.handle) != "PROCESSING")
    assert list(session.query("select 1")) == [(1,)]
