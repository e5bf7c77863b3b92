import os
from contextlib import closing
from pathlib import Path

import pytest
from lxml import etree

import gds
from gds.core.cancellation import Cancellation
from gds.core.settings import Limits
from gds.errors import BadDocument, LimitExceeded, TransformError, ValueDoesNotFit
from gds.resources.sandbox.evaluation import Sandbox, Stylesheet
from tests import calls
from tests.calls import document, from_url, query, stylesheet, transform
from tests.servers.process import descendants
from tests.servers.programs import eventually

ROWS = query("select 'é' as v union all select 'b'", output="webRowSetStream")
VALUES = stylesheet('<xsl:for-each select="//w:columnValue"><xsl:value-of select="."/></xsl:for-each>')
XSL = 'xmlns:xsl="http://www.w3.org/1999/XSL/Transform"'
BARE_XML = '<xsl:output omit-xml-declaration="yes"/>'
FOR_EACH = '<xsl:for-each select="//row">'
# The tree holds each name once, so it is small and its text is not.
LONG_NAMES = f"<a>{FOR_EACH}<{'n' * 20_000}/></xsl:for-each></a>"


@pytest.fixture(scope="module")
def sandbox():
    with closing(Sandbox(Limits(xslt_memory_megabytes=150))) as made:
        yield made


def run(session, inline, **more):
    return session.perform(document(ROWS, transform(inline, **more)))["out"]


@pytest.mark.parametrize(
    "inline",
    [
        VALUES,
        calls.text(VALUES),
        f'<![CDATA[\n<?xml version="1.0" encoding="ISO-8859-1"?>{VALUES}]]>',
        f"<!-- the values --><![CDATA[{VALUES}]]>",
    ],
)
def test_a_stylesheet_can_be_written_as_elements_or_as_text(session, inline):
    assert run(session, inline).decode() == "éb"


def test_a_stylesheet_can_come_from_a_stream(start_site, web):
    text = '<!DOCTYPE a [<!ENTITY nbsp "&#160;">]>' + stylesheet("&nbsp;<xsl:value-of select='count(//w:currentRow)'/>")
    url = web.publish("/count.xsl", text.encode("utf-16"))
    with gds.connect(start_site(remotes={"web": {"url": web.url}}).factory) as session:
        results = session.perform(document(transform("<!-- c -->", stylesheet_from="fetched"), from_url(url), ROWS))
    assert results == {"out": "\xa02".encode()}


def test_the_messages_namespaces_stay_out_of_the_output(session):
    for namespace in (calls.TYPES, ""):
        sent = document(ROWS, transform(stylesheet("<p><b>x</b></p>", BARE_XML))).replace(calls.TYPES, namespace)
        assert session.perform(sent)["out"].strip() == b"<p><b>x</b></p>"
    assert run(session, f'<p xsl:version="1.0" {XSL}><xsl:value-of select="1 + 1"/></p>').endswith(b"<p>2</p>\n")
    own = stylesheet('<s:Envelope><p xmlns="urn:mine"/></s:Envelope>', BARE_XML)
    written = calls.payload(calls.perform(session.handle, ROWS, transform(own)), "out").decode().strip()
    assert written == f'<s:Envelope xmlns:s="{calls.SOAP}"><p xmlns="urn:mine"/></s:Envelope>'


def test_output_that_is_not_utf_8_needs_base64(session):
    latin = VALUES.replace('method="text"', 'method="text" encoding="ISO-8859-1"')
    with pytest.raises(ValueDoesNotFit, match='encoding="base64"'):
        run(session, latin)
    assert run(session, latin, options='encoding="base64"') == b"\xe9b"


def test_a_later_instruction_with_a_fallback_runs_that(session):
    later = stylesheet("<xsl:sequence select='1'><xsl:fallback>old</xsl:fallback></xsl:sequence>")
    assert run(session, later.replace('version="1.0"', 'version="2.0"')) == b"old"


def test_a_prefix_of_the_document_can_be_used_in_an_xpath_and_the_others_stay_out(session):
    inline = stylesheet("<p>g s: o <xsl:value-of select='-count(//r:currentRow)'/></p>", BARE_XML)
    declared = 'xmlns:r="http://java.sun.com/xml/ns/jdbc" ' + " ".join(f'xmlns:n{n}="urn:{n}"' for n in range(4000))
    response = calls.perform(
        session.handle, ROWS, transform(inline).replace("<xslTransform", f"<xslTransform {declared}")
    )
    assert calls.payload(response, "out").strip() == b"<p>g s: o -2</p>"


