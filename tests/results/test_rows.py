"""A kept result gives back exactly what was kept: paged, downloaded and queried."""

import io
import random
import re
from datetime import date
from decimal import Decimal

import pyarrow as pa
import pytest
import requests
import zeep

import gds
from gds.builder.values import ROW_OUTPUTS, Untyped
from gds.errors import LimitExceeded, SqlError, ValueDoesNotFit
from gds.rows import Column, Kind, Rows, copy, files
from tests import calls
from tests.formats import awkward
from tests.results.keeping import FORMATS, delivery, eventually, files_of, get_rows, kept, numbers

pytestmark = pytest.mark.slow

CASES = {"pg": awkward.POSTGRESQL, "lite": awkward.SQLITE}
each_database = pytest.mark.parametrize("database", CASES)


@pytest.fixture(scope="module")
def site(start_module_site, postgres, make_sqlite):
    pg = postgres.url(postgres.create_database("create type mood as enum ('glad')"))
    resources = {"lite": {"url": f"sqlite:///{make_sqlite('create table t (n)')}"}, "pg": {"url": pg}}
    return start_module_site(resources=resources, kept_query_megabytes=512)


@pytest.fixture(scope="module")
def many(site):
    return kept(site.factory, numbers(250_000, "i, 'row ' || i as label"))


@pytest.fixture(scope="module")
def prices(site):
    sql = """select * from (values (3, 1.01, date '2024-02-29', '2.50'), (10, 20.5, 'infinity', 'V10'),
             (9, 0.10, '0044-03-15 BC', '2.5')) t(n, price, day, code)"""
    with gds.connect(kept(site.factory_of("pg"), sql).handle) as session:
        yield session


def all_of(cases):
    return "select " + ", ".join(f"{case.sql} as v" for case in cases)


def identical(rows):
    return [[(type(value), str(value)) for value in row] for row in rows]


def assert_same_everywhere(factory, sql, as_text):
    result = kept(factory, sql)
    with gds.connect(factory) as source, gds.connect(result.handle) as derived:
        for form in FORMATS:
            direct = b"".join(source.export(sql, format=form, as_text=as_text))
            assert b"".join(result.export(format=form, as_text=as_text)) == direct
            assert b"".join(derived.export("SELECT * FROM result;", format=form, as_text=as_text)) == direct
            if not as_text or form not in ("arrow", "parquet"):
                assert get_rows(result.handle, 0, 10**6, ROW_OUTPUTS[form]) == direct
        assert identical(result.page(0, 10**6)) == identical(source.query(sql))


@each_database
@pytest.mark.parametrize("fitting", [True, False])
def test_awkward_values_under_one_name_are_as_the_database_gave_them(site, database, fitting):
    cases = [it for it in CASES[database] if (it.arrow is not awkward.DOES_NOT_FIT) == fitting]
    assert_same_everywhere(site.factory_of(database), all_of(cases), as_text=not fitting)


def test_strays_and_no_rows_are_as_the_database_gave_them(site):
    strays = "values (null), (7), ('7'), (2.5), ('n/a'), (x'00ff'), (cast(x'ff' as text))"
    assert_same_everywhere(site.factory, strays, as_text=True)
    assert_same_everywhere(site.factory_of("pg"), "select 1 as a, 1.5::numeric(4,2) as b where false", as_text=False)


@each_database
def test_awkward_values_pass_through_the_engine_unchanged(site, database):
    with gds.connect(kept(site.factory_of(database), all_of(CASES[database])).handle) as session:
        (shown,) = session.query("select * from result where true")
        (row,) = session.query("select * from (select * from result)")
        unheld = [it.comment is not None for it in session.schema()[0].columns]
    assert identical([shown]) == identical([[it.python for it in CASES[database]]])
    refused = r"NaN'::numeric|inf'::numeric|inet|range|array|timetz" if database == "pg" else "ff' as text"
    assert unheld == [bool(re.search(refused, it.sql)) for it in CASES[database]]
    expected = [
        it.text if is_unheld and database == "lite" else "1 month" if it.text == "1 mon" else it.python
        for it, is_unheld in zip(CASES[database], unheld, strict=True)
    ]
    assert identical([row]) == identical([expected])


