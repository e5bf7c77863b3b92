"""Files as programs and people really write them: empty, with no header, with odd headings, or with NA."""

import bz2
import codecs
import gzip
import io
import lzma
import subprocess
import zipfile
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import gds
from gds.builder.values import ROW_INPUTS
from gds.errors import BadInput, ValueDoesNotFit
from tests import calls
from tests.formats.workbooks import workbook
from tests.servers.spark import spark_python
from tests.writing.test_files import load

pytestmark = pytest.mark.slow

ONE_ROW = "create table t (id integer, s text); insert into t values (1, 'a')"
READINGS = b"2020-01-01,3.5,17\n2020-01-02,4.5,18\n2020-01-03,5.5,19\n"
QUESTION = "On a scale from one to five, how much did you enjoy the sound of the frogs in "


def zipped(name, data):
    with zipfile.ZipFile(written := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr(name, data)
    return written.getvalue()


def names(database, table):
    return [column.name for column in database.session.query(f"select * from {table} where 1 = 0").columns]


def as_text(rows):
    return [tuple(None if value is None else str(value) for value in row) for row in rows]


def test_no_bytes_is_no_file_in_any_format(publish):
    database = publish("sqlite", ONE_ROW)
    blank = [b"", b" \r\n\t\n", b"\n" * 5000, codecs.BOM_UTF8, "\n".encode("utf-16")]
    packed = [gzip.compress(b""), bz2.compress(b""), lzma.compress(b"\n"), zipped("t.csv", b"")]
    for row_format in ROW_INPUTS:
        for data in [*blank, *packed] if row_format in ("csv", "jsonl") else [b"", packed[0]]:
            with pytest.raises(BadInput, match="The input is empty"):
                database.session.load("t", io.BytesIO(data), format=row_format, mode="replace")
    with pytest.raises(BadInput, match="The input is empty"):
        database.session.load("t", io.BytesIO(b"\n"), mode="replace", header=False)
    refused = load(database, "t", "-", "--format", "jsonl", "--mode", "replace", input="")
    assert (refused.returncode, "[]" in refused.stderr) == (1, True)
    assert database.rows("select * from t") == [(1, "a")]


@pytest.mark.parametrize(("data", "row_format"), [(b"id,s\n", "csv"), (b"[]", "jsonl")])
def test_a_file_that_shows_that_it_has_no_rows_empties_the_table(publish, data, row_format):
    database = publish("sqlite", "create table t (id integer, s text, twice as (2 * id)); insert into t values (1, '')")
    assert database.session.load("t", io.BytesIO(data), format=row_format, mode="replace") == 0
    assert database.rows("select * from t") == []


def test_no_bytes_is_no_delivery(publish):
    database = publish("sqlite", ONE_ROW)
    distribution = gds.Distribution(database.site.factory)
    with pytest.raises(BadInput, match="The input is empty"):
        distribution.intake("t", mode="replace").deliver(io.BytesIO(), "first", format="jsonl")
    assert database.rows("select * from t") == [(1, "a")]


@pytest.mark.parametrize("mode", ["full", "block"])
def test_no_rows_of_json_lines_still_pass_between_services(publish, mode):
    database = publish("sqlite", ONE_ROW)
    with gds.connect(database.site.factory) as source:
        query = calls.query("select 1 id, 'a' s where 0", output="jsonStream")
        calls.perform(source.handle, query, calls.stream("offer"))
        pull = gds.Document()
        rows = pull.deliver_from_gdt(source.handle, "offer", mode=mode)
        pull.sql_bulk_load_row_set(rows, "t", format="jsonl", mode="replace")
        database.session.perform(pull)
    assert database.rows("select * from t") == []


def test_a_file_with_no_header_is_refused_until_that_is_said(publish):
    database = publish("sqlite")
    refused = load(database, "t", "-", "--create", input=READINGS.decode())
    assert (refused.returncode, "--no-header" in refused.stderr) == (1, True)
    done = load(database, "t", "-", "--create", "--no-header", input=READINGS.decode())
    assert (done.stdout, "column_1" in done.stderr) == ("3\n", True)
    assert database.rows("select column_1, column_2, column_3 from t")[0] == ("2020-01-01", 3.5, 17)


def test_a_file_with_no_header_fills_a_table_by_position(publish, system):
    table = "create table t (day date, twice integer generated always as (2 * n) stored, x numeric(3,1), n integer)"
    database = publish(system, table)
    book = workbook(*([day, float(x), int(n)] for day, x, n in (it.split(",") for it in READINGS.decode().split())))
    for data, row_format in ((READINGS, "csv"), (book, "xlsx")):
        with pytest.raises(BadInput, match="--no-header"):
            database.session.load("t", io.BytesIO(data), format=row_format)
        assert database.session.load("t", io.BytesIO(data), format=row_format, header=False, mode="replace") == 3
        assert as_text(database.rows("select * from t order by n"))[0] == ("2020-01-01", "34", "3.5", "17")
    with pytest.raises(BadInput, match=r"2 fields, but the table has 3"):
        database.session.load("t", io.BytesIO(b"2020-01-01,3.5\n"), header=False)


def test_a_delivery_may_have_no_header(publish):
    database = publish("sqlite", ONE_ROW)
    intake = gds.Distribution(database.site.factory).intake("t", mode="append")
    intake.deliver(io.BytesIO(b"2,b\n"), "first", header=False)
    assert database.rows("select * from t") == [(1, "a"), (2, "b")]


def test_our_own_workbook_loads_again_exactly(publish, system):
    rows = [("", ""), (None, None), ("q", ""), (None, None)]
    values = "(1, '', ''), (2, null, null), (3, 'q', ''), (4, null, null)"
    tables = "create table t (n integer, a text, b text); create table u (a text, b text)"
    database = publish(system, f"{tables}; insert into t values {values}")
    book = b"".join(database.session.export("select a, b from t order by n", format="xlsx"))
    for table in ("u", "made"):
        assert database.session.load(table, io.BytesIO(book), format="xlsx", create=table == "made") == 4
        assert (database.rows(f"select * from {table}"), database.session.notes) == (rows, [])


def test_the_command_says_how_many_empty_rows_it_skipped(publish, tmp_path):
    database = publish("sqlite", ONE_ROW)
    (tmp_path / "t.xlsx").write_bytes(workbook(["id", "s"], [2, "b"], [], [], [3, "c"]))
    done = load(database, "t", tmp_path / "t.xlsx")
    assert (done.stdout, done.stderr) == ("2\n", "Skipped 2 empty rows.\n")
    assert database.session.load("t", io.BytesIO(b"Pond\r\nid,s\r\n,\r\n4,d\r\n")) == 1
    assert database.session.notes == ["Skipped 1 line above the header.", "Skipped 1 empty row."]


def test_blank_repeated_and_long_headings_get_names_that_the_next_file_finds(publish, system):
    database = publish(system)
    headings = ["", "a", "A", f"{QUESTION}May", f"{QUESTION}June", "é" * 40, 'updateCount="9" <&>']
    line = ",".join('"' + it.replace('"', '""') + '"' if it else "" for it in headings)
    data = f"{line}\n0,1,2,3,4,5,6\n".encode()
    assert database.session.load("t", io.BytesIO(data), create=True, key=[headings[3]]) == 1
    chosen = names(database, "t")
    assert chosen[:3] == ["column_1", "a", "A_2"]
    changed = [name for name, heading in zip(chosen, headings, strict=True) if name != heading]
    assert len(changed) == {"sqlite": 2, "postgresql": 5}.get(system, 4)
    assert [note.split("'")[-2] for note in database.session.notes] == changed
    headings[3:5], values = [headings[4], headings[3]], [10, 11, 12, 14, 13, 15, 16]
    book = io.BytesIO(workbook([it or None for it in headings], values))
    assert database.session.load("t", book, format="xlsx", mode="upsert", key=[headings[4]]) == 1
    assert database.rows("select * from t order by 1") == [tuple(range(7)), tuple(range(10, 17))]


def test_other_formats_get_such_names_too(publish):
    database = publish("sqlite")
    for _ in range(2):
        database.session.load("t", pa.table([[1], [2], [3]], names=["id", "id", ""]), create=True, mode="append")
    assert (names(database, "t"), database.rows("select * from t")) == (["id", "id_2", "column_3"], [(1, 2, 3)] * 2)


def test_a_value_under_a_blank_heading_of_a_workbook_gets_a_column(publish):
    database = publish("sqlite")
    book = workbook([None, "id", None, "s"], [None, 1, "x", "a"], [None, 2, None, "b", None, "late"])
    assert database.session.load("t", io.BytesIO(book), format="xlsx", create=True) == 2
    assert names(database, "t") == ["id", "column_3", "s", "column_6"]
    assert database.rows("select * from t") == [(1, "x", "a", None), (2, None, "b", "late")]
    assert len(database.session.notes) == 2
    assert database.session.load("t", io.BytesIO(book), format="xlsx") == 2


def test_json_arrays_and_zip_files_load_by_their_names_and_from_standard_input(publish, tmp_path):
    database, array = publish("sqlite"), '[\n  {"id": 1, "s": "a"},\n  {"id": 2, "s": "b"}\n]\n'
    table = b"id,s\n1,a\n2,b\n"
    files = {"a.json": array.encode(), "b.csv.zip": zipped("b.csv", table), "c.zip": zipped("c.json", array)}
    for name, data in files.items():
        (tmp_path / name).write_bytes(data)
        database.session.load(name[0], tmp_path / name, create=True)
    assert load(database, "d", "-", "--create", input=array).stdout == "2\n"
    for table in "abcd":
        assert database.rows(f"select id, s from {table}") == [(1, "a"), (2, "b")]


def test_na_is_null_among_numbers_and_dates_and_text_among_text(publish, system):
    database = publish(system, "create table t (n integer, day date, land text)")
    data = b"n,day,land\n1,NA,NA\nNA,2024-03-04,DE\nNA,2024-03-05,FR\n"
    for table in ("t", "made"):
        assert database.session.load(table, io.BytesIO(data), create=table == "made") == 3
        found = as_text(database.rows(f"select n + 1, day, land from {table} order by land"))
        assert found == [(None, "2024-03-04", "DE"), (None, "2024-03-05", "FR"), ("2", None, "NA")]
        assert database.session.notes == [
            "Column 'n': read 'NA' as NULL in 2 rows.",
            "Column 'day': read 'NA' as NULL in 1 row.",
        ]
    with pytest.raises(ValueDoesNotFit, match="'NA'"):
        database.session.load("t", io.BytesIO(data), null_text="-")


def test_the_row_numbers_of_a_data_frame_are_no_column(publish, tmp_path):
    database = publish("sqlite", "create table t (id integer, s text)")
    script = """
import sys, gds, pandas as pd
frame = pd.DataFrame({"id": [1, 2, 3, 4], "s": list("abcd")})
some = frame[frame.id != 2]
some.to_parquet(sys.argv[2])
frames = {
    "filtered": some,
    "named": some.set_index("s"),
    "counted": frame.rename_axis("n"),
    "both": some.set_index("id", drop=False),
    "labelled": frame.set_axis(list("wxyz")),
}
with gds.connect(sys.argv[1]) as session:
    session.load("t", some)
    for name, it in frames.items():
        session.load(name, it, create=True)
"""
    command = [spark_python(), "-c", script, database.site.factory, tmp_path / "t.parquet"]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert [names(database, it) for it in ("filtered", "named", "counted", "both", "labelled")] == [
        ["id", "s"],
        ["id", "s"],
        ["id", "s", "n"],
        ["id", "s"],
        ["id", "s", "index"],
    ]
    assert "__index_level_0__" in pq.read_schema(tmp_path / "t.parquet").names
    assert database.session.load("t", tmp_path / "t.parquet") == 3
    assert database.rows("select * from t") == [(1, "a"), (3, "c"), (4, "d")] * 2


def test_a_stray_word_that_makes_a_new_column_text_is_named(publish):
    session = publish("sqlite").session
    data = b"id,mass,name\n,kg,\n1,1.5,a\n2,2.5,b\n3,NA,7\nTotal,4,\n"
    assert session.load("t", io.BytesIO(data), create=True) == 5
    assert session.notes == [
        "Row 5 (line 6) has 'Total' among numbers or dates, so column 'id' is text.",
        "Row 1 (line 2) has 'kg' among numbers or dates, so column 'mass' is text.",
    ]
