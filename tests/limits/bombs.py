"""Inputs that are small on the wire and huge once decoded, and a server with capped memory to send them to."""

import bz2
import gzip
import io
import lzma
import re
import resource
import secrets
import sqlite3
import sys
import zipfile
from collections.abc import Callable
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import requests

import gds
from gds import errors, markup
from gds.builder.document import Document
from gds.rows.formats.compression import zstd
from tests.formats.workbooks import workbook
from tests.servers.process import ServerProcess, gds_serve

MB = 1 << 20
TABLES = "create table t (id integer, v text); create table n (id integer, v numeric)"


@dataclass
class Site:
    server: ServerProcess

    def factory(self, name="rows"):
        return f"{self.server.site.rstrip('/')}/ogsa/services/ogsadai/{name}"

    def status(self, field):
        """In megabytes."""
        return (
            int(re.search(rf"{field}:\s*(\d+)", Path(f"/proc/{self.server.process.pid}/status").read_text())[1]) // 1024
        )

    def reset_peak(self):
        Path(f"/proc/{self.server.process.pid}/clear_refs").write_text("5")
        return self.status("VmHWM")

    def cap_growth(self, megabytes):
        """The cap counts address space, so it starts from what the allocators have already reserved."""
        most = (self.status("VmData") + megabytes) * MB
        resource.prlimit(self.server.process.pid, resource.RLIMIT_DATA, (most, resource.RLIM_INFINITY))

    def load(self, data, row_format, table="t", name="rows", **options):
        with gds.connect(self.factory(name)) as session:
            return session.load(table, io.BytesIO(data), format=row_format, **options)

    def publish(self, data, row_format):
        publication = gds.Distribution(self.factory()).publication(name=f"p{secrets.token_hex(8)}")
        try:
            publication.publish(io.BytesIO(data), format=row_format)
        finally:
            publication.drop()

    def export(self, sql, row_format):
        """The size of the result."""
        with gds.connect(self.factory()) as session:
            return sum(map(len, session.export(sql, format=row_format)))

    def perform(self, document, name="rows"):
        with gds.connect(self.factory(name)) as session:
            return sum(len(chunk) for _, chunk in session.perform_in_parts(document))

    def post(self, data, coding):
        headers = {"Content-Type": "text/xml", "Content-Encoding": coding}
        reply = requests.post(self.factory(), data, headers=headers, timeout=300)
        fault = markup.parse(reply.content)
        raise errors.class_of(fault.findtext(f".//{markup.OGSI('faultcode')}"))(fault.findtext(".//faultstring"))


@contextmanager
def site_in(folder, postgres_url=None, python=sys.executable, **limits):
    with closing(sqlite3.connect(folder / "rows.db")) as database:
        database.executescript(f"pragma journal_mode = wal; {TABLES}")
    (folder / "xml").mkdir()
    (folder / "xml" / "a.xml").write_text("<a>" + "<b>0123456789</b>" * 300 + "</a>")
    urls = {"rows": f"sqlite:///{folder}/rows.db", "xml": f"xml:{folder}/xml", "pg": postgres_url}
    settings = "[server]\nport = 0\n[limits]\n" + "".join(f"{name} = {value}\n" for name, value in limits.items())
    settings += "".join(
        f'[resources.{name}]\nurl = "{url}"\nwrite_url = "{url}"\n' for name, url in urls.items() if url
    )
    (folder / "gds.toml").write_text(settings)
    with (
        (folder / "log").open("w") as log,
        gds_serve(folder / "gds.toml", python=python, cwd=folder, stderr=log) as server,
    ):
        site = Site(server)
        site.load(b"id,v\n1,a\n", "csv")
        site.publish(b'{"id":1}', "jsonl")
        yield site


@dataclass(frozen=True)
class Bomb:
    # Makes the input for so many decoded bytes.
    make: Callable[[int], object]
    send: Callable[[Site, object], object]
    # None if it must succeed.
    refusal: type | tuple[type, ...] | None = None


def packed(*parts):
    """Each part is bytes, or a pair of bytes and the size to repeat them to."""
    packer, chunks = zstd.ZstdCompressor(), []
    for part in filter(None, parts):
        unit, size = part if isinstance(part, tuple) else (part, len(part))
        count, step = size // len(unit), max(MB // len(unit), 1)
        chunks += [packer.compress(unit * min(step, count - done)) for done in range(0, count, step)]
    return b"".join(chunks) + packer.flush()


