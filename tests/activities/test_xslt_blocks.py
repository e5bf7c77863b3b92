"""XSLT a block of rows at a time."""

import re
import sys
from pathlib import Path

import pytest
import requests
from lxml import etree

import gds
from gds.core.cancellation import Cancellation
from gds.core.settings import Limits
from gds.errors import BadInput, LimitExceeded, TransformError
from gds.resources.sandbox.evaluation import Sandbox, Stylesheet
from tests import calls
from tests.calls import document, from_url, query, transform
from tests.formats import awkward
from tests.manual import blocks
from tests.servers.process import gds_serve
from tests.servers.programs import eventually

pytestmark = pytest.mark.slow

JDBC = "http://java.sun.com/xml/ns/jdbc"
LABELS = '<xsl:for-each select="//w:column-label"><th><xsl:value-of select="."/></th></xsl:for-each>'
CELLS = '<xsl:for-each select="*"><td><xsl:copy-of select="@*"/><xsl:value-of select="."/></td></xsl:for-each>'
VALUE = '<xsl:value-of select="*[1]"/>'
NUMBER = '<xsl:value-of select="gds:row-number()"/>'
COUNT = '<xsl:value-of select="count(//w:currentRow)"/>'


def each(row, where=""):
    return f'<xsl:for-each select="//w:currentRow{where}">{row}</xsl:for-each>'


def sheet(template, output="", top="", rows=None):
    asking = f'<gds:blocks rows="{rows}"/>' if rows else "<gds:blocks/>"
    top = f"{asking}<xsl:output {output}/>{top}"
    return calls.stylesheet(template, top).replace('prefixes="w"', 'prefixes="w gds" xmlns:gds="urn:gds:xslt"')


def for_whole_input(stylesheet):
    number = "count(ancestor-or-self::w:currentRow/preceding-sibling::*) + 1"
    return re.sub("<gds:blocks[^>]*>", "", stylesheet).replace("gds:row-number()", f"({number})")


def run(stylesheet, data, step=1 << 30):
    chunks = (data[at : at + step] for at in range(0, len(data), step))
    return b"".join(Sandbox(Limits()).transform(Stylesheet(stylesheet.encode()), chunks, Cancellation()))


def numbers(count, padding=0):
    rows = "".join(f"<currentRow><columnValue>{n}</columnValue>{' ' * padding}</currentRow>\n" for n in range(count))
    return f'<webRowSet xmlns="{JDBC}"><metadata/><data>{rows}</data></webRowSet>'.encode()


TABLE = f"<table><tr>{LABELS}</tr>{each(f'<tr><td>{NUMBER}</td>{CELLS}</tr>')}<tfoot>é</tfoot></table>"
NAMED = '<c of="{/*/w:metadata/*[2]/w:column-name}" n="{gds:row-number()}"><xsl:value-of select="."/></c>'
XML = f"""<rows>{each(f'<xsl:for-each select="*">{NAMED}</xsl:for-each>')}</rows>"""
COMMA = '<xsl:if test="position() != last()">,</xsl:if>'
FIRST = '<xsl:if test="position() = 1"><first/></xsl:if>'
COLUMNS = '<xsl:for-each select="*"><c n="{position()}"/></xsl:for-each>'
INDEPENDENT = {
    "html": (f"<html><head/><body>{TABLE}</body></html>", 'method="html" encoding="ISO-8859-1"'),
    "inline html": (f"<div>{each(f'<span>{VALUE}</span>')}</div>", 'method="html"'),
    "xml": (XML, 'doctype-system="rows.dtd" cdata-section-elements="c"'),
    "indented utf-16": (XML, 'indent="yes" encoding="UTF-16"'),
    "text": (f"{LABELS}&#10;{each(f'{NUMBER},{VALUE}&#13;&#10;')}", 'method="text" encoding="UTF-16"'),
    "separators": (f"[{each(NUMBER + COMMA)}]", 'method="text"'),
    "first": (f"<a>{each(VALUE, '[1]')}{each(FIRST + COLUMNS)}</a>", ""),
    "few rows": (f"<ul>{each(f'<li>{NUMBER}</li>', '[gds:row-number() mod 7 = 5]')}</ul>", 'indent="yes"'),
    "none": (f'<p><xsl:if test="//w:currentRow">{TABLE}</xsl:if><xsl:if test="not(//w:currentRow)">0</xsl:if></p>', ""),
    "copy": ('<xsl:copy-of select="/"/>', ""),
    "stripped": (XML, "", '<xsl:strip-space elements="*"/>'),
}


