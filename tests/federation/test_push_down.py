"""Seeded random queries give plain DuckDB's answers, on every kind of source and with push-down on and off."""

import pytest

import gds
from gds.errors import LimitExceeded, ValueDoesNotFit
from tests.federation import differential, random_queries

pytestmark = pytest.mark.slow

SEEDS = range(10)
_COMPUTING = [
    "select min(z) from {}",
    "select max(z) from {}",
    "select count(distinct z) from {}",
    "select count(*) from {} group by z",
    "select distinct z from {}",
    "select id from {} order by z limit 1",
    "select id from {} order by z desc limit 1",
    "select count(*) from {0} a join {0} b on a.z = b.z",
]


@pytest.fixture(scope="module")
def oracle(start_module_site, postgres, mariadb, mysql, make_sqlite):
    with differential.oracle(start_module_site, postgres, mariadb, mysql, make_sqlite) as oracle:
        yield oracle


@pytest.fixture(scope="module")
def over_another(start_module_site, federate, postgres, make_sqlite):
    exact = postgres.create_database(
        """create table t (id int, exact numeric, big bigint); grant select on t to reader;
           insert into t values (1, 1234567890.1234567891, 9007199254740993), (2, 0.1, 2)"""
    )
    loose = make_sqlite("create table t (id integer, loose integer); insert into t values (1, 2), (2, 2.5)")
    urls = {"pg": postgres.url(exact), "lite": f"sqlite:///{loose}"}
    inner = federate({name: start_module_site(url).factory for name, url in urls.items()})
    with gds.connect(federate({"f": inner.factory}).factory) as session:
        yield session


@pytest.mark.parametrize("source", differential.SOURCES)
def test_random_queries_give_what_duckdb_gives_on_the_whole_tables(oracle, source):
    compared = [oracle.check(differential.query(source, seed)) for seed in SEEDS]
    assert sum(compared) > len(SEEDS) / 2


@pytest.mark.parametrize("source", ["pg", "maria", "my", "lite", "fragments"])
def test_known_traps_give_what_duckdb_gives_on_the_whole_tables(oracle, source):
    for query in differential.traps(source):
        oracle.check(query, {"on": oracle.on})


@pytest.mark.parametrize("source", ["pg", "maria", "my", "kept"])
def test_timestamps_are_cut_short_as_duckdb_cuts_them(oracle, source):
    for key in ("ts::date", "date_trunc('minute', ts)", "date_trunc('hour', ts)", "date_trunc('quarter', ts)"):
        sql = (
            f"select {key} as k, count(*) from {next(iter(differential.SOURCES[source]))} where year(ts) > 0 group by 1"
        )
        assert oracle.check(random_queries.Query(sql))


@pytest.mark.parametrize("table", ["kept.result", "f.pg.u"])
def test_a_join_key_that_ends_in_a_blank_is_not_refused_as_a_misspelt_constant(oracle, table):
    sql = f"select t.id, u.id from lite.t t join {table} u on t.s = u.c where t.s in ('a', 'a ')"
    assert oracle.check(random_queries.Query(sql))


@pytest.mark.parametrize("table", ["kept.result", "f.pg.u", 'files."u.parquet"'])
@pytest.mark.parametrize(
    "sql",
    [
        "select distinct s, x, c from {0}",
        "select x, c from {0} where v not like 'a!%' escape '!'",
        "select a.x, a.c from {0} a join {0} b on a.m = b.id order by a.id limit 3",
    ],
)
def test_a_source_that_runs_duckdb_changes_no_type(oracle, table, sql):
    assert oracle.check(random_queries.Query(sql.format(table)))


@pytest.mark.parametrize("table", ["pg.unfit", "maria.unfit", "lite.unfit"])
def test_a_value_that_duckdb_cannot_hold_is_counted_but_never_computed_with(oracle, table):
    assert list(oracle.on.query(f"select count(*), count(z) from {table}")) == [(4, 3)]
    for sql in _COMPUTING:
        with pytest.raises(ValueDoesNotFit):
            pytest.fail(f"{sql.format(table)} gives {list(oracle.on.query(sql.format(table)))}")


@pytest.mark.parametrize("table", random_queries.TABLES)
def test_text_compares_by_its_characters_wherever_it_is_kept(oracle, table):
    on = oracle.on
    texts = [it for (it,) in on.query(f"select s from {table}").rows() if it is not None]
    assert {"a", "A", "a "} <= set(texts)
    sql = f"select s from {table} where s <> 'a' and s in ('a', 'A', 'a ')"
    assert sorted(it for (it,) in on.query(sql).rows()) == sorted(it for it in texts if it in ("A", "a "))


@pytest.mark.parametrize(
    ("condition", "ids"),
    [("exact = 1234567890.1234567891", [1]), ("big > 2.5", [1]), ("loose > 2.2 and loose < 2.7", [2])],
)
def test_a_federation_as_a_source_is_sent_exact_numbers(over_another, condition, ids):
    sql = f"select id from f.pg.t join f.lite.t using (id) where {condition}"
    assert [it for (it,) in over_another.query(sql).rows()] == ids


@pytest.mark.parametrize("source", ["maria", "my"])
def test_mariadb_and_mysql_give_estimates_in_place_of_counts(oracle, source):
    def steps(sql):
        return oracle.on.query(f"explain {sql}").table().to_pylist()

    ((rows,),) = oracle.on.query(f"select count(*) from {source}.u")
    planned, _ = steps(f"plan select upper(s) from {source}.u")
    assert rows / 2 <= planned["estimate"] <= rows * 2
    joined = steps(
        f"select a.v, b.s from {source}.u a join lite.t b on a.id = b.n where a.d > '2000-01-01' and a.s > ''"
    )
    asked = [it for it in joined if it["table"] == f"{source}.u"]
    assert [it["step"] for it in asked] == ["estimate", "fetch"] and 0 < asked[0]["estimate"] <= rows * 2


def test_a_folder_sends_partial_sums_of_its_integers(oracle):
    sql = 'select t.s, sum(u.big) from files."u.parquet" u join lite.t t on u.m = t.id group by 1'
    assert oracle.check(random_queries.Query(sql))
    steps = oracle.on.query(f"explain {sql}").table().to_pylist()
    assert [it["rows"] <= 4 for it in steps if it["step"] == "fetch" and "parquet" in it["table"]] == [True]


def test_rows_are_counted_past_a_correlated_subquery_without_the_other_columns(oracle):
    sql = "select count(*) from pg.t where (select count(*) from lite.t i where t.id > 3) = 0"
    assert list(oracle.on.query(sql).rows()) == [(4,)]


def test_the_sites_limit_on_tables_is_applied(start_module_site, federate):
    site = federate({"s": start_module_site().factory}, federated_scans=1)
    with gds.connect(site.factory) as session, pytest.raises(LimitExceeded, match="federated_scans"):
        list(session.query("select 1 from s.a, s.b").rows())
