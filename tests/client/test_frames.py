"""Results as data frames and as Arrow streams."""

import subprocess
import sys
from decimal import Decimal
from pathlib import Path

import duckdb
import polars as pl
import pyarrow as pa
import pytest

import gds
from gds.client import arrow_results
from gds.errors import ValueDoesNotFit
from tests import calls
from tests.servers.spark import spark_python

LONG = "123456789012345678901234567890.10"
EXACT = f"""
    select 9007199254740993 as id, 1.10::numeric(5, 2) as id, {LONG} as free, {LONG}::numeric(50, 2) as wide,
           'NaN'::float8 as float, true as flag, '' as text, timestamptz '0001-01-01 00:00:00.000001Z' as instant
    union all select null, null, null, null, null, null, null, null
"""
NAMES = ["id", "id_2", "free", "wide", "float", "flag", "text", "instant"]
FIRST = ["9007199254740993", "1.10", LONG, LONG, "nan", "True", "", "0001-01-01 00:00:00.000001+00:00"]
TYPES = ["int", "Decimal", "Decimal", "Decimal", "float", "bool", "str"]
COUNTERS = {
    "pyarrow": lambda result: pa.RecordBatchReader.from_stream(result).read_all().num_rows,
    "polars": lambda result: pl.DataFrame(result).height,
    "duckdb": lambda result: duckdb.connect().sql("select count(i) from result").fetchall()[0][0],
}


@pytest.fixture(scope="module")
def postgres_site(start_module_site, empty_postgres_url):
    return start_module_site(empty_postgres_url)


def test_polars_has_exact_values(postgres_site):
    with gds.connect(postgres_site.factory) as session:
        frame = session.query(EXACT).to_polars()
        assert (frame.columns, list(map(str, frame.row(0))), set(frame.row(1))) == (NAMES, FIRST, {None})
        assert [type(it).__name__ for it in frame.row(0)[:-1]] == TYPES
        assert session.query(f"{EXACT} limit 0").to_polars().columns == NAMES
        scales = "select unnest(array[100, 0.001, {}]) as v"
        assert session.query(scales.format(0)).to_polars()["v"].to_list() == [100, Decimal("0.001"), 0]
        for value in ("1e35", "'NaN'"):
            with pytest.raises(ValueDoesNotFit, match="Row 3, column 'v'"):
                session.query(scales.format(value)).to_polars()
        assert session.query(scales.format("'NaN'"), as_text="1").to_polars()["v"].to_list() == ["100", "0.001", "NaN"]


@pytest.mark.parametrize("rows", [0, 2])
@pytest.mark.parametrize(
    "values",
    [
        "true a, 1::int2 b, 2 c, 9007199254740993 d, 'NaN'::float8 e, '' f, date '0001-01-01' g",
        f"timestamp '9999-12-31 23:59:59.999999' a, {LONG}::numeric(38, 2) b, 1 as \"^.*$\"",
        "date '10000-01-01' a, 1 b",
        "'NaN'::numeric(5, 2) a",
        "1 a, 2 a",
    ],
)
def test_a_few_rows_make_the_frame_that_arrow_would(postgres_site, values, rows):
    sql = f"select v.* from generate_series(1, {rows}) n left join (select {values}) v on n = 2 order by n"

    def outcome(read):
        try:
            frame = read(session.query(sql))
        except ValueDoesNotFit as error:
            return str(error)
        return frame.schema, frame.write_csv()

    with gds.connect(postgres_site.factory) as session:
        through_arrow = outcome(lambda it: pl.from_arrow(arrow_results.table_for_polars(it.as_text(), "false")))
        assert outcome(lambda it: it.to_polars()) == through_arrow


def with_pandas(script, *arguments):
    command = [spark_python(), "-c", script, *arguments]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines()


def test_pandas_has_exact_values(postgres_site):
    script = """
import sys, gds
with gds.connect(sys.argv[1]) as session:
    frame = session.query(sys.argv[2]).to_pandas(decimals="exact")
    empty = session.query(sys.argv[2] + " limit 0").to_pandas()
first = [frame[name][0] for name in frame]
print([list(frame), list(empty), list(map(str, first)), [type(it).__name__ for it in first[:-1]]])
print([frame.isna().sum(axis=1).tolist(), str(frame["id"].dtype)])
"""
    printed = with_pandas(script, postgres_site.factory, EXACT)
    assert printed == [str([NAMES, NAMES, FIRST, TYPES]), str([[0, 8], "int64[pyarrow]"])]


def test_pandas_computes_with_decimals_and_rounds_none_unasked(postgres_site):
    script = """
import sys, gds
with gds.connect(sys.argv[1]) as session:
    prices = "select v::numeric(5, 2) price, sum(v) total from unnest(array[99.80, 221.55, 0.01, null]) v group by v"
    frame = session.query(prices).to_pandas()
    for name in frame:
        column = frame[name]
        print(column.describe()["max"], list(frame.nlargest(1, name)[name]), round((column * 1.2).max(), 6))
        print(round(column.mean(), 6), column.isna().sum())
    for value in sys.argv[2:]:
        print(*(repr(session.query(f"select {value}::numeric v").to_pandas(it).v[0]) for it in ("auto", "float")))
"""
    values = {
        "-999999999999.999": "-999999999999.999 -999999999999.999",
        "0.00012345678901234500000": "0.000123456789012345 0.000123456789012345",
        "2.5000000000000000": "2.5 2.5",
        "'NaN'": "nan nan",
        "9007199254740993": "Decimal('9007199254740993') 9007199254740992.0",
        "1.000000000000001": "Decimal('1.000000000000001') 1.000000000000001",
        "1e-400": "Decimal('1E-400') 0.0",
    }
    computed = ["221.55 [221.55] 265.86", "107.12 1"]
    assert with_pandas(script, postgres_site.factory, *values) == [*computed, *computed, *values.values()]


@pytest.mark.parametrize("name", ["pandas", "polars"])
def test_a_missing_library_is_named_and_costs_no_rows(session, name, monkeypatch):
    result = session.query("select 1")
    monkeypatch.setitem(sys.modules, name, None)
    with pytest.raises(ModuleNotFoundError, match=f"needs {name}: pip install {name}$"):
        getattr(result, f"to_{name}")()
    assert list(result) == [(1,)]


@pytest.mark.parametrize("count", COUNTERS.values(), ids=COUNTERS)
def test_a_stream_is_whole_or_raises_in_its_reader(site, session, count):
    result = session.query(f"select i, i from ({calls.ENDLESS} limit 120000)")
    assert count(result) == 120000
    with pytest.raises(Exception, match="read once"):
        count(result)
    assert count(gds.detach(site.factory, f"{calls.ENDLESS} limit 3").read()) == 3

    cut = session.query(calls.ENDLESS)
    session.query("select 1")
    with pytest.raises(Exception, match="later request"):
        count(cut)


def test_a_stream_gives_batches_before_the_result_ends(session):
    reader = pa.RecordBatchReader.from_stream(session.query(calls.ENDLESS, as_text="i"))
    assert reader.read_next_batch()["i"][0].as_py() == "1"
