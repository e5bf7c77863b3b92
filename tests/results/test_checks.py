"""The checks of all SQL on DuckDB, run in this process over PostgreSQL's rows. PostgreSQL says what is right."""

from dataclasses import replace

import duckdb
import pyarrow as pa
import pytest

import gds
from gds.errors import ValueDoesNotFit
from gds.resources.duckdb import restricted, tables
from gds.resources.duckdb.sql import query_of
from gds.resources.sql.statement import Statement
from gds.rows import schema_of, text_and_strays
from gds.services.results.duckdb_job import TABLE, RunQuery

PG = """
    create extension citext;
    create type rating as enum ('G', 'PG', 'R', 'NC-17', 'é''s');
    create type size as enum ('S', 'R', 'G');
    create type pair as (a numeric, b int);
    create domain address as citext;
    create table result (id int, r rating, q rating, size size, s text, mail address, doc jsonb, pair pair, u uuid,
                         code char(4), bits varbit, t tid);
    insert into result values
        (1, 'G', 'R', 'G', 'G', 'A@x', '{"a": 1.0}', (1.0, 1), 'a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11', 'a', '10',
         '(9,1)'),
        (2, 'NC-17', 'R', 'R', 'é', 'a@X', '{"a": 1}', (1, 1), null, 'b', '1', '(10,1)'),
        (3, 'R', 'NC-17', 'S', 'x', null, null, null, null, null, '011', null),
        (4, null, 'PG', null, null, null, null, null, null, null, null, null);
    grant select on result to reader;
"""


@pytest.fixture(scope="module")
def source(start_module_site, postgres):
    site = start_module_site(resources={"pg": {"url": postgres.url(postgres.create_database(PG))}})
    with gds.connect(site.factory) as session:
        yield session


@pytest.fixture(scope="module")
def keep(source, tmp_path_factory):
    """Gives what runs SQL over the rows of a query, and answers with their columns and text."""

    def kept(sql, change=lambda column: column):
        rows, folder = source.query(sql).as_text(), tmp_path_factory.mktemp("kept")
        columns = list(map(change, rows.columns))
        with pa.ipc.new_file(file := folder / "rows", schema := schema_of(columns)) as writer:
            for batch in rows.batches:
                writer.write_batch(pa.record_batch(batch.columns, schema=schema))
        connection = restricted.connect(folder, memory_megabytes=200, scratch_megabytes=1, threads=1)
        table = tables.infer_types(connection, tables.StagedFiles.whole(TABLE, "the rows", file, columns))

        def run(sql):
            columns, batches = RunQuery(table, 4, query_of(Statement((sql,)), [])).answer(connection)
            return columns, texts(batches)

        return run

    return kept


@pytest.fixture(scope="module")
def run(keep):
    return keep("select * from result")


def texts(batches):
    return [row for it in batches for row in zip(*(text_and_strays(v)[0].to_pylist() for v in it.columns), strict=True)]


@pytest.mark.parametrize(
    "sql",
    [
        "select 'é', r <= 'PG', 'R' > r, r between 'PG' and 'NC-17', r < q, r < 'é''s' from result order by id",
        "select r from result order by r desc nulls last",
        "select min(r), max(r), count(distinct r) from result having max(r) > 'R'",
        "select greatest(r, 'PG'), least(r, q, 'R'), greatest(coalesce(r, 'G'), 'PG') < 'R' from result order by id",
        "select id, rank() over (order by r), max(r) over (order by id) from result order by id",
        "select coalesce(r, 'PG'), count(*) from result group by coalesce(r, 'PG') order by 1",
        "select id from result order by case when id = 1 then 'NC-17' else r end, id",
        "select id from result order by case when id > 1 then r else 'NC-17' end, id",
        "select x from (select r as x from result union select q from result) u where x > 'G' order by x",
        "select a.id, b.id from result a join result b on a.r > b.q order by 1, 2",
        "select id from result where r > all (select q from result where id < 3) order by id",
        "select string_agg(id::text, ',' order by r) from result",
        "select id, r = 'G', r in ('G', 'R'), r::text < 'PG', r::text = s from result order by id",
        "select lower(mail::text), doc ->> 'b', doc is null, count(doc) over () from result order by id",
        "select id from result where lower(mail) = 'a@x' and mail ilike 'a%' order by id",
        "select id from result o where exists (select 1 from result where o.doc ->> 'a' is not null) order by id",
        "select bits, code, u from result where code = 'a' or bits < '10' order by bits",
        "select code, count(*) from result r group by r.code order by 1",
        "select r.*, id + 1 as next from result r where id < 3 order by next desc limit 1",
        "select x from (select doc as x, id from result) s order by id",
    ],
)
def test_the_answer_is_that_of_postgresql(source, run, sql):
    assert run(sql)[1] == texts(source.query(sql).as_text().batches)


