"""The sessions that a federation keeps on its sources, and the credentials that it reads with."""

import re
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import pytest

import gds
from gds.container.access.caller import Caller
from gds.container.calls import sessions
from gds.container.calls.link import Link
from gds.core.cancellation import Cancellation
from gds.core.settings import Remote
from gds.errors import AddressRefused, LimitExceeded, NotAuthenticated, NotPermitted, SourceFailed
from gds.server import configuration
from gds.services.federation.schema import Selection
from gds.services.federation.sources.data_service import ServiceSource
from gds.transport.guard import Remotes
from tests import calls
from tests.access.conftest import as_toml
from tests.audit import records
from tests.federation.serving import COUNT, FROGS, imports, lines, part, remotes, sessions_on, source, tables
from tests.servers.process import GDS
from tests.servers.programs import eventually, free_port
from tests.servers.relays import pausing_relay

pytestmark = pytest.mark.slow

SLOW = "create view frog as select 1 as id from pg_sleep(60); grant select on frog to reader"


@pytest.fixture(scope="module")
def frogs(make_sqlite):
    return f"sqlite:///{make_sqlite(FROGS)}"


@pytest.fixture
def federation_of(start_site):
    return lambda far, **limits: start_site(
        resources={"all": {"federates": {"zoo": far.factory}}}, remotes=remotes(far), **limits
    )


class Counter:
    rows = 0

    def __init__(self, on_begin=lambda: None):
        self.begin = lambda columns: on_begin()

    def write(self, batch):
        self.rows += batch.num_rows


def test_sessions_are_reused_replaced_shared_with_nobody_and_destroyed(start_site, federation_of, frogs):
    near = federation_of(far := start_site(frogs))
    with gds.connect(near.factory) as one:
        assert (len(one.schema()), sessions_on(far)) == (2, [])
        lines(one, COUNT)
        (first,) = sessions_on(far)
        assert first.window.after < time.time() + sessions.LIFETIME_SECONDS + 1
        assert (lines(one, COUNT), sessions_on(far)) == (["3"], [first])
        calls.call(first.handle, "<o:destroy/>")
        assert lines(one, COUNT) == ["3"]
        with gds.connect(near.factory) as two:
            lines(two, COUNT)
            assert len(sessions_on(far)) == 2
        assert len(sessions_on(far)) == 1
    assert not sessions_on(far)


def test_sessions_are_renewed_by_the_sources_own_clock(start_site, federation_of, frogs, clock):
    clock.ahead = -86400
    near = federation_of(far := start_site(frogs, clock=clock, longest_session_seconds=2))
    with gds.connect(near.factory) as session:
        lines(session, COUNT)
        (first,) = sessions_on(far)
        end = first.window.after
        eventually(lambda: clock() > end + 0.5)
        assert sessions_on(far) == [first]


def test_a_source_that_falls_silent_fails_when_its_session_lapses(start_site, postgres, monkeypatch):
    monkeypatch.setattr("gds.soap.proxies._REPLY_SECONDS", 0.3)
    far = start_site(postgres.url(postgres.create_database(SLOW)), longest_session_seconds=2)
    with pausing_relay(urlsplit(far.url).port) as relay, ThreadPoolExecutor() as threads:
        url = f"http://127.0.0.1:{relay.port}"
        resources = {"all": {"federates": {"zoo": far.factory.replace(far.url, url)}}}
        with gds.connect(start_site(resources=resources, remotes={"far": {"url": url}}).factory) as session:
            running = threads.submit(lines, session, COUNT)
            eventually(lambda: postgres.running('"frog"'))
            relay.flowing.clear()
            error = running.exception(20)
            relay.flowing.set()
    assert isinstance(error, SourceFailed)
    assert "does not answer" in error.message


