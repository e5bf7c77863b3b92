"""A federation's session: its schema, its imports and its evaluations."""

from contextlib import ExitStack, closing
from http.client import HTTPConnection
from urllib.parse import urlsplit

import pytest
import requests
import zeep
from lxml import etree

import gds
from gds.errors import NotPermitted, ServerRestarted, SourceFailed, SqlError
from tests import calls
from tests.audit import records
from tests.federation.serving import COUNT, FROGS, imports, lines, part, remotes, sessions_on, source, tables
from tests.servers.programs import eventually, free_port

LAB = """
    create schema lab; create schema "Lab";
    create table lab.sample (id int primary key); insert into lab.sample values (1);
    create table "Lab".sample (id int); insert into "Lab".sample values (2);
    create table public.reading (sample int references lab.sample); insert into reading values (1), (1);
    create view lab.slow as select 1 as n from pg_sleep(60);
    grant usage on schema lab, "Lab" to reader; grant select on all tables in schema lab, "Lab", public to reader;
    do $$ begin execute format('alter database %I set search_path = lab', current_database()); end $$;
"""


@pytest.fixture(scope="module")
def far(start_module_site, make_sqlite, postgres, tmp_path_factory):
    frogs = {"url": f"sqlite:///{make_sqlite(FROGS)}", "keywords": ["wet"]}
    return start_module_site(
        resources={
            "data": frogs,
            "lab": {"url": postgres.url(postgres.create_database(LAB)), "keywords": ["wet"]},
            "papers": {"url": f"xml:{tmp_path_factory.mktemp('papers')}", "keywords": ["wet"]},
            "fixed": frogs | {"free_sql": False, "keywords": []},
        }
    )


@pytest.fixture(scope="module")
def near(start_module_site, far):
    down = f"http://127.0.0.1:{free_port()}"
    sources = {"zoo": far.factory, "lab": far.factory_of("lab")}
    return start_module_site(
        resources={
            "all": {"federates": sources},
            "empty": {"federates": {}},
            "shaky": {"federates": {"zoo": far.factory, "gone": f"{down}/ogsa/services/ogsadai/gone"}},
            "fixed": {"federates": sources, "free_sql": False},
        },
        remotes=remotes(far) | {"down": {"url": down}},
        federated_sources=3,
    )


@pytest.fixture
def session(near):
    with gds.connect(near.factory) as session:
        yield session


@pytest.fixture
def empty(near):
    with gds.connect(near.factory_of("empty")) as session:
        yield session


def test_the_merged_schema_has_keys_and_drops_only_the_default_schema(session, near):
    by_name = {(it.schema, it.name): it for it in session.schema()}
    assert sorted(tables(session)) == [
        *("lab.Lab.sample", "lab.public.reading", "lab.sample", "lab.slow", "zoo.frog", "zoo.pond")
    ]
    assert by_name["zoo", "frog"].primary_key == ("id",)
    assert [(it.schema, it.table) for it in by_name["zoo", "frog"].foreign_keys] == [("zoo", "pond")]
    assert [(it.schema, it.table) for it in by_name["lab.public", "reading"].foreign_keys] == [("lab", "sample")]
    (of_factory,) = calls.service_data(near.factory, "databaseSchema")
    assert len(of_factory) == len(by_name)
    for value in (of_factory, *session.service_data("federationMember")):
        calls.our_schemas().assertValid(value)


@pytest.mark.parametrize(
    ("table", "value"),
    [("lab.sample", "1"), ("LAB.lab.Sample", None), ('lab."Lab".sample', "2"), ('"lab.Lab".sample', "2")],
)
def test_a_table_is_found_under_each_of_its_names(session, table, value):
    if value:
        assert lines(session, f"select id from {table}") == [value]
    else:
        with pytest.raises(SqlError, match="exact case"):
            lines(session, f"select id from {table}")