def test_the_count_of_processes_is_limited(start_site):
    with gds.connect(start_site(xslt_processes=1).factory) as session:
        two = transform(VALUES) + transform(VALUES, name="y", to="more")
        with pytest.raises(LimitExceeded, match="xslt_processes"):
            session.perform(document(query(calls.SILENT, output="webRowSetStream"), two))
        assert run(session, VALUES).decode() == "éb"


def test_a_process_serves_one_session_and_gives_what_a_new_one_would(start_site):
    ids = stylesheet('<xsl:for-each select="//w:columnValue"><xsl:value-of select="generate-id()"/></xsl:for-each>')
    noisy = stylesheet("<xsl:message>noise</xsl:message><xsl:copy-of select='/'/>", top="")
    blocks = stylesheet(
        '<xsl:for-each select="//w:currentRow"><n><xsl:value-of select="g:row-number()"/></n></xsl:for-each>',
        "<g:blocks/>",
    ).replace(" version=", ' xmlns:g="urn:gds:xslt" version=')
    sheets, site = [VALUES, ids, ids, blocks, blocks, noisy, stylesheet(""), noisy, VALUES], start_site()
    before = set(descendants(os.getpid()))
    with gds.connect(site.factory) as session, gds.connect(site.factory) as other:
        reused = [run(session, sheet) for sheet in sheets]
        # The template, and a child for each session.
        assert len(set(descendants(os.getpid())) - before) == 2
        run(other, VALUES)
        assert len(set(descendants(os.getpid())) - before) == 3
        with pytest.raises(TransformError, match=r"failed: (line 1: )?stop$"):
            run(session, stylesheet("<xsl:message terminate='yes'>stop</xsl:message>"))
    for sheet, output in zip(sheets, reused, strict=True):
        with gds.connect(site.factory) as session:
            assert run(session, sheet) == output
    # Well before they would have been idle for too long.
    eventually(lambda: len(set(descendants(os.getpid())) - before) == 1, 3)


@pytest.mark.slow
def test_each_request_of_a_session_has_the_whole_time_limit_and_no_more(start_site):
    def spinning(depth):
        return stylesheet('<xsl:for-each select="//*">' * depth + "<xsl:if test='0'/>" + "</xsl:for-each>" * depth)

    before = set(descendants(os.getpid()))
    with gds.connect(start_site(xslt_seconds=1).factory) as session:
        run(session, VALUES)
        _, child = (pid for pid in descendants(os.getpid()) if pid not in before)
        for _ in range(5000):
            run(session, spinning(3))
            if int(Path(f"/proc/{child}/stat").read_text().split()[13]) > 1.2 * os.sysconf("SC_CLK_TCK"):
                break
        with pytest.raises(LimitExceeded, match="xslt_seconds"):
            run(session, spinning(9))


@pytest.mark.parametrize("method", ["xml", "html", "text"])
@pytest.mark.parametrize("body", ["", "x€", '<html><head/><xsl:copy-of select="/"/></html>'])
def test_streamed_output_is_what_lxml_gives_whole(sandbox, method, body):
    given = '<a x="é😀&#13;">é€😀&lt;&#13;]]&gt;<!--€--><script>€&lt;</script><a href="é €"/></a>' * 20_000
    for encoding in ("UTF-8", "UTF-16"):
        sheet = stylesheet(body, f'<xsl:output method="{method}" encoding="{encoding}" indent="yes"/>').encode()
        whole = bytes(etree.XSLT(etree.fromstring(sheet))(etree.fromstring(data := f"<r>{given}</r>".encode())))
        assert b"".join(sandbox.transform(Stylesheet(sheet), [data], Cancellation())) == whole


@pytest.mark.parametrize(
    ("top", "body"),
    [
        ("", LONG_NAMES),
        ('<xsl:output encoding="UTF-16"/>', LONG_NAMES),
        ('<g:blocks xmlns:g="urn:gds:xslt"/>', LONG_NAMES),
        ('<xsl:output encoding="UTF-8"/>', f"<a>{FOR_EACH}{'&amp;' * 3000}</xsl:for-each></a>"),
        ('<xsl:output encoding="UTF-8" method="html"/>', f"<a>{FOR_EACH}{'&amp;' * 3000}</xsl:for-each></a>"),
    ],
    ids=["whole", "encoded", "blocks", "streamed xml", "streamed html"],
)
def test_output_that_outgrows_the_memory_is_whole_or_fails(sandbox, top, body):
    rowset = b"<RowSet><data>" + b"<row/>" * 8000 + b"</data></RowSet>"
    chunks = sandbox.transform(Stylesheet(stylesheet(body, top).encode()), [rowset], Cancellation())
    try:
        assert sum(map(len, chunks)) > 120_000_000
    except LimitExceeded as error:
        assert "xslt_memory_megabytes" in error.message


def test_empty_output_is_a_result(session):
    assert run(session, stylesheet("")) == b""


