"""SQL with deferred calls, in DuckDB itself: the same rows as the caller's, from no more calls than it needs."""

import random
from types import SimpleNamespace

import duckdb
import pyarrow.compute as pc
import pytest

from gds.errors import LimitExceeded
from gds.services.federation.planning.deferred_calls import defer_calls

F = [SimpleNamespace(name="f")]


@pytest.fixture(scope="module")
def run():
    """Gives a query's rows, and the arguments that f() has seen."""
    seen = set()

    def f(values):
        seen.update(values.drop_null().to_pylist())
        return pc.add(values, 1)

    def run(sql):
        seen.clear()
        return sorted(connection.sql(sql).fetchall(), key=str), set(seen)

    with duckdb.connect(config={"threads": 1}) as connection:
        connection.create_function(
            "f", f, ["BIGINT"], "BIGINT", type="arrow", null_handling="special", side_effects=True
        )
        connection.execute(
            """create table p as select range id, range x from range(3000);
               create table t as select range * 7 id, range % 10 k from range(400);
               create table u as select range * 3 uid from range(1000);
               create table a as select range id, nullif(range % 4, 3) av from range(9);
               create table b as select range * 2 id, nullif(range % 3, 2) bv from range(7);
               create table c as select range * 3 id, nullif(range % 2, 1) cv from range(5)"""
        )
        yield run


@pytest.mark.parametrize(
    "sql",
    [
        "select x from p, t where (f(x) > 0 and (p.id = t.id and k between 1 and 2))",
        "from p, t select x where f(x) > 0 -- and\n and p.id = t.id /* or */ and k is distinct from 1. and k < 5",
        "select x from p join t using (id) where f(x) > 0",
        'select x from p join t as "a ""b" using (id) where "F"(x) > 0',
        "select x from p join t on p.id = t.id where f(x) > 0 or f(x) < 0",
        "select x from p join t on f(x) > 0 and p.id = t.id join u on uid = x order by 1",
        "from p join t on f(x) > 0 and p.id = t.id select x order by 1",
        "select p.x from t left join p on p.id = t.id and f(x) > 0",
        "select x from p where f(x) > 0 and id in (select id from t where k = 1)",
        "select x from p where f(x) > 0 and not exists (from t where t.id = p.id) and x < 50",
        "select x from p where f(x) > 0 and random() < 0.1",
        "select x from p join t using (id) group by x having f(x) > 0 and sum(k) = 1",
        "select x from (select x, k from p, t where p.id = t.id and f(x) > 0) where k = 1 and md5(x::text) < '4'",
        "with q as (select x, f(x) y from p) select x from q where y > 0 and md5(x::text) < '1'",
        "with q as (select f(x) y from p) select y - 1 from q limit 5",
        "select f(x) - 1 from (from p order by md5(x::text) limit 5)",
        "select 7 union select x from p, t where p.id = t.id and case when k = 1 and x > 0 then f(x) > 0 end",
    ],
)
def test_only_rows_that_pass_all_else_are_called_for(run, sql):
    rows, seen = run(defer_calls(sql, F)[0])
    assert seen == {x for (x,) in rows} != set()
    assert "random" in sql or rows == run(sql)[0]


def random_query(pick):
    def condition(tables, depth=0):
        x, y = (f"{it}.{pick(['id', it + 'v'])}" for it in (pick(tables), pick(tables)))
        simple = [f"f({x}) is null", f"f({x}) > {y}", f"coalesce(f(f({x})), 0) < 4", f"{x} = {y}", f"{x} <> 1"]
        simple += [f"{x} between 0 and f({y})", f"{x} is not distinct from {y}", f"{x} is null"]
        simple += [f"{x} in (select id from c where f(cv) = 1 and id > 0)"] * (tables == "abc" and depth > 9)
        if depth % 10 > 1 or pick([0, 0, 1]):
            return pick(simple)
        left, right = (condition(tables, depth + 1) for _ in range(2))
        return pick(["{} and {}", "{} and {}", "({} and {})", "{} or {}", "not ({} and {})"]).format(left, right)

    def join(table, tables):
        kind = pick(["", "", "inner", "left", "right", "full outer"])
        on = f"on {pick(tables[:-1])}.id = {table}.id and ({condition(tables)})"
        return pick(
            [f"{kind} join {table} {on}"] * 3 + [f"cross join {table}"] + [f"{kind} join b using (id)"] * (table == "b")
        )

    rest = f"from a {join('b', 'ab')} {join('c', 'abc')} " + pick(["", *[f"where {condition('abc', 10)}"] * 3])
    having = pick(
        ["sum(f(bv)) > 1 and count(*) > 1", "f(av) is null and min(cv) = 0", "count(*) < 3 and f(max(bv)) = 2"]
    )
    return pick([f"select * {rest}", f"select av, count(*) {rest} group by av having {having}"])


def test_random_queries_keep_their_answers(run):
    pick, with_rows = random.Random(6).choice, 0
    for _ in range(100):
        rows, _ = run(sql := random_query(pick))
        assert run(defer_calls(sql, F)[0])[0] == rows, sql
        with_rows += bool(rows)
    assert with_rows > 33


@pytest.mark.parametrize(
    "sql",
    [
        "select count(*) filter (where f(x) > 9 and x < 20) from p",
        "select x as where, p.x as end from p where x < 3 and f(x) > 1",
        "select x from p where x < 3 and list_filter([7], lambda x: f(x) = 8) = [7]",
        "select x from p where x < 5 and f(x) = 2 and x = 1or x = 9",
        "select x from p semi join t on p.id = t.id and f(k) = 2 where f(x) < 99",
        "select * from a left join b join c on b.id = c.id on a.id = b.id where f(av) > 1",
        "select id from a where exists (from b join t on bv = av and f(k) = 1 cross join (select 0 av))",
    ],
)
def test_awkward_sql_keeps_its_answer(run, sql):
    assert run(defer_calls(sql, F)[0])[0] == run(sql)[0] != []


def test_a_query_without_calls_is_untouched():
    sql = "select 'f(x)', f from t f(f) -- f(x)"
    assert defer_calls(sql, F) == (sql, [])


def test_guards_do_not_grow_without_bound():
    with pytest.raises(LimitExceeded, match="too many calls"):
        defer_calls("select 1 where " + " and ".join(["f(x) > 0 and x > 0"] * 1000), F)