def test_a_service_needs_only_a_link_and_reads_in_parallel(start_site, frogs):
    far = start_site(frogs)
    service = ServiceSource(far.factory, Link(None, Caller(), Remotes({"far": Remote(url=far.url)})))
    selection = Selection(service.tables(Cancellation())[0], ("id",))
    with ThreadPoolExecutor(3) as threads:
        counters = [Counter(lambda: eventually(lambda: len(sessions_on(far)) == 3)) for _ in range(3)]
        list(threads.map(lambda to: service.read(selection, to, Cancellation()), counters))
    assert [it.rows for it in counters] == [3, 3, 3]

    def refuse():
        raise LimitExceeded("Ours.")

    with pytest.raises(LimitExceeded, match=r"^Ours"):
        service.read(selection, Counter(refuse), Cancellation())
    service.close()
    assert not sessions_on(far)


def test_a_sources_fault_names_it_and_no_session(start_site, federation_of, frogs):
    near = federation_of(far := start_site(frogs, query_rows=2))
    with gds.connect(near.factory) as session:
        assert lines(session, COUNT) == ["3"]
        with pytest.raises(SourceFailed, match="query_rows") as raised:
            lines(session, "select median(id) from zoo.frog")
    assert far.factory in raised.value.message
    assert not re.search("[0-9a-f]{32}", str(raised.value))


def test_our_own_limit_is_not_the_sources_fault(start_site, federation_of, frogs):
    with gds.connect(federation_of(start_site(frogs), query_rows=2).factory) as session, pytest.raises(LimitExceeded):
        lines(session, "select * from zoo.frog")


@pytest.fixture
def two_sites(start_site):
    """Only alice may use `zoo`, which is far away, and `own`. The remote's token is that of `partner` there."""

    def start(url, own_url, **more_far):
        far = start_site(resources={"data": {"url": url, "readers": ["partner"]}, **more_far})
        own = f"http://127.0.0.1:{(port := free_port())}/ogsa/services/ogsadai/own"
        table = {
            "resources": {
                "all": {"federates": {"zoo": far.factory, "own": own}, "readers": ["alice", "bob"]},
                "own": {"url": own_url, "readers": ["alice"]},
            },
            "remotes": remotes(far, users=["alice"], token=far.token_for("partner")),
        }
        near = start_site(**table, server={"port": port})
        return far, near, table

    return start


def test_each_caller_reads_only_what_they_may_and_is_told_why(two_sites, frogs):
    far, near, _ = two_sites(frogs, frogs)
    with gds.connect(near.factory, token=near.token_for("alice")) as alice:
        assert lines(alice, "select count(*) from zoo.frog join own.frog using (id)") == ["3"]
    assert {it["user"] for it in records.of(far)} == {"partner"}
    assert {it["user"] for it in records.of(near, resource="own")} == {"alice"}
    with gds.connect(near.factory, token=near.token_for("bob")) as bob:
        assert tables(bob) == []
        with pytest.raises(AddressRefused, match="remotes that you may use"):
            lines(bob, COUNT)
        with pytest.raises(NotPermitted, match="'bob' may not read 'own'"):
            lines(bob, "select * from own.frog")


def test_a_callers_token_for_a_site_is_used_instead_of_the_remotes(two_sites, frogs):
    far, near, _ = two_sites(frogs, frogs, rare={"url": frogs, "readers": ["carol"]})
    rare, theirs = far.factory_of("rare"), far.token_for("carol")
    with gds.connect(near.factory, token=(token := near.token_for("alice"))) as alice:
        for wrong in ({}, {"token": "stale"}):
            with pytest.raises(calls.Fault, match="You may not use the source") as raised:
                imports(alice, source("rare", rare, **wrong), token=token)
            assert raised.value.code == "not-permitted"
        assert imports(alice, part("search", registry=far.registry, token=theirs), token=token) == ["rare"]
        assert lines(alice, "select count(*) from rare.frog") == ["3"]
        assert records.last(far)["user"] == "carol"


def test_the_callers_own_token_goes_to_no_other_site(start_site, frogs):
    far = start_site(resources={"data": {"url": frogs, "readers": ["anyone", "alice"]}})
    resources = {"all": {"federates": {"zoo": far.factory}, "readers": ["alice"]}}
    near = start_site(resources=resources, remotes=remotes(far, users=["alice"]))
    # That site would refuse a token that is not one of its own.
    with gds.connect(near.factory, token=near.token_for("alice")) as alice:
        assert lines(alice, COUNT) == ["3"]
    assert records.last(far)["user"] is None


