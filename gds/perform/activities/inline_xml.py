"""XML written inside a perform document, as a document of its own."""

import re
from collections.abc import Mapping

from lxml import etree

from gds import markup
from gds.errors import BadDocument
from gds.markup import Element

_DECLARATION = re.compile(r' xmlns(?::(?P<prefix>[^=]+))?="(?P<uri>[^"]*)"')
_PREFIX = re.compile(r"(?<![\w.-])-*+([\w.-]++):")
_PREFIX_OF_ATTRIBUTE = re.compile(r' ([\w.-]++):[\w.-]++="')
_PREFIX_OF_TEXT = re.compile(r"\A\s*+([\w.-]++):[\w.-]++\s*+\Z")
_XML_DECLARATION = re.compile(r"<\?xml\s[^>]*>")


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
            used.update(
                str(value).split() if str(name).endswith(("prefix", "prefixes")) else _PREFIX.findall(str(value))
            )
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
