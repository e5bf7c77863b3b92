"""A query's cost, on every database, without running it."""

import json
import subprocess
from pathlib import Path

import pytest

import gds
from gds.core.cancellation import Cancellation
from gds.errors import NotPermitted, SqlError, TimeLimitExceeded
from gds.resources.sql.statement import Statement
from tests.servers.process import GDS

DIGITS = " union all ".join(f"select {digit} as d" for digit in range(10))
SCRIPT = f"""
    create table t (id int primary key, word char(20));
    insert into t select a.d + 10 * b.d + 100 * c.d, 'word' from ({DIGITS}) a, ({DIGITS}) b, ({DIGITS}) c;
"""
MARIADB = ["mariadb", "mysql"]


def measured(publish, system, script="", **options):
    return publish(system, f"{SCRIPT} analyze {'table' * (system in MARIADB)} t; {script}", **options)


def test_it_gives_rows_bytes_and_the_plan_or_says_that_they_are_unknown(publish, system):
    session = measured(publish, system).session
    whole, part = session.estimate("select * from t; -- all"), session.estimate("select * from t where id < ?", [100])
    assert whole.plan != part.plan
    assert {"sqlite": "SCAN t", "postgresql": "Seq Scan on t"}.get(system, "table=t type=ALL") in whole.plan
    if system == "sqlite":
        assert (whole.rows, whole.bytes, "Rows and bytes are unknown" in whole.note) == (None, None, True)
        return
    assert (whole.rows, part.rows) == (1000, pytest.approx(100, abs=2))
    assert (whole.bytes, "Bytes are unknown" in whole.note) == ((None, True) if system in MARIADB else (25000, False))
    assert session.estimate("select * from t limit ?", [7]).rows == 7
    assert session.estimate("select * from t where 1 = 0").rows == 0
    assert session.estimate("select * from t a, t b, t c, t d, t e, t f, t g").rows == pytest.approx(1e21)
    for sql in ("select count(*) from t", "select distinct word from t", "select * from t limit 5 offset 999"):
        assert session.estimate(sql).rows == (None if system in MARIADB else 1)


def test_the_query_is_not_run(publish, system):
    session = measured(publish, system, query_seconds=30).session
    assert session.estimate("select sum(a.id + b.id + c.id + d.id) from t a, t b, t c, t d").plan


@pytest.mark.parametrize(
    "sql",
    [
        "analyze select * from t",
        "(analyze) select * from t",
        "analyze delete from t",
        "delete from t",
        "with w as (select 1) delete from t",
        "with w as (delete from t returning *) select * from w",
        "select 1); commit; begin read write; delete from t; commit; (select 1",
        "for connection 1",
        "pragma query_only = 0",
    ],
)
def test_nothing_but_a_query_is_explained_even_past_our_parser(make_database, open_url, system, sql):
    db = make_database(system, SCRIPT)
    resource = open_url(db.settings["write_url"])
    with pytest.raises(SqlError):
        resource.estimate(Statement((sql,)), [], Cancellation())
    assert db.rows("select count(*) from t") == [(1000,)]


def test_it_sees_the_transaction_which_can_then_go_on(publish, system):
    db = publish(system, SCRIPT)
    with db.session.transaction():
        db.session.update("delete from t where id > 0")
        assert db.session.estimate("select * from t").plan
        db.session.update("insert into t values (5, 'more')")
    assert db.rows("select id from t order by id") == [(0,), (5,)]


@pytest.mark.parametrize("system", ["postgresql"])
def test_what_planning_runs_cannot_write_and_meets_the_time_limit(publish, system):
    script = """
        create function wipe() returns int security definer language sql as 'delete from t returning 1';
        create function sneak() returns int immutable language plpgsql as 'begin return wipe(); end';
        create function slow() returns int immutable language plpgsql as 'begin perform pg_sleep(50); return 1; end';
    """
    db = publish(system, SCRIPT + script, query_seconds=2)
    with pytest.raises(SqlError, match="read-only"):
        db.session.estimate("select sneak()")
    assert db.rows("select count(*) from t") == [(1000,)]
    with pytest.raises(TimeLimitExceeded):
        db.session.estimate("select slow()")
    assert "ANALYZE on t" in (unmeasured := db.session.estimate("select * from t")).note
    assert (unmeasured.rows, unmeasured.bytes) == (None, None)


@pytest.mark.parametrize("system", ["postgresql", *MARIADB])
def test_it_tells_nothing_of_rows_that_the_login_may_not_read(make_database, start_site, system):
    db = make_database(system, f"{SCRIPT} create view few as select * from t where id < 5")
    name = db.settings["url"].rpartition("/")[2]
    db.direct(f"revoke select on {'t' if system == 'postgresql' else f'{name}.*'} from reader")
    db.direct("grant select on few to reader")
    with gds.connect(start_site(db.settings["url"]).factory) as session:
        with pytest.raises(SqlError, match="denied"):
            session.estimate("select * from t")
        found = [session.estimate("select * from few where word = 'word'")]
        if system == "postgresql":
            db.direct("grant select (id) on t to reader; analyze t")
            found.append(session.estimate("select * from few where word = 'word'"))
            db.direct("grant select on t to reader; alter table t enable row level security; analyze t")
            db.direct("create policy few on t using (id < 5)")
            found.append(session.estimate("select * from t where word = 'word'"))
    assert {(it.rows, it.bytes, it.plan, "may not read" in it.note) for it in found} == {(None, None, None, True)}


def test_it_needs_the_rights_of_a_query(start_site, sample):
    site = start_site(resources={"data": sample | {"free_sql": False}})
    with gds.connect(site.factory) as session, pytest.raises(NotPermitted):
        session.estimate("select 1")


def test_the_sample_and_the_command_run(site, session):
    (cost,) = session.perform((Path(__file__).parents[2] / "perform_docs/estimate/estimate.xml").read_text()).values()
    assert "chromFrag" in json.loads(cost)["plan"]
    command = [*GDS, "query", site.factory, "select * from chromFrag where id = ?", "--param", "1", "--estimate"]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()
    assert (lines[:2], lines[-1][:16]) == (["Rows   unknown", "Bytes  unknown"], "SEARCH chromFrag")
