"""The namespaces that we speak, and XML read and written safely."""

import base64
import re
from collections.abc import Iterator, Mapping
from copy import deepcopy
from enum import Enum
from functools import partial
from typing import Any, TypeAlias

from lxml import etree

from gds.errors import BadMessage, LimitExceeded

Element: TypeAlias = etree._Element


class Namespace(str):
    """An XML namespace. Calling it qualifies a local name."""

    def __call__(self, local_name: str) -> str:
        """The qualified name, as lxml writes it."""
        return f"{{{self}}}{local_name}"


SOAP = Namespace("http://schemas.xmlsoap.org/soap/envelope/")
OGSI = Namespace("http://www.gridforum.org/namespaces/2003/03/OGSI")
SERVICE_DATA = Namespace("http://www.gridforum.org/namespaces/2003/03/serviceData")
GDS = Namespace("http://ogsadai.org.uk/namespaces/2003/07/gds")
TYPES = Namespace("http://ogsadai.org.uk/namespaces/2003/07/gds/types")
WSDL = Namespace("http://schemas.xmlsoap.org/wsdl/")
WSDL_SOAP = Namespace("http://schemas.xmlsoap.org/wsdl/soap/")
XSD = Namespace("http://www.w3.org/2001/XMLSchema")
XSI = Namespace("http://www.w3.org/2001/XMLSchema-instance")
XSLT = Namespace("http://www.w3.org/1999/XSL/Transform")

# Every tree that we build declares all of these, so a QName in text stays bound wherever its element moves.
PREFIXES: Mapping[str, str] = {"ogsi": OGSI, "sd": SERVICE_DATA, "gds": GDS, "dai": TYPES, "xsi": XSI}

# What XML 1.0 cannot carry. A lone surrogate stands for a byte that is not UTF-8.
FORBIDDEN = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")

# `&` comes first. With `>` escaped, text never holds `]]>`, and so fits in one CDATA section.
ESCAPES: Mapping[str, str] = {"&": "&amp;", "<": "&lt;", ">": "&gt;", "\r": "&#13;"}
_ATTRIBUTE_ESCAPES: Mapping[str, str] = {**ESCAPES, '"': "&quot;", "\n": "&#10;", "\t": "&#9;"}
_NOT_PLAIN = re.compile(f"{FORBIDDEN.pattern}|[{''.join(_ATTRIBUTE_ESCAPES)}]")

# The element that holds a document to be stored, whose comments and names are the caller's data.
VERBATIM = "createResource"


def parse(message: bytes, charset: str | None = None, depth: int | None = None) -> Element:
    """Parse XML from outside. Nothing that it refers to is fetched. `depth` is the limit on nesting."""
    too_deep = f"The XML nests to a depth of more than {depth} (limits.xml_depth)."
    try:
        parser = partial(etree.XMLParser, encoding=charset, resolve_entities=False, huge_tree=True)
        root = parse_strictly(message, parser(remove_comments=True, remove_pis=True))
        # Each level takes at least seven bytes, so a short message need not be searched.
        if depth and len(message) > 7 * depth and root.xpath(f"boolean({'/*' * (depth + 1)})"):
            raise LimitExceeded(too_deep)
        if next(root.iter(f"{{*}}{VERBATIM}"), None) is not None:
            root = _with_only_verbatim_comments(etree.fromstring(message, parser()))
    except (LookupError, ValueError):
        raise BadMessage(f"The charset '{charset}' is unknown.", hint="Send UTF-8.") from None
    except etree.XMLSyntaxError as error:
        if depth and _is_too_deep(error):
            raise LimitExceeded(too_deep) from None
        raise BadMessage(f"The XML is malformed: {error.msg}.", line=error.lineno) from None
    if root.getroottree().docinfo.doctype:  # type: ignore[attr-defined]
        raise BadMessage("SOAP allows no DOCTYPE.", hint="Remove it, and write out its entities.")
    return root


def _is_too_deep(error: etree.XMLSyntaxError) -> bool:
    """libxml2 has one code for all its limits, such as that on the growth of entities. Only the text says which."""
    return error.msg.startswith("Excessive depth")


def parse_strictly(data: bytes, parser: etree.XMLParser) -> Element:
    """lxml overlooks an error, such as an undeclared prefix, if a warning comes after it."""
    root = etree.fromstring(data, parser)
    log: Any = parser.error_log
    for error in log.filter_from_errors():
        raise etree.XMLSyntaxError(error.message, error.type, error.line, error.column)  # type: ignore[call-arg]
    return root


