"""Decimal columns that declare no scale are decimals in the typed formats."""

import io
from decimal import Decimal

import duckdb
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

import gds
from gds.errors import LimitExceeded, ValueDoesNotFit

TOTALS = "select id, sum(amount) total from (values (1, 99.80), (2, 200.5), (2, 21.05)) t (id, amount) group by 1"
# Several batches, of which only the last has the widest values.
LATE = "select case when i = 250000 then -12345678.0001 else i * 0.5 end v from generate_series(1, 250000) i"


def _parquet(chunks):
    return pq.ParquetFile(io.BytesIO(b"".join(chunks))).read()


ROUTES = {
    "arrow": lambda session, sql: pa.ipc.open_stream(b"".join(session.export(sql, format="arrow"))).read_all(),
    "parquet": lambda session, sql: _parquet(session.export(sql, format="parquet")),
    "table": lambda session, sql: session.query(sql).table(),
    "batches": lambda session, sql: pa.Table.from_batches(list(session.query(sql).batches())),
    "stream": lambda session, sql: pa.RecordBatchReader.from_stream(session.query(sql)).read_all(),
}
each_route = pytest.mark.parametrize("read", ROUTES.values(), ids=ROUTES)


@pytest.fixture(scope="module")
def site(start_module_site, empty_postgres_url):
    return start_module_site(empty_postgres_url)


@each_route
def test_a_sum_is_a_decimal_column(session, read):
    totals = read(session, TOTALS)["total"]
    assert (totals.type, pc.max(totals).as_py()) == (pa.decimal128(38, 2), Decimal("221.55"))


@each_route
def test_the_last_row_can_decide_the_scale(session, read):
    values = read(session, LATE)["v"]
    assert (values.type, len(values)) == (pa.decimal128(38, 4), 250000)
    assert [values[0].as_py(), values[-1].as_py()] == [Decimal("0.5"), Decimal("-12345678.0001")]


def test_a_kept_sum_is_a_decimal_column(site):
    assert _parquet(gds.detach(site.factory, TOTALS).export(format="parquet"))["total"].type == pa.decimal128(38, 2)


def test_duckdb_computes_with_a_result_that_had_to_wait(session):
    result = session.query(LATE)  # noqa: F841 (DuckDB finds it by its name)
    assert duckdb.connect().sql("select min(v), count(*) from result").fetchall() == [
        (Decimal("-12345678.0001"), 250000)
    ]


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ("null::numeric", pa.decimal128(38, 0)),
        ("0.000; -0.5", pa.decimal128(38, 3)),
        ("1e37; null", pa.decimal128(38, 0)),
        ("1e37; 0.1", pa.decimal256(76, 1)),
        ("1e-76", pa.decimal256(76, 76)),
        ("1.5::numeric(100, 2)", pa.decimal128(38, 2)),
        ("12000::numeric(2, -3)", pa.decimal128(38, 0)),
        ("0.00012::numeric(2, 5)", pa.decimal128(38, 5)),
    ],
)
def test_the_type_holds_every_value(session, values, expected):
    sql = " union all ".join(f"select {it} v" for it in values.split("; "))
    column = ROUTES["parquet"](session, sql)["v"]
    assert (column.type, column.to_pylist()) == (expected, [value for (value,) in session.query(sql)])


@pytest.mark.parametrize("value", ["1e75", "1e200", "1e-75", "'NaN'", "'-Infinity'"])
def test_a_value_that_no_decimal_type_holds_is_named(session, value):
    sql = f"select unnest(array[10.5, null, {value}, 1]) v"
    with pytest.raises(ValueDoesNotFit, match=r'(?s)Row 3, column \'v\'.*asText="v"'):
        ROUTES["parquet"](session, sql)
    assert _parquet(session.export(sql, format="parquet", as_text="v"))["v"][0].as_py() == "10.5"


def test_rows_wait_within_the_sites_limit_on_disk(start_site, empty_postgres_url):
    sql = "select i * 0.5 v, md5(i::text) from generate_series(1, 200000) i"
    with gds.connect(start_site(empty_postgres_url, spool_megabytes=1).factory) as session:
        with pytest.raises(LimitExceeded, match="spool_megabytes"):
            ROUTES["arrow"](session, sql)
        assert _parquet(session.export(sql, format="parquet", as_text="v")).num_rows == 200000
