"""Two real servers on one PostgreSQL state database, behind real nginx with examples/nginx.conf."""

import http.client
import math
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from functools import partial
from types import SimpleNamespace

import pytest
import requests
from lxml import etree

import gds
from gds.container.access.caller import Caller
from gds.container.calls import peers
from gds.errors import ServerRestarted
from gds.server import configuration
from gds.server.http_server import serving
from tests import calls
from tests.console.browsing import Visitor, document, statement
from tests.notification.sinks import sink_server
from tests.servers.certificates import certificates
from tests.servers.process import GDS
from tests.servers.programs import eventually, free_port, program
from tests.state.sites import INPUT, KEEP, STORED, Data, Server, example_nginx, numbers, outcome, to_file
from tests.writing.documents import load, update

pytestmark = pytest.mark.slow

FACTORY = "/ogsa/services/ogsadai/data"
CREATE = calls.envelope("<o:createService/>").encode()
DESTROY = calls.envelope("<o:destroy/>").encode()
AS_BOB = {"X-SSL-Client-DN": "CN=Bob Brown,O=Grid", "X-SSL-Client-Verify": "SUCCESS"}
LOAD = INPUT + load("t", element="csvStream")


@pytest.fixture(scope="module")
def whole_site(tmp_path_factory, postgres):
    folder, port, database = tmp_path_factory.mktemp("cluster"), free_port(), postgres.create_database()
    data, tls, url = Data(folder), certificates(folder), f"https://127.0.0.1:{port}"
    (folder / "grid-mapfile").write_text('"/O=Grid/CN=Bob Brown" bob')
    shared = {
        "state_url": postgres.url(database, "postgres"),
        "public_url": url,
        "trusted_proxies": ["127.0.0.1"],
        "grid_mapfile": folder / "grid-mapfile",
        "registrars": ["anyone"],
        "lease_seconds": 3,
    }
    with ExitStack() as stack, pytest.MonkeyPatch.context() as patch:
        patch.setenv("REQUESTS_CA_BUNDLE", str(tls.ca))
        sinks = stack.enter_context(sink_server())
        data.settings["remotes"] |= sinks.remote(users=["anyone"])
        a, b = (stack.enter_context(Server(folder).configure(data.settings, **shared)) for _ in range(2))
        stack.enter_context(example_nginx(folder, port, (a, b), tls))
        execute = partial(postgres.execute, database=database)
        yield SimpleNamespace(
            a=a, b=b, data=data, tls=tls, url=url, factory=url + FACTORY, execute=execute, sinks=sinks
        )


@pytest.fixture
def site(whole_site):
    with ThreadPoolExecutor() as threads:
        list(threads.map(Server.start, (whole_site.a, whole_site.b)))
    return whole_site


def create(factory, **options):
    return etree.fromstring(requests.post(factory, CREATE, **options).content).findtext(".//{*}handle")


def entries(server):
    """The handle of each entry, and of its member."""
    return [(entry[0][0].text, entry[1][0].text) for entry in calls.service_data(server.registry, "entry")]


def connection_to(server, source="127.0.0.1"):
    return closing(http.client.HTTPConnection("127.0.0.1", server.port, timeout=30, source_address=(source, 0)))


def test_the_console_shows_at_either_server_what_the_other_holds(site):
    visitor = Visitor(site.url)
    result = visitor.query("data", numbers(150)[0])
    session = visitor.perform("data", document(statement("select 41 + 1")))
    for server in (site.a, site.b):
        page = visitor.get(result.url.replace(site.url, server.url), page=2)
        assert (len(page.rows), "recursive" in page.text) == (50, True)
        assert "sandbox" not in page.response.headers["Content-Security-Policy"]
        assert visitor.http.get(page.url, params={"download": "csv"}).content == numbers(150)[1]
        assert "42" in visitor.get(session.url.replace(site.url, server.url)).texts("//pre")[0]
    for page in (result, session):
        assert page.press("Destroy").status == 200


