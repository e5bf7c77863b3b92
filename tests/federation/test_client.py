"""`gds.connect` and the commands, given several factories."""

import os
import subprocess

import pytest
import requests

import gds
from gds.errors import BadMessage, NotAuthenticated, NotPermitted, SourceFailed
from tests import calls
from tests.servers.certificates import certificates
from tests.servers.process import GDS

JOIN = "select name, hertz from zoo.frog f join field.call c on f.id = c.frog order by hertz"
ROWS = [("newt", 3), ("toad", 7)]


@pytest.fixture(scope="module")
def urls(make_sqlite):
    zoo = make_sqlite("create table frog (id integer, name text); insert into frog values (1, 'toad'), (2, 'newt')")
    field = make_sqlite("create table call (frog integer, hertz integer); insert into call values (1, 7), (2, 3)")
    return {"zoo": f"sqlite:///{zoo}", "field": f"sqlite:///{field}"}


@pytest.fixture(scope="module")
def sites(start_module_site, urls):
    return {name: start_module_site(resources={name: {"url": url, "readers": ["ann"]}}) for name, url in urls.items()}


@pytest.fixture(scope="module")
def tokens(sites):
    return {name: site.token_for("ann") for name, site in sites.items()}


def run(*arguments, **variables):
    return subprocess.run([*GDS, *map(str, arguments)], capture_output=True, text=True, env=os.environ | variables)


def test_factories_are_joined_on_this_machine_which_keeps_nothing_afterwards(sites, tokens):
    factories = [site.factory for site in sites.values()]
    with gds.connect(factories, token=tokens["zoo"], tokens={"field": tokens["field"]}) as session:
        assert list(session.query(JOIN)) == ROWS
        own_factory = session.handle.rpartition("/")[0]
        with pytest.raises(calls.Fault, match="without a token"):
            calls.create(own_factory)
    with pytest.raises(requests.ConnectionError):
        calls.create(own_factory)
    assert [it for site in sites.values() for it in site.site.container.held() if it.noun == "session"] == []


def test_the_token_goes_only_to_the_site_of_the_first_factory(sites, tokens):
    with pytest.raises(NotPermitted, match=f"(?s){sites['field'].factory}.*without a token.*GDS_TOKEN_FIELD"):
        gds.connect([site.factory for site in sites.values()], token=tokens["zoo"])


def test_no_token_travels_in_the_clear():
    with pytest.raises(NotAuthenticated, match="in the clear"):
        gds.connect({"far": "http://far.invalid/ogsa/services/ogsadai/x"}, tokens={"far": "secret"})


def test_names_must_differ_and_tokens_must_match_them(sites):
    zoo = sites["zoo"].factory
    with pytest.raises(BadMessage, match="Two factories are called 'zoo'"):
        gds.connect([zoo, f"{zoo}?wsdl"])
    with pytest.raises(BadMessage, match="token for 'zo'"):
        gds.connect([zoo], tokens={"zo": "secret"})


def test_a_site_with_a_private_ca_is_a_source(start_site, urls, tmp_path):
    tls = certificates(tmp_path)
    site = start_site(urls["zoo"], server={"tls_cert": tls.server, "tls_key": tls.server_key})
    with gds.connect({"z": site.factory}, ca=tls.ca) as session:
        assert list(session.query("select count(*) from z.frog")) == [(2,)]
    with pytest.raises(SourceFailed, match="certificate"):
        gds.connect({"z": site.factory})


def test_a_federation_joins_them_if_asked(sites, tokens, start_site):
    remotes = {name: {"url": site.url} for name, site in sites.items()}
    hub = start_site(resources={"hub": {"federates": {}}}, remotes=remotes)
    with gds.connect({name: it.factory for name, it in sites.items()}, via=hub.factory, tokens=tokens) as session:
        assert (session.handle.startswith(hub.factory), list(session.query(JOIN))) == (True, ROWS)


def test_the_commands_take_several_factories_and_a_file(sites, tokens, tmp_path):
    variables = {"GDS_TOKEN": tokens["zoo"], "GDS_TOKEN_F": tokens["field"]}
    factories = [sites["zoo"].factory, f"f={sites['field'].factory}"]
    (file := tmp_path / "mine.csv").write_text("id,seen\n2,2024-05-01\n")
    sql = "select name, hertz, seen from zoo.frog join f.call on id = frog join mine using (id) where hertz < ?"
    done = run("query", *factories, sql, "--param", 5, "--table", file, "--format", "csv", **variables)
    assert (done.stdout, done.stderr) == ("name,hertz,seen\nnewt,3,2024-05-01\n", "")
    assert [line for line in run("schema", *factories, **variables).stdout.splitlines() if line[:1].strip()] == [
        "zoo.frog",
        "f.call",
    ]


def test_sql_without_quotes_is_not_taken_for_factories(sites):
    done = run("query", sites["zoo"].factory, "select", "1")
    assert (done.returncode, "Is the SQL in quotes?" in done.stderr) == (2, True)
