"""Rowsets from the JDK and older writers, and the fast path for our own."""

import re
import subprocess
from dataclasses import replace
from datetime import date
from pathlib import Path

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gds.errors import BadInput
from gds.rows import Column, Kind, Rows, schema_of
from gds.rows.formats import calendar, epoch
from gds.rows.formats.base import WriteOptions
from gds.rows.formats.reading import rowset
from gds.rows.formats.reading.rowset_fast_path import RowsetFastPath
from gds.rows.formats.webrowset import ROW_SET, WEB_ROW_SET
from tests.formats.decoding import decode, outcome, read, table, texts
from tests.formats.test_random_values import SPELLINGS
from tests.servers.programs import program


def ours(columns, rows, form=WEB_ROW_SET):
    batch = pa.record_batch([pa.array(it, pa.string()) for it in zip(*rows, strict=True)], schema=schema_of(columns))
    return b"".join(form.encode(Rows(columns, iter([batch])), WriteOptions()))


def old(data, code=12, prolog=""):
    return (
        f"{prolog}<RowSet><metadata><column-count>1</column-count><column-definition><column-name>v</column-name>"
        f"<table-name>t</table-name><column-type>{code}</column-type></column-definition></metadata>\n"
        f"<data>{data}</data></RowSet>"
    )


@pytest.mark.slow
@pytest.mark.parametrize("zone", ["UTC", "Etc/GMT-2"])
def test_the_jdks_rowset_is_read_with_its_changes(zone):
    program("javac", "default-jdk-headless")
    java = [
        program("java", "default-jdk-headless"),
        f"-Duser.timezone={zone}",
        Path(__file__).with_name("WriteRowSet.java"),
    ]
    columns = table(name="text", n="decimal", x="double", day="date", at="timestamp")
    before = ours(columns, [(name, "1.50", None, None, None) for name in ("updated", "deleted", "<é>")])
    written = subprocess.run(java, input=before, check=True, capture_output=True).stdout
    assert all(f"<{name}>".encode() in written for name in ("updateRow", "deleteRow", "insertRow", "modifyRow"))
    if zone != "UTC":
        with pytest.raises(BadInput, match=r"column 'day'.*timeZone=.*--time-zone"):
            read(WEB_ROW_SET, written)
    rows = decode(WEB_ROW_SET, written, **({} if zone == "UTC" else {"timeZone": zone}))
    assert rows.table == "frogs"
    assert sorted(texts(rows)) == [
        ("", None, None, None, None),
        ("<é>", "1.50", None, None, None),
        ("updated", "0.0000000001", "1.0e+300", "1500-03-01", "2024-07-01 12:00:00.25"),
    ]


def test_an_old_rowset_is_read_and_its_doctype_is_not_fetched(web):
    data = old(
        "<row><col/></row><del><col>a</col></del><ins><col>b</col></ins><insdel><col>c</col></insdel>"
        "<row><col>d</col><upd><null/></upd></row><modifyRow><col>e</col><updateValue>é</updateValue></modifyRow>",
        prolog=f'<?xml version="1.0" encoding="ISO-8859-1"?><!DOCTYPE RowSet PUBLIC "x" "{web.url}/RowSet.dtd">',
    ).encode("latin-1")
    rows = decode(ROW_SET, data)
    assert (ROW_SET.recognises(data), rows.table, texts(rows)) == (True, "t", [("",), ("b",), (None,), ("é",)])
    assert not web.seen


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        ("<html/>", "no rowset"),
        ("<RowSet/>", "no <data>"),
        ("id,name", "malformed"),
        (old("<row/>"), "Line 2 .* 0 values for 1"),
        (old("<row><col/><col/></row>"), "more values"),
        (old("<record><col/></record>"), "<record> cannot be here"),
        (old("<row><col><b>x</b></col></row>"), "<b> cannot be here"),
        (old("<row><col>x<null/></col></row>"), "both"),
        (old("<row><col>&e;</col></row>", prolog='<!DOCTYPE RowSet [<!ENTITY e "x">]>'), "entity 'e'"),
        (old("<row><col>&e;</col></row>", prolog='<!DOCTYPE RowSet SYSTEM "none.dtd">'), "entity 'e'"),
        (old("<row><col/></row>", -2), "Row 1 .* column 'v': .* the JDK leaves out"),
        (old("<row><col/></row>", 1111), "the JDK leaves out"),
        (old("<row><col>x</col></row>", 4), "not how a rowset writes"),
        (old('<row><col exact="x"/></row>', 4), "not the text"),
        (old('<row><col base64="!"/></row>'), "not base64"),
        (old('<row><col type="x"/></row>'), "unknown"),
        (old("", "x"), "needs numbers"),
        (old("") + old(""), "malformed"),
    ],
    ids=lambda it: it[-30:],
)
def test_a_rowset_that_would_lose_something_is_refused(data, cause):
    with pytest.raises(BadInput, match=cause):
        read(ROW_SET, data)


