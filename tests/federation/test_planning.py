"""What a plan asks of the sources, and that its answer is the query's own."""

import time
from decimal import Decimal
from types import SimpleNamespace

import duckdb
import pytest

from gds.errors import LimitExceeded, SqlError
from gds.resources.relational import Untyped
from gds.services.federation.planning.conditions import parse_condition
from gds.services.federation.predicates import ALWAYS
from tests.federation import random_queries, random_tables
from tests.federation.rehearsal import Rehearsal

SEEDS = 200
F = [SimpleNamespace(name="f")]
TABLES = """
    create schema a; create schema b;
    create table a.p as from (values (1, 10, 'x'), (2, 20, 'y'), (3, null, null)) v(id, k, name);
    create table b.q as from (values (1, 10, date '2020-01-01'), (5, 20, null), (6, 30, null)) v(qid, k, day);
    create table b.p as from (values (1, 'u'), (7, 'v')) v(id, other);
    create table a."Odd ""na.me"" 5%?" as from (values (1, 2, 3)) v("select", "a b", "Ünï.?");
    create macro f(x) as x + 1;
    create table a."order" as from (values (1, 2)) v("from", gds_shadow_0);
"""


@pytest.fixture(scope="module")
def stage():
    with duckdb.connect(config={"threads": 1, "delim_join_as_cte": False}) as local:
        local.execute(TABLES)
        for table in random_queries.TABLES:
            local.execute(f"create schema {table.split('.')[0]}; {random_tables.script(table, table)}")
        yield Rehearsal(local)


def checked(stage, sql):
    plan = stage.plan(sql, functions=F)
    assert stage.run(plan) == stage.directly(sql), plan.sql
    return plan


@pytest.mark.parametrize(
    ("sql", "tables"),
    [
        ("with p as (select id from a.p) select * from p, b.p o", "a.p b.p"),
        ("with x as (from a.p) select * from (with x as (from x, b.q) from x) i, x", "a.p b.q"),
        (
            "with recursive r(n) as (select id from a.p union select qid from r, b.q where qid = n + 4) from r",
            "a.p b.q",
        ),
        ("select * from a.p, lateral (select qid from b.q where q.k = p.k) l, unnest([id]) u(v)", "a.p b.q"),
        ("select (select max(qid) from b.q) m from a.p order by (select min(id) from b.p)", "b.q a.p b.p"),
        ("select id from a.p union select qid from b.q except (select id from b.p order by 1 limit 1)", "a.p b.q b.p"),
        ("values ((select max(id) from a.p))", "a.p"),
        ("table a.p union all table a.p order by 1", "a.p a.p"),
        ("select a.p.id, A.P.name, q.* from a.p join b.q on a.p.k = q.k", "a.p b.q"),
        ("select a.p.name, b.p.other from a.p join b.p on a.p.id = b.p.id", "a.p b.p"),
        ("select * from a.p join b.p using (id)", "a.p b.p"),
        ("select name, other from a.p natural full join b.p where id > 1", "a.p b.p"),
        ("select p.name from a.p where exists (from b.p where p.id = a.p.id)", "a.p b.p"),
        ('select \'日本語😀\' as "é", /* ü\r\n */ id -- a.p\r\nfrom"a"."p"where id > 1', "a.p"),
        ("select * from (a.p join b.q using (k)) j", "a.p b.q"),
        ("select * from a.p left join (b.q join b.p o on qid = o.id) on p.k = q.k where o.id = 1", "a.p b.q b.p"),
        ("select x.id from x: a.p", "a.p"),
        ('select "from", gds_shadow_0 from a."order" order by 1', "a.order"),
        ("select a.order.from from a.order", "a.order"),
        ('select "select", "a b", "Ünï.?" from a."Odd ""na.me"" 5%?" where "Ünï.?" = 3', 'a.Odd "na.me" 5%?'),
        ("select * from a.p pivot (sum(id) for name in ('x', 'y'))", "a.p"),
        ("select 1", ""),
    ],
)
def test_every_occurrence_of_a_table_becomes_a_scan(stage, sql, tables):
    assert " ".join(".".join(it.relation.path) for it in checked(stage, sql).scans) == tables


