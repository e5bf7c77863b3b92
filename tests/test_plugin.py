"""Packages that are installed as a stranger's would be add to a real server."""

import gzip
import hashlib
import hmac
import os
import socket
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import pytest
import requests

import gds
from gds.container.access.users import Users
from gds.container.audit import search
from gds.container.state.database import open_state
from gds.errors import BadDocument
from gds.server import configuration
from tests import calls
from tests.formats import readers
from tests.servers.process import GDS, gds_serve
from tests.servers.programs import eventually
from tests.state.sites import Server

PACKAGE = Path(__file__).parents[1] / "examples/pseudonyms"
MEGABYTE = 1 << 20


def install(package, folder):
    """Returns the environment of a process that has it."""
    offline = ["--no-index", "--no-build-isolation", "--no-deps", "--disable-pip-version-check"]
    subprocess.run([sys.executable, "-m", "pip", "install", *offline, "--target", folder, package], check=True)
    return os.environ | {"PYTHONPATH": str(folder)}


def test_the_example_package_adds_its_activity(tmp_path, sample):
    environment = install(PACKAGE, tmp_path)
    document = (PACKAGE / "motifs.xml").read_text()
    with (
        gds_serve(sample["url"], "--port", 0, env=environment) as server,
        gds.connect(server.factory) as session,
    ):
        plain = list(session.query("select id, motif from chromFrag").rows())
        hidden = readers.csv_rows(session.perform(document)["hidden"])
        with pytest.raises(BadDocument, match="Did you mean 'motif'"):
            session.perform(document.replace("<column>motif", "<column>motive"))
    key = b"choose a long random one"
    expected = [[str(id), motif and hmac.new(key, motif.encode(), "sha256").hexdigest()[:32]] for id, motif in plain]
    assert [list(row) for row in hidden] == [["id", "motif"], *expected]


@pytest.fixture(scope="module")
def probe(tmp_path_factory):
    return install(Path(__file__).parent / "plugin", tmp_path_factory.mktemp("probe"))


@pytest.fixture(scope="module")
def server(probe, sample, tmp_path_factory):
    """Alice may read `data`, and bob only has a token."""
    limits = {"message_megabytes": 1, "idle_seconds": 2}
    with Server(tmp_path_factory.mktemp("site")) as server:
        server.configure({"resources": {"data": {"url": sample["url"], "readers": ["alice"]}}, "limits": limits})
        server.start(env=probe)
        server.state = server.enter_context(open_state(configuration.server_in(server.config), to_serve=False))
        users = Users(server.state, time.time)
        server.alice, server.bob = ({"Authorization": f"Bearer {users.add(name)}"} for name in ("alice", "bob"))
        yield server


def last_record(server, *fields):
    record = search.page(server.state, search.AuditFilter())[0]
    return [record[field] for field in fields]


def test_a_route_gets_its_caller_and_body_and_sets_its_status_and_headers(server):
    headers = server.alice | {"Content-Type": "text/xml", "Content-Encoding": "gzip"}
    reply = requests.post(f"{server.url}/echo", gzip.compress(b"<a/>"), headers=headers)
    assert (reply.status_code, reply.text, reply.headers["Echo"]) == (201, "alice:<a/>", "yes")
    assert reply.headers["Content-Security-Policy"].startswith("sandbox")
    assert requests.get(f"{server.url}/echo").text == "None:"
    assert requests.get(f"{server.url}/echoes").status_code == 404


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "rebound.example"}, 403),
        ({"Origin": "https://page.example"}, 403),
        ({"Authorization": "Bearer x"}, 401),
    ],
)
def test_other_sites_and_wrong_tokens_never_reach_a_route_and_are_audited(server, headers, status):
    for method, path in [("GET", "/echo"), ("PUT", "/digest")]:
        assert requests.request(method, server.url + path, headers=headers).status_code == status
        assert last_record(server, "service", "operation", "outcome") == [path, method, "denied"]


def test_a_routes_own_refusal_gets_a_status_and_an_audit_record(server):
    url = f"{server.url}/count/data?megabytes=0"
    assert requests.get(url).headers["WWW-Authenticate"].startswith("Basic")
    assert requests.get(url, headers=server.bob).status_code == 403
    assert last_record(server, "user", "resource", "outcome") == ["bob", "data", "denied"]


