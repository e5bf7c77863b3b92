"""Delimited files as people save them."""

import codecs
from itertools import chain

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gds.errors import BadDocument, BadInput, LimitExceeded
from gds.rows.formats.csv import CSV
from gds.rows.formats.reading.csv import _Body
from tests.formats.decoding import decode, read, table, texts

FROGS = table(id="integer", name="text", mass="decimal")
CLEAN = "id,name,mass\n1,Zoë,1.5\n2,b,\n"
ROWS = [("1", "Zoë", "1.5"), ("2", "b", None)]
SAVED = {
    "clean": CLEAN,
    "no last line end": CLEAN[:-1],
    "CR LF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "mixed line ends": CLEAN.replace("\n", "\r\n", 2),
    "UTF-8 mark": codecs.BOM_UTF8 + CLEAN.encode(),
    "UTF-16 with tabs": CLEAN.replace(",", "\t").encode("utf-16"),
    "big-endian UTF-16": codecs.BOM_UTF16_BE + CLEAN.encode("utf-16-be"),
    "semicolons": "id;name;mass\n1;Zoë;1,5\n2;b;\n",
    "bars": CLEAN.replace(",", "|"),
    "sep line": "sep=:\r\n" + CLEAN.replace(",", ":"),
    "blank lines": "\nid,name,mass\n\n1,Zoë,1.5\n  \n2,b,\n\n\n",
    "a spreadsheet's empty rows": "id,name,mass\r\n1,Zoë,1.5\r\n,,\r\n2,b,\r\n,,\r\n",
    "empty last columns": CLEAN.replace("\n", ",,\n"),
    "empty last columns in the rows alone": "id,name,mass\n1,Zoë,1.5,\n2,b,,\n",
    "empty first column": ",id,name,mass\n,1,Zoë,1.5\n,2,b,\n",
    "title": "Frogs of the pond\n" + CLEAN,
    "title from a spreadsheet": "Frogs, 2024;;\n;;\nid;name;mass\n1;Zoë;1,5\n2;b;\n",
    "details above": "Exported,2024-01-01\nBy,me\n\n" + CLEAN,
    "all quoted": '"id","name","mass"\n"1","Zoë","1.5"\n"2","b",""\n',
    "blanks after commas, except before quotes": 'id, name, mass\n1,"Zoë", 1.5\n2, b, \n',
    "blanks after commas": 'id, name, mass\n1, "Zoë", 1.5\n2, b, \n',
}


@pytest.mark.parametrize("expected", [FROGS, None], ids=["table", "no table"])
@pytest.mark.parametrize("saved", SAVED)
def test_a_file_reads_like_the_clean_one(saved, expected):
    rows = decode(CSV, SAVED[saved], expected, chunk=3)
    assert [it.name for it in rows.columns] == ["id", "name", "mass"]
    assert texts(rows) == ROWS


@pytest.mark.parametrize(
    ("data", "expected", "cause", "options", "flag"),
    [
        (CLEAN.encode("cp1252"), FROGS, "Line 2 .* UTF-8: byte 0xeb", {"charset": "windows-1252"}, "--encoding"),
        (CLEAN.encode("utf-16-le"), FROGS, "UTF-8", {"charset": "utf-16-le"}, "--encoding"),
        ("a,b,c\n" + CLEAN, FROGS, "header may be line 2", {"headerRow": "2"}, "--header-row"),
        ("a,,c\n" + CLEAN, None, "header may be line 2", {"headerRow": "2"}, "--header-row"),
        (CLEAN + ",,\n", FROGS, "Line 4 has only commas", {"emptyRows": "skip"}, "--empty-rows"),
    ],
)
def test_an_ambiguous_file_names_the_option_that_settles_it(data, expected, cause, options, flag):
    with pytest.raises(BadInput, match=cause) as refusal:
        read(CSV, data, expected)
    assert f"{next(iter(options))}=" in refusal.value.hint
    assert flag in refusal.value.hint
    assert read(CSV, data, expected, **options) == ROWS


@pytest.mark.parametrize("expected", [FROGS, None], ids=["table", "no table"])
def test_a_narrower_table_above_is_not_dropped_as_a_title(expected):
    with pytest.raises(BadInput, match="header may be line 4"):
        read(CSV, "id,name\n7,c\n\n" + CLEAN, expected)


def test_a_value_may_be_full_of_another_delimiter():
    assert read(CSV, f"id,name\n1,{';' * 20_000}\n") == [("1", ";" * 20_000)]


def test_two_delimiters_that_both_fit_are_not_guessed_between():
    data = "mass, g;length, mm\n1,5;2,5\n"
    with pytest.raises(BadInput, match="separated by ',' or by ';'"):
        read(CSV, data)
    assert read(CSV, data, delimiter=";") == [("1.5", "2.5")]
    assert read(CSV, data, table(**{"mass, g": "double", "length, mm": "double"})) == [("1.5", "2.5")]


def test_text_keeps_every_character():
    values = ["007", " a ", "NULL", '5" nail', "1,5", "\\x00ff", "03/04/2024", "\ufeff"]
    assert read(CSV, "a;b\n" + "".join(f"{it};\n" for it in values), table(a="text", b="text")) == [
        (it, None) for it in values
    ]


