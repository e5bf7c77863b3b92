"""The parsers that we wrote, each as a function of bytes. It returns, or raises one of our own errors."""

import gzip
import io
import json
import lzma
import zipfile
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import click
from lxml import etree

from gds import markup
from gds.cli.durations import seconds_in
from gds.container.audit import redaction
from gds.container.jobs import schedule
from gds.errors import BadInput, GdsError
from gds.perform.activities.arguments import cut_out
from gds.resources.basex import xquery
from gds.resources.duckdb import sql as duckdb_sql
from gds.resources.loading.coercion import CoercionError, coerce
from gds.resources.mariadb import binary_rows
from gds.resources.mariadb import sql as mariadb_sql
from gds.resources.postgresql import nested_value_checks
from gds.resources.postgresql import statements as postgresql_sql
from gds.resources.sandbox import blocks_grammar
from gds.resources.sandbox.document import StoredDocument
from gds.resources.sandbox.xupdate import Modifications
from gds.resources.sql.statement import Purpose
from gds.resources.sqlite import statements as sqlite_sql
from gds.rows import NUMBERS, TEMPORAL, Column, Kind
from gds.rows.formats import compression, epoch
from gds.rows.formats.base import WriteOptions
from gds.rows.formats.csv import CSV
from gds.rows.formats.jsonl import JSON_LINES
from gds.rows.formats.reading import dates, numbers
from gds.rows.formats.webrowset import ROW_SET, WEB_ROW_SET
from gds.rows.formats.xlsx import XLSX
from gds.services.federation.functions import xsd_values
from gds.soap import lifetime, offsets, transposition
from tests.formats.decoding import decode, reading, table, texts
from tests.formats.workbooks import workbook

SAMPLES = Path(__file__).parents[2] / "perform_docs"


@dataclass(frozen=True)
class Target:
    parse: Callable[[bytes], object]
    seeds: tuple[bytes, ...]

    def run(self, data):
        with suppress(GdsError):
            self.parse(data)


TARGETS = {}


def target(*seeds):
    def register(parse):
        TARGETS[parse.__name__] = Target(parse, tuple(it.encode() if isinstance(it, str) else it for it in seeds))
        return parse

    return register


def _text(data):
    return data.decode(errors="ignore")


def _read_rows(row_format, data):
    """For a new table or an existing one, by the input's length."""
    tables = [None, table(a="decimal", b="instant", c="text"), table(a=None, b="date", c="binary")]
    return texts(decode(row_format, data, tables[len(data) % len(tables)]))


_ROWS = 'a,b,c,d,e\n1.5,2024-03-04 10:00:00+01,"x ""y"" <&>",t,12:00:00\n,,"",,\n-20,2024-12-31 00:00:00Z,é,f,\n'


@target(_ROWS, "sep=;\r\nTitle\r\n\r\na;b\r\n1,5;13/01/2024\r\n", "a, b\n1, 2\n", "a\tb\n1\t\\x00\n".encode("utf-16"))
def csv(data):
    _read_rows(CSV, data)


_OBJECT = '{"a":1.5e3,"b":"2024-03-04","c":[1,{"d":null,"e":"\\ud83d\\ude00\\n"},[]],"f":{"base64":"AP8="}}'


@target(f"{_OBJECT}\n{{}}\n", '{"a": 1, "b": true}\r\n{"a": -0, "b": NaN}\r\n')
def json_lines(data):
    _read_rows(JSON_LINES, data)


@target(f"[{_OBJECT},\n {{}}]", '[{"a":"]}\\""},{"a":[[{}]]}]\n')
def json_array(data):
    """What we accept, the standard library does too, with as many rows."""
    if data.startswith(b"["):
        assert len(_read_rows(JSON_LINES, data)) == len(json.loads(data))


def _written(row_format):
    return b"".join(row_format.encode(decode(CSV, _ROWS), WriteOptions()))


@target(_written(WEB_ROW_SET), _written(ROW_SET))
def rowsets(data):
    _read_rows(WEB_ROW_SET, data)


