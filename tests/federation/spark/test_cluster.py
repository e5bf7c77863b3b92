"""Queries on a real cluster with two executors. They are in one file so that they share it."""

import os
import re
import socket
import socketserver
import threading
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from types import SimpleNamespace

import pytest
import tomlkit

import gds
from gds.errors import LimitExceeded, ServiceUnreachable, SourceFailed, SqlError, ValueDoesNotFit
from tests import calls
from tests.federation import differential, tpch
from tests.federation.functions.services import Lab, spyne_server
from tests.federation.random_queries import Query
from tests.federation.spark import samples
from tests.servers.process import gds_serve
from tests.servers.programs import eventually, free_port
from tests.servers.spark import spark_cluster, spark_python
from tests.servers.web import running

pytestmark = [pytest.mark.slow, pytest.mark.timeout(400)]

SEEDS = range(3, 6)
CALLING = [
    "select twice(n) > 0 as n, s from (select count(*) as n, max(s) as s from maria.u where v > 'a')",
    # Its exact statement overflows, before any call is made.
    "select twice(m) > 2 as n, total from (select m, sum(big) as total from lite.u where big > 0 group by m)",
]
ODD = r"""
create table odd (id int, n numeric, d date, t time, a inet);
insert into odd values (1, 1e50 + 0.10, 'infinity', '24:00', '10.0.0.1'), (2, 'NaN', '0044-03-15 BC', null, null);
create table large (id int primary key); insert into large select generate_series(-100, 599999);
create view sleeping as select 1 as id from pg_sleep(100);
create view failing as select 1 / (3 - i) as id from generate_series(1, 5) i;
create view whole as select generate_series(1, 100000) as id;
create view breaking as select id + 0 / (80000 - id) as id from whole;
grant select on odd, large, whole, breaking, sleeping, failing to reader;
"""
LOOSE = "create table loose (id integer, v integer); insert into loose values (1, 7), (2, 'n/a'), (3, 2.5), (4, null)"


def is_an_executors(port, cluster):
    """Whether the connection from that port is held by a process that one of the cluster's executors started."""
    rows = map(str.split, Path("/proc/net/tcp").read_text().splitlines())
    sockets = {f"socket:[{it[9]}]" for it in rows if it[1] == f"0100007F:{port:04X}"}
    for folder in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            if os.getsid(int(folder.name)) == cluster.pid and sockets & set(map(os.readlink, folder.glob("fd/*"))):
                while "python" in (folder / "comm").read_text():
                    folder = Path("/proc", re.search(r"PPid:\s*(\d+)", (folder / "status").read_text())[1])
                return b"CoarseGrainedExecutorBackend" in (folder / "cmdline").read_bytes()
    return False


@contextmanager
def watching_relay(to_port, cluster):
    """Notes the start of each connection, and who makes each fetch. It cuts the next `cuts` long replies."""

    def forward(source, target, most=None, by_executor=None):
        with suppress(OSError):
            passed = 0
            while data := source.recv(65536):
                if not most and b"<rawResult" in data:
                    relay.fetches.append(by_executor)
                if most and (passed := passed + len(data)) > most and relay.cuts:
                    relay.cuts -= 1
                    break
                target.sendall(data)
            target.shutdown(socket.SHUT_RDWR)

    class Relay(socketserver.BaseRequestHandler):
        def handle(self):
            head = self.request.recv(65536, socket.MSG_PEEK).decode(errors="replace")
            relay.seen.append((head, by_executor := is_an_executors(self.client_address[1], cluster)))
            with socket.create_connection(("127.0.0.1", to_port)) as upstream:
                threading.Thread(target=forward, args=[self.request, upstream, None, by_executor], daemon=True).start()
                forward(upstream, self.request, 200_000)

    with running(relay := socketserver.ThreadingTCPServer(("127.0.0.1", 0), Relay)):
        relay.daemon_threads, relay.seen, relay.fetches, relay.cuts = True, [], [], 0
        relay.url = f"http://127.0.0.1:{relay.server_address[1]}"
        yield relay


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with spark_cluster(tmp_path_factory.mktemp("spark")) as started:
        yield started


