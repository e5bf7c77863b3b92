"""WS-DAIR has the engine's rights, limits, record and promises, and its resources last."""

import http.client
from contextlib import closing
from urllib.parse import urlsplit

import pytest
import requests

from tests import calls
from tests.audit import records
from tests.manual import blocks
from tests.results.keeping import eventually, files_of, numbers
from tests.servers.programs import free_port
from tests.wsdair.dair import DATA, PATH, fault, message, names, response_to, rows, rowset_of, sql


@pytest.fixture(scope="module")
def url(make_sqlite):
    return f"sqlite:///{make_sqlite('create table t (n integer)')}"


def sessions(site):
    return site.site.container.deployed["/ogsa/services/ogsadai/data"].instances


def test_rights_and_the_record_are_the_callers(start_site, served, url):
    site = start_site(resources={"data": {"url": url, "write_url": url, "readers": ["ann", "bob"], "writers": []}})
    ann, bob, eve = (served(site.url, site.token_for(it)) for it in ("ann", "bob", "eve"))
    ann.SQLExecute(DATA, **sql(numbers(3)))
    records.has(records.last(site), user="ann", resource="data", outcome="completed", rows=3)
    with fault("NotAuthorized", "ann.* may not write"):
        ann.SQLExecute(DATA, **sql("delete from t"))
    records.has(records.last(site), user="ann", resource="data", outcome="denied")
    with fault("NotAuthorized", "eve.* may not read"):
        eve.SQLExecute(DATA, **sql("select 1"))
    records.has(records.last(site), user="eve", resource="data", outcome="denied")
    assert len(records.of(site)) == 3

    rowset = rowset_of(ann, response_to(ann, "select 1"))
    for other in (bob, served(site.url), served(site.url, "wrong")):
        with fault("NotAuthorized"):
            other.GetTuples(rowset, Position=0)
        with fault("NotAuthorized"):
            other.DestroyDataResource(rowset)
    assert (names(bob.GetResourceList()), names(eve.GetResourceList())) == ([DATA], [])


def test_a_user_has_only_so_many_resources(start_site, served, url):
    site = start_site(resources={"data": {"url": url, "write_url": url, "writers": ["ann"]}}, user_kept_results=1)
    ann = served(site.url, site.token_for("ann"))
    response = response_to(ann, "select 1")
    with fault("ServiceBusy", "user_kept_results"):
        response_to(ann, "insert into t values (1)")
    ann.DestroyDataResource(response)
    assert rows(ann.GetSQLRowset(response_to(ann, "select * from t"), Position=0)) == []


@pytest.mark.parametrize(
    ("operation", "text"),
    [("SQLExecute", calls.ENDLESS), ("SQLExecute", calls.SILENT), ("SQLExecuteFactory", calls.SILENT)],
)
def test_hanging_up_stops_the_query(start_site, url, operation, text):
    site = start_site(url)
    with closing(http.client.HTTPConnection(urlsplit(site.url).netloc, timeout=60)) as connection:
        connection.request("POST", PATH, message(operation, text), calls.HEADERS)
        eventually(lambda: any(it.is_busy for it in sessions(site).copy().values()))
        if text == calls.ENDLESS:
            with connection.getresponse() as reply:
                assert b"<currentRow>" in reply.read(6 << 20)[5 << 20 :]
    eventually(lambda: not sessions(site) and not files_of(site))
    assert eventually(lambda: records.last(site)["fault"]) in ("caller-gone", "terminated")


def test_a_late_failure_leaves_the_reply_unfinished(start_site, url):
    failing = numbers(20000, "hex(zeroblob(500)), abs(-9223372036854775807 - (i = 19999))")
    with pytest.raises(requests.exceptions.ChunkedEncodingError):
        requests.post(start_site(url).url + PATH, message("SQLExecute", failing), headers=calls.HEADERS, timeout=60)


def test_a_resource_survives_a_restart_and_then_expires(start_site, served, url, clock, tmp_path):
    first = start_site(url, folder=tmp_path, clock=clock, kept_seconds=1000)
    rowset = rowset_of(dair := served(first.url), response_to(dair, numbers(3)))
    first.stop()
    second = start_site(url, folder=tmp_path, clock=clock)
    dair = served(second.url)
    assert rows(dair.GetTuples(rowset, Position=2)) == [("2",)]
    clock.ahead = 1001
    with fault("InvalidResourceName", "expired"):
        dair.GetTuples(rowset, Position=0)
    eventually(lambda: not files_of(second))


def test_any_server_answers_for_a_resource(start_site, served, url, postgres):
    ports = {"a": free_port(), "b": free_port()}
    shared = {"state_url": postgres.url(postgres.create_database(), "postgres")}
    shared["public_url"] = f"http://127.0.0.1:{ports['a']}"
    resources = {"data": {"url": url, "readers": ["anyone"]}}
    maker, _ = (start_site(resources=resources, server=shared | {"port": it}) for it in ports.values())
    a, b = (served(f"http://127.0.0.1:{it}") for it in ports.values())
    rowset = rowset_of(b, response := response_to(a, numbers(3000, "i, hex(zeroblob(500))")))
    assert [int(row[0]) for row in rows(b.GetTuples(rowset, Position=1))] == list(range(1, 3000))
    a.DestroyDataResource(response)
    assert names(b.GetResourceList()) == [DATA, rowset]
    assert files_of(maker)
    b.DestroyDataResource(rowset)
    assert not files_of(maker)
    with fault("InvalidResourceName", "was destroyed"):
        a.GetTuples(rowset, Position=0)


def test_a_federation_is_a_database_too(start_site, served, url):
    own = f"http://127.0.0.1:{(port := free_port())}/ogsa/services/ogsadai/source"
    site = start_site(resources={"source": {"url": url}, "data": {"federates": {"s": own}}}, server={"port": port})
    dair = served(site.url)
    assert rows(dair.SQLExecute(DATA, **sql("select * from s.t where n > ?", ("INTEGER", "0")))) == []
    assert dair.GetSQLPropertyDocument(DATA).find(".//{*}column").get("name") == "n"


def test_the_manuals_example_runs(start_site, capsys):
    (example,) = blocks("docs/reference/ws-dair.md", "python")
    exec(example.replace("http://127.0.0.1:8080", start_site().url), {})
    assert len(capsys.readouterr().out.splitlines()) == 10
