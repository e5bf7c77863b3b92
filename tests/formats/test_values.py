"""Every awkward value, from every database, in every format."""

import io
import json
from contextlib import ExitStack
from functools import cache

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import gds
from gds.errors import BadDocument, ValueDoesNotFit
from gds.rows.formats.base import WriteOptions
from gds.rows.formats.csv import CSV
from tests import calls
from tests.formats import awkward, readers

FORMATS = ["webrowset", "rowset", "csv", "jsonl", "arrow", "parquet"]
CASES = [("pg", case) for case in awkward.POSTGRESQL] + [("lite", case) for case in awkward.SQLITE]
CASES += [(database, case) for database in ("mariadb", "mysql") for case in awkward.MARIADB]
each_case = pytest.mark.parametrize(("database", "case"), CASES, ids=[f"{db}:{case.sql}" for db, case in CASES])
each_database = pytest.mark.parametrize("database", ["pg", "lite", "mariadb", "mysql"])


@pytest.fixture(scope="module")
def sessions(start_module_site, request):
    """By database. Each starts when it is first asked for, so a server that is missing skips only its own tests."""

    def url(database):
        one_row = "create view awkward as select 1;"
        if database == "lite":
            empty = "create table empty (n integer, price real, name text, data blob)"
            return f"sqlite:///{request.getfixturevalue('make_sqlite')(one_row + empty)}"
        server = request.getfixturevalue("postgres" if database == "pg" else database)
        script = one_row + "grant select on awkward to reader; create type mood as enum ('glad')"
        return server.url(server.create_database(script if database == "pg" else awkward.MARIADB_SCRIPT))

    with ExitStack() as stack:
        yield cache(lambda database: stack.enter_context(gds.connect(start_module_site(url(database)).factory)))


@pytest.fixture
def export(sessions, database):
    return lambda sql, form, **options: b"".join(sessions(database).export(sql, format=form, **options))


def arrow_table(data, form):
    return pa.ipc.open_stream(data).read_all() if form == "arrow" else pq.ParquetFile(io.BytesIO(data)).read()


def identical(value):
    """Comparable where == would not be: NaN, -0.0, 1 and 1.0, a decimal's trailing zeros."""
    return type(value), str(value)


@each_case
def test_a_value_is_exact_in_python(sessions, database, case):
    ((value,),) = sessions(database).query(case.query)
    is_own = database == "mysql" and case.from_mysql is not awkward.SAME
    assert identical(value) == identical(case.from_mysql if is_own else case.python)


@each_case
def test_a_value_is_exact_in_csv(export, case):
    assert readers.csv_rows(export(case.query, "csv")) == [["v"], [case.text]]


@pytest.mark.parametrize("case", awkward.POSTGRESQL, ids=lambda case: case.sql)
def test_csv_that_postgresql_wrote_is_what_our_encoder_writes(sessions, case):
    encoded = b"".join(CSV.encode(sessions("pg").query(case.query).as_text(), WriteOptions()))
    assert b"".join(sessions("pg").export(case.query)) == encoded


@each_case
def test_a_value_is_exact_in_json(export, case):
    (line,) = export(case.query, "jsonl").decode().splitlines()
    if case.json is awkward.SAME:
        assert json.loads(line) == {"v": case.text}
    else:
        assert line == f'{{"v":{case.json}}}'


@each_case
@pytest.mark.parametrize("form", ["webrowset", "rowset"])
def test_a_value_is_exact_in_a_rowset(export, case, form):
    data = export(case.query, form)
    assert readers.rowset_cells(data) == [[case.cell]]
    assert b"]]>" not in data
    assert case.type_name in (None, readers.rowset_columns(data)[0]["column-type-name"])


@each_case
@pytest.mark.parametrize("form", ["arrow", "parquet"])
def test_a_value_is_exact_in_a_typed_format_or_fails_and_travels_as_text(export, case, form):
    sql = case.query
    if case.arrow is awkward.DOES_NOT_FIT:
        with pytest.raises(ValueDoesNotFit, match=r"(?s)Row 1, column 'v'.*asText"):
            export(sql, form)
    else:
        assert identical(arrow_table(export(sql, form), form)["v"][0].as_py()) == identical(case.arrow)
    assert arrow_table(export(sql, form, as_text="v"), form)["v"].to_pylist() == [case.text]


@each_case
def test_a_soap_reply_carries_the_same_bytes_as_a_stream(sessions, export, database, case):
    sql, handle = case.query, sessions(database).handle
    for form, output in [("webrowset", "webRowSetStream"), ("jsonl", "jsonStream"), ("csv", "csvStream")]:
        options = ""
        if form == "csv" and any(character in (case.text or "") for character in "\0\x1b\uffff"):
            with pytest.raises(calls.Fault, match='encoding="base64"'):
                calls.perform(handle, calls.query(sql))
            options = 'encoding="base64"'
        response = calls.perform(handle, calls.query(sql, output=output, options=options))
        assert calls.payload(response, "rows") == export(sql, form)