@pytest.fixture(scope="module")
def world(cluster, tmp_path_factory, start_module_site, postgres, mariadb, make_sqlite):
    """One site federates the same sources on each engine. `pg` to `lite` hold TPC-H, and `lab` is behind a relay."""
    folder, port = tmp_path_factory.mktemp("federation"), free_port()
    with ExitStack() as stack:
        data = stack.enter_context(tpch.loaded(0.01, folder, postgres, mariadb))
        url = postgres.url(postgres.create_database(samples.TABLES + ODD))
        resources = {name: {"url": it} for name, it in data.urls.items()}
        resources["sound"] = {"url": url, "holds": {"halves.low": "whole", "halves.high": "whole"}}
        for name in ("broken", "cracked"):
            resources[name] = {"url": url, "holds": {"halves.low": "breaking", "doomed.only": "breaking"}}
        halves = {"fragments": {"low": "id < 90000", "high": "id >= 90000"}}
        public = start_module_site(
            resources=resources, tables={"halves": halves, "doomed": {"fragments": {"only": "id > 0"}}}
        )
        private = start_module_site(resources={"lab": {"url": url, "readers": ["partner"]}})
        relay = stack.enter_context(watching_relay(int(private.url.rpartition(":")[2]), cluster))
        service, token = stack.enter_context(spyne_server(Lab)), private.token_for("partner")
        sources = {name: public.factory_of(name) for name in data.urls}
        sources |= {"lab": f"{relay.url}/ogsa/services/ogsadai/lab", "world": public.registry}
        sources |= {"own": f"http://127.0.0.1:{port}/ogsa/services/ogsadai/own"}
        federation = f"""federates = {{ {", ".join(f'{name} = "{it}"' for name, it in sources.items())} }}
            functions = ["{service.wsdl}"]"""
        (folder / "site.toml").write_text(f"""
            server.port = {port}
            resources.own.url = "sqlite:///{make_sqlite(LOOSE)}"
            remotes.public.url = "{public.url}"
            remotes.service.url = "{service.url}"
            remotes.private = {{ url = "{relay.url}", token = "{token}" }}
            [resources.duck]
            {federation}
            [resources.spark]
            {federation}
            spark = "{cluster.url}"
            spark_ranges = true
            [resources.lost]
            {federation}
            spark = "sc://127.0.0.1:{free_port()}/;token=clusters-secret"
        """)
        server = stack.enter_context(gds_serve(folder / "site.toml", python=spark_python()))
        factory = f"http://127.0.0.1:{port}/ogsa/services/ogsadai/{{}}".format
        duck, spark = (stack.enter_context(gds.connect(factory(it))) for it in ("duck", "spark"))
        yield SimpleNamespace(**locals())


@pytest.fixture(autouse=True)
def _tidy(cluster):
    yield
    cluster.end_idle_pythons()


def rows(session, sql, parameters=()):
    return list(session.query(sql, parameters).rows())


def as_text(session, sql, parameters=()):
    """The columns with their types, and each one's values."""
    result = session.query(sql, parameters).as_text()
    batches = list(result.batches)
    return [
        (it, [value for batch in batches for value in batch[at].to_pylist()]) for at, it in enumerate(result.columns)
    ]


def unsigned(columns):
    return [(column, ["0" if it == "-0" else it for it in values]) for column, values in columns]


@pytest.mark.parametrize("number", range(1, 23))
def test_a_tpch_query_gives_what_one_database_would(number, world):
    """Averages and quotients are doubles on both engines, and are compared to 12 digits. All else is exact."""
    assert rows(world.spark, tpch.federated(number)) == world.data.expected(number)