@pytest.fixture(scope="module")
def rowsets(start_module_site, make_sqlite):
    values = " union all ".join(f"select {case.sql} as v, 'é' as w" for case in awkward.SQLITE * 2)
    with gds.connect(start_module_site(f"sqlite:///{make_sqlite('create table t (n)')}").factory) as session:
        return [b"".join(session.export(f"{values} limit {count}", format="webrowset")) for count in (0, 2, 1000)]


@pytest.mark.parametrize("name", INDEPENDENT)
def test_blocks_of_any_size_give_the_bytes_of_the_whole_input(rowsets, name):
    for data in rowsets:
        expected = run(for_whole_input(sheet(*INDEPENDENT[name])), data)
        for rows in (1, 3, 20, None):
            assert run(sheet(*INDEPENDENT[name], rows=rows), data) == expected


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "iso-8859-1"])
def test_a_rowset_from_elsewhere_is_split_whatever_its_spelling(encoding):
    cell = f"<j:columnValue><![CDATA[é </j:currentRow>{'x' * 3000}]]>&e;</j:columnValue>"
    rows = f"\r\n  <j:currentRow>{cell}</j:currentRow><!-- </j:data> -->" * 800
    text = (
        f'<?xml version="1.0" encoding="{encoding.removesuffix("-sig")}"?><!DOCTYPE a [<!ENTITY e "ü">]><!-- first -->'
        f'<j:webRowSet xmlns:j="{JDBC}">\n<j:metadata/>\n<j:data>{rows}\n</j:data>\n</j:webRowSet><!-- last -->'
    )
    for name in ("xml", "copy"):
        stylesheet, data = sheet(*INDEPENDENT[name]), text.encode(encoding)
        assert run(stylesheet, data, step=70_001) == run(for_whole_input(stylesheet), data)


def test_rows_come_from_a_query_or_as_bytes_past_the_limit_of_a_whole_input(start_site, web):
    stylesheet = sheet(each(f"{NUMBER}={VALUE} "), 'method="text"')
    rows = query(f"{calls.ENDLESS} limit 40000", output="webRowSetStream")
    expected = "".join(f"{n}={n}" for n in range(1, 40_001)).encode()
    with gds.connect(start_site(remotes={"web": {"url": web.url}}, xslt_input_megabytes=1).factory) as session:
        assert session.perform(document(rows, transform(stylesheet)))["out"] == expected
        fetch = from_url(web.publish("/rows.xml", session.perform(document(rows))["rows"]), to="rows")
        assert session.perform(document(fetch, transform(stylesheet)))["out"] == expected
        older = rows.replace("webRowSet", "rowSet") + transform(stylesheet.replace("w:currentRow", "row"))
        assert session.perform(document(older))["out"] == expected
        with pytest.raises(LimitExceeded, match=r"(?s)xslt_input_megabytes.*<gds:blocks"):
            session.perform(document(rows, transform(for_whole_input(stylesheet))))


@pytest.mark.parametrize(
    "template",
    [
        '<xsl:for-each select="//w:data/*"><xsl:value-of select="position()"/>,</xsl:for-each>',
        each("<xsl:number/>,"),
        each('<xsl:value-of select="last()"/>,'),
        each(f"{VALUE},") * 2,
        COUNT,
        COUNT + each(f",{VALUE}"),
        each(f"{VALUE},") + '<xsl:value-of select="sum(//w:columnValue)"/>',
    ],
)
@pytest.mark.parametrize("rows", [1, 14, 25])
def test_output_that_depends_on_other_blocks_fails(template, rows):
    with pytest.raises(TransformError, match=r"depends on rows of other blocks.*row-number"):
        run(sheet(template, 'method="text"', rows=rows), numbers(50))


