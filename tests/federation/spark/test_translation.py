"""What may reach Spark. None of this needs a cluster."""

import json
import re

import duckdb
import pyarrow as pa
import pytest

from gds.errors import BadSetting, SqlError, ValueDoesNotFit
from gds.resources.duckdb import restricted, sql
from gds.resources.duckdb.column_types import NoExactType
from gds.resources.sql.statement import Statement
from gds.rows import Column, Kind, schema_of
from gds.server import configuration
from gds.server.http_server import serving
from gds.services.federation.engines.spark import column_types
from gds.services.federation.engines.spark.sql import allowed
from gds.services.federation.engines.spark.sql.duckdb_jobs import SparkCheckJob, TranslationJob
from gds.services.federation.engines.spark.sql.types import SparkValue
from gds.services.federation.engines.spark.workers import Partition, PartitionReport, ScanColumns
from tests.federation.spark import samples

pytestmark = pytest.mark.slow

COLUMNS = {"i": "INTEGER", "f": "DOUBLE", "s": "VARCHAR", "d": "DATE", "odd`name": "DECIMAL(19,2)"}


@pytest.fixture
def duck(tmp_path):
    with restricted.connect(tmp_path, memory_megabytes=200, scratch_megabytes=1, threads=1) as connection:
        yield connection


def translated(duck, text, computed=()):
    columns = [(name, SparkValue(f"v{at}", it)) for at, (name, it) in enumerate(COLUMNS.items())]
    (batch,) = TranslationJob(sql.query_of(Statement((text,)), []), {"t": columns}, {}, (), computed).answer(duck)[1]
    return json.loads(batch[0][0].as_py())[0]


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ("select reflect('java.lang.Math', 'abs', i) from t", "reflect()"),
        ("select JAVA_METHOD('java.lang.Math', 'abs', i) from t", "java_method()"),
        ("select * from t where exists (select input_file_name())", "input_file_name()"),
        ("select * from 'rows.csv'", "no table 'rows.csv'"),
        ("select * from parquet.rows", "no table 'parquet.rows'"),
        ("select * from read_csv('rows.csv')", "read_csv()"),
        ("select transform(i) using 'cat' as (a) from t", "DuckDB says"),
        ("select current_setting('threads')", "current_setting()"),
        ("select getvariable('a')", "getvariable()"),
        ("select $name", "PARAMETER"),
        ("set threads = 1", "not one query"),
        ("select * from range(3)", "TABLE FUNCTION range()"),
        ("with recursive r as (select 1 union all select 1 from r) select * from r", "WITH RECURSIVE"),
        ("select random()", "random()"),
        ("select i ^ 2 from t", "the operator ^"),
        ("select regexp_matches(s, 'a') from t", "regexp_matches()"),
        ("select other.abs(i) from t", "other.abs()"),
        ("select s collate nocase from t", "COLLATE"),
        ("select s[1] from t", "ARRAY EXTRACT"),
        ("select try_cast(s as int) from t", "TRY_CAST"),
        ("select distinct on (i) s from t", "DISTINCT ON"),
        ("select * from t using sample 1", "SAMPLE"),
        ("select i from t qualify rank() over (order by i) = 1", "QUALIFY"),
        ("select i from t group by rollup (i)", "ROLLUP"),
        ("select * from t a asof join t b using (i)", "ASOF"),
        ("select * from t natural join t b", "NATURAL"),
        ("select i from t union by name select i from t", "UNION BY NAME"),
        ("select * replace (1 as i) from t", "* REPLACE"),
        ("select sum(i order by s) from t", "ORDER BY inside sum()"),
        ("select sum(i) over (order by i range 1 preceding) from t", "PRECEDING RANGE"),
        ("select * from t where i > all (select 1)", "COMPARE"),
    ],
)
def test_what_is_not_on_the_list_is_refused_by_name_before_any_source_is_read(duck, text, named):
    with pytest.raises(SqlError, match=re.escape(named)):
        SparkCheckJob(sql.query_of(Statement((text,)), []), ["t"], []).answer(duck)


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ("select cast(s as int) from t", "a cast from VARCHAR to INTEGER"),
        ("select cast(f as varchar) from t", "a cast from DOUBLE to VARCHAR"),
        ("select cast(f as decimal(5, 2)) from t", "a cast from DOUBLE to DECIMAL(5,2)"),
        ("select cast(i as ubigint) from t", "the type UBIGINT"),
        ("select substring(s, i) from t", "substring() with these arguments: VARCHAR, INTEGER"),
        ("select substring(s, 0, 2) from t", "substring() with these arguments"),
        ("select f % 2 from t", "the operator %"),
        ("select date_part('epoch', d) from t", "the part 'epoch'"),
        ("select * from t where d < date 'infinity'", "the date infinity"),
        ("select * from t where d > '0044-03-15 (BC)'", "the date 0044-03-15 BC"),
        ("select * from t where i = '2.5'", "the text '2.5' as a number"),
        ("select i in (select 1) from t", "IN (SELECT ...) as a value"),
        ("select * from t, (select i + 1)", "a LATERAL reference to i"),
        ("select (select sum(t.i)) from t", "sum() of only an outer query's columns"),
        ("select current_user", "'current_user', which is not the name of a column"),
        ("select interval 1 day", "whose type is INTERVAL"),
        ("select distinct i from t order by f", "not a column of SELECT DISTINCT"),
        ("select " + "upper(" * 3 + "s" + ")" * 3 + ", " + "f / (" * 30 + "f" + ")" * 30 + " from t", "so deep a nest"),
    ],
)
def test_what_would_mean_something_else_with_these_types_is_refused_by_name(duck, text, named):
    with pytest.raises(SqlError, match=re.escape(named)):
        translated(duck, text)


