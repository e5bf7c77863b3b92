"""pandas and Polars, on a bare connection and on an engine."""

from datetime import UTC, datetime
from decimal import Decimal

import polars as pl
import pytest
import sqlalchemy

from gds import dbapi
from tests import calls
from tests.client.test_frames import with_pandas
from tests.manual import SITE, blocks

BREAKING = "select repeat('x', 100) as x, 1 / (300000 - n) as n from generate_series(1, 300000) n"


@pytest.mark.slow
def test_pandas_reads_and_writes(make_database, start_site):
    systems = ["postgresql", "sqlite", "mariadb"]
    site = start_site(resources={system: make_database(system, "").settings for system in systems})
    script = """
import sys, warnings, gds, pandas as pd, sqlalchemy
from pandas.testing import assert_frame_equal as same
warnings.simplefilter("error")
warnings.filterwarnings("ignore", "pandas only supports SQLAlchemy")
frame = pd.DataFrame({
    "id": [1, 2**53 + 1, 3], "x": [0.1, None, 1e-300], "name": ["é?%s", None, ""], "flag": [True, False, True],
    "at": pd.to_datetime(["2020-01-02 03:04:05.678901", None, "1999-01-01 00:00:00.000000"]),
})
for factory in sys.argv[2:]:
    engine = sqlalchemy.create_engine(f"gds+{factory}")
    print(frame.to_sql("t", engine, index=False), frame[:1].to_sql("t", engine, index=False, if_exists="replace"),
          frame[1:].to_sql("t", engine, index=False, if_exists="append"))
    for read in (pd.read_sql_table("t", engine), pd.read_sql("t", f"gds+{factory}")):
        # MariaDB's booleans are integers.
        same(read.astype({"flag": bool}) if engine.name == "mariadb" else read, frame)
    for source in (engine, gds.dbapi.connect(factory)):
        same(pd.read_sql("select id, x, name from t where id > ?", source, params=(0,)), frame[["id", "x", "name"]])
        assert [len(part) for part in pd.read_sql("select * from t", source, chunksize=2)] == [2, 1]
for source in (f"gds+{sys.argv[2]}", gds.dbapi.connect(sys.argv[2])):
    try:
        print(sum(map(len, pd.read_sql(sys.argv[1], source, chunksize=50000))))
    except Exception as error:
        print(type(error).__name__)
"""
    assert with_pandas(script, BREAKING, *map(site.factory_of, systems)) == ["3 1 2"] * 3 + ["DataError"] * 2


def test_the_manuals_examples_run(site, capsys):
    pandas, *others = (block.replace(SITE, site.url) for block in blocks("docs/using/sqlalchemy.md", "python"))
    assert with_pandas(pandas)[0] == "100"
    exec("".join(others), names := {"factory": site.factory})
    assert names["fragments"].height > 100
    assert capsys.readouterr().out == "['id', 'name'] [(1, 'chr1'), (2, 'chr2')]\n"


@pytest.fixture(scope="module")
def postgres_site(start_module_site, empty_postgres_url):
    return start_module_site(empty_postgres_url)


@pytest.fixture(params=["connection", "engine"])
def source(request, postgres_site):
    if request.param == "connection":
        with dbapi.connect(postgres_site.factory) as connection:
            yield connection
    else:
        yield (engine := sqlalchemy.create_engine(f"gds+{postgres_site.factory}"))
        engine.dispose()


def test_polars_has_exact_values_after_any_number_of_nulls(source):
    sql = """
        select v.* from generate_series(1, 201) n left join (
            select 9007199254740993 as i, 12345678901234567890.123 as free, 1.10::numeric(5, 2) as price,
                   0.1::float8 as f, timestamp '2020-01-01 00:00:00.000001' as at, 'a' as t
        ) v on n = 201 order by n
    """
    at = datetime(2020, 1, 1, 0, 0, 0, 1)
    expected = (2**53 + 1, Decimal("12345678901234567890.123"), Decimal("1.10"), 0.1, at, "a")
    assert pl.read_database(sql, source).row(-1) == expected
    assert pl.concat(pl.read_database(sql, source, iter_batches=True, batch_size=500)).row(-1) == expected
    assert pl.read_database(f"{sql} limit 0", source).columns == ["i", "free", "price", "f", "at", "t"]


def test_polars_rounds_no_decimal_to_the_scale_of_the_first_rows(source):
    sql = "select case n when 200000 then 0.123456 else 1.5 end as d, repeat('x', 20) from generate_series(1, 200000) n"
    assert pl.read_database(sql, source)["d"][-2:].to_list() == [Decimal("1.5"), Decimal("0.123456")]


def test_polars_drops_no_member_of_json(source):
    sql = "select jsonb_build_object((n / 200)::text, 1) as j from generate_series(1, 200) n"
    assert pl.read_database(sql, source)["j"][-1] in ({"1": 1}, '{"1": 1}')


@pytest.mark.parametrize(
    ("first", "last", "expected"),
    [
        ("array[1]", "'[2:2]={5}'", "[2:2]={5}"),
        ("array[1]", "'{{1},{2}}'", [[1], [2]]),
        ("array[current_date]", "'{infinity}'", ["infinity"]),
        ("'{}'::int[]", "'{5}'", [5]),
        ("null::bytea[]", "array['a'::bytea]", [b"a"]),
        ("array[now()]", "'{2020-01-01 00:00+00,null}'", [datetime(2020, 1, 1, tzinfo=UTC), None]),
        ("'{null}'::text[]", "'{a}'", ["a"]),
    ],
)
@pytest.mark.parametrize("source", ["engine"], indirect=True)
def test_polars_keeps_a_value_that_is_unlike_the_first_rows(source, first, last, expected):
    sql = f"select case when n < 200 then {first} else {last} end as v from generate_series(1, 200) n"
    assert pl.read_database(sql, source)["v"].to_list()[-1] == expected


def test_polars_keeps_each_of_sqlites_values_through_an_engine(site):
    late = "case i when 2000 then {1} else {0} end".format
    sql = f"select {late(1, 2.5)} a, {late(0.5, 2**53 + 1)} b, i, zeroblob(1000) from ({calls.ENDLESS} limit 2000)"
    frame = pl.read_database(sql, engine := sqlalchemy.create_engine(f"gds+{site.factory}"))
    engine.dispose()
    assert (frame.row(-1)[:3], frame["i"].dtype) == ((2.5, 2**53 + 1, 2000), pl.Int64)


def test_polars_raises_for_a_cut_result(source):
    with pytest.raises((dbapi.DataError, sqlalchemy.exc.DataError), match="division by zero"):
        list(pl.read_database(BREAKING, source, iter_batches=True, batch_size=100_000))


def test_polars_takes_arrow_from_a_bare_connection(postgres_site):
    with dbapi.connect(postgres_site.factory) as connection:
        frame = pl.read_database("select 1::float4 as a, null::int[] as b", connection)
    assert frame.dtypes == [pl.Float32, pl.List(pl.Int32)]