def numbered(pattern, size):
    return b"".join(pattern % number for number in range(size // len(pattern % 10**6)))


def between(before, unit, after):
    return lambda size: packed(before, (unit, size), after)


def loaded(row_format, **options):
    return lambda site, data: site.load(data, row_format, **options)


def published(row_format):
    return lambda site, data: site.publish(data, row_format)


def json_numbers(size):
    return gzip.compress(b'{"id":1,"v":[' + b"1," * (size // 2) + b"1]}\n")


def zipped(data):
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("a.csv", data)
    return file.getvalue()


def wide_xz(data):
    return lzma.compress(data, filters=[{"id": lzma.FILTER_LZMA2, "preset": 0, "dict_size": 128 * MB}])


def zstd_window(bits, data):
    packer = zstd.ZstdCompressor(options={zstd.CompressionParameter.window_log: bits})
    return packer.compress(data) + packer.flush()


def long_lines(size):
    return b"id,v\n" + (b"1," + b"x" * 100_000 + b"\n") * (size // 100_000)


_COLUMN = b"<column-definition><column-name>v</column-name><column-type>12</column-type></column-definition>"
_ROWSET = b"<webRowSet><metadata>" + _COLUMN + b"</metadata><data><currentRow><columnValue"
_ROWSET_END = b"</columnValue></currentRow></data></webRowSet>"
_LAUGHS = '<!DOCTYPE webRowSet [<!ENTITY e0 "ha">{}]>'.format(
    "".join(f'<!ENTITY e{level + 1} "{f"&e{level};" * 10}">' for level in range(10))
)


def as_arrow(values):
    table, options = pa.table({"v": values}), pa.ipc.IpcWriteOptions(compression="zstd")
    with pa.ipc.new_stream(file := io.BytesIO(), table.schema, options=options) as writer:
        writer.write_table(table)
    return file.getvalue()


def as_parquet(values):
    options = {"store_schema": False, "dictionary_pagesize_limit": 16 * MB, "compression": "zstd"}
    pq.write_table(pa.table({"v": values}), file := io.BytesIO(), **options)
    return file.getvalue()


def dictionary(size):
    return pa.DictionaryArray.from_arrays(pa.repeat(0, size // MB).cast(pa.int32()), ["x" * MB])


def runs(count, value):
    return pa.RunEndEncodedArray.from_arrays([count], [value])


_SHEETS = b"http://schemas.openxmlformats.org/spreadsheetml/2006/main"
_STRINGS_TYPE = (
    b'<Override PartName="/xl/sharedStrings.xml" '
    b'ContentType="application/vnd.openxmlformats-officedocument.spreadsheetml.sharedStrings+xml"/>'
)


def book(rows=b"", strings=b"", styles=b""):
    """A workbook with the heading `v`, and padded with noise to pass the check of how far it unpacks."""
    source, file = zipfile.ZipFile(io.BytesIO(workbook(["v"]))), io.BytesIO()
    ends = {b"</sheetData>": rows, b"</cellXfs>": styles, b"</Types>": _STRINGS_TYPE}
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/sharedStrings.xml", b'<sst xmlns="%b">%b</sst>' % (_SHEETS, strings))
        for name in source.namelist():
            part = source.read(name)
            for end, more in ends.items():
                part = part.replace(end, more + end)
            archive.writestr(name, part)
        archive.writestr("noise", bytes(len(rows + strings + styles) // 90), zipfile.ZIP_STORED)
    return file.getvalue()


def shared_strings(columns, rows):
    row = b"<row>" + b'<c t="s"><v>0</v></c>' * columns + b"</row>"
    return book(row * rows, b"<si><t>" + b"x" * 32_000 + b"</t></si>")


def long_value(character, row_format, refusal=None):
    value = f"printf('%.*c', {{}}, char({ord(character)}))" if character != "\0" else "zeroblob({} / 2)"
    # SQLite's rows may have half the size of others.
    return Bomb(lambda size: f"select {value.format(size // 2)}", partial(Site.export, row_format=row_format), refusal)


def through(*steps):
    """A document that unpacks the bytes, takes them through the steps, and returns only a small result."""

    def send(site, data):
        document = Document()
        output = document.decompression(document.data_store([data]))
        for step in steps:
            output = step(document, output)
        document.gzip_compression(output, level=1)
        return site.perform(document)

    return send


def stylesheet(body, prolog=""):
    return f'{prolog}<xsl:stylesheet version="1.0" xmlns:xsl="http://www.w3.org/1999/XSL/Transform">{body}</xsl:stylesheet>'


_COPY = stylesheet('<xsl:template match="/"><xsl:copy-of select="/"/></xsl:template>')
_DOUBLING = stylesheet(
    '<xsl:template match="/" name="t"><xsl:param name="p" select="\'x\'"/><xsl:call-template name="t">'
    '<xsl:with-param name="p" select="concat($p, $p)"/></xsl:call-template></xsl:template>'
)


def transformed(by):
    return through(lambda document, source: document.xsl_transform(source, by))


def on_xml(statement):
    def send(site, text):
        getattr(document := Document(), statement)(text)
        return site.perform(document, "xml")

    return send


def read_by(activity, times=1, name="rows", **options):
    """The bytes, once unpacked, are read by so many activities of that kind."""

    def send(site, data):
        document = Document()
        text = document.decompression(document.data_store([data]))
        for _ in range(times):
            getattr(document, activity)(text, **options)
        return site.perform(document, name)

    return send


def xupdate(instructions):
    return f'<x:modifications xmlns:x="http://www.xmldb.org/xupdate">{instructions}</x:modifications>'


def posted(coding):
    return lambda site, data: site.post(data, coding)


_ENVELOPE = b'<e:Envelope xmlns:e="http://schemas.xmlsoap.org/soap/envelope/"><e:Body>'
_TOO_MUCH, _BAD = errors.LimitExceeded, errors.BadInput
_EVALUATION = (_TOO_MUCH, errors.TransformError, errors.BadExpression)

BOMBS = {
    "json numbers": Bomb(lambda size: json_numbers(size // 2), loaded("jsonl")),
    "json numbers, published": Bomb(lambda size: json_numbers(size // 2), published("jsonl")),
    "json array of one object": Bomb(between(b'[{"v":[', b'{"a":[],"b":""},', b"1]}]"), published("jsonl")),
    "json escapes": Bomb(between(b'{"v":"\\ud83d\\ude00', b"\\n", b'"}'), published("jsonl")),
    "json nesting": Bomb(between(b'{"v":', b"[", b"}"), published("jsonl"), _BAD),
    "json digits": Bomb(between(b'{"v":', b"1", b"}"), published("jsonl"), _BAD),
    "json keys": Bomb(lambda size: packed(b"{", numbered(b'"%d":1,', size), b'"v":1}'), published("jsonl"), _TOO_MUCH),
    "json exponents": Bomb(lambda _: b'{"v":1e999999999}\n{"v":1e1000}\n' * 20_000, published("jsonl")),
    "json line without end": Bomb(lambda _: packed(b'{"v":"', (b"x", 1000 * MB)), published("jsonl"), _TOO_MUCH),
    "csv quotes": Bomb(between(b'v\n"', b'""', b'"\n'), published("csv")),
    "csv line ends in a value": Bomb(between(b'v\n"', b"\r\n", b'"\n1\n'), published("csv")),
    "csv columns": Bomb(between(b"id,v\n1,a\n1", b",", b"\n"), published("csv"), _TOO_MUCH),
    "csv digits": Bomb(between(b"id,v\n1,+", b"1", b"\n"), loaded("csv", table="n"), errors.ValueDoesNotFit),
    "csv exponents": Bomb(
        lambda _: b"id,v\n" + b"1,1e1000\n" * 200_000, loaded("csv", table="n"), errors.ValueDoesNotFit
    ),
    "csv exponent": Bomb(
        lambda _: b"id,v\n1e999999999,1e999999999\n", loaded("csv", table="n"), errors.ValueDoesNotFit
    ),
    "csv blank lines after a long one": Bomb(
        lambda size: packed(b"id,v\n1,", (b"x", size // 12), (b"\n", size // 12)), loaded("csv")
    ),
    "csv quote without end": Bomb(lambda _: packed(b'v\n"', (b"x", 1000 * MB)), published("csv"), _TOO_MUCH),
    "rowset entities": Bomb(lambda _: _LAUGHS.encode() + _ROWSET + b">&e10;" + _ROWSET_END, published("rowset"), _BAD),
    "rowset references": Bomb(between(_ROWSET + b">&#x1f438;", b"&amp;", _ROWSET_END), published("rowset")),
    "rowset attributes": Bomb(
        lambda size: packed(_ROWSET, numbered(b' a%d=""', size), b">" + _ROWSET_END), published("rowset"), _TOO_MUCH
    ),
    "rowset names": Bomb(lambda size: packed(b"<RowSet>", numbered(b"<a%d/>", size)), published("rowset"), _TOO_MUCH),
    "rowset namespace": Bomb(
        lambda _: packed(_ROWSET + b' xmlns:p="', (b"u", MB), b'"', numbered(b' p:a%d=""', 50_000), b">" + _ROWSET_END),
        published("rowset"),
    ),
    "rowset comment": Bomb(lambda _: packed(_ROWSET + b"><!--", (b"x", 200 * MB)), published("rowset"), _TOO_MUCH),
    "rowset nesting": Bomb(between(b"<RowSet>", b"<a>", b""), published("rowset"), _BAD),
    "arrow dictionary": Bomb(lambda size: as_arrow(dictionary(size)), published("arrow")),
    "arrow runs": Bomb(lambda _: as_arrow(runs(2**30, "x" * MB)), published("arrow"), _TOO_MUCH),
    "arrow runs in a list": Bomb(
        lambda _: as_arrow(pa.LargeListArray.from_arrays([0, 2**30], runs(2**30, 1))), published("arrow"), _TOO_MUCH
    ),
    "parquet dictionary": Bomb(lambda _: as_parquet(dictionary(4000 * MB)), published("parquet"), _TOO_MUCH),
    "xlsx shared string in a row": Bomb(lambda _: shared_strings(16_000, 1), published("xlsx"), _TOO_MUCH),
    "xlsx shared string in a column": Bomb(lambda size: shared_strings(1, size // 32_000), published("xlsx")),
    "xlsx cells": Bomb(lambda size: book(b"<row>" + b"<c/>" * (size // 16) + b"</row>"), published("xlsx"), _TOO_MUCH),
    "xlsx styles": Bomb(lambda size: book(styles=b"<xf/>" * (size // 100)), published("xlsx")),
    "gzip": Bomb(lambda size: gzip.compress(long_lines(size)), published("csv")),
    "gzip members": Bomb(lambda size: packed((gzip.compress(b""), size // 20)), through(Document.decompression)),
    "bzip2": Bomb(lambda size: bz2.compress(long_lines(size)), published("csv")),
    "xz window": Bomb(lambda size: wide_xz(long_lines(size)), published("csv")),
    "zstd window": Bomb(lambda size: zstd_window(27, long_lines(size)), published("csv")),
    "zstd window of 1 GB": Bomb(lambda _: zstd_window(30, long_lines(MB)), published("csv"), _BAD),
    "zip": Bomb(lambda size: zipped(long_lines(size)), published("csv")),
    "zip in gzip in zstd": Bomb(
        lambda size: packed(gzip.compress(zipped(bytes(size)))), through(*[Document.decompression] * 2)
    ),
    "soap elements": Bomb(lambda size: gzip.compress(_ENVELOPE + b"<a/>" * (size // 2)), posted("gzip"), _TOO_MUCH),
    "soap nesting": Bomb(lambda _: packed(_ENVELOPE, (b"<a>", MB)), posted("zstd"), _TOO_MUCH),
    "soap members": Bomb(lambda size: gzip.compress(b"") * (size // 200), posted("gzip"), errors.BadMessage),
    "xslt entities": Bomb(lambda _: packed(f"{_LAUGHS}<a>&e10;</a>".encode()), transformed(_COPY), _EVALUATION),
    "xslt elements": Bomb(lambda _: packed(b"<a>", (b"<b/>", 200 * MB), b"</a>"), transformed(_COPY), _TOO_MUCH),
    "xslt doubling": Bomb(lambda _: packed(b"<a/>"), transformed(_DOUBLING), _EVALUATION),
    "xpath product": Bomb(lambda _: "//b[//b[//b[//b[//b = 1]]]]", on_xml("xpath_statement"), _TOO_MUCH),
    "xupdate doubling": Bomb(
        lambda _: xupdate('<x:append select="//b"><x:value-of select="/a"/></x:append>' * 3),
        on_xml("xupdate_statement"),
        _EVALUATION,
    ),
    "xupdate elements": Bomb(
        lambda size: packed(xupdate(f'<x:append select="/none">{"<a/>" * (size // 32)}</x:append><a/>').encode()),
        read_by("xupdate_statement", name="xml"),
        _EVALUATION,
    ),
    "sql for many statements": Bomb(
        lambda _: packed(b"select 1 where '", (b"x", 30 * MB), b"' = ''"),
        read_by("sql_query_statement", 100, format="csv"),
        errors.SiteBusy,
    ),
    "sql tokens": Bomb(lambda _: "select " + "1," * (5 * MB) + "1", partial(Site.export, row_format="csv"), _TOO_MUCH),
    "tokens": Bomb(lambda size: packed((b"a ", size // 200)), through(Document.string_tokenizer)),
    "token for many tokenizers": Bomb(
        lambda _: packed((b"a", 30 * MB)), read_by("string_tokenizer", 100), errors.SiteBusy
    ),
    "token without end": Bomb(lambda _: packed((b"a", 1000 * MB)), through(Document.string_tokenizer), _TOO_MUCH),
    "export of & as webrowset": long_value("&", "webrowset"),
    "export of controls as rowset": long_value("\x01", "rowset"),
    "export of quotes as csv": long_value('"', "csv"),
    "export of controls as jsonl": long_value("\x01", "jsonl"),
    "export of bytes as webrowset": long_value("\0", "webrowset"),
    "export of bytes as jsonl": long_value("\0", "jsonl"),
    "export of bytes as arrow": long_value("\0", "arrow"),
    "export of & as parquet": long_value("&", "parquet"),
    "export of & as xlsx": long_value("&", "xlsx", errors.ValueDoesNotFit),
}