@pytest.mark.parametrize(
    "text",
    [
        "select i from t a join t b using (i) join t c using (i)",
        "select * from (select i from t) join (select i, s from t) b using (i)",
        "select s from t where exists (from t a join t b using (i) left join t c using (i) where i > 1)",
        "select 'once' from t group by ()",
    ],
)
def test_a_translation_that_duckdb_can_run_too_gives_the_rows_of_its_query(duck, text):
    rows = "(values (1, 0.5, 'a', null, null), (2, 1.5, 'b', null, null))"
    with duckdb.connect() as other:
        other.execute(f"create view t as from {rows} r(i, f, s, d, n)")
        expected = sorted(other.execute(text).fetchall())
        other.execute(f"create or replace view t as from {rows} r(v0, v1, v2, v3, v4)")
        assert sorted(other.execute(translated(duck, text)).fetchall()) == expected


def test_an_enum_is_matched_as_text_but_never_ordered_as_text(duck, tmp_path):
    column = Column("s", Kind.TEXT, "rating", labels=("G", "PG", "NC-17"))
    with pa.ipc.new_file(file := tmp_path / "rows", schema := schema_of([column])) as writer:
        writer.write_batch(pa.record_batch([["NC-17"]], schema=schema))
    part = Partition("t", 0, ScanColumns({0: None}, []), file.read_bytes(), 1)
    rows, report = (batch.to_pylist()[0] for batch in part.batches())
    held = column_types.of_all(PartitionReport.from_json(report["report"]).types)
    assert (rows["value0"], held.type, held.text_type.labels) == ("NC-17", "VARCHAR", column.labels)
    computed = [column_types.view_column("t", "s", "The column 's'", column, held)]
    for text in ("select 1 from t where s <= 'PG'", "select max(s) from t", "select s from t order by 1"):
        with pytest.raises(ValueDoesNotFit, match="cannot order"):
            translated(duck, text, computed)
        duck.execute("drop view t")
    assert "group by" in translated(duck, "select s, count(*) from t where s <> 'G' group by s", computed)


@pytest.mark.parametrize(
    ("nested_type", "text"),
    [("JSON", "[1]"), ("JSON", '{"a":1}'), ("BIGINT[]", "[1]"), ("MAP(VARCHAR, DATE)", "{}"), ("OTHER", "[]")],
)
def test_nested_values_of_a_file_are_not_computed_with_as_text(tmp_path, nested_type, text):
    column = Column("s", Kind.TEXT, "", nested_type=nested_type)
    with pa.ipc.new_file(file := tmp_path / "rows", schema := schema_of([column])) as writer:
        writer.write_batch(pa.record_batch([[text]], schema=schema))
    *_, report = Partition("t", 0, ScanColumns({0: None}, []), file.read_bytes(), 1).batches()
    with pytest.raises(NoExactType):
        column_types.of_all(PartitionReport.from_json(report.to_pylist()[0]["report"]).types)


def test_no_name_comment_or_special_character_of_the_caller_reaches_spark(duck):
    text = translated(duck, r"""select "odd`name" as "al`ias", '${env:HOME}\'' `' || s /*+ hint */ from t as tab""")
    assert not re.search(r"odd|al`ias|tab|hint|[$`\\]|HOME", text)


def test_the_samples_that_are_compared_on_both_engines_use_the_whole_list(duck):
    queries = [f"select {it}" for it in samples.listed(samples.EXPRESSIONS) + samples.listed(samples.AGGREGATES)]
    trees = duck.execute("select json_serialize_sql(unnest(?))", [queries + samples.listed(samples.QUERIES)]).fetchall()
    nodes = [node for (tree,) in trees for node in restricted.nodes(json.loads(tree))]
    used = {it.lower() for node in nodes for it in node.values() if isinstance(it, str)}
    lists = (allowed.SCALARS, allowed.AGGREGATES, allowed.WINDOWS, allowed.REWRITTEN, allowed.TRUNCATIONS)
    names = (it for each in (*lists, allowed.COMPARISONS, allowed.JOINS, allowed.BOUNDS) for it in each)
    assert [it for it in names if it.lower() not in used] == []


@pytest.mark.parametrize(("url", "said"), [("sc://127.0.0.1:1", r"pip install '.\[spark\]'"), ("local", "sc://HOST")])
def test_a_site_does_not_start_without_the_extra_or_with_a_wrong_address(tmp_path, url, said):
    table = {"server": {"port": 0}, "resources": {"all": {"federates": {}, "spark": url}}}
    with pytest.raises(BadSetting) as raised, serving(configuration.validate(table, tmp_path), tmp_path):
        pass
    assert re.search(said, str(raised.value))
