"""A range of a kept result's rows, from whichever of the site's servers has its file."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import cast

import pybase64
from lxml import etree

from gds import markup
from gds.container.calls.peers import PeerHttp
from gds.container.ogsi.takeover import HeldByPeer
from gds.container.state.lease import ClusterPeer
from gds.errors import ServerUnavailable, TransferFailed
from gds.markup import GDS, Element, element
from gds.services.results.service import KeptResult
from gds.services.wsdair.deferred_reply import DeferredReply
from gds.soap import envelope

_LOST = "The server that holds the rows does not answer."


@contextmanager
def page(
    work: DeferredReply, path: str, offset: int, count: int, row_output: str, *, lossless: bool = False
) -> Iterator[Iterator[bytes]]:
    arguments = {"offset": offset, "count": count, "format": row_output, "lossless": str(lossless).lower()}
    request = element(GDS("getRows"), *(element(GDS(name), str(value)) for name, value in arguments.items()))
    try:
        reply = work.reading(cast(KeptResult, work.container.find(path)).get_rows(request, work.caller))
    except HeldByPeer as elsewhere:
        reply = _from_sibling(work, elsewhere.sibling, path, request)
    with reply as chunks:
        yield _content(chunks)


@contextmanager
def _from_sibling(work: DeferredReply, sibling: ClusterPeer, path: str, request: Element) -> Iterator[Iterator[bytes]]:
    http, message = PeerHttp(sibling, work.caller), envelope.around(markup.serialise(request))
    headers = {"Content-Type": envelope.CONTENT_TYPE}
    try:
        with http.converse("POST", http.address(path), work.cancellation, message, headers) as response:
            if not response.is_success:
                envelope.reply_in(response.read())
            yield response.iter_bytes()
    except TransferFailed:
        raise ServerUnavailable(_LOST, hint="Try again.") from None


def _content(reply: Iterator[bytes]) -> Iterator[bytes]:
    parser, is_whole = etree.XMLPullParser(tag=(GDS("block"), GDS("end")), huge_tree=True), False
    for chunk in reply:
        parser.feed(chunk)
        for _, node in parser.read_events():
            assert isinstance(node, Element)
            is_whole = node.tag == GDS("end")
            yield pybase64.b64decode(node.text or "")
            node.clear()
    if not is_whole:
        raise ServerUnavailable(_LOST, hint="Try again.")
