"""Streams between two sessions: at two sites in either mode, and at one site."""

import itertools
import re
import select
import socket
import socketserver
import sqlite3
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

import pytest

import gds
from tests import calls
from tests.calls import ENDLESS, SILENT, Fault, perform, query, stream
from tests.servers.process import gds_serve
from tests.servers.programs import free_port
from tests.servers.relays import cutting_relay
from tests.servers.web import running
from tests.transfers import TABLE, eventually, get, insert, outcome, progress, put, receive, terminate

pytestmark = pytest.mark.slow

SAMPLES = Path(__file__).parents[2] / "perform_docs/streams"
SCHEMA = f"""{TABLE}; create table exact (v);
             create table chromFrag (id int, chromosome int, start int, len int, gc real, motif text)"""
LARGE = f"select printf('%.10000c', 'x') || i as v from ({ENDLESS} limit 900)"
LARGE_LINES = ["v", *("x" * 10000 + str(i) for i in range(1, 901))]
FAILS_LATE = LARGE.replace("|| i", "|| abs(-9223372036854775807 - (i = 900))")
FAILS_AT_ONCE = "select * from missing"


def pull(handle, mode="full", stream_id="s"):
    return (
        f'<deliverFromGDT name="pull"><fromGDT streamId="{stream_id}" mode="{mode}">\n {handle}\n</fromGDT>'
        '<toLocal name="data"/></deliverFromGDT>'
    )


def push(handle, mode="full", source="rows"):
    return (
        f'<deliverToGDT name="push"><fromLocal from="{source}"/>'
        f'<toGDT streamId="in" mode="{mode}">{handle}</toGDT></deliverToGDT>'
    )


@pytest.fixture(scope="module")
def database(make_sqlite):
    return make_sqlite(SCHEMA)


@pytest.fixture(scope="module")
def resources(sample, database):
    return {"frogs": sample, "sink": dict.fromkeys(["url", "write_url"], f"sqlite:///{database}")}


@pytest.fixture(scope="module")
def relay_port():
    return free_port()


@pytest.fixture(scope="module")
def far(start_module_site, resources):
    return start_module_site(resources=resources, message_megabytes=1)


@pytest.fixture(scope="module")
def site(start_module_site, resources, far, relay_port):
    urls = {"far": far.url, "relay": f"http://127.0.0.1:{relay_port}"}
    remotes = {name: {"url": url, "write": True, "token": "open-sesame"} for name, url in urls.items()}
    return start_module_site(resources=resources, remotes=remotes)


@pytest.fixture
def rows(database):
    with closing(sqlite3.connect(database, isolation_level=None)) as direct:
        direct.executescript("delete from t; delete from exact; delete from chromFrag")
        yield lambda sql="select v from t": [value for (value,) in direct.execute(sql)]


@pytest.fixture
def new_session(rows):
    with ExitStack() as stack:
        yield lambda site, resource: stack.enter_context(gds.connect(site.factory_of(resource))).handle


@dataclass
class Transfer:
    is_push: bool
    mode: str
    source: str
    sink: str
    pool: ThreadPoolExecutor

    def start(self, producer, consumer=None, address=lambda handle: handle):
        consumer = consumer or insert()
        if self.is_push:
            perform(self.sink, receive(), consumer)
            perform(self.source, producer, push(address(self.sink), self.mode))
        else:
            perform(self.source, producer, stream())
            self.pool.submit(perform, self.sink, pull(address(self.source), self.mode), consumer)
            eventually(lambda: len(calls.service_data(self.sink, "runningRequests")[0]))

    def outcomes(self):
        return outcome(self.source), outcome(self.sink)


@pytest.fixture
def make_transfer(site, far, new_session):
    """The session that runs the transfer is always at `site`."""
    with ThreadPoolExecutor(1) as pool:
        made = []

        def make(direction, route):
            other = site if route == "local" else far
            source, sink = (site, other) if direction == "push" else (other, site)
            handles = new_session(source, "frogs"), new_session(sink, "sink")
            made.extend(handles)
            return Transfer(direction == "push", route.replace("local", "block"), *handles, pool)

        yield make
        for handle in made:
            terminate(handle)


@pytest.fixture(params=itertools.product(["pull", "push"], ["full", "block", "local"]), ids="-".join)
def transfer(request, make_transfer):
    return make_transfer(*request.param)


def test_bytes_arrive_in_the_format_that_the_source_names(transfer, rows):
    transfer.start(query(LARGE))
    assert transfer.outcomes() == ("COMPLETED", "COMPLETED")
    assert rows() == LARGE_LINES


def test_rows_arrive_exact_whatever_formats_the_documents_name(transfer, rows):
    load = (
        '<sqlBulkLoadRowSet name="load"><jsonStream from="data"/><loadIntoTable tableName="exact"/></sqlBulkLoadRowSet>'
    )
    values = [1, "1", b"1", 0.1, "", None]
    transfer.start(query("select column1 as v from (values (1), ('1'), (x'31'), (0.1), (''), (null))"), load)
    assert transfer.outcomes() == ("COMPLETED", "COMPLETED")
    assert rows("select v from exact") == values