@pytest.mark.parametrize("end", ["\n", "\r\n"])
def test_one_column_has_four_kinds_of_nothing(end):
    data = end.join(["v", "", '""', "NULL", " ", "", ""])
    assert read(CSV, data, table(v="text")) == [(None,), ("",), ("NULL",), (" ",), (None,)]
    assert read(CSV, data, table(v="text"), emptyRows="skip") == [("",), ("NULL",), (" ",)]


def test_one_column_may_hold_other_delimiters():
    assert read(CSV, "v\na;1\nb;2\nc|3\n", table(v="text")) == [("a;1",), ("b;2",), ("c|3",)]


def test_null_text_is_null_only_without_quotes():
    assert read(CSV, 'id,name\nNA,NA\n1,"NA"\n', FROGS, nullText="NA") == [(None, None), ("1", "NA")]


def test_empty_text_is_no_null_in_a_file_that_can_write_both():
    assert read(CSV, 'id,name\n"",a\n', FROGS) == [("", "a")]
    assert read(CSV, 'id,name\n"",""\n', FROGS, nullText="") == [(None, "")]


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        ("", "empty"),
        ("\n\n", "empty"),
        (CLEAN + "3,c", "Line 4 has 2 fields"),
        (CLEAN + "3,c,1,5\n", "Line 4 has 4 fields"),
        (CLEAN + '3,c,"1\n4,d,2\n', "Line 4 opens a quote"),
        (CLEAN + '3,"c"d,1\n', "Line 4 .* after its closing quote"),
        ('id,"name\n1,a\n', "Line 1 opens a quote"),
        ("id,,name\n1,,a\n2,x,b\n", "Line 3 has 'x' in column 2"),
        (CLEAN.encode()[:18], "UTF-8"),
        ("id,name\n".encode("utf-16-le"), "NUL"),
        (b"PK\x03\x04....", "workbook"),
    ],
)
def test_a_broken_file_is_refused_with_its_line(data, cause):
    with pytest.raises(BadInput, match=cause):
        read(CSV, data, FROGS)


@pytest.mark.parametrize(
    "options",
    [
        {"charset": "klingon"},
        {"charset": "zlib"},
        {"delimiter": ";;"},
        {"decimalMark": "x"},
        {"dateOrder": "ydm"},
        {"timeZone": "../x"},
        {"emptyRows": "x"},
        {"asText": "nmae"},
    ],
    ids=str,
)
def test_a_wrong_option_is_refused(options):
    with pytest.raises(BadDocument, match=next(iter(options.values()))):
        read(CSV, CLEAN, FROGS, **options)


@pytest.mark.parametrize("blank", ["", "\r\n"], ids=["regular", "irregular"])
def test_a_row_is_placed_on_the_line_that_it_starts_on(blank):
    rows = decode(CSV, "Title\r\n\r\nid,name\r\n" + f'1,"a\r\nb\nc"\r\n{blank}' * 100_000, FROGS)
    assert texts(rows) == [("1", "a\r\nb\nc")] * 100_000
    for index in (0, 1, 99_999):
        assert rows.place(index) == f"Row {index + 1} (line {4 + index * (4 if blank else 3)})"


def test_a_clean_file_streams_with_no_disk_and_no_plain_path(monkeypatch):
    monkeypatch.delattr(_Body, "one_by_one")
    sent = []
    chunks = (sent.append(n) or b'7,"a, b",1.234\n' * 10_000 for n in range(100))
    rows = decode(CSV, chain([b"id,name,mass\n"], chunks), FROGS, spool_megabytes=0)
    first = next(rows.batches)
    assert len(sent) < 20
    assert len(first) + sum(map(len, rows.batches)) == 1_000_000


def test_a_value_may_be_longer_than_a_batch():
    long = 'a\n""' * 1_000_000
    assert read(CSV, f'id,name\n1,"{long}"\n2,b\n', FROGS) == [("1", long.replace('""', '"')), ("2", "b")]


def test_too_many_columns_are_refused():
    with pytest.raises(LimitExceeded, match="columns"):
        read(CSV, ",".join(f"c{n}" for n in range(20_000)))


FIELDS = st.sampled_from(["", "a", " ", 'x"', '""', '"a,""b"""', '"\r"', '"\r\n\n"', "NA", '"NA"', "\ufeff", "\0"])


@given(st.lists(st.tuples(FIELDS, FIELDS, st.sampled_from(["\n", "\r", "\r\n"])), min_size=1, max_size=6))
def test_the_fast_path_reads_what_the_plain_one_does(lines):
    def outcome():
        data = "a,b\n" + "".join(f"{a},{b}{end}" for a, b, end in lines)
        rows = decode(CSV, data, table(a="text", b="text"), nullText="NA", emptyRows="keep")
        return [(row, rows.place(index)) for index, row in enumerate(texts(rows))]

    fast = outcome()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(_Body, "all_at_once", lambda *_: None)
        assert outcome() == fast
    assert len(fast) == len(lines)