@pytest.mark.parametrize(
    ("sql", "computed", "shadows"),
    [
        ("select count(*) from a.p", "", ""),
        ("select name, id + 1 from a.p where k > 1", "id k", "name"),
        ("select * from a.p order by 2", "k", "id k name"),
        ("select * exclude (k), k as z, from a.p order by z", "k", "id k name"),
        ("select p.*, id from a.p join b.q using (k)", "k", "id k name"),
        ("select name as id, k from a.p order by id", "id name", "k name"),
        ("select id as z, z + 1 from a.p", "id", "id"),
        ("select id, name from a.p order by all", "id name", "id name"),
        ("select name, count(*) from a.p group by 1", "name", "name"),
        ("select name from a.p group by rollup (name)", "name", ""),
        ("select distinct name from a.p", "name", ""),
        ("select id from a.p union select 1", "id", ""),
        ("select name, id is distinct from 1 from a.p", "id", "name"),
        ("select id from (select * from a.p) where k = 10", "id k", ""),
        ("select z from (select * from a.p) t(y, z)", "k", ""),
        ("select id_1 from (select * from a.p, b.p o)", "", ""),
        ("select 1 from b.q where exists (select * from a.p where p.k = q.k)", "k", ""),
        ("select name.upper() from a.p", "name", ""),
        ("select id, p from a.p", "id k name", ""),
        ("select unnest({'u': 1, 'v': 2}), id from a.p", "id", ""),
        ("select * replace (id + 1 as id) from a.p", "id k name", ""),
        ("select columns('i.*') from a.p", "id k name", ""),
        ("select #2 from a.p", "id k name", ""),
        ("with c as (select 1) from a.p select id", "", "id"),
        ("select name, id + 1from a.p", "id", "name"),
    ],
)
def test_only_the_columns_that_are_needed_are_fetched(stage, sql, computed, shadows):
    scan = next(it for it in checked(stage, sql).scans if it.relation.path == ("a", "p"))
    assert (sorted(scan.computed), sorted(scan.shadows)) == (computed.split(), shadows.split())


JOIN = "select 1 from a.p {} join b.q on p.k = q.k and id > 1 and qid < 6"


@pytest.mark.parametrize(
    ("sql", "first", "second"),
    [
        (JOIN.format(""), "id > 1", "qid < 6"),
        (JOIN.format("left"), None, "qid < 6"),
        (JOIN.format("right"), "id > 1", None),
        (JOIN.format("full"), None, None),
        (JOIN.format("semi"), "id > 1", "qid < 6"),
        (JOIN.format("anti"), None, "qid < 6"),
        ("select 1 from a.p left join b.q on id = qid where day is null and name is null", "name is null", None),
        ("select 1 from a.p full join b.q on id = qid where q.k between 1 and 10", None, "k >= 1 and k <= 10"),
        ("select 1 from a.p asof join b.q on id >= qid where q.k = 20 and name = 'x'", "name = 'x'", None),
        ("select 1 from a.p positional join b.q where q.k = 20 and id = 2", None, None),
        ("select 1 from a.p, b.q where id = 2 using sample 100 rows", None, None),
        ("select 1 from a.p, b.q where id = 1 and qid = 5 or id = 2 and day is null and id < qid",
         "id = 1 or id = 2", "qid = 5 or day is null"),
        ("select 1 from a.p, b.q where id = 1 or qid = 5", None, None),
        ("select 1 from a.p, b.q where p.k = q.k and p.k < 15", "k < 15", "k < 15"),
        ("select 1 from a.p, b.q where day < date '2019-12-31' + interval '2' month", None, "day < date '2020-02-29'"),
        ("with c as (select id as z from a.p) select 1 from c, (from b.q) where z = 1 and k = 2", "id = 1", "k = 2"),
        ("with c as (from a.p) select 1 from c, c d, (from b.q limit 9) e where c.id = 1 and e.k = 2", None, None),
        ("select 1 from a.p where exists (select qid as id from b.q where id = 5)", None, None),
    ],
)  # fmt: skip
def test_a_source_gets_the_conditions_that_can_lose_no_answer(stage, sql, first, second):
    expected = [parse_condition(it) if it else ALWAYS for it in (first, second)]
    assert [it.predicate for it in checked(stage, sql).scans] == expected
    unaided = stage.plan(sql, push_down=False)
    assert ([it.predicate for it in unaided.scans], unaided.links) == ([ALWAYS, ALWAYS], [])