def test_mariadb_has_a_default_schema(start_site, mariadb):
    database = mariadb.create_database("create table t (n int); insert into t values (4)")
    far = start_site(mariadb.url(database))
    near = start_site(resources={"all": {"federates": {"m": far.factory}}}, remotes=remotes(far))
    with gds.connect(near.factory) as session:
        assert (tables(session), lines(session, "select n from m.t")) == (["m.t"], ["4"])


def test_a_schema_of_2000_tables_is_read_from_another_site(start_site, make_sqlite):
    columns = ", ".join(f"column_number_{n} integer" for n in range(10))
    script = "".join(f"create table t{n} ({columns});" for n in range(2000))
    far = start_site(f"sqlite:///{make_sqlite(f'begin; {script} commit;')}")
    near = start_site(resources={"all": {"federates": {"big": far.factory}}}, remotes=remotes(far))
    with gds.connect(near.factory) as session:
        assert lines(session, "select count(*) from big.t1999") == ["0"]


def test_a_stub_imports_queries_and_watches(near, far):
    with requests.Session() as http:

        def stub(address):
            client = zeep.Client(f"{address}?wsdl", transport=zeep.Transport(session=http))
            assert [len(service.ports) for service in client.wsdl.services.values()] == [1]
            return client.service

        def data(service, name):
            query = f'<queryByServiceDataNames xmlns="{calls.OGSI}"><name>{name}</name></queryByServiceDataNames>'
            return list(service.findServiceData({"_value_1": etree.fromstring(query)}))

        session = stub(stub(near.factory_of("empty")).createService().locator.handle[0])
        (imported,) = session.importSchema(source=[{"name": "zoo", "factory": far.factory}])
        assert (imported.name, imported.kind, imported.address) == ("zoo", "source", far.factory)
        reply = session.perform(etree.fromstring(calls.document(calls.query(COUNT))))
        assert calls.payload(reply, "rows") == b"n\n3\n"
        (evaluation,) = data(session, "evaluation")
        assert data(stub(evaluation.text), "evaluationState")[0].text == "completed"
        session.destroy()


def test_a_search_imports_each_relational_match_under_its_own_name(empty, far):
    assert sorted(imports(empty, part("search", registry=far.url, words="wet"))) == ["data", "lab"]
    assert lines(empty, "select name from data.frog join lab.sample using (id)") == ["Ann"]


def test_imports_belong_to_one_session(empty, near, far):
    imports(empty, source("zoo", far.factory))
    with gds.connect(near.factory_of("empty")) as other:
        assert (tables(empty), tables(other)) == (["zoo.frog", "zoo.pond"], [])


@pytest.mark.parametrize(
    ("wrong", "code", "words"),
    [
        (lambda far: source("p", far.factory_of("papers")), "source-failed", "not the factory of a relational"),
        (lambda far: source("r", far.registry), "source-failed", "not the factory of a relational"),
        (lambda far: source("f", far.factory_of("fixed")), "not-permitted", "free_sql is off"),
        (lambda far: source("n", far.factory_of("none")), "source-failed", "There is no service"),
        (lambda far: source("u", f"http://127.0.0.1:{free_port()}/x"), "address-refused", "not under any"),
        (lambda far: source("u", far.factory.replace("//", "//me:hush@")), "bad-message", "no user name"),
        (lambda far: source("t", far.factory, token="hush hush"), "bad-message", "one word"),
        (lambda far: source("ZOO", far.factory), "bad-message", "Two imports are called"),
        (lambda far: source("a b", far.factory), "bad-message", "cannot name a source"),
        (lambda far: part("source", name="x"), "bad-message", "needs the attribute 'factory'"),
        (lambda far: part("sorce"), "bad-message", "Did you mean 'source'"),
        (lambda far: part("search", registry=far.url, words="toad"), "not-found", "no relational database"),
        (lambda far: source("a", far.factory) + part("search", registry=far.url, words="wet"), "limit-exceeded", "3"),
    ],
)
def test_an_import_with_a_wrong_part_imports_nothing(empty, far, wrong, code, words):
    with pytest.raises(calls.Fault, match=words) as raised:
        imports(empty, source("zoo", far.factory), wrong(far))
    assert raised.value.code == code
    assert "hush" not in str(raised.value)
    assert empty.service_data("federationMember") == []


