"""SQL on DuckDB over arrays, JSON and intervals. PostgreSQL says what is right."""

from dataclasses import replace

import pyarrow as pa
import pytest

import gds
from gds.client import arrow_results, python_values
from gds.errors import SqlError, ValueDoesNotFit
from gds.resources.duckdb import restricted, shadow_columns
from gds.rows import Column, Kind, Rows, copy, schema_of
from gds.rows.files import RowsFileWriter
from gds.services.distribution.transform.query import TABLE
from gds.services.distribution.transform.step import TransformStep
from gds.services.federation.engines.spark import column_types as spark_types
from gds.soap.compound import element_of
from tests.formats import compound_values
from tests.formats.compound_values import ARRAYS
from tests.results.keeping import kept
from tests.results.test_checks import keep, texts  # noqa: F401


@pytest.fixture(scope="module")
def site(start_module_site, postgres):
    script = f"{compound_values.script(60)} alter table t rename to result; grant select on result to reader"
    return start_module_site(postgres.url(postgres.create_database(script)))


@pytest.fixture(scope="module")
def source(site):
    with gds.connect(site.factory) as session:
        yield session


@pytest.fixture(scope="module")
def run(keep):  # noqa: F811
    return keep("select * from result")


@pytest.fixture
def over(keep):  # noqa: F811
    return lambda rows, sql: keep(f"select {rows}")(sql)[1]


def as_rows(answer):
    columns, values = answer
    batch = pa.record_batch([pa.array(each, pa.string()) for each in zip(*values, strict=True)], schema_of(columns))
    return Rows(columns, iter([batch]))


def as_python(answer):
    return list(python_values.tuples(as_rows(answer), "false"))


@pytest.mark.parametrize("name", ARRAYS)
def test_an_array_is_a_list_of_the_same_values(source, run, name):
    sql = f"select cardinality({name})::int, {name}[1], {name}[2], {name}[3], {name}[4] from result order by id"
    assert repr(as_python(run(sql))) == repr(list(source.query(sql)))


@pytest.mark.parametrize("name", [name for name in ARRAYS if name != "byteas"])
def test_a_list_that_the_engine_writes_is_read_as_the_array_is(source, run, name):
    sql = f"select {name}[1:4] as v from result order by id"
    answer = run(sql)
    assert repr(as_python(answer)) == repr(list(source.query(sql)))
    assert repr(arrow_results.table(as_rows(answer), "false").to_pylist()) == repr(
        source.query(sql).table().to_pylist()
    )


@pytest.mark.parametrize(
    "sql",
    [
        "select id from result where 7 = any(int4s) or 'NULL' = any(texts) or 'sad' = any(moods) order by id",
        "select id from result where int4s @> array[7] and int4s && array[0, 7] order by id",
        "select id from result order by int8s nulls last, id",
        "select count(distinct texts), count(distinct dates) from result",
        "select sum(v), count(*) from result, unnest(numerics) u(v)",
        "select v, count(*) from result, unnest(moods) u(v) where v > 'sad' group by v order by v",
        "select id from result order by span nulls last, id",
        "select min(span), max(span), max(timestamp '5000-01-01' + span) from result where span < '100 days'",
        # As before arrays were lists.
        "select cast(texts as varchar), v from (select id, texts, bools as v from result) s order by id",
        "select count(int4s) from result where cast(int4s as varchar) <> '{}'",
    ],
)
def test_the_answer_is_that_of_postgresql(source, run, sql):
    assert as_python(run(sql)) == list(source.query(sql))


@pytest.mark.parametrize("name", ["texts", "bools", "float8s", "timestamptzs", "intervals"])
def test_a_list_that_the_engine_wrote_can_be_computed_with_again(run, keep, name):  # noqa: F811
    (column,), written = run(f"select {name}[1:4] from result order by id")
    listed = ", ".join(f"({at}, {compound_values.quoted(text)})" for at, (text,) in enumerate(written))
    again = keep(
        f"select * from (values {listed}) t(id, {name})",
        lambda own: replace(column, name=name) if own.name == name else own,
    )
    sql = f"select len({name}), {name}[1], {name}[2], {name}[3] from result order by id"
    assert again(sql)[1] == run(sql)[1]