@pytest.mark.parametrize(
    ("sql", "said"),
    [
        ("select r < 'X' from result", "'r' of the rows is of the type rating, which the engine cannot order"),
        ("select r < s from result", "cannot order"),
        ("select r < size from result", "cannot order"),
        ("select greatest(r, s) from result", "cannot order"),
        ("select (r, id) < ('PG', 1) from result", "cannot order"),
        ("select r from result union select s from result order by 1", "cannot order"),
        ("select max(coalesce(r, s)) from result", "cannot order"),
        ("select 1 from result a join result b on a.r < b.s", "cannot order"),
        ("select id from result where r < any (select s from result)", "cannot order"),
        ("select id from result where mail = 'a@x'", "'mail' .* citext, which the engine cannot compare"),
        ("select id from result where coalesce(mail, '') = 'a@x'", "cannot compare"),
        ("select id from result where mail like 'a%'", "cannot search"),
        ("select count(distinct doc) from result", "'doc' .* jsonb, which the engine cannot compare"),
        ("select distinct d from (select doc from result) s(d)", "cannot compare"),
        ("select doc from result group by doc", "cannot compare"),
        ("select doc from result intersect select doc from result", "cannot compare"),
        ("select count(*) over (partition by doc) from result", "cannot compare"),
        ("select 1 from result a join result b using (doc)", "cannot compare"),
        ("select 1 from result where doc in (select doc from result)", "cannot compare"),
        ("select distinct pair from result", "cannot compare"),
        ("select id from result order by t", "'t' .* tid, which the engine cannot order"),
        ("select max(doc) from result", "cannot order"),
        ("select doc[1:2] from result", "for plain text"),
        ("select id from result where u = 'A0EEBC99-9C0B-4EF8-BB6D-6BB9BD380A11'", "would miss its value"),
        ("select id from result r where r.code in ('a   ', 'b')", "would miss its value"),
        ("select id from result where bits = 'B10'", "would miss its value"),
        ("select 1 from (select code as c from result) where c = 'a '", "'code' .* would miss its value"),
        ("with w(c) as (select max(code) from result) select 1 from w where c <> 'b '", "would miss its value"),
        ("select 1 from result where coalesce(code, 'z') = 'a '", "would miss its value"),
        ("select 1 from result where (id, code) = (1, 'a ')", "would miss its value"),
        ("select 1 from result having min(code) = 'a '", "would miss its value"),
        ("select 1 from result where 'a ' in (select code from result)", "would miss its value"),
        ("select 1 from (select code c from result union all select code from result) where c = 'a '", "would miss"),
        ("select 1 from result a join result b on a.id = b.id and b.code = 'a ' and a.r < 'R'", "would miss"),
    ],
)
def test_what_would_be_compared_as_text_is_refused(run, sql, said):
    with pytest.raises(ValueDoesNotFit, match=said):
        run(sql)


def test_another_column_under_the_same_name_may_be_compared_with_any_text(run):
    assert run("select id from (select id, s || ' ' as code, code as c from result) where code = 'x '")[1] == [("3",)]
    assert run("select id from result where code = 'a' and cast(code as varchar) <> 'a '")[1] == [("1",)]
    assert run("select id from result where coalesce(bits, 'none') = 'none'")[1] == [("4",)]


@pytest.mark.parametrize(
    "sql",
    [
        "select coalesce(id, f) from (select big as id, f from result)",
        "select 1 from (select big, f from result) s(id, f) where id = f",
        "with w(ID, f) as (select big, f from result) select 1 from w where id = f",
    ],
)
def test_a_number_is_not_rounded_under_another_columns_name(keep, sql):
    run = keep("select 1::bigint as id, 9007199254740993 as big, 9007199254740992::float8 as f")
    with pytest.raises(ValueDoesNotFit, match="9007199254740993"):
        run(sql)
    assert run("select count(*) from (select id as id, f from result) where id < f")[1] == [("1",)]


