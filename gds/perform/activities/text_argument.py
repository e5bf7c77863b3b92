"""A short text that an activity needs: written in its element, or read from a parameter or another output."""

import base64
import binascii
from collections.abc import Callable
from typing import Generic, TypeVar

from gds import markup
from gds.errors import BadDocument, GdsError
from gds.markup import Element
from gds.perform.activities.inline_xml import cut_out
from gds.perform.activity import Context, Input

Meaning = TypeVar("Meaning")


def link_of(node: Element) -> Input | None:
    if "from" not in node.attrib:
        return None
    if cut_out(node):
        raise BadDocument(f"{markup.local_name(node)} has both content and `from`.", line=markup.line_of(node))
    return Input.of(node)


def written_bytes(node: Element) -> bytes:
    """An element's text, exactly, or what it holds in base64."""
    return _decoded(node, (node.text or "").encode())


def _decoded(node: Element, data: bytes) -> bytes:
    try:
        return base64.b64decode(b"".join(data.split()), validate=True) if "encoding" in node.attrib else data
    except binascii.Error:
        raise BadDocument(f"The {markup.local_name(node)} is not valid base64.", line=markup.line_of(node)) from None


class TextArgument(Generic[Meaning]):
    """An activity's text argument. An inline one is interpreted at once, and so refused before anything runs."""

    def __init__(self, node: Element | None, interpret: Callable[[str], Meaning], written: bytes | None = None) -> None:
        self._node = node = markup.element("absent") if node is None else node
        self._interpret = interpret
        self._link = link_of(node)
        self.links = (self._link,) if self._link else ()
        if not self._link:
            self._meaning = self._meaning_of(written or (node.text or "").encode())

    def read(self, context: Context) -> Meaning:
        return self._meaning_of(context.read_whole(self._link)) if self._link else self._meaning

    def _meaning_of(self, data: bytes) -> Meaning:
        line = markup.line_of(self._node)
        try:
            return self._interpret(_decoded(self._node, data).decode("utf-8-sig"))
        except UnicodeDecodeError:
            raise BadDocument(f"The {markup.local_name(self._node)} is not UTF-8 text.", line=line) from None
        except GdsError as error:
            raise error.at(line=line) from None