def test_the_client_works_through_nginx(site):
    sql, expected = numbers(60_000)
    with gds.connect(site.factory) as session:
        for _ in range(2):
            assert b"".join(session.export(sql)) == expected
    assert [it.factory for it in gds.find(site.url)] == [site.factory]


def test_any_server_serves_any_handle(site):
    handle, (sql, expected) = calls.create(site.a.factory), numbers(60_000)
    there = site.b.at(handle)
    assert calls.payload(calls.perform(there, calls.query(sql)), "rows") == expected
    calls.perform(handle, calls.query(sql), calls.stream("a b"))
    assert requests.get(f"{there}/streams/a%20b").content == expected
    calls.perform(handle, LOAD)
    assert requests.put(f"{there}/streams/in", iter([b"n\n1\n", b"2\n"])).ok
    assert site.data.select("select n from t where n < 10") == [1, 2]
    wsdl = requests.get(f"{there}?wsdl")
    assert (handle in wsdl.text, wsdl.headers["Cache-Control"]) == (True, "no-store")
    asked = f"<o:findByHandle><o:handleSet><o:handle>{handle}</o:handle></o:handleSet></o:findByHandle>"
    found = calls.call(f"{site.b.url}/ogsa/services/ogsi/HandleResolverService", asked)
    assert found.findtext(".//{*}handle") == handle
    calls.call(there, "<o:destroy/>")
    for server in (site.a, site.b):
        with pytest.raises(calls.Fault, match="was destroyed"):
            calls.status(server.at(handle))
    assert requests.get(f"{site.b.factory}/%00").status_code == 404


def test_a_late_failure_and_a_hang_up_pass_through_nginx_and_a_sibling(site):
    handle = calls.create(site.a.factory)
    failing = numbers(90_000)[0].replace(" z from", " z, iif(i < 90000, 1, json('{')) from")
    # nginx takes the servers in turn.
    for address in (handle, site.b.at(handle), handle):
        calls.perform(site.a.at(handle), calls.query(failing), calls.stream())
        with pytest.raises(requests.exceptions.ChunkedEncodingError):
            requests.get(f"{address}/streams/s")
        assert outcome(site.a.at(handle)) == ("ERROR", "sql-error")
        with pytest.raises(requests.ReadTimeout):
            requests.post(address, calls.perform_message(calls.query(calls.SILENT)), timeout=(30, 0.5))
        eventually(lambda: outcome(site.a.at(handle)) == ("TERMINATED", "caller-gone"))


@pytest.mark.parametrize("coding", ["gzip", "zstd"])
def test_a_compressed_stream_is_whole_or_an_error_through_nginx_and_a_sibling(site, coding):
    handle, (sql, expected) = calls.create(site.a.factory), numbers(90_000)
    curl = [program("curl", "curl"), "-s", "--noproxy", "*", "--cacert", site.tls.ca, "--compressed"]
    curl += ["-H", f"Accept-Encoding: {coding}", "-w", "%{stderr}%header{content-encoding}"]
    for address in (handle, handle, site.b.at(handle)):
        for text, status in ((sql, 0), (sql.replace(" z from", " z, iif(i < 90000, 1, json('{')) from"), 18)):
            calls.perform(site.a.at(handle), calls.query(text), calls.stream())
            done = subprocess.run([*curl, f"{address}/streams/s"], capture_output=True)
            assert (done.returncode, done.stderr.decode(), done.stdout == expected) == (status, coding, not status)
            outcome(site.a.at(handle))


def test_a_forwarded_upload_that_is_cut_loads_nothing_and_one_that_fails_is_told_at_once(site):
    handle = calls.create(site.a.factory)

    def begin(connection, body):
        calls.perform(handle, LOAD)
        connection.putrequest("PUT", handle.removeprefix(site.url) + "/streams/in")
        connection.putheader("Transfer-Encoding", "chunked")
        connection.endheaders(b"%x\r\n%s\r\n" % (len(body), body))
        eventually(
            lambda: any(it.get("bytes", "0") != "0" for it in calls.service_data(handle, "runningRequests")[0].iter())
        )

    with connection_to(site.b) as connection:
        begin(connection, b"n\n11\n")
    assert outcome(handle) == ("TERMINATED", "caller-gone")
    with connection_to(site.b) as connection:
        begin(connection, b"n\n11\n")
        calls.perform(handle, "<terminate/>")
        assert b">terminated<" in connection.getresponse().read()
    assert not site.data.select("select n from t where n = 11")