def test_a_column_that_the_engine_cannot_hold_is_shown_but_not_computed_with(site):
    late = numbers(
        120_000,
        """iif(i < 119999, null, 7) as late, iif(i < 119999, i, 0.5) as mixed,
           iif(i < 119999, 0.5, 9007199254740993) as large, iif(i < 119999, i, 'n/a') as LATE""",
    )
    with gds.connect(kept(site.factory, late).handle) as session:
        (table,) = session.schema()
        described = [(it.name, it.sql_type) for it in table.columns]
        assert described == [("late", "BIGINT"), ("mixed", "DOUBLE"), ("large", "REAL"), ("LATE_2", "INTEGER")]
        assert list(session.query("select * from result where late = 7")) == [(7, 0.5, 9007199254740993, "n/a")]
        with pytest.raises(ValueDoesNotFit, match="'LATE_2' of the kept result holds the text value 'n/a'"):
            session.query("select max(LATE_2) from result")
    digits = "1." + "0" * 38 + "1"
    with gds.connect(kept(site.factory_of("pg"), f"select {digits} as d").handle) as session:
        assert list(session.query("select d from result")) == [(Decimal(digits),)]


def test_rows_that_come_as_bytes_are_typed_too(site):
    sql = "select 1.50::numeric(4,2) as d, date '2024-02-29' as day, true as yes"
    with gds.connect(site.factory_of("pg")) as session:
        data = b"".join(session.export(sql, format="webrowset"))
        sent = '<inputStream name="in"><toLocal name="rows"/></inputStream>'
        calls.perform(session.handle, sent, delivery())
        requests.put(f"{session.handle}/streams/in", data, timeout=60).raise_for_status()
        handle = requests.get(f"{session.handle}/streams/keep", timeout=60).text
    with gds.connect(handle) as session:
        assert list(session.query("select d * 2, day + 1 from result where yes")) == [(3, date(2024, 3, 1))]


def test_numbers_and_dates_compare_and_aggregate_as_such(prices):
    answer = prices.query("select max(n), sum(n), sum(price), min(day), max(day) from result")
    assert identical(answer) == identical([(10, Decimal(22), Decimal("21.61"), "0044-03-15 BC", "infinity")])
    finer = "select if(n = 9, 1.005, price), price * 1000000000000 * price from result where n > 3"
    assert list(prices.query(finer)) == [(Decimal("20.5"), 420_250_000_000_000), (Decimal("1.005"), 10_000_000_000)]
    joined = "select a.n, b.n from result a join result b on a.n < b.n where a.day > ? order by 1, 2 desc"
    assert list(prices.query(joined, [date(2024, 1, 1)])) == [(3, 10), (3, 9)]


def test_parameters_are_never_rounded_and_stay_text_beside_text(prices):
    sql = "select n > ? as more, price > ?, code = ?, ? from result where n = ? limit ?"
    parameters = [*map(Untyped, ["2.5", "1.005", "2.5", "01.50", "3"]), 5]
    assert list(prices.query(sql, parameters)) == [(True, True, False, "01.50")]
    given = ["'); select '\0\\", b"\0\xff", None, True, -5, Decimal("-0.10"), 0.1 + 0.2]
    answer = prices.query(f"select '?', $$?$$, 1-?, {', '.join('?' * len(given))} -- ?", [-1, *given])
    assert identical(answer) == identical([["?", "?", 2, *given]])
    with pytest.raises(SqlError, match="cannot hold the parameter"):
        prices.query("select ?", [10**40])


def test_a_query_streams_in_order_and_fails_visibly(many):
    with gds.connect(many.handle) as session:
        assert session.query("select i from result").table()["i"].to_pylist() == list(range(250_000))
        with pytest.raises(SqlError, match="too late"):
            session.query("select if(i < 249999, label || label, error('too late')) from result").table()


def test_sql_reaches_no_file_setting_or_catalogue(site, prices, tmp_path):
    (secret := tmp_path / "secret.csv").write_text("a\n1\n")
    for sql, said in [
        (f"select * from '{secret}'", "There is no table"),
        (f"select * from result, read_text('{files_of(site)[0]}')", "may not read from read_text"),
        ("select (select 1 from query('from duckdb_settings()'))", "may not read from query"),
        ("select ('temp_directory').current_setting()", "may not call current_setting"),
        ("select * from (with pg_settings as (select 1) select 1), pg_settings", "There is no table"),
        ("select * from information_schema.tables", "There is no table"),
        ("select * from (show all tables)", "may not use SHOW"),
        ("with a as (select 1) insert into result select * from a", "not one query|may only read"),
        ("with a as (delete from result returning *) select * from a", "may only read"),
        ("with a as (copy result to 'copied.csv') select * from a", "may only read|syntax error"),
        ("install httpfs", "not a query"),
    ]:
        with pytest.raises(SqlError, match=said):
            prices.query(sql)
    with pytest.raises(calls.Fault, match="read-only"):
        calls.perform(prices.handle, "<beginTransaction/>")


