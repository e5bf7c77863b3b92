"""Seeded random queries give the same answers with push-down on and off, over all three databases."""

import duckdb
import pytest

import gds
from gds.errors import LimitExceeded
from tests.federation import random_queries

pytestmark = pytest.mark.slow

SEEDS = range(1000, 1030)


@pytest.fixture(scope="module")
def sessions(start_module_site, postgres, mariadb, make_sqlite):
    at_postgres = postgres.create_database(f"{random_queries.script('pg.t')}; grant select on t to reader")
    urls = {
        "pg": postgres.url(at_postgres),
        "maria": mariadb.url(mariadb.create_database(random_queries.script("maria.t"))),
        "lite": f"sqlite:///{make_sqlite(random_queries.script('lite.t'))}",
    }
    sources = {name: start_module_site(url) for name, url in urls.items()}
    factories = {name: it.factory for name, it in sources.items()}
    site = start_module_site(
        resources={"on": {"federates": factories}, "off": {"federates": factories, "push_down": False}},
        remotes={name: {"url": it.url} for name, it in sources.items()},
    )
    with gds.connect(site.factory_of("on")) as on, gds.connect(site.factory_of("off")) as off:
        yield on, off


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


def _is_valid(sql):
    """DuckDB lacks some of what the generator writes, such as an outer join on a subquery's outer column."""
    with duckdb.connect() as local:
        for table in random_queries.TABLES:
            local.execute(f"create schema {table.split('.')[0]}; {random_queries.script(table, table)}")
        try:
            return bool(local.execute(sql).fetchall())
        except duckdb.Error:
            return False


@pytest.mark.parametrize("seed", SEEDS)
def test_push_down_changes_no_answer(sessions, seed):
    queries = (random_queries.query(f"{seed}.{attempt}", dated=("pg.t", "maria.t")) for attempt in range(100))
    sql = next(filter(_is_valid, queries))
    on, off = (list(it.query(sql).rows()) for it in sessions)
    assert _bag(on) == _bag(off), sql


@pytest.mark.parametrize("table", random_queries.TABLES)
def test_text_compares_by_its_characters_wherever_it_is_kept(sessions, table):
    on, _ = sessions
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


def _bag(rows):
    """SQLite's types follow the values that are fetched, so 1 may come as 1.0."""
    return sorted(rows, key=lambda row: [(it is None, it) for it in row])


def test_rows_are_counted_past_a_correlated_subquery_without_the_other_columns(sessions):
    sql = "select count(*) from pg.t where (select count(*) from lite.t i where t.id > 3) = 0"
    assert list(sessions[0].query(sql).rows()) == [(4,)]


def test_the_sites_limit_on_tables_is_applied(start_module_site, federate):
    site = federate({"s": start_module_site().factory}, federated_scans=1)
    with gds.connect(site.factory) as session, pytest.raises(LimitExceeded, match="federated_scans"):
        list(session.query("select 1 from s.a, s.b").rows())
