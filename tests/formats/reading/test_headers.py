"""Whether a file's first row is its header, and what a reader says about a file."""

import pytest

from gds.errors import BadDocument, BadInput
from gds.rows import Kind
from gds.rows.column_names import for_table, shortened, unique_names
from gds.rows.formats.csv import CSV
from gds.rows.formats.xlsx import XLSX
from tests.formats.decoding import decode, read, table, texts
from tests.formats.workbooks import workbook


def names(rows):
    return [column.name for column in rows.columns]


@pytest.mark.parametrize(
    "data",
    [
        "2020-01-01,3.5,17\n2020-01-02,4.5,18\n",
        "2020-01-01,3.5,17\n",
        "ann,1987\nbob,1990\n",
        "ann,1987,2001\nbob,1990,2004\n",
        "1,NA,x\n2,5,y\n",
        "1,-,x\n2,5,y\n",
        "2020-01-01,missing\n2020-01-02,4.5\n",
        "1,,x\n2,5,y\n",
        "ann;x;1,5\nbob;y;2\n",
        "ann,true\nbob,false\n",
        "4 Mar 2024,a\n5 Mar 2024,b\n",
        "7\n8\n",
    ],
)
def test_a_first_row_of_values_is_not_taken_for_a_header(data):
    with pytest.raises(BadInput, match=r"(?s)Line 1 .*--no-header.*--header-row"):
        read(CSV, data)
    lines = data.count("\n")
    assert (len(read(CSV, data, header="false")), len(read(CSV, data, headerRow="1"))) == (lines, lines - 1)


@pytest.mark.parametrize(
    ("data", "header"),
    [
        ("land,2019,2020\nDE,3.5,4.5\n", ["land", "2019", "2020"]),
        ("land,2020-01-01,2020-02-01\nDE,1,2\n", ["land", "2020-01-01", "2020-02-01"]),
        ("id,400,410\n1,0.5,0.6\n", ["id", "400", "410"]),
        ("land,0-4,5-9\nDE,1,2\n", ["land", "0-4", "5-9"]),
        (",0,1\n0,5,6\n", ["column_1", "0", "1"]),
        (",name,town\nx,ann,Bonn\n", ["column_1", "name", "town"]),
        ('"","a"\n"1",5\n', ["column_1", "a"]),
        ("name,,town,\nann,x,Bonn,\n", ["name", "column_2", "town"]),
    ],
)
def test_a_header_may_have_numbers_and_gaps(data, header):
    rows = decode(CSV, data)
    assert (names(rows), len(texts(rows))) == (header, 1)


def test_a_first_row_of_nulls_is_as_doubtful_as_a_later_one():
    with pytest.raises(BadInput, match="Line 1 has only commas"):
        read(CSV, ",\n1,2\n", header="false")
    assert read(CSV, ",\n1,2\n", header="false", emptyRows="keep") == [(None, None), ("1", "2")]


def test_headings_that_differ_by_a_blank_find_their_columns_again():
    data = "a ,a\nx,y\n"
    assert names(decode(CSV, data)) == ["a", "a_2"]
    assert names(decode(CSV, data, table(a="text", a_2="text")))[1] == "a_2"


def test_a_file_with_no_header_has_no_header_row():
    with pytest.raises(BadDocument, match="headerRow"):
        read(CSV, "1\n", header="false", headerRow="1")


def test_a_workbook_with_no_header_keeps_the_positions_of_its_columns():
    rows = decode(XLSX, workbook([1, None, "a"], [2, None, "b"]), header="false")
    assert (names(rows), texts(rows)) == (["column_1", "column_2", "column_3"], [("1", None, "a"), ("2", None, "b")])


def test_empty_rows_of_a_workbook_can_be_kept():
    assert read(XLSX, workbook(["v"], [1], [], [2]), emptyRows="keep") == [("1",), (None,), ("2",)]


def test_chosen_names_never_take_a_heading_of_the_file():
    assert unique_names(["", "column_1", "a", "A", "a_2"]) == ["column_1_2", "column_1", "a", "A_3", "a_2"]
    assert for_table(["id", "ID"], table(id="text", ID="text", ID_2="text")) == ["id", "ID"]
    assert for_table(["id", "id"], table(id="text")) == ["id", "id"]
    assert [len(shortened(it).encode()) for it in ("a" * 63, "a" * 64, "€" * 22)] == [63, 63, 61]


def test_a_word_for_null_stays_where_it_may_be_text():
    rows = decode(CSV, 'quoted,bare,alone,late\n1,1,NA,1\n"NA",NA,NA,NA\n2,\\N,NA,x\n')
    assert [column.kind for column in rows.columns] == [Kind.TEXT, Kind.BIGINT, Kind.TEXT, Kind.TEXT]
    assert texts(rows) == [("1", "1", "NA", "1"), ("NA", None, "NA", "NA"), ("2", None, "NA", "x")]
    assert read(CSV, '"n","s"\n"1","NA"\n"NA","a"\n') == [("1", "NA"), (None, "a")]
    assert read(CSV, "n\n1\nNA\n", asText="n") == read(CSV, "n\n1\nNA\n", nullText="") == [("1",), ("NA",)]
    assert read(XLSX, workbook(["n", "s"], [1, "NA"], ["NA", "a"])) == [("1", "NA"), (None, "a")]


def test_short_rows_are_not_widened_to_a_header_of_thousands_of_blanks():
    data = "a" + "," * 16_000 + "\n" + "1\n" * 2_000
    assert read(CSV, data, spool_megabytes=1) == [("1",)] * 2_000