_BOOK = zipfile.ZipFile(io.BytesIO(workbook(["a", "b", "c"], [1.5, "=1+1", True], [7, "2024-03-04", "x"])))
_SHEET = "xl/worksheets/sheet1.xml"


@target(_BOOK.read(_SHEET).replace(b"<v></v>", b"<v>2</v>").replace(b"<v />", b"<v>2</v>"))
def sheet(data):
    """A changed archive would only fail its checksum, so the input is the sheet's XML."""
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        for name in _BOOK.namelist():
            archive.writestr(name, data if name == _SHEET else _BOOK.read(name))
    _read_rows(XLSX, file.getvalue())


def _zipped(data):
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("a.csv", data)
    return file.getvalue()


@target(gzip.compress(b"a\n1\n") * 2, lzma.compress(b"a"), compression.zstd.compress(b"a"), _zipped("a\n1\n"))
def archives(data):
    list(compression.decompress_if_needed(iter([data[:20], data[20:]]), reading()))


@target(
    "1,234.5", "-1 234,5e+10", "12,34,567", "2024-03-04T10:00:00.5+05:45", "4th March 2024 3:04 pm", "0044-03-15 BC"
)
def dates_and_numbers(data):
    text = _text(data)
    for kind in NUMBERS:
        for mark in numbers.MARKS:
            if (spelled := numbers.number(text, kind, mark)) is not None:
                float(spelled)
    for kind in TEMPORAL:
        dates.temporal(text, kind, "dmy", None)
    epoch.milliseconds(text)


@target("1.50", "1e5", "2024-03-04 10:00:00.123+00", "23:59:59.5", "\\x00ff", "true", "-Infinity")
def column_values(data):
    for kind in set(Kind) - {Kind.UNDECODABLE}:
        for sizes in ((), (5, 2)):
            with suppress(CoercionError):
                coerce(_text(data), Kind.TEXT, Column("a", kind, "", *sizes))


@target(
    "select ?, '?' /* a /* b */ */, $x$ ? $x$, e'\\'' -- ?\n from t where a ?? b;",
    'insert into "s"."a""b" (`c`, [d]) values (?, ?)',
    "{call top_up(?, 5)}",
    "create or replace view v as values (?) # x",
)
def sql_statements(data):
    for dialect in (postgresql_sql, mariadb_sql, sqlite_sql, duckdb_sql):
        for purpose in Purpose:
            with suppress(GdsError):
                assert "".join(token for token, _ in dialect.SYNTAX.tokens(_text(data))) == _text(data)
                statement = dialect.SYNTAX.parse(_text(data), purpose)
                statement.widened([2] * statement.parameter_count)


@target('{{1.5,NULL},{"a\\"b", c d }}', '(1,"a""b",,"(2,3)")', '{[1.5,2.5),("a",]}', "[0:1]={1,2}")
def postgresql_literals(data):
    list(nested_value_checks._elements(_text(data)))
    for text in (_text(data), *nested_value_checks._RANGE.findall(_text(data))):
        list(nested_value_checks._fields(text))