def test_an_empty_stream_arrives(transfer, rows):
    transfer.start(query("select 1 where 0", output="jsonStream"))
    assert (*transfer.outcomes(), rows()) == ("COMPLETED", "COMPLETED", [])


@pytest.mark.parametrize(("sql", "cause"), [(FAILS_AT_ONCE, "no such table"), (FAILS_LATE, "overflow")], ids=[1, 2])
def test_a_failed_source_fails_the_sink_with_its_cause(transfer, rows, sql, cause):
    transfer.start(query(sql))
    source, sink = transfer.outcomes()
    assert source.startswith("sql-error")
    assert cause in sink
    assert rows() == []


def test_a_failed_sink_ends_the_source(transfer, rows):
    transfer.start(query(f"select iif(i = 2, 'bad', printf('%.10000c', 'x')) from ({ENDLESS})"))
    source, sink = transfer.outcomes()
    assert "CHECK" in sink
    assert "CHECK" in source if transfer.is_push else source.startswith("caller-gone")
    assert rows() == []


@pytest.mark.parametrize("side", ["source", "sink"])
def test_terminating_either_side_of_a_silent_transfer_frees_the_other(transfer, side):
    transfer.start(query(SILENT))
    terminate(getattr(transfer, side))
    assert {it.partition(":")[0] for it in transfer.outcomes()} in (
        {"terminated", "caller-gone"},
        {"terminated", "transfer-failed"},
    )


@pytest.mark.parametrize("route", ["full", "block", "local"])
def test_a_push_ends_only_when_its_own_request_has_succeeded(make_transfer, rows, route):
    transfer = make_transfer("push", route)
    transfer.start(query("select 'a' as v") + query(SILENT, name="slow", to="more") + stream(source="more"))
    eventually(lambda: progress(transfer.sink, "in") == 4)
    terminate(transfer.source)
    assert "was terminated" in outcome(transfer.sink)
    assert rows() == []


@pytest.mark.parametrize("route", ["full", "block", "local"])
def test_a_receiver_that_fails_at_the_end_fails_the_pusher(make_transfer, route):
    transfer = make_transfer("push", route)
    transfer.start('<dataStore name="d"><item>bad</item><itemCursor name="rows"/></dataStore>')
    assert re.match("transfer-failed.*CHECK", outcome(transfer.source))


@pytest.mark.parametrize("route", ["full", "block", "local"])
def test_a_second_pusher_fails_and_leaves_the_first_alone(site, far, new_session, rows, route):
    perform(sink := new_session(site if route == "local" else far, "sink"), receive(), insert())
    perform(first := new_session(site, "frogs"), query("select 'a' as v"), push(sink), receive(), stream(source="data"))
    eventually(lambda: progress(sink, "in") == 4)
    perform(second := new_session(site, "frogs"), query("select 'b' as v"), push(sink, route.replace("local", "full")))
    assert "already has a sender" in outcome(second)
    put(first, b"")
    get(first, "s")
    assert (outcome(first), rows()) == ("COMPLETED", ["v", "a"])


def test_a_wrong_stream_name_leaves_the_source_alone(site, far, new_session):
    perform(source := new_session(far, "frogs"), query("select 1 as n"), stream())
    for mode in ("full", "block"):
        with pytest.raises(Fault, match=r"(?s)no stream 'ss'.*Did you mean 's'"):
            perform(new_session(site, "frogs"), pull(source, mode, "ss"))
    assert get(source, "s") == b"n\n1\n"


@contextmanager
def losing_relay(port, to_port, loses):
    """Passes each call on, and hangs up instead of replying if `loses` says so of its bytes."""

    class Relay(socketserver.BaseRequestHandler):
        def handle(self):
            sent = b""
            with socket.create_connection(("127.0.0.1", to_port)) as upstream:
                while (ready := select.select([self.request, upstream], [], [], 60)[0]) and (
                    data := ready[0].recv(1 << 20)
                ):
                    if ready[0] is self.request:
                        sent += data
                        upstream.sendall(data)
                    elif sent and loses(sent):
                        return
                    else:
                        sent = b""
                        self.request.sendall(data)

    class Server(socketserver.ThreadingTCPServer):
        allow_reuse_address = True

    with running(Server(("127.0.0.1", port), Relay)):
        yield


