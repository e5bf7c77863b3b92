"""`gds.connect` and the commands, given several factories."""

import os
import signal
import subprocess
import sys

import pytest
import requests
from click.testing import CliRunner

import gds
from gds.cli.main import app
from gds.errors import AddressRefused, BadMessage, NotAuthenticated, NotPermitted, SourceFailed
from tests import calls
from tests.federation.functions.services import rpc_wsdl
from tests.servers.certificates import certificates
from tests.servers.process import GDS

pytestmark = pytest.mark.slow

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


@pytest.fixture(scope="module")
def hub(start_module_site, sites):
    remotes = {name: {"url": site.url} for name, site in sites.items()}
    return start_module_site(resources={"hub": {"federates": {}}}, remotes=remotes)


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
    assert [it for site in sites.values() for it in site.site.container.held_instances() if it.noun == "session"] == []


def test_the_token_goes_only_to_the_site_of_the_first_factory(sites, tokens):
    with pytest.raises(NotPermitted, match=f"(?s){sites['field'].factory}.*without a token.*GDS_TOKEN_FIELD"):
        gds.connect([site.factory for site in sites.values()], token=tokens["zoo"])


def test_a_wrong_token_names_its_variable(sites):
    with pytest.raises(NotPermitted, match=r"(?s)not one of this site's.*GDS_TOKEN_ZOO"):
        gds.connect([sites["zoo"].factory], tokens={"zoo": "wrong"})


def test_no_token_travels_in_the_clear(sites, tokens, hub, web, monkeypatch):
    far, zoo = "http://far.invalid/ogsa/services/ogsadai/x", {"zoo": sites["zoo"].factory}
    for via in (None, hub.factory):
        with pytest.raises(NotAuthenticated, match="in the clear"):
            gds.connect({"far": far}, tokens={"far": "secret"}, via=via)
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("http_proxy", web.url)
    with gds.connect(zoo, tokens={"zoo": tokens["zoo"]}, via=hub.factory) as session:
        session.handle = far
        with pytest.raises(NotAuthenticated, match="in the clear"):
            session.import_schema(zoo, tokens=tokens)
    assert web.seen == []


def test_python_ends_and_leaves_nothing_though_a_session_is_open_in_mid_query(sites, tokens, tmp_path):
    script = f"""
import gds
session = gds.connect([{sites["zoo"].factory!r}], token={tokens["zoo"]!r})
rows = iter(session.query("select id from frog, range(1000000000)"))
next(rows)
"""
    environment = os.environ | {"TMPDIR": str(tmp_path)}
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, env=environment, timeout=60)
    assert (done.returncode, done.stderr, list(tmp_path.iterdir())) == (0, b"", [])
    assert [it for it in sites["zoo"].site.container.held_instances() if it.noun == "session"] == []


def test_a_closed_terminal_leaves_no_rows_on_disk(sites, tokens, tmp_path):
    command = [*GDS, "query", f"z={sites['zoo'].factory}", "select id from frog, range(1000000000)", "--format", "csv"]
    environment = os.environ | {"TMPDIR": str(tmp_path), "GDS_TOKEN": tokens["zoo"]}
    with subprocess.Popen(
        command,
        stdout=subprocess.PIPE,
        env=environment,
        preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_DFL),
    ) as process:
        assert process.stdout.readline() == b"id\n"
        process.send_signal(signal.SIGHUP)
        process.communicate(timeout=60)
    assert (process.returncode, list(tmp_path.iterdir())) == (129, [])


def test_this_machine_contacts_only_the_sites_that_were_named(sites, tokens, web):
    wsdl = web.publish("/old.wsdl", rpc_wsdl(sites["field"].url))
    with gds.connect(sites["zoo"].factory, token=tokens["zoo"], functions=[wsdl]) as session:
        name = session.service_data("functions")[0][0].get("operation")
        with pytest.raises(AddressRefused, match="Name one at that site too"):
            list(session.query(f"select {name}(1)"))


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


def test_a_federation_joins_them_if_asked(sites, tokens, hub):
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


def test_a_file_joins_a_published_federation_under_its_own_names(sites, tokens, start_site, tmp_path):
    zoo = sites["zoo"]
    remotes = {"zoo": {"url": zoo.factory, "token": tokens["zoo"]}}
    site = start_site(resources={"all": {"federates": {"z": zoo.factory}}}, remotes=remotes)
    (file := tmp_path / "mine.csv").write_text("id\n2\n")
    sql = "select name from z.frog join mine using (id)"
    done = CliRunner().invoke(app, ["query", "--via", site.factory, "--table", str(file), sql, "--format", "csv"])
    assert done.stdout == "name\nnewt\n"


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (["select", "1"], "Is the SQL in quotes?"),
        (["select 1", "--tabel", "mine.csv"], "no option --tabel"),
        (["select 1", "--estimat"], "no option --estimat"),
        (["b=https://b.invalid/ogsa/services/ogsadai/b"], "SQL is missing"),
    ],
)
def test_a_wrong_word_is_not_taken_for_a_factory_or_the_sql(sites, words, said):
    done = CliRunner().invoke(app, ["query", sites["zoo"].factory, *words])
    assert (done.exit_code, said in done.stderr) == (2, True)


def test_a_wrong_address_is_told_what_it_should_be(sites, tokens):
    zoo = sites["zoo"]
    with pytest.raises(BadMessage, match="is not a factory's address"):
        gds.connect([zoo.url])
    with pytest.raises(BadMessage, match="not the address of a WSDL"):
        gds.connect(zoo.factory, functions=["blast.wsdl"])
    with pytest.raises(BadMessage, match="is no federation"):
        gds.connect([zoo.factory], via=zoo.factory, token=tokens["zoo"])
