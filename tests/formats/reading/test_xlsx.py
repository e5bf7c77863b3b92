"""Workbooks."""

from datetime import date, datetime, time, timedelta

import pytest

from gds.core.settings import Limits
from gds.errors import BadInput, LimitExceeded
from gds.rows.formats.xlsx import XLSX
from tests.formats.decoding import cells, decode, read, table, texts
from tests.formats.workbooks import edited, workbook


@pytest.mark.parametrize(
    ("value", "expected", "text", "kind"),
    [
        (7, None, "7", "bigint"),
        (12.5, None, "12.5", "decimal"),
        (1 / 3, None, "0.3333333333333333", "double"),
        (1e-20, None, "1e-20", "double"),
        (True, None, "t", "boolean"),
        ("007", None, "007", "text"),
        ("a_x000D_\nb", None, "a\r\nb", "text"),
        (date(2024, 3, 4), None, "2024-03-04", "date"),
        (datetime(2024, 3, 4), None, "2024-03-04 00:00:00", "timestamp"),
        (datetime(2024, 3, 4, 1, 2, 3, 450000), None, "2024-03-04 01:02:03.45", "timestamp"),
        (time(10, 0, 30), None, "10:00:30", "time"),
        (timedelta(hours=25), None, "25:00:00", "text"),
        (datetime(2024, 3, 4), "date", "2024-03-04", "date"),
        (date(2024, 3, 4), "text", "2024-03-04", "text"),
        ("31.01.2024", "date", "2024-01-31", "date"),
        ("1,5", "decimal", "1.5", "decimal"),
        (1.234, "decimal", "1.234", "decimal"),
        (45355, "date", "45355", "bigint"),
    ],
    ids=str,
)
def test_a_cell_is_read_as_its_owner_sees_it(value, expected, text, kind):
    assert cells(decode(XLSX, workbook(["v"], [value]), expected and table(v=expected))) == [((text, kind),)]


@pytest.mark.parametrize(("kind", "text"), [("decimal", "0.3"), (None, "0.3"), ("double", "0.30000000000000004")])
def test_the_noise_of_arithmetic_is_kept_only_in_a_double(kind, text):
    data = edited(workbook(["v"], [0.3]), b"<v>0.3<", b"<v>0.30000000000000004<")
    assert read(XLSX, data, kind and table(v=kind)) == [(text,)]


def test_leading_zeros_of_a_format_are_kept_in_text():
    data = workbook(["v"], [123], formats={"A2": "00000"})
    assert (read(XLSX, data), read(XLSX, data, table(v="integer"))) == ([("00123",)], [("123",)])


@pytest.mark.parametrize("expected", [table(id="integer", name="text"), None])
def test_titles_and_empty_rows_and_columns_are_skipped(expected):
    rows = decode(
        XLSX, workbook(["Pond"], [], [None, "id", "name"], [None, 1, "a"], [], [None, 2, None, " "]), expected
    )
    assert texts(rows) == [("1", "a"), ("2", None)]
    assert rows.place(1) == "Row 6 of sheet 'Frogs'"


def test_rows_beyond_the_stated_size_are_read():
    assert read(XLSX, edited(workbook(["v"], [1], [2]), b'ref="A1:A3"', b'ref="A1:A2"')) == [("1",), ("2",)]


def test_a_formula_gives_its_saved_result_or_is_refused():
    data = workbook(["a", "b"], [1, "=A2*2"])
    with pytest.raises(BadInput, match="Cell B2 of sheet 'Frogs' has a formula"):
        read(XLSX, data)
    assert read(XLSX, edited(data, b"</f><v></v>", b"</f><v>2</v>")) == [("1", "2")]
    assert read(XLSX, edited(data, b'<c r="B2">', b'<c r="B2" t="str">')) == [("1", None)]


def test_an_error_cell_is_null_only_on_request():
    data = workbook(["a", "b"], [1, "#N/A"])
    with pytest.raises(BadInput, match=r"(?s)Cell B2 .* #N/A.*--null-text"):
        read(XLSX, data)
    assert read(XLSX, data, nullText="#N/A") == [("1", None)]


def test_the_only_sheet_with_the_tables_columns_needs_no_name():
    assert read(XLSX, workbook(["Read me"], Data=[["v"], [1]]), table(v="integer")) == [("1",)]
    with pytest.raises(BadInput, match="2 sheets"):
        read(XLSX, workbook(["v"], [0], Data=[["v"], [1]]), table(v="integer"))


def test_one_of_several_sheets_must_be_named():
    assert read(XLSX, workbook(Data=[["v"], [1]], Hidden=[["v"], [2]])) == [("1",)]
    data = workbook(["v"], [1], Toads=[["v"], [2]])
    with pytest.raises(BadInput, match=r'sheet="Frogs" or "Toads" \(--sheet'):
        read(XLSX, data)
    assert read(XLSX, data, sheet="toads") == read(XLSX, data, sheet="2") == [("2",)]
    with pytest.raises(BadInput, match=r"(?s)no sheet 'Tods'.*Toads"):
        read(XLSX, data, sheet="Tods")


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda data: data[:-30], "not a whole, valid"),
        (lambda _: b"id,name\n", "not a whole, valid"),
        (lambda data: edited(data, b"</sheetData>", b""), "not a whole, valid"),
        (lambda data: edited(data, b"<worksheet", b"<!DOCTYPE x []><worksheet"), "DOCTYPE"),
        (lambda data: edited(data, b'r="A2"', b'r="C2"'), "Row 2 .* column C"),
        (lambda _: workbook(), "no visible sheet"),
    ],
)
def test_a_broken_workbook_is_refused(damage, cause):
    with pytest.raises(BadInput, match=cause):
        read(XLSX, damage(workbook(["v"], [1])), table(v="integer"))


def test_a_workbook_that_unpacks_too_far_is_refused():
    data = edited(workbook(["v"], [1]), b"</sheetData>", b" " * 5_000_000 + b"</sheetData>")
    with pytest.raises(LimitExceeded, match="100 times"):
        read(XLSX, data)
    with pytest.raises(LimitExceeded, match="workbook_megabytes"):
        read(XLSX, data, limits=Limits(workbook_megabytes=1))
