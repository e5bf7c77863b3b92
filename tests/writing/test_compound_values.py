"""Arrays, JSON and intervals in every reader, and back again. PostgreSQL says what is right."""

import io
import json
import pickle
from datetime import timedelta
from decimal import Decimal

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import gds
from gds.builder.values import Interval
from gds.errors import ValueDoesNotFit
from gds.rows import Kind
from gds.rows.formats import arrays, json_values
from gds.soap import compound
from tests.formats import compound_values
from tests.formats.compound_values import ARRAYS

EVERYTHING = "select * from t order by id"


@pytest.fixture(scope="module")
def database(postgres):
    return postgres.create_database(
        f"""grant all on schema public to writer; set role writer; {compound_values.script()}
            create table back (like t); create table matrix (v int[]); grant select on t, back, matrix to reader"""
    )


@pytest.fixture(scope="module")
def site(start_module_site, postgres, database):
    urls = {"url": postgres.url(database), "write_url": postgres.url(database, "writer")}
    return start_module_site(resources={"data": urls})


@pytest.fixture(scope="module")
def session(site):
    with gds.connect(site.factory) as session:
        yield session


def exported(session, sql, row_format, **options):
    return b"".join(session.export(sql, format=row_format, **options))


def lines(session, sql, **options):
    return exported(session, sql, "jsonl", **options).decode().splitlines()


def regrouped(arrays, elements):
    """The elements, in lists as long as the arrays."""
    rest = iter(elements)
    return [items and [next(rest) for _ in items] for items in arrays]


@pytest.mark.parametrize("name", ARRAYS)
def test_each_reader_gives_for_an_element_what_it_gives_for_the_value_unnested(session, name):
    whole = f"select {name} as v from t order by id"
    apart = f"select v from t, unnest({name}) with ordinality u(v, n) order by id, n"
    lengths = session.query(f"select cardinality({name}) from t order by id")
    shapes = [None if length is None else [None] * length for (length,) in lengths]
    for read in [
        lambda sql: [value for (value,) in session.query(sql)],
        lambda sql: session.query(sql).table()["v"].to_pylist(),
        lambda sql: session.query(sql).to_polars()["v"].to_list(),
        lambda sql: pq.read_table(io.BytesIO(exported(session, sql, "parquet")))["v"].to_pylist(),
        lambda sql: [json.loads(line, parse_float=Decimal)["v"] for line in lines(session, sql)],
    ]:
        expected = regrouped(shapes, read(apart))
        assert repr(read(whole)) == repr(expected)
        assert repr(read(f"{whole} limit 20")) == repr(expected[:20])


@pytest.mark.parametrize("name", ARRAYS)
def test_the_vectorised_and_the_plain_path_agree(session, name):
    rows = session.query(f"select {name} from t").as_text()
    (column,), text = rows.columns, pa.concat_arrays([batch[0] for batch in rows.batches])[3:]
    kind = compound.element_of(column).kind
    assert arrays.split(text, kind).to_pylist() == [
        value and compound.parse_array(value, kind, str) for value in text.to_pylist()
    ]
    assert json_values.encode_nested(column, text).to_pylist() == [
        value and json_values.encode_array(value, kind) for value in text.to_pylist()
    ]


@pytest.mark.parametrize(
    "text", ["", "{", "{1", "{1,}", "{,1}", "{1}}", "{1},{2}", "1", "{a}", "{01}", "[1,2]", "{1}\n"]
)
def test_other_text_is_no_array(text):
    assert compound.parse_array(text, Kind.INTEGER, int) is None
    assert arrays.split(pa.array([text]), Kind.INTEGER).to_pylist() == [None]


def test_a_duration_has_the_length_that_postgresql_says(session):
    seconds = session.query("select extract(epoch from span) from t order by id")
    expected = [None if count is None else timedelta(microseconds=int(count * 10**6)) for (count,) in seconds]
    assert [span for (span,) in session.query("select span from t order by id")] == expected
    sql = "select span - date_trunc('day', span) + extract(day from span) * interval '24:00' as v from t order by id"
    assert session.query(sql).table()["v"].to_pylist() == expected
    assert session.query(sql).to_polars()["v"].dtype == pl.Duration("us")


@pytest.mark.parametrize("text", ["25:00:00", "1 day", "1 day 01:00:00", "-1 days +24:00:00"])
def test_an_interval_keeps_its_days_and_hours_as_a_parameter(session, text):
    ((value,),) = session.query("select ?::interval", [text])
    assert isinstance(value, timedelta)
    assert list(session.query("select ?::interval::text", [pickle.loads(pickle.dumps(value))])) == [(text,)]


@pytest.mark.parametrize(
    ("sql", "python"),
    [
        ("'{{1,2},{3,NULL}}'::int[]", [[1, 2], [3, None]]),
        ("'[0:1]={1,2}'::int[]", "[0:1]={1,2}"),
        ("'{NaN}'::numeric[]", [Decimal("NaN")]),
        (f"'{{0.{'1' * 80}}}'::numeric[]", [Decimal(f"0.{'1' * 80}")]),
        ("'{infinity}'::date[]", ["infinity"]),
        ("array[interval '1 year']", ["1 year"]),
        ("interval '1 mon 2 days'", "1 mon 2 days"),
        ("interval '2147483647 days'", "2147483647 days"),
        ("array[interval '1 day -24:00']", [Interval(0, "1 day -24:00:00")]),
    ],
)
def test_what_arrow_cannot_hold_travels_as_text(session, sql, python):
    sql = f"select v from (values (null), (null), ({sql})) t(v)"
    assert repr(list(session.query(sql))[2]) == repr((python,))
    texts = {"v": [text for (text,) in session.query(sql, as_text="compound")]}
    assert pq.read_table(io.BytesIO(exported(session, sql, "parquet"))).to_pydict() == texts
    assert pa.table(session.query(sql)).to_pydict() == session.query(sql).to_polars().to_dict(as_series=False) == texts