def parse_start(start: bytes, charset: str | None) -> tuple[Element | None, str]:
    """As much as can be made of the start of a message, and the name of its encoding."""
    try:
        root = etree.fromstring(start, etree.XMLParser(encoding=charset, resolve_entities=False, recover=True))
    except (LookupError, ValueError, etree.XMLSyntaxError):
        root = None
    return root, charset or ("" if root is None else root.getroottree().docinfo.encoding or "")


def _with_only_verbatim_comments(root: Element) -> Element:
    kinds: Any = (etree.Comment, etree.PI)
    name = f"{{*}}{VERBATIM}"
    outermost = (holder for holder in root.iter(name) if next(holder.iterancestors(name), None) is None)
    kept = {node for holder in outermost for node in holder.iter(*kinds)}
    for node in [node for node in root.iter(*kinds) if node not in kept]:
        (gap := etree.Element(GDS("gap"))).tail = node.tail
        node.getparent().replace(node, gap)  # type: ignore[union-attr]
    etree.strip_tags(root, GDS("gap"))
    return root


def local_name(node: Element) -> str:
    return node.tag.rpartition("}")[2]


def line_of(node: Element) -> int | None:
    return node.sourceline  # type: ignore[return-value]


def children(node: Element, name: str) -> Iterator[Element]:
    """The children of that local name, in any namespace."""
    return node.iterchildren(f"{{*}}{name}")


def child(node: Element, name: str) -> Element | None:
    return next(children(node, name), None)


def texts(node: Element, name: str) -> list[str]:
    return [(found.text or "").strip() for found in children(node, name)]


def is_true(node: Element, attribute: str) -> bool:
    return node.get(attribute, "").strip() in ("true", "1")


def element(tag: str, *content: Element | str, attributes: Mapping[str, object] | None = None) -> Element:
    """A new element. Attributes that are None are left out, and content that has a parent is copied."""
    return _fill(etree.Element(tag, nsmap=PREFIXES), content, attributes)


def add(parent: Element, tag: str, *content: Element | str, attributes: Mapping[str, object] | None = None) -> Element:
    """A new last child of `parent`."""
    return _fill(etree.SubElement(parent, tag), content, attributes)


def _fill(node: Element, content: tuple[Element | str, ...], attributes: Mapping[str, object] | None) -> Element:
    for name, value in (attributes or {}).items():
        if value is not None:
            node.set(name, visible(spelled(value)))
    for part in content:
        if isinstance(part, str):
            node.text = visible(part)
        else:
            # To move an element away from its namespaces' declarations takes lxml the square of its size.
            node.append(part if part.getparent() is None else deepcopy(part))
    return node


def add_qname(parent: Element, tag: str, name: str) -> None:
    """Add a child whose text is the qualified `name`, with its prefix declared."""
    qname = etree.QName(name)
    prefix = next((prefix for prefix, uri in PREFIXES.items() if uri == qname.namespace), "other")
    node = etree.SubElement(parent, tag, nsmap={prefix: qname.namespace} if qname.namespace else None)
    node.text = f"{prefix}:{qname.localname}" if qname.namespace else qname.localname


def serialise(node: Element) -> bytes:
    return etree.tostring(node, encoding="utf-8", with_tail=False)


def spelled(value: object) -> str:
    """A Python value as XML's text. `str` would give an enum's member by its name."""
    value = value.value if isinstance(value, Enum) else value
    return str(value).lower() if isinstance(value, bool) else str(value)


def visible(text: str) -> str:
    """Text for people, with each character that XML cannot carry spelled as an escape."""
    return FORBIDDEN.sub(lambda found: ascii(found[0])[1:-1], text)


def exact_form(text: str) -> str | None:
    """Base64 of the text's bytes, if XML cannot carry the text itself."""
    if not FORBIDDEN.search(text):
        return None
    return base64.b64encode(text.encode(errors="surrogateescape")).decode()


def empty_element(name: str, /, **attributes: str) -> bytes:
    return f"<{name}{written_attributes(attributes)}/>".encode()


def written_attributes(attributes: Mapping[str, object]) -> str:
    """Attributes as they follow a tag's name. Those that are None are left out."""
    written = ""
    for name, value in attributes.items():
        if value is not None:
            text = escape(visible(text), attribute=True) if _NOT_PLAIN.search(text := str(value)) else text
            written += f' {name}="{text}"'
    return written


def escape(text: str, *, attribute: bool = False) -> str:
    """Text as an element's content, or as an attribute's value between double quotes."""
    for character, entity in (_ATTRIBUTE_ESCAPES if attribute else ESCAPES).items():
        if character in text:
            text = text.replace(character, entity)
    return text