@pytest.mark.parametrize(
    "sql",
    [
        f"select {', '.join(samples.listed(samples.EXPRESSIONS))} from t order by id",
        f"select {', '.join(samples.listed(samples.AGGREGATES))} from t group by id % 3 order by id % 3",
    ],
    ids=["expressions", "aggregates"],
)
def test_each_entry_of_the_list_gives_the_same_names_types_and_text_on_both_engines(world, sql):
    found, expected = (unsigned(as_text(it, f"with t as (from lab.t) {sql}")) for it in (world.spark, world.duck))
    assert [(it, other) for it, other in zip(found, expected, strict=True) if it != other] == []


def test_each_form_of_query_gives_the_same_rows_on_both_engines(world):
    queries = samples.listed(samples.QUERIES)
    parts = " union all ".join(f"select {at}, * from ({it})" for at, it in enumerate(queries))
    found, expected = (rows(it, f"with t as (from lab.t) {parts} order by all") for it in (world.spark, world.duck))
    assert len({it[0] for it in expected}) > len(queries) - 4
    assert found == expected


def test_letters_change_case_alike_and_parameters_stay_values(world):
    sql = "select upper(c), lower(c), trim(c), ? || c, n * ? from lab.letter where n > ? order by n"
    parameters = ["'${env:HOME}\\", 1.5, 0]
    assert rows(world.spark, sql, parameters) == rows(world.duck, sql, parameters)


def test_values_that_spark_cannot_hold_are_carried_as_their_sources_hold_them(world):
    sql = "select o.*, v from lab.odd o right join own.loose using (id) order by loose.id"
    found = as_text(world.spark, sql)
    assert found == as_text(world.duck, sql)
    assert [values[0] for _, values in found[1:4]] == [f"{10**50}.10", "infinity", "24:00:00"]


@pytest.mark.parametrize(
    ("sql", "error", "said"),
    [
        ("select year(d) + 1 from lab.odd", ValueDoesNotFit, "'d' of lab.odd holds the date '0044-03-15 BC'"),
        ("select id from lab.t where g = f", SqlError, "BIGINT that would be rounded"),
        ("select g * g from lab.t", SqlError, "Spark says: .*overflow"),
        ("select reflect('a', 'b') from lab.t", SqlError, r"may not use reflect\(\)"),
        ("select count(id) from lab.failing", SourceFailed, r"ogsadai/lab failed: .*division by zero"),
        ("select picky(id + 6) from lab.t", SourceFailed, r"picky\('13'\).*Unlucky"),
    ],
)
def test_a_failure_says_its_cause_and_no_more(world, sql, error, said):
    with pytest.raises(error, match=said) as raised:
        rows(world.spark, sql)
    assert not re.search(f"Traceback|org.apache|{world.token}", str(raised.value))


def test_executors_read_a_large_table_in_ranges_and_a_cut_fetch_neither_loses_nor_doubles_rows(world):
    world.relay.seen.clear()
    world.relay.fetches.clear()
    world.relay.cuts = 1
    sql = "select count(*), sum(id // 1) from lab.large"
    assert rows(world.spark, sql) == [(600_100, sum(range(-100, 600_000)))]
    # The site asks for the least and the greatest key. Then come two ranges, one of them twice.
    # Before the first row, it asks whether the table has changed.
    assert world.relay.fetches == [False, True, True, True, False]
    assert all(f"Bearer {world.token}" in head for head, _ in world.relay.seen)


def test_each_fragment_is_read_from_a_replica_that_does_not_break_off(world):
    assert rows(world.spark, "select count(*), count(distinct id) from world.halves") == [(100_000, 100_000)]
    with pytest.raises(SourceFailed, match="No replica of the fragment 'only'") as raised:
        rows(world.spark, "select max(id) from world.doomed")
    assert "ogsadai/broken" in str(raised.value) and "ogsadai/cracked" in str(raised.value)


def test_explain_shows_what_the_workers_fetched(world):
    steps = world.spark.query("explain select max(s) || count(*) from lab.t where id < 4").table().to_pylist()
    fetch, result = steps
    assert (fetch["table"], fetch["state"], fetch["rows"]) == ("lab.t", "completed", 1)
    assert "where" in fetch["sql"] and fetch["bytes"] > 0
    assert (result["source"], result["rows"]) == ("Spark", 1)