def test_a_forwarded_call_keeps_its_identity_and_gains_none(site):
    added = subprocess.run([*GDS, "user", "add", "alice", "--config", site.b.config], capture_output=True, check=True)
    handle = calls.create(site.a.factory, token=(token := added.stdout.decode().strip()))
    calls.perform(site.b.at(handle), STORED, token=token)
    with pytest.raises(calls.Fault, match="another user made"):
        calls.status(site.b.at(handle))
    far_and_plain = {"X-Forwarded-For": "192.0.2.7", "X-Forwarded-Proto": "http"}
    with pytest.raises(calls.Fault, match="without TLS"):
        calls.post(site.b.at(handle), DESTROY, calls.bearer(token) | far_and_plain)

    bob = (site.tls.client, site.tls.client_key)
    handle = create(site.factory, cert=bob)
    path = handle.removeprefix(site.url)
    guessed = {peers.HEADER: peers.signed("a guess", "POST", path, {"caller": {"name": "bob"}})}
    for server in (site.a, site.b):
        assert requests.post(handle, DESTROY, headers=AS_BOB | guessed).status_code == 401
        # The sibling that forwards this is at the trusted proxy's address, and the caller is not.
        for headers, status in ((AS_BOB, 401), (guessed, 403)):
            with connection_to(server, source="127.0.0.2") as connection:
                connection.request("POST", path, DESTROY, headers)
                assert connection.getresponse().status == status
    assert [requests.post(handle, calls.perform_message(STORED), cert=bob).status_code for _ in "ab"] == [200, 200]


def test_a_siblings_proof_holds_for_one_method_and_path():
    proof = peers.signed("secret", "GET", "/a", {"caller": {}})
    assert peers.claim_in(proof, "secret", "GET", "/a") == {"caller": {}}
    for wrong in [(proof, "secret", "PUT", "/a"), (proof, "secret", "GET", "/b"), ("é", "secret", "GET", "/a")]:
        assert peers.claim_in(*wrong) is None


def test_sessions_on_different_servers_deliver_to_each_other_as_their_caller(site):
    (sql, expected), here = numbers(60_000), calls.create(site.a.factory)
    bobs_here, source = (create(it.factory, headers=AS_BOB) for it in (site.a, site.b))
    pull = f'<deliverFromGDT name="d"><fromGDT streamId="s">{source}</fromGDT><toLocal name="out"/></deliverFromGDT>'
    calls.post(site.b.at(source), calls.perform_message(calls.query(sql), calls.stream()), AS_BOB)
    with pytest.raises(calls.Fault, match="without a token may not"):
        calls.perform(here, pull)
    assert calls.payload(calls.post(site.a.at(bobs_here), calls.perform_message(pull), AS_BOB)[0], "out") == expected
    there = calls.create(site.b.factory)
    calls.perform(there, LOAD)
    push = f'<deliverToGDT name="d"><fromLocal from="rows"/><toGDT streamId="in">{there}</toGDT></deliverToGDT>'
    calls.perform(here, calls.query("select 21 as n"), push)
    assert (outcome(here), site.data.select("select n from t where n = 21")) == ("COMPLETED", [21])


