"""`gds demo`: a tour of the sample database, through the same client that a collaborator uses."""

import textwrap
from collections.abc import Iterable
from pathlib import Path
from tempfile import TemporaryDirectory

from gds.cli import tables, views
from gds.client.connect import connect
from gds.client.registry import find
from gds.errors import ServiceHasTerminated
from gds.resources import sample
from gds.server import configuration
from gds.server.http_server import serving

_QUERY = "select id, len, gc, motif from chromFrag where len < ? order by len limit 3"
_DOCUMENT = """\
<gridDataServicePerform xmlns="http://ogsadai.org.uk/namespaces/2003/07/gds/types">
  <sqlQueryStatement name="query">
    <expression>select name, bases from coverage order by bases desc limit 3</expression>
    <webRowSetStream name="rows"/>
  </sqlQueryStatement>
  <xslTransform name="transform">
    <inputXSLT>
      <xsl:stylesheet version="1.0" xmlns:xsl="http://www.w3.org/1999/XSL/Transform"
                      xmlns:w="http://java.sun.com/xml/ns/jdbc">
        <xsl:output method="text"/>
        <xsl:template match="/">
          <xsl:for-each select="//w:currentRow">
            <xsl:value-of select="concat(*[1], ' has ', *[2], ' bases&#10;')"/>
          </xsl:for-each>
        </xsl:template>
      </xsl:stylesheet>
    </inputXSLT>
    <inputXML from="rows"/>
    <output name="report"/>
  </xslTransform>
</gridDataServicePerform>"""


def demo() -> None:
    with TemporaryDirectory(prefix="gds-") as scratch:
        settings, folder = configuration.load(None, {"port": 0}, Path(scratch))
        with serving(settings, folder) as site:
            _step(f"1. Publish {sample.NAME}", [sample.DESCRIPTION, f"{site.container.public_url}/"])
            _walk(site.container.public_url)


def _walk(site: str) -> None:
    (listing,) = find(site, table="chromFrag")
    _step("2. Find a factory with the table chromFrag in the registry", [listing.factory])
    with connect(listing.factory) as session:
        _step("3. Create a session", [session.handle])
        fragments = next(table for table in session.schema() if table.name == "chromFrag")
        _step("4. Read databaseSchema", views.describe(fragments))
        _step(f"5. Query: {_QUERY}", tables.result_table(session.query(_QUERY, [20000])))
        report = session.perform(_DOCUMENT)["report"].decode()
        _step("6. Perform a document that queries and transforms with XSLT", report.splitlines())
    try:
        session.schema()
    except ServiceHasTerminated as fault:
        _step("7. Destroy the session. A further call gets a fault", [fault.message])


def _step(title: str, lines: Iterable[str]) -> None:
    print(title, textwrap.indent("\n".join(lines), "   "), sep="\n", flush=True)