def test_an_import_replaces_neither_the_owners_sources_nor_published_requests(session, near, far):
    with pytest.raises(calls.Fault, match="owner has listed 'Zoo'"):
        imports(session, source("Zoo", far.factory))
    with gds.connect(near.factory_of("fixed")) as fixed, pytest.raises(calls.Fault, match="only the requests"):
        imports(fixed, source("more", far.factory))


def test_the_audit_record_has_imports_without_tokens_and_the_sources_read(empty, near, far):
    imports(empty, source("zoo", far.factory, token="hush"))
    records.has(record := records.last(near), operation="importSchema", outcome="completed")
    document = str(records.document_of(near, record))
    assert far.factory in document
    assert "hush" not in document
    lines(empty, COUNT)
    (read,) = (it for it in records.last(near)["parts"] if it["kind"] == "input")
    records.has(read, name="zoo.frog", place=far.factory, rows=1, whole=True)


def test_a_source_that_is_down_fails_only_what_needs_it(near):
    with gds.connect(near.factory_of("shaky")) as session:
        assert lines(session, COUNT) == ["3"]
        for needs_it in (session.schema, lambda: lines(session, "select * from gone.t")):
            with pytest.raises(SourceFailed, match="ogsadai/gone failed"):
                needs_it()


def test_the_registry_and_the_wsdl_show_no_table(near):
    assert {it.tables for it in gds.find(near.url)} == {()}
    assert len(gds.find(near.url, port_type="GridDistributedQueryServiceFactory")) == 4
    assert "frog" not in requests.get(f"{near.factory}?wsdl").text


def test_a_detached_request_keeps_its_result_and_no_session(near, far):
    eventually(lambda: not sessions_on(far))
    kept = gds.detach(near.factory, "select name from zoo.frog order by 1")
    kept.wait()
    with gds.connect(kept.handle) as session:
        assert lines(session, "select max(name) from result") == ["Cy"]
        with pytest.raises(NotPermitted):
            session.update("delete from result")
    with gds.connect(near.factory_of("empty")) as session:
        imports(session, source("earlier", kept.handle))
        assert lines(session, "select min(name) from earlier.result") == ["Ann"]
    assert not sessions_on(far)


def test_federations_nest_and_a_circle_fails_at_once(start_site, far):
    ports = [free_port(), free_port()]
    urls = [f"http://127.0.0.1:{port}" for port in ports]
    one, two = (f"{url}/ogsa/services/ogsadai/" for url in urls)
    known = remotes(far) | {f"peer{n}": {"url": url} for n, url in enumerate(urls)}
    resources = {
        "inner": {"federates": {"lab": far.factory_of("lab")}},
        "all": {"federates": {"me": f"{one}all", "other": f"{two}all", "sound": f"{one}inner"}},
        "ring": {"federates": {"other": f"{two}all"}},
    }
    start_site(resources=resources, remotes=known, server={"port": ports[0]}, queue_seconds=1)
    start_site(resources={"all": {"federates": {"back": f"{one}ring"}}}, remotes=known, server={"port": ports[1]})
    with gds.connect(f"{one}all") as session:
        assert lines(session, 'select count(*) from sound."lab.public".reading, sound.lab.sample') == ["2"]
        for name in ("me", "other"):
            with pytest.raises(SourceFailed, match="is among its own sources"):
                lines(session, f"select * from {name}.t")