@pytest.mark.parametrize(("what", "name"), [("user", "zoo"), ("remote", "zoo"), ("resource", "own")])
def test_revoking_stops_a_query_and_refuses_the_next(two_sites, postgres, frogs, tmp_path, what, name):
    slow = postgres.url(postgres.create_database(SLOW))
    far, near, table = two_sites(*((slow, frogs) if name == "zoo" else (frogs, slow)))
    access, sql = near.site.container.access, f"select * from {name}.frog"
    with gds.connect(near.factory, token=near.token_for("alice")) as alice, ThreadPoolExecutor() as threads:
        running = threads.submit(lines, alice, sql)
        eventually(lambda: postgres.running('"frog"'))
        if what == "user":
            access.users.revoke("alice")
        else:
            table["remotes"]["site0"]["users"] = [] if what == "remote" else ["alice"]
            table["resources"]["own"]["readers"] = [] if what == "resource" else ["alice"]
            access.reload(configuration.validate(table, tmp_path))
        eventually(lambda: not postgres.running('"frog"'), 2)
        for attempt in (running.result, lambda: lines(alice, sql)):
            with pytest.raises(NotAuthenticated if what == "user" else (NotPermitted, AddressRefused)):
                attempt()
        eventually(lambda: not sessions_on(far) and not sessions_on(near, "own"), 2)


def test_several_servers_read_their_own_sources_and_find_an_evaluation(start_site, postgres):
    ports, slow = [free_port(), free_port()], postgres.url(postgres.create_database(SLOW))
    url = f"http://127.0.0.1:{ports[0]}"
    shared = {"state_url": postgres.url(postgres.create_database(), "postgres"), "public_url": url}
    resources = {
        "all": {"federates": {"zoo": f"{url}/ogsa/services/ogsadai/data"}, "readers": ["anyone"]},
        "data": {"url": slow, "readers": ["anyone"]},
    }
    sites = [start_site(resources=resources, server={"port": port, **shared}) for port in ports]
    handle = calls.create(sites[1].factory.replace(url, f"http://127.0.0.1:{ports[1]}"))
    calls.perform(handle, calls.query(COUNT), calls.stream())
    eventually(lambda: postgres.running('"frog"'))
    assert [len(sessions_on(it)) for it in sites] == [0, 1]
    calls.call(calls.service_data(handle, "evaluation")[0].text, "<o:destroy/>")
    eventually(lambda: not postgres.running('"frog"'), 2)


def test_check_says_which_sources_can_be_reached(start_site, frogs, tmp_path):
    far, down, port = start_site(frogs), f"http://127.0.0.1:{free_port()}", free_port()
    own = f"http://127.0.0.1:{port}/ogsa/services/ogsadai/"
    sources = {"zoo": far.factory, "own": f"{own}data", "down": f"{down}/x", "typo": f"{own}dato", "me": f"{own}all"}
    table = {
        "server": {"port": port},
        "resources": {"all": {"federates": sources}, "data": {"url": frogs}},
        "remotes": remotes(far) | {"down": {"url": down}},
    }
    (file := tmp_path / "site.toml").write_text(as_toml(table))
    done = subprocess.run([*GDS, "check", file, "--as", "anyone"], capture_output=True, text=True)
    assert done.returncode == 1
    assert re.findall(r"Problem: resources.all.federates.(\w+)", done.stderr) == ["down", "typo", "me"]
    assert f"federates.zoo: {far.factory} answers, with 2 table(s)." in done.stderr
    assert f"zoo: {far.factory}" in done.stdout


def test_check_refuses_the_global_tables_and_holds_that_a_start_would(frogs, tmp_path):
    table = {
        "resources": {"data": {"url": frogs, "holds": {"t": "frog"}}},
        "tables": {"t": {"fragments": {"a": "n <"}}},
    }
    (file := tmp_path / "site.toml").write_text(as_toml(table))
    done = subprocess.run([*GDS, "check", file], capture_output=True, text=True)
    assert re.findall(r"Problem: ([\w.]+)", done.stderr) == ["tables.t.fragments.a", "resources.data.holds"]