@each_database
def test_null_and_its_look_alikes_stay_distinct_in_one_column(export):
    sql = " union all ".join(f"select {it} as column1" for it in ["null", "''", "'NULL'", "' '", "null"])
    assert export(sql, "csv") == b'column1\n\n""\nNULL\n \n\n'


@each_database
def test_columns_of_one_name_both_arrive(export, sessions, database):
    sql = "select 1 as id, 2 as id, 3 as id_2"
    assert list(sessions(database).query(sql)) == [(1, 2, 3)]
    assert export(sql, "csv") == b"id,id,id_2\n1,2,3\n"
    assert export(sql, "jsonl") == b'{"id":1,"id_3":2,"id_2":3}\n'
    assert readers.rowset_cells(export(sql, "webrowset")) == [[("1", {}), ("2", {}), ("3", {})]]
    assert arrow_table(export(sql, "parquet"), "parquet").to_pylist() == [{"id": 1, "id_3": 2, "id_2": 3}]
    assert [it.to_pylist() for it in arrow_table(export(sql, "arrow"), "arrow").columns] == [[1], [2], [3]]


@each_database
def test_an_awkward_column_name_is_recoverable(export, sessions, database):
    name = "a\x1b<&]]>,\r'"
    sql = f'select 1 as "{name}"'
    assert sessions(database).query(sql).table().column_names == [name]
    assert readers.csv_rows(export(sql, "csv"))[0] == [name]
    assert json.loads(export(sql, "jsonl")) == {name: 1}
    assert b'<column-name base64="YRs8Jl1dPiwNJw==">' in (data := export(sql, "webrowset"))
    assert readers.rowset_columns(data)[0]["column-name"] == name.replace("\x1b", "\ufffd")


@pytest.mark.parametrize(
    ("database", "sql", "codes", "types"),
    [
        (
            "pg",
            "select 1::int4, 1::numeric(7,2), ''::varchar(5), now() where false",
            ["4", "2", "12", "93"],
            [pa.int32(), pa.decimal128(7, 2), pa.string(), pa.timestamp("us", "UTC")],
        ),
        ("lite", "select * from empty", ["-5", "8", "12", "-3"], [pa.int64(), pa.float64(), pa.string(), pa.binary()]),
        *(
            (
                database,
                "select cast(1 as unsigned) << 1, cast(1 as decimal(7,2)), 'a', x'00', now() from awkward where false",
                ["2", "2", "12", "-3", "93"],
                [pa.decimal128(20, 0), pa.decimal128(7, 2), pa.string(), pa.binary(), pa.timestamp("us")],
            )
            for database in ("mariadb", "mysql")
        ),
    ],
)
def test_a_query_with_no_rows_has_truthful_columns(export, sql, codes, types):
    assert [column["column-type"] for column in readers.rowset_columns(export(sql, "webrowset"))] == codes
    assert len(readers.csv_rows(export(sql, "csv"))) == 1
    for form in ("arrow", "parquet"):
        assert arrow_table(export(sql, form), form).schema.types == types


@pytest.mark.parametrize("database", ["pg"])
@pytest.mark.parametrize("form", ["arrow", "parquet"])
def test_a_late_value_that_does_not_fit_is_named(export, form):
    sql = "select n, case n when 654321 then 'infinity' else current_date end as d from generate_series(1, 700000) n"
    with pytest.raises(ValueDoesNotFit, match="Row 654321, column 'd'"):
        export(sql, form)
    table = arrow_table(export(sql, form, as_text=["2"]), form)
    assert (table.num_rows, table["n"].type, table["d"][654320].as_py()) == (700000, pa.int32(), "infinity")


@each_database
def test_as_text_must_name_a_column(export):
    with pytest.raises(BadDocument, match="Did you mean 'price'"):
        export("select 1 as price", "arrow", as_text="prise")


@pytest.mark.parametrize(
    ("database", "blob"),
    [
        ("pg", "decode(repeat('00', 12000000), 'hex')"),
        ("lite", "zeroblob(12000000)"),
        ("mariadb", "repeat(x'00', 12000000)"),
        ("mysql", "repeat(x'00', 12000000)"),
    ],
)
def test_a_blob_of_12_megabytes_arrives_between_small_ones(sessions, export, database, blob):
    sql = f"select substr({blob}, 1, 1) union all select {blob} union all select null"
    assert list(sessions(database).query(sql)) == [(b"\0",), (bytes(12_000_000),), (None,)]
    assert [len(row[0][0] or "") for row in readers.rowset_cells(export(sql, "webrowset"))] == [4, 16_000_000, 0]
