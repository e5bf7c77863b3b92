"""An activity's arguments: text, bytes or XML that is written in its element, or read from a link."""

import base64
import binascii
import re
from collections.abc import Callable, Mapping
from typing import Generic, TypeVar

from lxml import etree

from gds import markup
from gds.errors import BadDocument, GdsError
from gds.markup import Element
from gds.perform.activity import Context, Input

_DECLARATION = re.compile(r' xmlns(?::(?P<prefix>[^=]+))?="(?P<uri>[^"]*)"')
_PREFIX = re.compile(r"(?<![\w.-])-*+([\w.-]++):")
_PREFIX_OF_ATTRIBUTE = re.compile(r' ([\w.-]++):[\w.-]++="')
_PREFIX_OF_TEXT = re.compile(r"\A\s*+([\w.-]++):[\w.-]++\s*+\Z")
_XML_DECLARATION = re.compile(r"<\?xml\s[^>]*>")
Meaning = TypeVar("Meaning")


def cut_out(holder: Element) -> bytes:
    """The holder's content in UTF-8, whether it is written as elements or as text."""
    text = "".join(part or "" for part in (holder.text, *(node.tail for node in holder)))
    if holder.find("*") is None:
        return without_declaration(text)
    if text.strip():
        raise BadDocument(f"{markup.local_name(holder)} has text beside its document.", line=markup.line_of(holder))
    parts = (
        _element(node, holder.nsmap) if isinstance(node.tag, str) else markup.serialise(node).decode()
        for node in holder
    )
    return "".join(parts).encode()


def without_declaration(text: str) -> bytes:
    """The text is already decoded, whatever its declaration says."""
    declaration = _XML_DECLARATION.match(text := text.strip())
    return text[declaration.end() if declaration else 0 :].lstrip().encode()


def _element(root: Element, inherited: Mapping[str | None, str]) -> str:
    start_tag, _, rest = etree.tostring(root, encoding="unicode", with_tail=False).partition(">")
    # A prefix is used in the name of an element or attribute, in an XPath or another value, or in a list of prefixes.
    used: set[str | None] = set()
    for node in root.iter():
        used.update([node.prefix], _PREFIX_OF_TEXT.findall(node.text or ""))
        for name, value in node.items():
            is_list = str(name).endswith(("prefix", "prefixes"))
            used.update(str(value).split() if is_list else _PREFIX.findall(str(value)))
    used.update(_PREFIX_OF_ATTRIBUTE.findall(start_tag + rest))

    def unless_inherited(declaration: re.Match[str]) -> str:
        """The message's own namespaces would capture an element such as `<html>`, and litter the document."""
        prefix, uri = declaration["prefix"], declaration["uri"]
        if inherited.get(prefix) != uri:
            return declaration[0]
        if prefix:
            return declaration[0] if prefix in used else ""
        return declaration[0] if uri and not uri.startswith("http://ogsadai.org.uk/") else ""

    return f"{_DECLARATION.sub(unless_inherited, start_tag)}>{rest}"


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