def test_random_queries_give_what_duckdb_gives_on_the_whole_tables(
    cluster, tmp_path, start_site, postgres, mariadb, mysql, make_sqlite
):
    with differential.oracle(start_site, postgres, mariadb, mysql, make_sqlite) as oracle, spyne_server(Lab) as service:
        oracle.local.execute("create macro twice(n) as n::bigint * 2")
        settings = {
            "server": {"port": (port := free_port())},
            "remotes": oracle.remotes | {"service": {"url": service.url}},
            "resources": {"all": {"federates": oracle.factories, "functions": [service.wsdl], "spark": cluster.url}},
        }
        (tmp_path / "site.toml").write_text(tomlkit.dumps(settings))
        factory = f"http://127.0.0.1:{port}/ogsa/services/ogsadai/all"
        with gds_serve(tmp_path / "site.toml", python=spark_python()), gds.connect(factory) as spark:
            for sql in CALLING:
                assert oracle.check(Query(sql), {"spark": spark})
            fetch, *_ = spark.query(f"explain {CALLING[0]}").table().to_pylist()
            assert fetch["rows"] == 1
            queries = [differential.query(source, seed) for seed in SEEDS for source in ("several", "fragments")]
            compared = [oracle.check(it, {"spark": spark}, differential.SPARK_REFUSALS) for it in queries]
            assert sum(compared) >= len(compared) / 2


def test_executors_make_each_call_once_after_joins_and_filters(world, cluster):
    world.service.calls.clear()
    callers = []
    # The server asks this of each connection that it accepts.
    world.service.verify_request = lambda _, caller: not callers.append(is_an_executors(caller[1], cluster))
    sql = """select twice(n % 3), case when n % 3 = 0 then twice(count(*) + 100) end from lab.letter
             join own.loose on n % 1000 = id and id < 4 where twice(id + 10) > 22 group by n % 3 order by 1"""
    try:
        assert rows(world.spark, sql) == [(0, 212), (2, None), (4, None)]
    finally:
        del world.service.verify_request
    assert sorted(world.service.calls) == [0, 1, 2, 11, 12, 13, 106]
    assert callers[-7:] == [True] * 7


def test_an_uploaded_table_is_sent_along_unless_it_is_large(world, tmp_path):
    (small := tmp_path / "small.csv").write_text("id,note\n2,two\n")
    (large := tmp_path / "large.csv").write_text("note\n" + f"{'x' * 999}\n" * 35_000)
    with gds.connect(world.factory("spark")) as session:
        session.load("small", small, create=True)
        session.load("large", large, create=True)
        assert rows(session, "select note, i from small join lab.t using (id)") == [("two", -7)]
        with pytest.raises(LimitExceeded, match="32 MB from uploaded tables"):
            rows(session, "select max(note) from large")


def test_destroying_the_session_stops_the_source(world, postgres):
    handle = calls.create(world.factory("spark"))
    calls.perform(handle, calls.query("select max(id) from lab.sleeping"), calls.stream())
    eventually(lambda: postgres.running("sleeping"), 90)
    calls.call(handle, "<o:destroy/>")
    eventually(lambda: not postgres.running("sleeping"), 15)


def test_a_cluster_that_is_down_is_reported_without_its_token(world):
    with gds.connect(world.factory("lost")) as session, pytest.raises(ServiceUnreachable, match="Spark") as raised:
        rows(session, "select 1")
    assert "clusters-secret" not in str(raised.value)


def test_no_log_of_the_cluster_shows_a_token(world, cluster):
    with pytest.raises(SourceFailed):
        rows(world.spark, "select max(id) from lab.failing")
    logs = [it.read_text() for it in (cluster.folder / "driver.log", *cluster.folder.glob("home/work/*/*/stderr"))]
    assert len(logs) == 3 and "gds-fault" in logs[0]
    assert not any(it in log for log in logs for it in (world.token, world.token.encode().hex()))