def test_an_enum_is_text_where_its_order_plays_no_part(run):
    sql = "select lower(r), r = size, r = 'X', coalesce(r, 'none') as n from result where id in (1, 4) order by n"
    assert run(sql)[1] == [("g", "t", "f", "G"), (None, None, None, "none")]
    assert len(run("select r from result union select size from result")[1]) == 5


@pytest.mark.parametrize(
    ("sql", "expected"),
    [
        ("select main.result.id from result where id = 1", ("1",)),
        ("select id, to_json(result) from result where id = 1", ("1", '{"id":1,"code":"a"}')),
        ("select id, unnest({'a': 7, 'b': 8}) from result where id = 1", ("1", "7", "8")),
        ("select * replace (code || '!' as code) from result where id = 1", ("1", "a!")),
    ],
)
def test_keeping_the_text_of_shown_columns_changes_nothing_else(keep, sql, expected):
    assert keep("select id, code from result")(sql)[1] == [expected]


def test_a_result_has_the_names_that_were_asked_for_and_the_types_of_its_sources(run):
    columns, _ = run("select greatest(r, 'PG'), d from (select r, doc as d from result)")
    assert [(it.name, it.type_name, it.labels[:2]) for it in columns] == [
        ("greatest(r, 'PG')", "rating", ("G", "PG")),
        ("d", "jsonb", ()),
    ]


@pytest.mark.parametrize("labels", [(), ("G", "R")], ids=["kept with no labels", "a value is no label"])
def test_an_enum_whose_order_is_unknown_can_be_matched_but_not_sorted(keep, labels):
    run = keep("select r from result", lambda column: replace(column, labels=labels))
    assert run("select r, count(*) from result where r = 'NC-17' group by r")[1] == [("NC-17", "1")]
    with pytest.raises(ValueDoesNotFit, match="cannot order"):
        run("select r from result order by r")


# Two values that are equal, the key that takes them for one, and what tells the first from the second.
EQUAL = {
    "case": ("'ABC'", "'abc'", "v collate nocase", "ascii({0}) = 65"),
    "zero": ("'-0'::float8", "0::float8", "v", "{0}::varchar = '-0.0'"),
    "interval": ("interval '1 month'", "interval '30 days'", "v", "month({0}) = 1"),
}
SHAPES = [
    "select * from (from both_ except from second) where {p}",
    "select * from (from first intersect all from second) where {p}",
    "select * from (from both_ union from both_) where not ({p})",
    "select * from (from first where {p}) intersect from second",
    "select * from (select distinct k from both_) where not ({p})",
    "select n from (select {p} as p, n from (select k, count(*) n from both_ group by k)) where p",
    "select * from (select k, count(*) over (partition by k) from both_) where {p}",
    "select * from both_ l, second r where l.k = r.k and {l}",
    "select * from both_ l left join second r on l.k = r.k where {l}",
    "select * from (with c as materialized (select k, count(*) from both_ group by k) from c where {p})",
]


@pytest.mark.parametrize("kind", EQUAL)
def test_values_that_are_equal_but_differ_give_what_they_do_without_the_optimiser(keep, kind):
    first, second, key, test = EQUAL[kind]
    rows = f"select * from (values (1, {first}), (2, {second})) t(id, v)"
    run, views = keep(rows), {"both_": "1, 2", "first": "1", "second": "2"}
    head = ", ".join(f"{name} as (select {key} as k from result where id in ({ids}))" for name, ids in views.items())
    with duckdb.connect(config={"threads": 1}) as plain:
        plain.execute(f"create table result as {rows}; pragma disable_optimizer")
        for shape in SHAPES:
            inner = shape.format(p=test.format("k"), l=test.format("l.k"))
            sql = f"with {head} select columns(*)::varchar from ({inner})"
            assert sorted(run(sql)[1]) == sorted(plain.execute(sql).fetchall()), shape


@pytest.mark.parametrize("kind", ["zero", "interval"])
def test_a_correlated_subquery_is_refused_only_if_it_would_take_two_values_for_one(keep, kind):
    first, second, _, test = EQUAL[kind]
    sql = f"select (select {test.format('o.v')} from range(1)) from result o"
    assert keep(f"select {first} as v")(sql)[1] == [("t",)]
    with pytest.raises(ValueDoesNotFit, match="would take for one value"):
        keep(f"select * from (values ({first}), ({second})) t(v)")(sql)