@pytest.mark.parametrize(
    ("template", "top", "cause"),
    [
        ("<xsl:value-of select='1 +'/>", "", r"could not compile select expression '1 \+'"),
        ("<xsl:foreach select='*'>x</xsl:foreach>", "", "line 1: XSLT 1.0 has no xsl:foreach"),
        ("<xsl:for-each-group select='*' group-by='.'/>", "", "no xsl:for-each-group"),
        ("<xsl:for-each select='*'><xsl:sort ordr='descending'/></xsl:for-each>", "", "no attribute 'ordr'"),
        ("<xsl:value-of select='$nothing'/>", "", "nothing"),
        ("<xsl:message terminate='yes'>I give up</xsl:message>", "", "I give up"),
        ("<xsl:apply-templates select='/'/>", "", "recursion"),
        ("<xsl:value-of select=\"document('{secret}')\"/>", "", "denied|refused"),
        ("<xsl:value-of select=\"document('{web}/a.xml')\"/>", "", "denied|refused"),
        ("", "<xsl:include href='{secret}'/>", "other documents|load"),
        ("", "<xsl:import href='{web}/a.xsl'/>", "other documents|load"),
        ("<e:document href='{folder}/new'>x</e:document>", "", "denied"),
    ],
)
def test_a_bad_stylesheet_names_its_cause_and_reaches_nothing(session, tmp_path, web, template, top, cause):
    (tmp_path / "secret.xsl").write_text(stylesheet("the secret"))
    inline = stylesheet(template, top).format(secret=tmp_path / "secret.xsl", folder=tmp_path, web=web.url)
    inline = inline.replace(" version=", " xmlns:e='http://exslt.org/common' extension-element-prefixes='e' version=")
    with pytest.raises(TransformError, match=cause) as raised:
        run(session, inline)
    assert raised.value.activity == "x"
    assert (web.seen, [it.name for it in tmp_path.iterdir()]) == ([], ["secret.xsl"])
    assert run(session, VALUES).decode() == "éb"


@pytest.mark.parametrize("mistake", ["<xsl:value-of select='$nothing'/>", "<xsl:value-of/>", "<xsl:valueof/>"])
def test_a_mistake_in_an_inline_stylesheet_has_its_line_in_the_document(session, mistake):
    inline = stylesheet(f"\n\n{mistake}").replace(" xmlns:", "\n xmlns:")
    with pytest.raises(TransformError, match="line 7: "):
        session.perform(document(ROWS, "\n\n", transform(inline)))


def test_an_entity_reads_no_file(start_site, web, tmp_path):
    (tmp_path / "secret").write_text("the secret")
    doctype = f'<!DOCTYPE a [<!ENTITY e SYSTEM "{tmp_path / "secret"}">]>'
    url, copy = web.publish("/in.xml", f"{doctype}<a>&e;</a>".encode()), stylesheet("<xsl:value-of select='.'/>")
    with gds.connect(start_site(remotes={"web": {"url": web.url}}).factory) as session:
        for activities in (
            from_url(url) + transform(copy, source="fetched"),
            ROWS + transform(calls.text(doctype + stylesheet("&e;"))),
        ):
            with pytest.raises(TransformError, match="'e'"):
                session.perform(document(activities))


def test_input_that_is_not_xml_is_named(session):
    with pytest.raises(TransformError, match="input of the transform is not well-formed XML: line 1"):
        session.perform(document(query(f"{calls.ENDLESS} limit 500000"), transform(VALUES)))


def test_a_stylesheet_is_needed_exactly_once(session):
    for wrong in (transform(), transform(VALUES, stylesheet_from="rows")):
        with pytest.raises(BadDocument, match="either a stylesheet or `from`"):
            session.perform(document(ROWS, wrong))


@pytest.mark.parametrize(
    ("limit", "value", "rows", "depth", "body"),
    [
        ("xslt_seconds", 1, 1, 9, "<xsl:if test='0'/>"),
        ("xslt_memory_megabytes", 150, 1, 9, "<a>text</a>"),
        ("xslt_memory_megabytes", 150, 1, 9, "text " * 100),
        ("xslt_memory_megabytes", 150, 500_000, 0, ""),
        ("xslt_input_megabytes", 1, 100_000, 0, ""),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_transform_past_a_limit_fails_and_names_it(start_site, limit, value, rows, depth, body):
    greedy = stylesheet('<xsl:for-each select="//*">' * depth + body + "</xsl:for-each>" * depth, top="")
    source = query(f"{calls.ENDLESS} limit {rows}", output="webRowSetStream")
    with gds.connect(start_site(**{limit: value}).factory) as session, pytest.raises(LimitExceeded, match=limit):
        session.perform(document(source, transform(greedy)))