def test_a_whole_body_is_held_to_the_limit_on_messages(server):
    reply = requests.post(f"{server.url}/echo", bytes(MEGABYTE + 1))
    assert reply.status_code == 400 and "limits.message_megabytes" in reply.text


def test_a_route_streams_a_body_in_and_never_takes_a_cut_one_for_whole(server):
    digest = server.config.parent / "digest"
    for ending, status in [(socket.SHUT_WR, b""), (None, b"400")]:
        with socket.create_connection(("127.0.0.1", server.port), timeout=30) as wire:
            wire.sendall(b"PUT /digest HTTP/1.1\r\nHost: localhost\r\nContent-Length: 10\r\n\r\nhalf")
            if ending:
                wire.shutdown(ending)
            reply = wire.makefile("rb").read()
        assert reply[9:12] == status
    assert b"limits.idle_seconds" in reply and not digest.exists()
    reply = requests.put(f"{server.url}/digest", (bytes(MEGABYTE) for _ in range(20)))
    assert reply.text == hashlib.sha256(bytes(20 * MEGABYTE)).hexdigest()


def test_a_route_streams_a_reply_that_is_whole_or_visibly_failed(server):
    url = f"{server.url}/count/data?megabytes="
    assert requests.get(f"{url}20", headers=server.alice).content == bytes(20 * MEGABYTE)
    early = requests.get(f"{url}1&fail=1", headers=server.alice)
    assert (early.status_code, early.text) == (400, "The count failed.\n")
    with pytest.raises(requests.exceptions.ChunkedEncodingError):
        requests.get(f"{url}20&fail=1", headers=server.alice)


def test_a_routes_generator_is_closed_when_the_caller_goes(server):
    (sent := server.config.parent / "sent").unlink(missing_ok=True)
    requests.get(f"{server.url}/count/data?megabytes=10000", headers=server.alice, stream=True).close()
    assert int(eventually(lambda: sent.exists() and sent.read_text())) < 10000


def test_a_plug_in_adds_pages(server):
    assert requests.get(f"{server.url}/hello", headers=server.bob).text == "<p>Hello, bob</p>"


def test_a_route_is_answered_by_the_server_that_holds_its_service(probe, sample, postgres, tmp_path):
    shared = {"state_url": postgres.url(postgres.create_database(), "postgres"), "public_url": "http://localhost"}
    settings = {"resources": {"data": {"url": sample["url"], "readers": ["anyone"]}}}
    with Server(tmp_path) as first, Server(tmp_path) as second:
        for server in (first, second):
            server.configure(settings, **shared).start(env=probe)
        path = calls.create(first.factory).removeprefix("http://localhost")
        assert int(requests.get(f"{second.url}/holder{path}").text) == first.process.pid
        assert int(requests.get(f"{second.url}/holder/elsewhere").text) == second.process.pid


@pytest.mark.parametrize("database", ["sqlite", "postgresql"])
def test_a_plug_in_has_a_setting_a_limit_and_a_table_that_outlasts_it(probe, sample, tmp_path, request, database):
    state = {"lease_seconds": 1}
    if database == "postgresql":
        postgres = request.getfixturevalue("postgres")
        state["state_url"] = postgres.url(postgres.create_database(), "postgres")
    settings = {"resources": {"data": {"url": sample["url"], "readers": ["alice"]}}}

    def run(*words):
        return subprocess.run([*GDS, *words], env=probe, capture_output=True, text=True, check=False)

    with Server(tmp_path) as server:
        own = (settings | {"limits": {"note_bytes": 3}}, state | {"note_takers": ["bob"]})
        server.configure(own[0], **own[1]).start(env=probe)
        added = run("user", "add", "bob", "--config", server.config)
        assert not added.stderr
        post = partial(requests.post, f"{server.url}/notes", auth=("", added.stdout.strip()))
        assert post(b"one").text == "one"
        assert "limits.note_bytes" in post(b"four").text
        assert requests.post(f"{server.url}/notes", b"two").status_code == 401
        assert "Site: may add notes" in run("check", server.config, "--as", "bob").stdout

        server.kill()
        server.configure(settings, **state).start()
        assert requests.get(f"{server.url}/health").ok
        server.kill()
        server.configure(own[0], **own[1]).start(env=probe)
        assert post(b"two").text == "one,two"

        server.configure(settings | {"limits": {"note_byte": 3}})
        assert "Did you mean 'note_bytes'?" in run("check", server.config).stderr