@pytest.mark.parametrize(
    ("condition", "value", "expected"),
    [
        ("id < ?", 2, "id < 2"),
        ("id < ?", Decimal("2.5"), "id < 2.5"),
        ("id < ?", Untyped("2.5"), "id < 2.5"),
        ("name = ?", Untyped("2.50"), "name = '2.50'"),
        ("id < ?", 2.5, "id <= 2.50000000000003"),
        ("id < ?", float("nan"), None),
        ("id = ?", None, None),
    ],
)
def test_a_parameter_is_pushed_as_the_engine_takes_it(stage, condition, value, expected):
    (scan,) = stage.plan(f"select 1 from a.p where {condition}", [value]).scans
    assert scan.predicate == (parse_condition(expected) if expected else ALWAYS)


@pytest.mark.parametrize(
    ("rest", "links"),
    [
        (", b.q where id = qid", "id>qid qid>id"),
        (", b.q where (id = qid and id = 1) or (qid = id and day is null)", "id>qid qid>id"),
        ("left join b.q on id = qid", "id>qid"),
        ("right join b.q on id = qid", "qid>id"),
        ("full join b.q on id = qid", ""),
        ("anti join b.q on id = qid", "id>qid"),
        ("join (from b.q order by qid limit 2) on id = qid", "qid>id"),
        ("where id in (select qid from b.q)", "id>qid qid>id"),
        ("where id not in (select qid from b.q)", ""),
        ("where exists (select 1 from b.q where id = qid)", "id>qid qid>id"),
        ("where exists (select count(*) from b.q where id = qid)", "id>qid"),
        ("where not exists (select 1 from b.q where id = qid)", "id>qid"),
        ("where k > (select min(k) from b.q where id = qid)", "id>qid"),
    ],
)
def test_keys_go_only_where_a_row_without_a_match_cannot_matter(stage, rest, links):
    plan = checked(stage, f"select name from a.p {rest}")
    assert sorted(f"{it.column}>{it.to_column}" for it in plan.links) == links.split()


@pytest.mark.parametrize(
    ("sql", "limit", "pass_through"),
    [
        ("select NAME, id as z from a.p", None, [("name", "name"), ("z", "id")]),
        ("table b.p", None, [("id", "id"), ("other", "other")]),
        ("select id from a.p limit 2", 2, [("id", "id")]),
        ("select id from a.p fetch first 2 rows only", 2, [("id", "id")]),
        ("select id from a.p limit 1 offset 1", 2, None),
        ("select id from a.p limit 50%", None, None),
        ("select id from a.p order by id limit 1", None, None),
        ("select id from a.p where id > 1 limit 1", None, None),
        ("select product(id) from a.p limit 1", None, None),
        ("select distinct id from a.p limit 5", None, None),
        ("select count(*) from (select id from a.p limit 2)", 2, None),
        ("select z from a.p t(z)", None, None),
        ("select id from (a.p semi join b.q on p.k = q.k and qid = 5) limit 1", None, None),
        ("select id from (a.p anti join range(2) r(id) using (id))", None, None),
        ("select id from (a.p cross join range(2))", None, None),
    ],
)
def test_a_plain_projection_needs_no_engine_and_only_its_limit_of_rows(stage, sql, limit, pass_through):
    plan = checked(stage, sql)
    assert (plan.scans[0].limit, plan.pass_through) == (limit, pass_through)


AS_WRITTEN = ["F( id )", "f(id)*2.5", "f(id) + p.k", 'f("id")::text', "f(id) is null", "-f(id)", "f(id) + 1. * k"]
AS_WRITTEN += ["(select count(*) from b.q)", "k in (from b.q select k)", "(select list(k) from b.q)[1]"]


@pytest.mark.parametrize(
    ("item", "label"),
    [
        *((it, it) for it in AS_WRITTEN),
        *((it, "y") for it in ("f(id) y", "f(id) as y", "y: f(id)", "f(id) + 1. y", '(select max(k) from b.q) "y"')),
    ],
)
def test_a_column_is_named_as_the_caller_wrote_it(stage, item, label):
    for sql in ("select distinct {}, 1 z from a.p", "select /* ü */ {}, name z, from a.p union select null, null"):
        assert stage.run(stage.plan(sql.format(item), functions=F))[0] == [label, "z"]


def test_a_parameter_is_a_question_mark_in_a_columns_name(stage):
    assert stage.run(stage.plan("select f(?) + ?", [1, 2], functions=F)) == (["f(?) + ?"], [(4,)])