@pytest.mark.parametrize(
    "others", ["preceding-sibling::w:currentRow/*[1]", "preceding-sibling::*/w:columnValue", "following::w:columnValue"]
)
def test_a_test_for_duplicates_is_refused(others):
    with pytest.raises(TransformError, match="Compare rows in the query"):
        run(sheet(each(VALUE, f"[not(*[1] = {others})]"), rows=20), numbers(50))


def when(test, content="!"):
    return f'<xsl:if test="{test}">{content}</xsl:if>'


@pytest.mark.parametrize(
    "template",
    [
        f'<xsl:for-each select="$rows[position() &lt;= 30]">{VALUE}</xsl:for-each>',
        f'<xsl:for-each select="//w:data/*[position() > 30]">{VALUE}</xsl:for-each>',
        '<xsl:value-of select="$rows[$thirty]"/>',
        '<xsl:value-of select="$rows[last() - 30]"/>',
        '<a n="{(//w:columnValue)[30]}"/>',
        each(f'{VALUE}<xsl:call-template name="page"/>'),
        f'<xsl:for-each select="$rows">{VALUE}{when("position() = 1 + 30")}</xsl:for-each>',
        each(VALUE + when("last() > 30")),
        when("count($rows) > 30") + each(VALUE),
        when("30 - count($rows) > 0") + each(VALUE),
        each(VALUE) + when("sum(//w:columnValue) > 1000"),
        each("<xsl:number/>", "[* = 45]"),
        each('<xsl:value-of select="count(preceding-sibling::*)"/>', "[* = 45]"),
    ],
)
def test_a_position_or_count_of_rows_fails_even_if_every_block_looks_right(template):
    top = '<xsl:variable name="rows" select="//w:currentRow"/><xsl:variable name="thirty" select="30"/>'
    top += f'<xsl:template name="page">{when("position() mod 30 = 0")}</xsl:template>'
    with pytest.raises(TransformError, match="depends on rows of other blocks"):
        run(sheet(template, top=top, rows=20), numbers(50))


def test_positions_and_counts_within_a_row_are_free(rowsets):
    cell = """<xsl:variable name="i" select="position()"/><xsl:number/><xsl:number level="multiple" count="w:c"/>
        <c of="{/*/w:metadata/w:column-definition[$i]/w:column-name}" at="{{{count(preceding-sibling::*)}/{last()}}}"
           say="{'count(][position()}'}" discount="{count(discount)}"/><xsl:apply-templates select="."/>"""
    more = when("last() > position()", '<xsl:value-of select="count(*[not(w:null)]) + sum(*[2]/@n)"/>')
    rows = each(f'<xsl:for-each select="*">{cell}</xsl:for-each><xsl:value-of select="*[last() - 1][/]"/>{more}')
    top = '<xsl:template match="w:columnValue[2]">second</xsl:template>'
    stylesheet = sheet(f"<a>{when('count(//w:currentRow) > 0', rows)}</a>", top=top, rows=7)
    assert run(stylesheet, rowsets[-1]) == run(for_whole_input(stylesheet), rowsets[-1])


@pytest.mark.parametrize(
    ("stylesheet", "cause"),
    [
        (sheet(each('<xsl:sort select="."/>')), "xsl:sort would see one block"),
        (sheet("", top='<xsl:key name="k" match="*" use="."/>'), "xsl:key would see one block"),
        (sheet(each(VALUE, "[position() &lt;= 10]")), "position counts within its block"),
        (sheet(each(VALUE, "[5000]")), "position counts within its block"),
        (sheet(each('<xsl:if test="position() &lt; 1000">a</xsl:if>')), "position counts within its block"),
        (sheet("", top='<xsl:template match="w:currentRow"><a n="{position()}"/></xsl:template>'), "row-number"),
        (sheet("", rows="0"), "a whole number from 1"),
        (sheet("").replace("gds:blocks", "gds:block"), "only one `blocks`"),
        (sheet("<gds:blocks/>"), "only one `blocks`"),
        (sheet(NUMBER), "works on a row"),
        (sheet(each("<xsl:copy-of select=\"document('other.xml')\"/>")), "denied|refused"),
    ],
    ids=range(11),
)
def test_a_mistake_in_the_stylesheet_is_named(stylesheet, cause):
    with pytest.raises(TransformError, match=cause):
        run(stylesheet, numbers(3))