def test_a_filter_of_a_delivery_takes_lists_and_keeps_their_text_and_spark_refuses_them(source, tmp_path):
    rows = source.query("select id, moods from result order by id").as_text()
    with RowsFileWriter(file := tmp_path / "rows") as writer:
        copy(rows, writer, lambda: None)
        writer.finish(durable=False)
    connection = restricted.connect(tmp_path, memory_megabytes=200, scratch_megabytes=1, threads=1)
    for condition in ("array_position(moods, 'sad') > 0", "cast(moods as varchar) = '{}'"):
        step = TransformStep(connection, "filter", f"select * from {TABLE} where {condition}", file, has_changes=False)
        expected = source.query(f"select id, moods from result where {condition}").as_text()
        assert sorted(texts(step.apply([])[0].batches)) == sorted(texts(expected.batches))
    assert "[]" in spark_types.of_file(connection, file, 1, None)[0].why_not


def test_an_array_with_no_values_or_with_padding_is_a_list_too(over):
    rows = "null::int[] a, '{}'::numeric[] b, '{a}'::char(3)[] c"
    assert over(rows, "select a[1] + 1, len(b), list_contains(c, 'a') from result") == [(None, "0", "t")]


BIG = "array[9007199254740993] v, 9007199254740992::float8 d"
ROUNDED = """'{"a": 0.1234567890123456789, "b": 1.5}'::jsonb v"""
UUID = "'A0EEBC99-9C0B-4EF8-BB6D-6BB9BD380A11'"


@pytest.mark.parametrize(
    ("rows", "sql", "said"),
    [
        ("'{{1},{2}}'::int[] v", "select len(v) from result", "several dimensions"),
        ("'[0:0]={1}'::int[] v", "select v[1] from result", "does not start at 1"),
        ("'{NaN}'::numeric[] v", "select v[1] from result", "holds the decimal value 'NaN'"),
        ("'{1.2.3.4}'::inet[] v", "select v[1] from result", "holds the inet value"),
        (BIG, "select d = any(v) from result", "9007199254740993"),
        (BIG, "select list_contains(v, d) from result", "9007199254740993"),
        (BIG, "select w[1] = d from (select v as w, d from result)", "9007199254740993"),
        (BIG, "select 1 from result, unnest(v) u(e) where e = d", "9007199254740993"),
        ("array[1] v", "select v = '[1.4]' from result", "would round"),
        ("array[1.5, 1.6] v", "select list_median(v) from result", "cut the median"),
        ("array['1'::jsonb] v", "select list_contains(v, '1.0') from result", "cannot compare"),
        (f"array[{UUID}::uuid] v", f"select {UUID} = any(v) from result", "would miss its value"),
        (f"array[{UUID}::uuid] v", f"select list_contains(v, {UUID}) from result", "would miss its value"),
        (ROUNDED, "select v ->> 'a' from result", "which DuckDB would round"),
        (ROUNDED, "select json(w) from (select v as w from result)", "which DuckDB would round"),
        (ROUNDED, "select value from result, json_each(v)", "which DuckDB would round"),
        ("""'{"a": {"b": 1, "b" : 2}}'::json v""", "select v -> 'a' ->> 'b' from result", "the key 'b' twice"),
    ],
)
def test_what_would_not_be_exact_is_refused(over, rows, sql, said):
    with pytest.raises((ValueDoesNotFit, SqlError), match=said):
        over(rows, sql)


def test_json_is_refused_only_where_it_is_read(over):
    sql = "select v ->> 'b', v ->> '$.b', json_keys(v), cast(v as varchar) ->> 'a' from result"
    assert over(ROUNDED, sql) == [("1.5", "1.5", "[a, b]", "0.12345678901234568")]


def test_fragments_with_arrays_of_different_types_are_not_taken_for_either():
    columns = [Column("v", Kind.TEXT, name) for name in ("real[]", "double precision[]")]
    assert element_of(shadow_columns.column_of(columns)) is None


@pytest.mark.slow
def test_a_federation_computes_with_the_arrays_of_a_source_and_of_a_kept_result(site, source):
    result = kept(site.factory, "select * from result")
    sql = """select a.texts, b.moods, cardinality(b.texts), a.span from {} a join {} b on a.int4s = b.int4s
             where 'sad' = any(b.moods) order by a.id, b.id"""
    with gds.connect({"pg": site.factory, "kept": result.handle}) as session:
        assert list(session.query(sql.format("pg.result", "kept.result"))) == list(
            source.query(sql.format("result", "result"))
        )
        sql = """select tag, count(*), max(doc ->> 'base64'), max(int8s[1]) from {}, unnest(moods) t(tag)
                 where int4s @> array[7] and span > interval '90 minutes' group by tag order by tag nulls last"""
        assert list(session.query(sql.format("pg.result"))) == list(source.query(sql.format("result")))