def test_the_last_row_can_make_a_column_text_unless_arrays_have_begun_to_stream(session):
    last = "select case when n < 200000 then {} else {} end as v, repeat('x', 40) from generate_series(1, 200000) n"
    spans, matrices = last.format("interval '25:00'", "'1 mon'"), last.format("array[n]", "'{{1},{2}}'")
    assert pq.read_table(io.BytesIO(exported(session, spans, "parquet")))["v"][-2:].to_pylist() == ["25:00:00", "1 mon"]
    assert session.query(matrices).table()["v"][-2:].to_pylist() == ["{199999}", "{{1},{2}}"]
    with pytest.raises(ValueDoesNotFit, match=r"(?s)Row 200000, column 'v'.*asText=.v"):
        exported(session, matrices, "arrow")


def test_a_type_that_could_not_be_converted_stays_text(session):
    sql = "select '14 mons'::interval year to month, '{(1,1),(0,0);(2,2),(0,0)}'::box[], array[1.5, 0.25]"
    assert session.query(sql).table().schema.types == [pa.string(), pa.string(), pa.list_(pa.decimal128(38, 2))]


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ('{"a": [1.10, 12345678901234567890123, null]}', {"a": [Decimal("1.10"), 12345678901234567890123, None]}),
        ('"null"', "null"),
        ("null", gds.JsonText("null")),
        ('[{"a": 1, "a": 2}]', gds.JsonText('[{"a": 1, "a": 2}]')),
        ("1e9999999999999999999", gds.JsonText("1e9999999999999999999")),
    ],
)
def test_json_reaches_python_as_its_value_or_is_marked_as_text(session, text, value):
    ((found,),) = session.query("select ?::json", [text])
    assert (type(found), repr(found)) == (type(value), repr(value))


def test_json_lines_nests_arrays_and_jsonb(session):
    sql = """select '{{1},{NULL}}'::int[] a, '[0:0]={1}'::int[] b,
                    '{"n": 1.10}'::jsonb c, 'null'::jsonb d, '[ ]'::json e"""
    assert lines(session, sql) == ['{"a":[[1],[null]],"b":"[0:0]={1}","c":{"n": 1.10},"d":"null","e":"[ ]"}']
    long = "select array[repeat('\"', 9000000)] a, to_jsonb(array[repeat('é', 500000)]) b"
    assert list(map(json.loads, lines(session, long))) == [{"a": ['"' * 9000000], "b": ["é" * 500000]}]


def test_a_document_that_looks_like_binary_data_is_written_as_text(session):
    text = '{"base64": "AP8="}'
    (line,) = lines(session, f"select '{text}'::jsonb as v")
    assert json.loads(line) == {"v": text}


def test_one_word_gives_the_text_of_all_three_and_changes_no_other_column(session):
    cast = ", ".join(f"{name}::text" for name in [*ARRAYS, "span", "doc", "raw"])
    for limit in (5, 200):
        ours, texts = (f"select {columns} from t order by id limit {limit}" for columns in ("*", f"id, {cast}"))
        assert list(session.query(ours, as_text="compound")) == list(session.query(texts))
        assert list(session.query(ours, as_text=True)) == list(session.query(texts))
        assert session.query(ours, as_text="compound").table() == session.query(texts).table()
        assert lines(session, ours, as_text="compound") == lines(session, texts)


@pytest.mark.parametrize("route", ["jsonl", "arrow", "parquet", "polars"])
def test_what_is_exported_loads_again(session, route):
    if route == "polars":
        session.load("back", session.query(EVERYTHING).to_polars(), mode="replace")
    else:
        session.load("back", io.BytesIO(exported(session, EVERYTHING, route)), format=route, mode="replace")
    for name in [*ARRAYS, "span", "doc", "raw"]:
        differs = f"t.{name}::text is distinct from b.{name}::text"
        assert list(session.query(f"select id from t left join back b using (id) where {differs}")) == [], name


def test_a_json_array_is_loaded_with_its_shape_or_refused(session):
    session.load("matrix", io.BytesIO(b'{"v": [[1, 2], [3, null]]}\n{"v": "[0:0]={1}"}\n'), format="jsonl")
    assert list(session.query("select v::text from matrix")) == [("{{1,2},{3,NULL}}",), ("[0:0]={1}",)]
    for value in (b"[[], []]", b"[[1], 2]", b"[1.5]", b'[{"a": 1}]'):
        with pytest.raises(ValueDoesNotFit, match="column 'v'"):
            session.load("matrix", io.BytesIO(b'{"v": %b}' % value), format="jsonl")


def test_the_pages_of_a_kept_result_have_the_same_types(site):
    sql = """values (interval '1 hour', '{1}'::int[], '{1}'::int[]), ('1 month', '{{1}}', null)"""
    (kept := gds.detach(site.factory, sql)).wait()
    for offset in (0, 1):
        types = kept.page(offset, 1).table().schema.types
        assert types == [pa.string(), pa.string(), pa.list_(pa.int32())]


def test_like_with_an_escape_leaves_a_kept_results_columns_as_they_are(site):
    (kept := gds.detach(site.factory, "select 'a%' as v, 1.50::numeric as n, '{1}'::int[] as l")).wait()
    with gds.connect(kept.handle) as session:
        result = session.query("select n, l from result where v like 'a!%' escape '!'")
        assert [column.type_name for column in result.columns] == ["numeric", "integer[]"]