@pytest.mark.parametrize(
    ("data", "error", "cause"),
    [
        (b"<a><webRowSet><data/></webRowSet></a>", BadInput, "not a rowset: its root"),
        (b"<a>" + b"<b/>" * 500_000, BadInput, "not a rowset: its root"),
        (b"<webRowSet/>", BadInput, "no data element"),
        (b"<webRowSet><data/><metadata/></webRowSet>", BadInput, "metadata element comes after"),
        (b"a,b\n1,2\n", TransformError, "not well-formed XML"),
        (b"", TransformError, "not well-formed XML"),
        (numbers(3000, 1000)[:-12], TransformError, "not well-formed XML"),
        (numbers(3000, 1000).replace(b">2000<", b">&nbsp;<"), TransformError, "not well-formed XML.*nbsp"),
        (b'<!DOCTYPE a [<!ENTITY e SYSTEM "other">]>' + numbers(3).replace(b">2<", b">&e;<"), TransformError, "'e'"),
    ],
    ids=range(9),
)
def test_input_that_is_no_whole_rowset_is_refused(data, error, cause):
    with pytest.raises(error, match=cause):
        run(sheet(XML), data)


def test_a_failure_in_a_late_block_fails_a_reply_that_has_begun(session):
    stop = '<xsl:if test="*[1] = 60000"><xsl:message terminate="yes">I give up</xsl:message></xsl:if>'
    failing = transform(sheet(f"<a>{each(stop + 'text ' * 30)}</a>"))
    with pytest.raises(TransformError, match="I give up"):
        session.perform(document(query(calls.ENDLESS, output="webRowSetStream"), failing))


def test_endless_rows_end_at_the_time_limit_or_when_terminated_and_free_their_process(start_site):
    endless = query(calls.ENDLESS, output="webRowSetStream") + transform(sheet(each("")))
    with gds.connect(start_site(xslt_seconds=1, xslt_processes=1).factory) as session:
        calls.perform(session.handle, endless, calls.stream(source="out"))
        calls.perform(session.handle, "<terminate/>")
        eventually(lambda: calls.status(session.handle) == "TERMINATED")
        with pytest.raises(LimitExceeded, match="xslt_seconds"):
            session.perform(document(endless))


def test_the_sample_numbers_its_rows(session):
    sample = Path(__file__).parents[2] / "perform_docs/query_to_html_in_blocks.xml"
    found = etree.HTML(session.perform(sample.read_bytes())["page"]).xpath("//tr[td]/th/text()")
    assert (
        found
        == [str(n) for n, _ in enumerate(session.query("select id from chromFrag where len < 20000").rows(), 1)]
        != []
    )


def test_the_manuals_stylesheet_runs():
    stylesheet = blocks("docs/using/transforms.md", "xml")[0]
    assert run(stylesheet, numbers(2)).endswith(b'<ids><id row="1">0</id><id row="2">1</id></ids>\n')


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_memory_stays_under_a_ceiling_far_below_the_size_of_the_input(tmp_path, make_sqlite):
    """Whole, these 270 MB would pass both the server's ceiling and the child's."""
    config = tmp_path / "site.toml"
    url = f"sqlite:///{make_sqlite('create table t (n)')}"
    config.write_text(f'server.port = 0\nlimits.xslt_memory_megabytes = 120\nresources.data.url = "{url}"')
    rows = query(f"select i, hex(zeroblob(400)) from ({calls.ENDLESS} limit 300000)", output="webRowSetStream")
    copy = transform(sheet('<xsl:copy-of select="/"/>'))
    with gds_serve(config) as server, gds.connect(server.factory) as session:
        link = calls.perform(session.handle, rows, copy, calls.stream(source="out"))[0].get("url")
        with requests.get(link, stream=True) as response:
            assert sum(chunk.count(b"\n") for chunk in response.iter_content(1 << 20)) == 300_000 + 10
        assert server.peak_megabytes() < 250