def test_the_registry_is_the_same_from_every_server(site):
    member = "<o:serviceLocator><o:handle>urn:guest</o:handle></o:serviceLocator><o:content><a/></o:content>"
    told, _ = site.sinks.subscribe(site.a.registry, "entry")
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(lambda it: calls.call(it.registry, f"<o:add>{member}</o:add>"), (site.a, site.b) * 4))
    listed = entries(site.a)
    assert (entries(site.b), [member for _, member in listed]) == (listed, [site.factory, "urn:guest"])
    eventually(lambda: "urn:guest" in site.sinks.members(told)[-1])
    calls.call(site.b.at(listed[1][0]), "<o:destroy/>")
    eventually(lambda: site.sinks.members(told)[-1] == [site.factory])
    assert entries(site.a) == entries(site.b) == listed[:1]


def test_a_restart_of_the_state_database_loses_nothing(site, postgres):
    handle = calls.create(site.a.factory)
    calls.perform(handle, LOAD)
    postgres.control("stop")
    try:
        with pytest.raises(calls.Fault, match="state database"):
            calls.create(site.factory)
    finally:
        postgres.control("start")
    assert requests.put(f"{site.b.at(handle)}/streams/in", b"n\n31\n").ok
    assert site.data.select("select n from t where n = 31") == [31]


def test_a_server_that_has_lost_its_lease_commits_nothing_and_joins_again(site):
    handle = calls.create(site.a.factory)
    for step in ("<beginTransaction/>", update("insert into t values (41)")):
        calls.perform(handle, step)
    with connection_to(site.a) as connection:
        connection.connect()
        site.a.process.send_signal(signal.SIGSTOP)
        try:
            connection.request("POST", handle.removeprefix(site.url), calls.perform_message("<commitTransaction/>"))
            assert calls.service_data(site.b.at(handle), "transactionStatus")[0].text == "LOST"
        finally:
            site.a.process.send_signal(signal.SIGCONT)
        assert connection.getresponse().status == 500
    eventually(lambda: requests.post(site.a.factory, CREATE).ok)
    for step in ("<rollbackTransaction/>", update("insert into t values (42)")):
        calls.perform(site.a.at(handle), step)
    assert site.data.select("select n from t where n in (41, 42)") == [42]


@pytest.mark.parametrize("ending", ["load", "delivery", "transaction"])
def test_the_lease_is_checked_just_before_each_commit(start_site, postgres, tmp_path, monkeypatch, ending):
    data, database = Data(tmp_path), postgres.create_database()
    # So long that no renewal finds out first.
    site = start_site(server={"state_url": postgres.url(database, "postgres"), "lease_seconds": 1000}, **data.settings)
    session = site.site.container.find(site.site.container.path_of(handle := calls.create(site.factory)))
    steps = {
        "load": [LOAD],
        "delivery": [INPUT + to_file(data.outbox / "out")],
        "transaction": ["<beginTransaction/>", update("insert into t values (1)")],
    }
    for step in steps[ending]:
        calls.perform(handle, step)
    if ending != "transaction":
        (upload := session.upload("in", Caller())).write(b"n\n1\n")
        eventually(lambda: ending == "load" or data.delivered())
    postgres.execute("delete from servers", database)
    monkeypatch.setattr("gds.container.state.lease._uptime", lambda: math.inf)
    # Straight at the session, as a call does that was let in before the server froze.
    with pytest.raises(ServerRestarted, match="out of touch"):
        if ending == "transaction":
            session.perform(etree.fromstring(calls.perform_message("<commitTransaction/>"))[0][0], Caller())
        else:
            upload.finish()
    assert (data.select("select n from t"), data.delivered()) == ([], [])