@pytest.mark.parametrize(("direction", "mode"), [("pull", "block"), ("push", "block"), ("push", "full")])
def test_lost_replies_lose_and_repeat_nothing(make_transfer, far, relay_port, rows, direction, mode):
    seen = set()

    def loses(call):
        is_new = call not in seen
        seen.add(call)
        return is_new

    transfer, far_port = make_transfer(direction, mode), int(far.url.rpartition(":")[2])
    with losing_relay(relay_port, far_port, loses):
        transfer.start(query(LARGE), address=lambda handle: handle.replace(f":{far_port}/", f":{relay_port}/"))
        assert transfer.outcomes() == ("COMPLETED", "COMPLETED")
    assert rows() == LARGE_LINES
    assert len(seen) > 1
    assert all(b"Authorization: Bearer open-sesame\r\n" in call for call in seen)


@pytest.mark.parametrize("ending", [b"", b"0\r\n\r\n"], ids=["cut", "hidden cut"])
def test_a_pull_that_a_proxy_cuts_commits_nothing(make_transfer, far, relay_port, rows, ending):
    transfer, far_port = make_transfer("pull", "full"), int(far.url.rpartition(":")[2])
    with cutting_relay(relay_port, far_port, ending):
        transfer.start(query(LARGE), address=lambda handle: handle.replace(f":{far_port}/", f":{relay_port}/"))
        assert outcome(transfer.sink).startswith("transfer-failed")
    assert rows() == []


def test_a_session_cannot_name_itself_under_any_address(start_site):
    alias = f"http://localhost:{(port := free_port())}"
    site = start_site(server={"port": port}, remotes={"me": {"url": alias, "write": True}})
    with gds.connect(site.factory) as session:
        for handle in (session.handle, session.handle.replace(site.url, alias)):
            for rest in (pull(handle) + stream(), receive() + push(handle)):
                perform(session.handle, query("select 1"), rest)
                assert "own session" in outcome(session.handle)


def test_the_guard_refuses_before_anything_runs(start_site, web):
    with gds.connect(start_site(remotes={"web": {"url": f"{web.url}/open"}}).factory) as session:
        for document, message in [
            (pull(f"{web.url}/closed"), "not under any"),
            (pull(f"{web.url}/open/x", stream_id="../../../closed"), "could lead outside"),
            (query("select 1") + push(f"{web.url}/open/x"), "read-only"),
            (pull(" "), "handle is missing"),
        ]:
            with pytest.raises(Fault, match=message):
                perform(session.handle, document)
        assert web.seen == []
        with pytest.raises(Fault, match="did not answer as a session: HTTP status 404"):
            perform(session.handle, pull(f"{web.url}/open/x"))


PAIRS = {"pull.xml": "offer.xml", "push.xml": "receive.xml"}


@pytest.mark.parametrize("name", sorted({path.name for path in SAMPLES.iterdir()} - {*PAIRS.values()}))
def test_a_pair_of_samples_copies_the_short_fragments(site, far, new_session, rows, name):
    theirs, ours = ("frogs", "sink") if name == "pull.xml" else ("sink", "frogs")
    first = (SAMPLES / PAIRS[name]).read_text().partition("?>")[2]
    calls.call(other := new_session(far, theirs), f"<g:perform>{first}</g:perform>")
    with gds.connect(site.factory_of(ours)) as session, gds.connect(site.factory_of("frogs")) as frogs:
        session.perform((SAMPLES / name).read_text().replace("HANDLE", other))
        expected = [row[0] for row in frogs.query("select id from chromFrag where len < 20000").rows()]
    assert rows("select id from chromFrag") == expected != []


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_memory_is_flat_from_a_put_through_a_push_and_a_pull(tmp_path, make_sqlite):
    port = free_port()
    (tmp_path / "site.toml").write_text(f"""
        server.port = {port}
        resources.data.url = "sqlite:///{make_sqlite(TABLE)}"
        remotes.me = {{ url = "http://localhost:{port}", write = true }}""")
    pack = '<gzipCompression name="z"><settings level="1"/><input from="data"/>'
    pack += '<compressedOutput name="p"/></gzipCompression>'

    def peak_after(megabytes):
        first, second, third = (calls.create(server.factory) for _ in range(3))
        alias = second.replace("127.0.0.1", "localhost")
        perform(second, receive(), stream(source="data"))
        perform(first, receive(), push(alias, source="data"))
        perform(third, pull(alias), pack, stream(source="p"))
        assert put(first, itertools.repeat(bytes(1_000_000), megabytes)) == "COMPLETED"
        assert int.from_bytes(get(third, "s")[-4:], "little") == megabytes * 1_000_000
        return server.peak_megabytes()

    with gds_serve(tmp_path / "site.toml") as server:
        small = peak_after(40)
        assert peak_after(400) < small + 50


def test_the_attributes_of_later_releases_are_accepted(site, new_session, rows):
    source, sink = new_session(site, "frogs"), new_session(site, "sink")
    perform(source, query("select 1 as v"), stream())
    perform(sink, pull(source, "block").replace("mode=", 'numberOfBlocks="10" resourceName="frogs" mode='), insert())
    assert rows() == ["v", "1"]
