"""Answers PROPFIND while its listing is read. WsgiDAV's own answer is built whole in memory."""

from collections.abc import Iterable, Iterator
from itertools import chain

from lxml import etree
from wsgidav.util import add_property_response
from wsgidav.xml_tools import make_multistatus_el

from gds import markup
from gds.core.files import FileInfo
from gds.errors import BadMessage, LimitExceeded
from gds.markup import Element
from gds.server.data.webdav.provider import Provider, Resource
from gds.server.routes import Request, Response

BODY_KILOBYTES = 64
BODY_ELEMENTS = 500
MEDIA_TYPE = "application/xml; charset=utf-8"


def xml_body(request: Request) -> Element | None:
    """The body of any WebDAV request but PUT, without comments. One with a DOCTYPE is refused."""
    too_large = f"A WebDAV request's XML has at most {BODY_KILOBYTES} KB and {BODY_ELEMENTS} elements."
    if len(body := request.body) > BODY_KILOBYTES * 1024:
        raise LimitExceeded(too_large)
    if not body.strip():
        return None
    if len(list((root := markup.parse(body, request.charset)).iter())) > BODY_ELEMENTS:
        raise LimitExceeded(too_large)
    # markup.parse keeps the comments in a perform document's own data.
    etree.strip_tags(root, etree.Comment, etree.PI)
    return root


def depth_of(request: Request) -> str:
    if (depth := request.headers.get("Depth", "infinity").lower()) not in ("0", "1", "infinity"):
        raise BadMessage("Depth is 0, 1 or infinity.")
    return depth


def multistatus(request: Request, provider: Provider, entry: FileInfo, members: Iterable[FileInfo]) -> Response:
    mode, names = _asked_for(xml_body(request))

    def chunks() -> Iterator[bytes]:
        yield b'<?xml version="1.0" encoding="utf-8"?>\n<D:multistatus xmlns:D="DAV:">'
        for each in chain([entry], members):
            resource, holder = Resource(each, provider.environ), make_multistatus_el()
            add_property_response(holder, resource.get_href(), resource.get_properties(mode, name_list=names))
            yield markup.serialise(holder[0])
        yield b"</D:multistatus>\n"

    return Response(chunks() if members else b"".join(chunks()), 207, MEDIA_TYPE)


def _asked_for(body: Element | None) -> tuple[str, list[str] | None]:
    """WsgiDAV's word for the kind of PROPFIND, and the names of the properties if it gives any."""
    if body is None:
        return "allprop", None
    for child in body if body.tag == "{DAV:}propfind" else ():
        if child.tag == "{DAV:}prop":
            return "named", list(dict.fromkeys(wanted.tag for wanted in child))
        if mode := {"{DAV:}allprop": "allprop", "{DAV:}propname": "name"}.get(child.tag):
            return mode, None
    raise BadMessage("PROPFIND takes a propfind element, with prop, allprop or propname in it.")