def test_a_restart_visibly_loses_imports_and_uploads(start_site, far, tmp_path):
    (tmp_path / "mine.csv").write_text("id\n1\n")
    same = {"resources": {"all": {"federates": {}}}, "remotes": remotes(far), "server": {"port": free_port()}}
    site = start_site(**same, folder=tmp_path)
    with gds.connect(site.factory) as session:
        imports(session, source("zoo", far.factory, token="hush"))
        session.load("mine", tmp_path / "mine.csv", create=True)
        assert lines(session, COUNT) == ["3"]
        site.stop()
        assert not sessions_on(far)
        assert not any(b"hush" in it.read_bytes() for it in (tmp_path / "state").rglob("*") if it.is_file())
        start_site(**same, folder=tmp_path)
        assert [it.get("lost") for it in session.service_data("federationMember")] == ["true", "true"]
        for lost in (session.schema, lambda: lines(session, COUNT), lambda: lines(session, "select * from mine")):
            with pytest.raises(ServerRestarted, match="The session lost"):
                lost()
        imports(session, source("zoo", far.factory))
        session.load("mine", tmp_path / "mine.csv", create=True)
        assert tables(session) == ["zoo.frog", "zoo.pond", "mine"]


def test_an_evaluation_shows_its_fetches_and_then_ends(session, far):
    lines(session, "select median(id) from zoo.frog")
    (handle,) = (it.text for it in session.service_data("evaluation"))
    assert handle.startswith(f"{session.handle}/")
    values = calls.service_data(handle, "engine", "evaluationState", "fetch", "rowsSoFar")
    for value in values:
        calls.our_schemas().assertValid(value)
    engine, state, fetch, _ = values
    assert (engine.text, state.text, fetch.get("source"), fetch.get("rows")) == (
        "DuckDB",
        "completed",
        far.factory,
        "3",
    )
    assert '"frog"' in fetch.text
    eventually(lambda: not session.service_data("evaluation"), 3)
    with pytest.raises(calls.Fault, match="evaluation has ended"):
        calls.service_data(handle, "engine")


@pytest.mark.parametrize("is_local", [False, True])
@pytest.mark.parametrize("how", ["hang up", "terminate", "destroy", "expire", "destroy the evaluation"])
def test_cancellation_reaches_the_database(near, far, own, postgres, how, is_local):
    handle, slow = calls.create(own.factory if is_local else near.factory), calls.query("select * from lab.slow")
    with ExitStack() as stack:
        if how == "hang up":
            wire = stack.enter_context(closing(HTTPConnection(urlsplit(handle).netloc)))
            wire.request("POST", urlsplit(handle).path, calls.perform_message(slow), calls.HEADERS)
        else:
            calls.perform(handle, slow, calls.stream())
        eventually(lambda: postgres.running('"slow"'))
        if how == "terminate":
            calls.perform(handle, "<terminate/>")
        elif how == "destroy":
            calls.call(handle, "<o:destroy/>")
        elif how == "expire":
            past = "<o:terminationTime>2000-01-01T00:00:00Z</o:terminationTime>"
            calls.call(handle, f"<o:requestTerminationBefore>{past}</o:requestTerminationBefore>")
        elif how == "destroy the evaluation":
            (evaluation,) = calls.service_data(handle, "evaluation")
            assert calls.service_data(evaluation.text, "evaluationState")[0].text == "running"
            calls.call(evaluation.text, "<o:destroy/>")
    eventually(lambda: not postgres.running('"slow"'), 2)
    if how not in ("destroy", "expire"):
        eventually(lambda: calls.status(handle) == "TERMINATED")
        calls.call(handle, "<o:destroy/>")


@pytest.fixture(scope="module")
def own(start_module_site, postgres):
    """A site that federates a database of its own, and has no remote."""
    port = free_port()
    federation = {"federates": {"lab": f"http://127.0.0.1:{port}/ogsa/services/ogsadai/lab"}}
    resources = {"all": federation, "lab": {"url": postgres.url(postgres.create_database(LAB))}}
    return start_module_site(resources=resources, server={"port": port})