def test_names_and_types_come_back():
    columns = [Column("a\x1b<", Kind.DECIMAL, "numeric", 6, 2), Column("", Kind.INSTANT, "timestamptz")]
    found = decode(WEB_ROW_SET, ours(columns, [(None, None)])).columns
    assert [replace(it, loose=False) for it in found] == columns


def test_a_negative_scale_leaves_room_for_its_zeros():
    (found,) = decode(WEB_ROW_SET, ours([Column("v", Kind.DECIMAL, "numeric", 3, -2)], [("12300",)])).columns
    assert (found.precision, found.scale) == (5, 0)


@given(st.integers(-3_000_000, 4_000_000))
def test_days_are_spelled_as_the_writer_counts_them(days):
    assert epoch.milliseconds(calendar.date_text(days, julian=True))[0] == days * 86_400_000
    assert calendar.date_text(days % 1000 * 999 - 719_162) == str(date.fromordinal(days % 1000 * 999 + 1))


@pytest.fixture
def split_rows(monkeypatch):
    """Makes pieces small, and counts those that take the fast path."""
    counts, fast = [], RowsetFastPath.read
    monkeypatch.setattr(rowset, "BATCH_BYTES", 400)
    monkeypatch.setattr(RowsetFastPath, "read", lambda *given: counts.append(found := fast(*given)) or found)
    return counts


@pytest.mark.parametrize("kind", [*SPELLINGS, Kind.BINARY])
@pytest.mark.parametrize("form", [WEB_ROW_SET, ROW_SET], ids=["new", "old"])
def test_the_fast_path_gives_the_rows_and_lines_that_were_written(split_rows, kind, form):
    spellings = SPELLINGS.get(kind, st.binary(max_size=4).map(lambda data: "\\x" + data.hex()))
    columns = [Column("v", kind, "timestamptz" if kind is Kind.INSTANT else "any"), *table(note="text")]

    @settings(max_examples=20)
    @given(st.lists(st.none() | spellings, min_size=1, max_size=3))
    def check(values):
        rows = [(value, "a\nb") for value in values] * 12
        data = ours(columns, rows, form)
        found = decode(form, data)
        assert texts(found) == rows
        last = data.rindex(b"<currentRow>" if form is WEB_ROW_SET else b"<row>")
        line = data[:last].count(b"\n") + 1
        assert found.place(len(rows) - 1) == f"Row {len(rows)} (line {line})"

    check()
    assert any(split_rows)


def test_rows_in_a_comment_are_not_taken_by_the_fast_path(split_rows):
    row = "<row><col>{}</col></row>\n"
    data = old(row.format("a") * 50 + "<!--" + row.format("b") * 100 + "-->" + row.format("c") * 50)
    assert read(ROW_SET, data) == [("a",)] * 50 + [("c",)] * 50
    assert any(split_rows)


@pytest.mark.parametrize("place", range(3))
def test_the_fast_path_judges_an_odd_cell_as_the_parser_does(split_rows, place):
    columns = table(a="integer", b="text", c="timestamp", d="text", e="integer")
    data = ours(columns, [("1", "x\ny", "2024-01-02 03:04:05", None, "2")] * 30, ROW_SET)
    before = data.rsplit(b"<row>", 10)[0]
    row, after = data[len(before) :].split(b"</row>\n", 1)
    contents = [b"a<b", b"a&b", b"&#65;", b"<![CDATA[1]]>", b"]]>", b"\x01", b"\xff", b"\r", b"<null/>1", b"<!--", b""]
    odd = [b"<col>%b</col>" % it for it in contents]
    odd += [
        b"",
        b"<col>1</col>" * 2,
        b"<col>1</col>" * 6,
        b"<col/>",
        b"<col >1</col>",
        b"<cols>1</col>",
        b" <col>1</col>",
    ]
    odd += [
        b'<colxexact="1">1</col>',
        b'<col exact="1">1</col>',
        b'<col exact="<">1</col>',
        b"</row>\n<row><col>1</col>",
    ]
    for cell in odd:
        parts = re.findall(rb"(?s)<col>.*?</col>", row)
        parts[place] = cell
        changed = before + b"<row>" + b"".join(parts) + b"</row>\n" + after
        quick = outcome(ROW_SET, changed)
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(RowsetFastPath, "read", lambda *_: None)
            assert outcome(ROW_SET, changed) == quick, cell
    assert any(split_rows)
