"""Rows through XSLT: a few against the same query without it, and many against `xsltproc` on the saved rowset."""

import subprocess
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from lxml import etree

import gds
from benchmarks.measuring import Calls, Disagreement, Figure, Side, Target
from benchmarks.stage import EVERY_ROW, Site, Stage
from tests import calls
from tests.servers.programs import program

_STYLESHEET = Path(__file__).parents[2] / "perform_docs/table.xsl"
_MANY_ROWS = {"narrow": 100_000, "wide": 4_000, "text": 20_000}
_QUERIES = 100


def figures(stage: Stage) -> Iterator[Figure]:
    for shape in stage.shapes:
        with stage.site(stage.postgres.url(stage.database(shape), "reader")) as site:
            yield from _few_rows(stage, site, shape)
            yield _many_rows(stage, site, shape)


def _few_rows(stage: Stage, site: Site, shape: str) -> Iterator[Figure]:
    query, transform = _activities(20)
    documents = calls.document(query, transform), calls.document(query)

    def in_a_new_session(document: str) -> object:
        with gds.connect(site.factory, token=site.token) as own:
            return own.perform(document)

    with gds.connect(site.factory, token=site.token) as session:
        page, rowset = (session.perform(document) for document in documents)
        _compare(page["out"], subprocess.check_output(_xsltproc("-"), input=rowset["rows"]))
        for where, perform in (("in one session", session.perform), ("each in a new session", in_a_new_session)):
            ours, peer = (Calls((), [site.process], call=partial(perform, it), times=_QUERIES) for it in documents)
            work = f"{_QUERIES} queries of 20 rows with XSLT, from Python, {where}"
            yield stage.measure(work, "the same without XSLT", shape, ours, peer, Target(4))


def _many_rows(stage: Stage, site: Site, shape: str) -> Figure:
    query, transform = _activities(_MANY_ROWS[shape])
    with site.session() as handle:
        ours, plain = (Side(site.perform(handle, query, *more), [site.process]) for more in ([transform], []))
        peer = Side(_xsltproc(saved := stage.scratch / "rowset.xml"))
        with stage.outputs(plain) as (reply,):
            saved.write_bytes(_result_in(reply))
        with stage.outputs(ours, peer) as (reply, page):
            _compare(_result_in(reply), page.read_bytes())
        work = f"{_MANY_ROWS[shape]:,} rows through XSLT"
        return stage.measure(work, "`xsltproc` on the saved rowset", shape, ours, peer, Target(1.3))


def _activities(rows: int) -> tuple[str, str]:
    stylesheet = etree.tostring(etree.parse(_STYLESHEET).getroot(), encoding="unicode")
    return calls.query(f"{EVERY_ROW} limit {rows}", output="webRowSetStream"), calls.transform(stylesheet)


def _xsltproc(rowset: str | Path) -> list[str | Path]:
    return [program("xsltproc", "xsltproc"), _STYLESHEET, rowset]


def _result_in(reply: Path) -> bytes:
    response = etree.parse(reply, etree.XMLParser(huge_tree=True)).find(".//{*}gridDataServiceResponse")
    if response[-1].get("status") != "COMPLETED":
        raise Disagreement("The reply is not whole.")
    return response[0].text.encode()


def _compare(ours: bytes, theirs: bytes) -> None:
    if ours != theirs:
        raise Disagreement("The pages differ.")