@pytest.mark.parametrize(
    "sql",
    [
        "select name from a.p join b.p using (id) where f(k) > 1",
        "select name from a.p join b.q on qid = id left join b.p o on o.id = qid where f(qid) > 1",
        "select name from a.p join b.q on qid = id and f(id) > 1 join (select 1 as id) o on o.id = qid",
    ],
)
def test_holding_a_call_back_makes_no_name_ambiguous(stage, sql):
    assert stage.run(checked(stage, sql)) == (["name"], [("x",)])


def test_names_that_differ_only_in_case_are_never_confused(stage):
    stage.add(("c", "t"), [("v", "INT"), ("V", "INT")])
    stage.add(("c", "T"), [("id", "INT")])
    assert stage.plan('select "V", v from c.t').pass_through == [("V", "V"), ("v", "v")]
    with pytest.raises(SqlError, match=r"'v' and 'V' of c\.t differ only in case"):
        stage.plan('select v from c.t where "V" = 1')
    assert stage.plan("select 1 from c.t x(v, w) where w = 1").scans[0].predicate == parse_condition('"V" = 1')
    plan = stage.plan('select 1 from c.t, c."T" where t.v = 1 and "T".id = 2')
    assert [it.predicate for it in plan.scans] == [parse_condition("v = 1"), parse_condition("id = 2")]


def test_a_caller_cannot_name_a_scan_or_a_shadow_column(stage):
    with pytest.raises(SqlError, match="no table 'gds_scan_0'"):
        stage.plan("select * from a.p, gds_scan_0")
    with pytest.raises(duckdb.BinderException, match="GDS_SHADOW_0"):
        stage.run(stage.plan("select id, GDS_SHADOW_0 from a.p"))


@pytest.mark.parametrize(
    ("sql", "named"),
    [
        ("select id into x from a.p", "SELECT INTO"),
        ("select id from a.p for update", "FOR UPDATE"),
        ("with d as (delete from a.p returning *) select * from d", "DELETE"),
        ("select * from (describe a.p)", "DESCRIBE"),
        ("select * from a.p at (version => 1)", "AT"),
        ("select id\nfrom a.p where id = = 1", "line 2, near '.*id ="),
        ("select 'a from a.p", "quote is never closed"),
        ("select * from 'p.csv'", "no table 'p.csv'"),
        ("select p.id from a.p, b.p", "more than one table"),
    ],
)
def test_what_cannot_be_run_faithfully_is_refused_by_name(stage, sql, named):
    with pytest.raises(SqlError, match=named):
        stage.plan(sql)


@pytest.mark.parametrize(
    ("sql", "said"),
    [
        pytest.param(f"select {'(' * 5000}1{')' * 5000}", "nested too deeply", id="brackets"),
        pytest.param(f"select {'- ' * 5000}1", "nested too deeply", id="signs"),
        pytest.param("select 1 from a.p" + " join a.p" * 40, "nested too deeply", id="joins without ON"),
        pytest.param("select 1 from a.p" + ", a.p" * 200, "201 times.*limits.federated_scans", id="tables"),
        pytest.param("select 1" + ",1" * 1_000_000, "more than 100000 words", id="words"),
    ],
)
def test_a_query_past_a_limit_is_refused_quickly(stage, sql, said):
    started = time.process_time()
    with pytest.raises(LimitExceeded, match=said):
        stage.plan(sql)
    assert time.process_time() - started < 5


def test_long_and_deep_queries_within_the_limits_are_planned(stage):
    chain = " or ".join(f"id = {n}" for n in range(3000))
    assert len(stage.plan(f"select 1 from a.p where {chain}").scans[0].predicate.parts) == 3000
    union = stage.plan(" union ".join(["select id from a.p where k = 1"] * 200))
    assert {it.predicate for it in union.scans} == {parse_condition("k = 1")}
    nested = stage.plan(f"select id from {'(select * from ' * 30}a.p{')' * 30} where k = 1")
    assert nested.scans[0].predicate == parse_condition("k = 1")


def test_random_queries_give_what_they_would_with_no_plan(stage):
    answered = narrowed = 0
    for seed in range(SEEDS):
        try:
            labels, rows = stage.directly(sql := random_queries.query(seed))
        except duckdb.Error:
            continue
        plan = stage.plan(sql)
        assert stage.run(plan) == (labels, rows), sql
        answered += bool(rows)
        narrowed += bool(plan.links) or any(it.predicate != ALWAYS for it in plan.scans)
    assert min(answered, narrowed) > SEEDS / 2