@target(b"\x03\x00\x04\x00" + bytes(range(60)), b"\x02\x00\x01" + b"\xfd" * 40)
def mariadb_rows(data):
    """The input chooses the widths and the values of valid rows, which both paths must give back."""
    source = iter(data)
    widths = [next(source, 0) % 9 for _ in range(1 + next(source, 0) % 12)]
    rows, values = [], []
    while not rows or (next(source, None) is not None and len(rows) < 20):
        nulls, row = 0, b""
        for index, width in enumerate(widths):
            value = None if (choice := next(source, 0)) % 5 == 1 else bytes([choice]) * (width or choice)
            values.append(value)
            if value is None:
                nulls |= 4 << index
                continue
            digits = {252: 2, 253: 3, 254: 8}[mark := 252 + choice % 3]
            length = bytes([choice]) if choice < 200 else bytes([mark]) + choice.to_bytes(digits, "little")
            row += value if width else length + value
        rows.append(b"\0" + nulls.to_bytes((len(widths) + 9) // 8, "little") + row)
    expected = [values[index :: len(widths)] for index in range(len(widths))]
    for split in (binary_rows.row_by_row, binary_rows.all_at_once):
        assert [it.to_pylist() for it in split(rows, widths)] == expected


_DOCUMENT = b'<!DOCTYPE a [<!ENTITY e "<b/>">]><a xmlns:n="urn:n" k="1">x<b n:j="2">y</b><!--c--><?p q?>&e;</a>'


@target(
    *(
        f'<modifications xmlns="http://www.xmldb.org/xupdate">{it}</modifications>'
        for it in (
            '<append select="/a" child="1"><element name="c"><attribute name="d">1</attribute></element></append>',
            '<variable name="v" select="//b"/><insert-after select="//b"><value-of select="$v"/></insert-after>',
            '<if test="/a"><rename select="//@*" namespace="urn:m">m:z</rename></if><remove select="//text()"/>',
            '<update select="/a/node()">z</update><insert-before select="/a"><comment>k</comment></insert-before>',
            '<append select="//b"><processing-instruction name="p">q</processing-instruction><cdata>t</cdata></append>',
        )
    )
)
def xupdate(data):
    """What it writes is a document again."""
    for written in list(Modifications(data, {}).answer(None, StoredDocument(_DOCUMENT)))[1:]:
        try:
            StoredDocument(written)
        except BadInput as error:
            raise AssertionError(error.message) from None


@target(_DOCUMENT, b'<?xml version="1.0" encoding="ISO-8859-1"?><!DOCTYPE a SYSTEM "a" [<!ATTLIST a k ID "1">]><a/>')
def stored_documents(data):
    StoredDocument(data).written()


@target("//w:currentRow[position() = last()]/*[1]", "position() > 1 and row[2]")
def xslt_blocks(data):
    stylesheet = etree.Element("stylesheet")
    etree.SubElement(stylesheet, "{urn:gds:xslt}blocks")
    loop = etree.SubElement(stylesheet, markup.XSLT("for-each"), select=markup.visible(_text(data)))
    etree.SubElement(loop, markup.XSLT("if"), test=loop.get("select"))
    with suppress(SyntaxError):
        blocks_grammar.rows_in_a_block(stylesheet)


@target("for $a in collection()//a return fn:string($a) (: c :)", "declare namespace x = 'y'; x:doc#1 => map:get(1)")
def xquery_check(data):
    xquery.checked(_text(data))


@target("30 2 * * 1-5", "*/5 0-23/2 L JAN,feb 5#3", "0 0 LW * 5L", "@daily", "1h30m", "2030-01-31T15:00:00.5+01:00")
def schedules(data):
    text = _text(data)
    with suppress(click.BadParameter):
        seconds_in(text)
    with suppress(GdsError):
        lifetime.parse_time(text)
    with suppress(GdsError):
        schedule._time(text, schedule.UTC)
    schedule.JobSchedule(cron=schedule._cron(text)).following(1.9e9)


@target("1.5E3", "-INF", "2024-03-04T24:00:00-05:00", "AP8=", "00ff", "true", "10:00:00Z")
def schema_values(data):
    for name in xsd_values.KINDS:
        with suppress(ValueError):
            xsd_values.from_xml(name, _text(data))


@target(*((SAMPLES / name).read_bytes() for name in ("query_to_html.xml", "xml/resources.xml", "streams/push.xml")))
def perform_xml(data):
    root = markup.parse(data, depth=256)
    redaction.redact_document(root)
    for node in root.iter("*"):
        cut_out(node)


_TABLE = b"".join(b'%d,"%s",x\n' % (n * n, b"a word" * (n % 3)) for n in range(40))
_WORDS = b"".join(n.to_bytes(4, "little") for n in range(0, 700, 7))


@target(_TABLE, _WORDS, b"".join(transposition.by_column(_TABLE)), b"".join(offsets.to_steps(_WORDS)))
def rearranged_blocks(data):
    for rearrange, restore in ((transposition.by_column, transposition.by_row), (offsets.to_steps, offsets.from_steps)):
        with suppress(ValueError):
            restore(data)
        if parts := rearrange(data):
            assert restore(b"".join(parts)) == data