def test_a_session_outlives_its_server_and_only_the_dead_ones_work_is_lost(site):
    idle, cut = calls.create(site.a.factory), calls.create(site.a.factory)
    running = calls.create(site.b.factory)
    calls.perform(idle, STORED)
    kept = calls.payload(calls.perform(idle, calls.query("select 5 as n"), KEEP), "handle").decode()
    for handle, name in ((cut, "cut"), (running, "whole")):
        calls.perform(handle, calls.query("select 1 as n"), to_file(site.data.outbox / name), calls.stream())
    eventually(lambda: len(site.data.delivered()) == 2)
    told, subscription = site.sinks.subscribe(site.b.at(cut), "requestStatus")
    site.a.kill()
    assert calls.payload(calls.perform(idle, '<execute requestName="r"/>'), "rows") == b"n\n1\n"
    # No call has asked for this session since.
    site.sinks.await_last(told, "ERROR")
    assert outcome(cut) == ("ERROR", "server-restarted")
    calls.call(subscription, "<o:destroy/>")
    eventually(lambda: len(site.data.delivered()) == 1)
    with pytest.raises(calls.Fault, match="No server that can hold this service"):
        calls.status(kept)
    site.a.start()
    assert calls.status(site.b.at(kept)) == "COMPLETED"
    with gds.connect(kept) as session:
        assert calls.status(site.a.at(session.handle)) == calls.status(site.b.at(session.handle)) == "IDLE"
    assert list(gds.KeptResult(kept).read()) == [(5,)]
    assert requests.get(f"{running}/streams/s").text == "n\n1\n"
    assert (outcome(running), site.data.delivered()) == ("COMPLETED", [site.data.outbox / "whole"])


def test_a_draining_server_hands_over_and_finishes_both_its_own_streams_and_those_it_forwards(site):
    (sql, expected), listed = numbers(300_000), entries(site.b)
    idle, own, others = calls.create(site.a.factory), calls.create(site.a.factory), calls.create(site.b.factory)
    for handle in (own, others):
        calls.perform(handle, calls.query(sql), calls.stream())
    # Compressed, all of it would fit in the sockets' buffers.
    plain = {"Accept-Encoding": "identity"}
    with requests.get(f"{site.a.at(others)}/streams/s", headers=plain, stream=True) as forwarded:
        site.a.process.terminate()
        moved = "select 1 from servers where is_draining"
        eventually(lambda: site.execute(moved))
        for handle in (calls.create(site.a.factory), idle):
            eventually(
                lambda it=handle: requests.post(site.a.at(it), calls.perform_message(calls.query("select 1"))).ok
            )
        assert requests.get(f"{site.b.at(own)}/streams/s").content == expected
        eventually(lambda: not site.execute(moved))
        with pytest.raises(subprocess.TimeoutExpired):
            site.a.process.wait(2.5)
        assert forwarded.content == expected
    assert site.a.process.wait(20) == 0
    assert (calls.status(own), entries(site.b)) == ("COMPLETED", listed)


def test_a_draining_server_finishes_the_reply_of_a_plain_address_and_passes_new_ones_on(site):
    (sql, expected), address = numbers(300_000), f"{site.a.url}/data/data.csv"
    with requests.get(address, {"sql": sql}, headers={"Accept-Encoding": "identity"}, stream=True) as running:
        site.a.process.terminate()
        eventually(lambda: site.execute("select 1 from servers where is_draining"))
        eventually(lambda: requests.post(address, {"sql": "select 1 as n"}).text == "n\n1\n")
        with pytest.raises(subprocess.TimeoutExpired):
            site.a.process.wait(2.5)
        assert running.content == expected
    assert site.a.process.wait(20) == 0


def test_servers_with_their_own_tls_trust_each_others_certificate(postgres, tmp_path, sample):
    tls, url = certificates(tmp_path), "https://data.example.org"
    shared = {"port": 0, "state_url": postgres.url(postgres.create_database(), "postgres"), "public_url": url}
    shared |= {"tls_cert": tls.server, "tls_key": tls.server_key}
    with ExitStack() as stack:
        addresses = []
        for name in "ab":
            server = shared | {"state_dir": name, "port": (port := free_port())}
            table = {"server": server, "resources": {"data": sample | {"readers": ["anyone"]}}}
            stack.enter_context(serving(configuration.validate(table, tmp_path), tmp_path))
            addresses.append(f"https://127.0.0.1:{port}")
        handle = create(addresses[0] + FACTORY, verify=tls.ca)
        assert requests.post(handle.replace(url, addresses[1]), DESTROY, verify=tls.ca).status_code == 200
