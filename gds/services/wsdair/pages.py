"""A range of a kept result's rows, from whichever of the site's servers has its file."""

from collections.abc import Iterator
from contextlib import contextmanager

import pybase64
from lxml import etree

from gds.errors import ServerUnavailable
from gds.markup import GDS, Element, element
from gds.services.wsdair.deferred_reply import DeferredReply


@contextmanager
def page(
    work: DeferredReply, path: str, offset: int, count: int, row_output: str, *, lossless: bool = False
) -> Iterator[Iterator[bytes]]:
    arguments = {"offset": offset, "count": count, "format": row_output, "lossless": str(lossless).lower()}
    request = element(GDS("getRows"), *(element(GDS(name), str(value)) for name, value in arguments.items()))
    with work.reading(work.link.call_streaming(work.container.public_url + path, request)) as chunks:
        yield _content(chunks)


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
        raise ServerUnavailable("The server that holds the rows does not answer.", hint="Try again.")
