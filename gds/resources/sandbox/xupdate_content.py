"""What an XUpdate instruction inserts: constructed, literal and copied nodes.

They are written as text for the namespaces of their destination. Moved as lxml nodes, they could change namespace.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from lxml import etree

from gds.errors import BadExpression
from gds.markup import escape
from gds.resources.sandbox.xpath import XML, attribute_name, kind_of, prefixed, string_of

XUPDATE = "{http://www.xmldb.org/xupdate}"
Bindings: TypeAlias = Mapping[str | None, str]


@dataclass(frozen=True)
class Name:
    """A qualified name, with its namespace."""

    prefix: str | None
    local: str
    uri: str

    @property
    def tag(self) -> str:
        return f"{{{self.uri}}}{self.local}" if self.uri else self.local

    def __str__(self) -> str:
        return f"{self.prefix}:{self.local}" if self.prefix else self.local


@dataclass(frozen=True)
class Attribute:
    """An attribute to be inserted."""

    name: Name
    value: str


@dataclass(frozen=True)
class CommentOrInstruction:
    """A comment or processing instruction, as it is written."""

    text: str


@dataclass(frozen=True)
class NewElement:
    """An element to be inserted, with the namespaces that it declares."""

    name: Name
    content: list["Item"]
    bindings: Bindings = field(default_factory=dict)


Item: TypeAlias = NewElement | Attribute | CommentOrInstruction | str


def instruction_of(node: Any) -> str | None:
    return node.tag.removeprefix(XUPDATE) if node.tag.startswith(XUPDATE) else None


def name_in(node: Any, text: str, default: str = "") -> Name:
    """The name that an instruction gives, by its `namespace` attribute or the prefixes in scope."""
    prefix, _, local = text.strip().rpartition(":")
    uri = node.get("namespace", {**node.nsmap, "xml": XML}.get(prefix, "") if prefix else default)
    try:
        is_valid = all(not etree.QName(part).namespace for part in (prefix or local, local))
    except ValueError:
        is_valid = False
    if not is_valid or "xmlns" in (prefix, local):
        raise BadExpression(f"'{text}' is not a name for an element or attribute.")
    if prefix and not uri:
        raise BadExpression(f"The prefix of '{text}' is not declared.")
    try:
        etree.fromstring(f'<a xmlns{":" if prefix else ""}{prefix}="{escape(uri, attribute=True)}"/>')
    except etree.XMLSyntaxError:
        raise BadExpression(f"'{uri}' cannot be the namespace of '{text}'.") from None
    return Name(prefix or None, local, uri)


def build(parent: Any, evaluate: Callable[[Any], Any]) -> Iterator[Item]:
    """The holder's content. Blank text that only lays out instructions is none of it."""
    is_layout = len(parent) and any(map(instruction_of, (parent, *parent)))
    for node in parent.xpath("node()"):
        if not isinstance(node, str):
            yield from _constructed(node, evaluate)
        elif not is_layout or node.strip(" \t\r\n"):
            yield str(node)


def _constructed(node: Any, evaluate: Callable[[Any], Any]) -> Iterator[Item]:
    content = list(build(node, evaluate))
    match instruction_of(node):
        case None:
            # Of the request's namespaces, it keeps only those that its values seem to use.
            values = " ".join([*node.attrib.values(), *node.xpath("text()")])
            bindings = {prefix: uri for prefix, uri in node.nsmap.items() if prefix and f"{prefix}:" in values}
            yield NewElement(_name_of(node), [*_attributes_of(node), *content], bindings)
        case "element":
            default = node.nsmap.get(None, "")
            yield NewElement(name_in(node, node.get("name"), "" if default == XUPDATE[1:-1] else default), content)
        case "attribute":
            yield Attribute(name_in(node, node.get("name")), text_of(content))
        case "text" | "cdata":
            yield text_of(content)
        case "comment":
            yield comment_or_instruction(etree.Comment, text_of(content))
        case "processing-instruction":
            yield comment_or_instruction(etree.PI, node.get("name"), text_of(content))
        case "value-of":
            yield from evaluate(node)


def comment_or_instruction(kind: Callable[..., Any], *parts: str) -> CommentOrInstruction:
    try:
        if "\r" in parts[-1]:
            raise ValueError("it cannot hold a carriage return")
        return CommentOrInstruction(etree.tostring(kind(*parts), encoding="unicode"))
    except ValueError as error:
        raise BadExpression(f"A comment or processing instruction is wrong: {error}.") from None


def copies(value: Any) -> list[Item]:
    """An XPath value as content: nodes are copied, and anything else is text."""
    return [item for node in (value if isinstance(value, list) else [value]) for item in _copy(node)]


def _copy(node: Any) -> list[Item]:
    match kind_of(node):
        case "document":
            return copies(node.xpath("/node()"))
        case "element":
            return [NewElement(_name_of(node), copies(node.xpath("@* | node()")), node.nsmap)]
        case "attribute":
            return [_attribute(attribute_name(node), node.attrname, str(node))]
        case "comment" | "processing-instruction":
            return [CommentOrInstruction(etree.tostring(node, encoding="unicode", with_tail=False))]
    return [string_of(node)]


def _name_of(node: Any) -> Name:
    name = etree.QName(node)
    return Name(node.prefix, name.localname, name.namespace or "")


def _attributes_of(node: Any) -> list[Attribute]:
    return [_attribute(prefixed(tag, node.nsmap), tag, value) for tag, value in node.items()]


def _attribute(written: str, tag: str, value: str) -> Attribute:
    prefix, _, local = written.rpartition(":")
    return Attribute(Name(prefix or None, local, etree.QName(tag).namespace or ""), value)


def text_of(content: list[Item]) -> str:
    def text(item: Item) -> str:
        if isinstance(item, NewElement):
            return text_of([child for child in item.content if not isinstance(child, Attribute)])
        return item if isinstance(item, str) else item.value if isinstance(item, Attribute) else ""

    return "".join(map(text, content))


def write(content: list[Item], scope: Bindings) -> str:
    """The content's markup where these namespaces are in scope. Attributes are their element's matter."""
    return "".join(
        escape(item)
        if isinstance(item, str)
        else item.text
        if isinstance(item, CommentOrInstruction)
        else _tags(item, scope)
        for item in content
        if not isinstance(item, Attribute)
    )


def _tags(element: NewElement, scope: Bindings) -> str:
    bindings = {**element.bindings, element.name.prefix: element.name.uri}
    attributes = ""
    for attribute in {item.name.tag: item for item in element.content if isinstance(item, Attribute)}.values():
        name = attribute.name
        if name.uri and name.uri != XML:
            prefix = name.prefix or "ns"
            while bindings.setdefault(prefix, name.uri) != name.uri:
                prefix += "_"
            name = Name(prefix, name.local, name.uri)
        attributes += f' {name}="{escape(attribute.value, attribute=True)}"'
    declarations = "".join(
        f' xmlns{":" if prefix else ""}{prefix or ""}="{escape(uri, attribute=True)}"'
        for prefix, uri in bindings.items()
        if scope.get(prefix, "") != uri
    )
    return f"<{element.name}{declarations}{attributes}>{write(element.content, {**scope, **bindings})}</{element.name}>"