def test_a_query_is_bounded_in_memory_and_spills_to_disk(site, many):
    with gds.connect(many.handle) as session:
        with pytest.raises(LimitExceeded, match=r"512 MB of memory \(limits.kept_query_megabytes\)"):
            session.query("select length(repeat(label, 200000000)) from result where i = 1")
        spilled = "select count(distinct label || j || repeat('x', 200)) from result, range(10) t(j) where i >= 100000"
        assert list(session.query(spilled)) == [(1_500_000,)]
    assert not any(it.is_dir() for it in files_of(site))


def test_a_query_can_be_terminated(site, prices):
    calls.perform(prices.handle, calls.query(calls.SILENT), calls.stream())
    eventually(lambda: any(it.is_dir() for it in files_of(site)))
    calls.perform(prices.handle, "<terminate/>")
    assert calls.status(prices.handle) == "TERMINATED"
    assert not any(it.is_dir() for it in files_of(site))


def test_a_generated_stub_pages_it_and_reads_its_size_and_columns(many):
    with requests.Session() as http:
        stub = zeep.Client(f"{many.handle}?wsdl", transport=zeep.Transport(session=http)).service
        assert stub.getRows(249_999, 5, "csvStream").block[0]._value_1 == b"i,label\n249999,row 249999\n"
        large = stub.getRows(1, 150_000)
    data = b"".join(block._value_1 for block in large.block)
    assert (large.end.bytes, data.count(b"<currentRow>")) == (len(data), 150_000)
    count, *columns = values = calls.service_data(many.handle, "rowCount", "resultColumn")
    assert (count.text, [(it.get("name"), it.get("kind")) for it in columns]) == (
        "250000",
        [("i", "bigint"), ("label", "text")],
    )
    for value in values:
        calls.our_schemas().assertValid(value)


def test_any_range_is_right(many):
    seeded = random.Random(8)
    ranges = [(0, 0), (250_000, 1), (2**63 - 1, 2**63 - 1)]
    for offset, count in ranges + [(seeded.randrange(250_000), seeded.randrange(60_000)) for _ in range(5)]:
        assert many.page(offset, count).table()["i"].to_pylist() == list(range(250_000)[offset : offset + count])


def test_a_late_page_reads_no_earlier_batch(tmp_path):
    batches = (pa.record_batch([[str(n)] * 1000], ["n"]) for n in range(100))
    writer = files.RowsFileWriter(path := tmp_path / "rows")
    copy(Rows([Column("n", Kind.TEXT, "")], batches), writer, lambda: None)
    file = writer.finish(durable=False)
    with path.open("r+b") as damaged:
        damaged.seek(1000, io.SEEK_SET)
        damaged.write(b"\xee" * (path.stat().st_size * 9 // 10))
    assert [it["n"].to_pylist() for it in file.batches(98_999, 2)] == [["98"], ["99"]]


@pytest.mark.parametrize(
    ("arguments", "said"), [((-1, 1), "offset must be"), ((0, "x"), "count must be"), ((0, 1, "csv"), "csvStream")]
)
def test_a_bad_page_is_refused(many, arguments, said):
    with pytest.raises(calls.Fault, match=said):
        get_rows(many.handle, *arguments)


def test_a_late_value_that_does_not_fit_fails_the_download_and_leaves_no_file(site, tmp_path):
    result = kept(site.factory, numbers(130_000, "iif(i < 129999, i, 'n/a') as n, hex(zeroblob(30))"))
    with pytest.raises(ValueDoesNotFit, match="Row 130000, column 'n'"):
        result.fetch(tmp_path / "out.arrow")
    assert list(tmp_path.iterdir()) == []
    result.fetch(tmp_path / "out.arrow", as_text=["n"])
    assert pa.ipc.open_stream((tmp_path / "out.arrow").read_bytes()).read_all()["n"][-1].as_py() == "n/a"
