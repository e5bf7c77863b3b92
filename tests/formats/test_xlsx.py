"""Workbooks that we write, as openpyxl and our own reader see them."""

import io
import itertools
import zipfile
from datetime import date, datetime, time

import openpyxl
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import gds
from gds.errors import ValueDoesNotFit
from gds.rows import Column, Kind, Rows, schema_of
from gds.rows.formats import xlsx
from gds.rows.formats.base import WriteOptions
from gds.rows.formats.xlsx import XLSX
from tests.formats.decoding import read, table


def rows_of(kind, *batches, names=("v",)):
    columns = [Column(name, Kind(kind), "") for name in names]
    return Rows(columns, (pa.record_batch([it] * len(names), schema_of(columns)) for it in batches))


def written(rows, as_text="false"):
    return b"".join(XLSX.encode(rows, WriteOptions(as_text)))


def cells(data):
    return [row[0] for row in openpyxl.load_workbook(io.BytesIO(data)).active.iter_rows(min_row=2)]


@pytest.mark.parametrize(
    "text", ["=1+1", "007", "1e5", "SEPT2", "#N/A", "TRUE", " a\t", "a\r\nb\r", "<&amp;>]]> 🐸", ""]
)
def test_text_stays_text(text):
    (cell,) = cells(written(rows_of("text", [text])))
    assert (cell.value, cell.data_type, cell.number_format) == (text, "s", "@")


@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.lists(st.lists(st.sampled_from([*"_x \0\x1b\r\n\uffff\x85=🐸", "_x0041", "_x005F_", "x000d_"]), min_size=1)))
def test_any_text_comes_back(parts):
    texts = ["_x0041_", *map("".join, parts)]
    assert read(XLSX, written(rows_of("text", texts)), table(v="text")) == [(it,) for it in texts]


@pytest.mark.parametrize(
    ("kind", "text", "value"),
    [
        ("boolean", "t", True),
        ("boolean", "f", False),
        ("bigint", "0", 0),
        ("bigint", "-999999999999999", -999999999999999),
        ("decimal", "1234567890123.45", 1234567890123.45),
        ("decimal", "0.00000004", 4e-8),
        ("double", "0.30000000000000004", 0.30000000000000004),
        ("double", "1e+300", 1e300),
        ("date", "1900-03-01", datetime.combine(date(1900, 3, 1), time())),
        ("time", "00:00:00", time()),
        ("time", "23:59:59.999", time(23, 59, 59, 999000)),
        ("timestamp", "2024-03-10 00:00:00", datetime(2024, 3, 10)),
        ("timestamp", "9999-12-31 23:59:59.999", datetime(9999, 12, 31, 23, 59, 59, 999000)),
    ],
)
def test_what_a_spreadsheet_holds_has_its_type(kind, text, value):
    data = written(rows_of(kind, [text]))
    (cell,) = cells(data)
    assert (type(cell.value), cell.value) == (type(value), value)
    assert read(XLSX, data, table(v=kind)) == [(text,)]
    assert cells(written(rows_of(kind, [text]), as_text="v"))[0].value == text


@pytest.mark.parametrize(
    ("kind", "texts"),
    [
        ("bigint", ["1000000000000001", "-9223372036854775808"]),
        ("decimal", ["1234567890123.456", "NaN", "-Infinity", "0." + "0" * 400 + "1", "1." + "0" * 40 + "1"]),
        ("double", ["NaN", "Infinity", "-0", "5e-324", "1.7976931348623157e+308"]),
        ("date", ["1900-02-28", "0044-03-15 BC", "12345-01-01", "infinity", "0000-00-00", "2023-02-29"]),
        ("time", ["24:00:00", "-00:00:00.5", "12:00:00.0001"]),
        ("timestamp", ["1899-12-31 12:00:00", "2024-03-10 02:15:00.000001"]),
        ("instant", ["2024-03-10 02:15:00+00"]),
        ("binary", ["\\x00ff"]),
    ],
)
def test_what_it_would_change_is_text(kind, texts):
    assert [it.value for it in cells(written(rows_of(kind, texts)))] == texts


def test_null_is_no_cell_and_a_decimal_shows_its_places():
    assert [it.value for it in cells(written(rows_of("text", [None, ""])))] == [None, ""]
    assert [(it.value, it.number_format) for it in cells(written(rows_of("decimal", ["1.50"])))] == [(1.5, "0.00")]


def test_the_longest_text_and_the_last_column_fit():
    assert cells(written(rows_of("text", ["<" * 32767])))[0].value == "<" * 32767
    with zipfile.ZipFile(io.BytesIO(written(rows_of("text", names=["v"] * 16384)))) as archive:
        assert b'r="XFD1"' in archive.read("xl/worksheets/sheet1.xml")


@pytest.mark.parametrize(
    ("rows", "limits", "place"),
    [
        (lambda: rows_of("text", ["a"], ["🐸" * 16384]), {}, "Row 2, column 'v': it has 32768 characters"),
        (lambda: rows_of("text", names=["v"] * 16384 + ["last"]), {}, "Column 16385, 'last'"),
        (lambda: rows_of("text", [None] * 2, [None] * 2), {"MOST_ROWS": 4}, "Row 4: a sheet has only 3 rows"),
        (lambda: rows_of("text", ["a", "a" * 999]), {"MOST_BYTES": 999}, "Row 2: the sheet would unpack"),
    ],
)
def test_too_much_fails_by_its_place_and_leaves_no_workbook(rows, limits, place, monkeypatch):
    for name, value in limits.items():
        monkeypatch.setattr(xlsx, name, value)
    chunks = []
    with pytest.raises(ValueDoesNotFit, match=place):
        chunks.extend(XLSX.encode(rows(), WriteOptions()))
    assert not zipfile.is_zipfile(io.BytesIO(b"".join(chunks)))


def test_bytes_leave_while_rows_arrive():
    rows = rows_of("bigint", *[list(map(str, range(5000)))] * 100)
    assert sum(map(len, itertools.islice(XLSX.encode(rows, WriteOptions()), 12))) > 50_000
    assert len(list(rows.batches)) > 85


def test_a_query_and_its_kept_result_give_the_same_workbook(site, session, tmp_path):
    sql = "select '=1+1' as v union all select 7 union all select x'00'"
    gds.detach(site.factory, sql).fetch(tmp_path / "kept.xlsx")
    for data in (b"".join(session.export(sql, format="xlsx")), (tmp_path / "kept.xlsx").read_bytes()):
        assert [it.value for it in cells(data)] == ["=1+1", 7, "\\x00"]
        assert {it.date_time[0] for it in zipfile.ZipFile(io.BytesIO(data)).infolist()} == {1980}
