"""XPath 1.0 on a stored document, and the `resource` elements of its answer."""

import math
from collections.abc import Iterator, Mapping
from decimal import Decimal
from typing import Any

from lxml import etree

from gds.errors import BadExpression
from gds.markup import escape, written_attributes
from gds.resources.sandbox.document import StoredDocument

XML = "http://www.w3.org/XML/1998/namespace"
_KINDS: dict[object, str] = {etree.Comment: "comment", etree.PI: "processing-instruction"}


class XPathExpression:
    """A compiled XPath that starts at the document node.

    lxml would start at the root element, and never return the document itself.
    """

    def __init__(self, text: str, namespaces: Mapping[Any, str]) -> None:
        self.text = text
        self._found: Any = None
        options: Any = {"namespaces": {prefix: uri for prefix, uri in namespaces.items() if prefix}, "regexp": False}
        try:
            # Whole by itself, it cannot break out of the brackets below.
            etree.XPath(text, **options)
            keep: Any = {(None, "gds-keep"): self._keep}
            self._evaluate = etree.XPath(f"/self::node()[gds-keep(({text}))]", extensions=keep, **options)
            self._has_document = etree.XPath(f"boolean(/self::node()[({text})[1][not(..)]])", **options)
        except (etree.LxmlError, ValueError) as error:
            raise self._error(error) from error

    def __call__(self, tree: Any, variables: Mapping[str, Any]) -> Any:
        """A string, number or boolean, or a list of nodes, in which the tree stands for the document node."""
        try:
            self._evaluate(tree, **variables)
            found, self._found = self._found, None
            return [tree, *found] if isinstance(found, list) and self._has_document(tree, **variables) else found
        except etree.LxmlError as error:
            raise self._error(error) from error

    def _keep(self, _: object, found: object) -> bool:
        self._found = found
        return False

    def _error(self, error: Exception) -> BadExpression:
        return BadExpression(f"The XPath 1.0 expression '{self.text.strip()[:300]}' is wrong: {error}.")


class XPathQuery:
    """An XPath expression with its variables, which answers each document with `resource` elements."""

    def __init__(self, text: str, namespaces: Mapping[str, str], variables: Mapping[str, str]) -> None:
        self._expression = XPathExpression(text, namespaces)
        self._variables = variables
        # Most unknown names show here, and so also where there is no document.
        self._expression(StoredDocument(b"<empty/>").tree, variables)

    def answer(self, path: list[str], document: StoredDocument) -> Iterator[bytes]:
        found = self._expression(document.tree, self._variables)
        source = {"collection": "/".join(path[:-1]), "resourceId": path[-1]}
        for match in found if isinstance(found, list) else [found]:
            kind, name = kind_of(match), None
            if kind == "document":
                content = document.flattened()
            elif etree.iselement(match):
                content = etree.tostring(match, encoding="unicode", with_tail=False)
            else:
                content = escape(string_of(match))
                name = attribute_name(match) if kind == "attribute" else match[0] if kind == "namespace" else None
            yield resource(content, **source, type=kind, name=name)


def resource(content: str, **attributes: str | None) -> bytes:
    return f"<resource{written_attributes(attributes)}>{content}</resource>\n".encode()


def kind_of(value: Any) -> str:
    if etree.iselement(value):
        return _KINDS.get(value.tag, "element")
    if isinstance(value, str):
        is_node = hasattr(value, "getparent") and value.getparent() is not None
        return "string" if not is_node else "attribute" if value.is_attribute else "text"  # type: ignore[attr-defined]
    return {bool: "boolean", float: "number", tuple: "namespace"}.get(type(value), "document")


def string_of(value: Any) -> str:
    """XPath's string value. A number has all its digits and no exponent, which libxml2 does not promise."""
    match kind_of(value):
        case "element" | "document":
            return str(value.xpath("string()"))
        case "comment" | "processing-instruction":
            return value.text or ""
        case "namespace":
            return str(value[1])
        case "boolean":
            return str(value).lower()
        case "number":
            return format(Decimal(repr(value + 0.0)).normalize(), "f") if not math.isnan(value) else "NaN"
    return str(value)


def attribute_name(attribute: Any) -> str:
    return prefixed(attribute.attrname, attribute.getparent().nsmap)


def prefixed(name: str, bindings: Mapping[str | None, str]) -> str:
    """An attribute's name as it is written, from lxml's `{uri}name`."""
    if not name.startswith("{"):
        return name
    uri, _, local = name[1:].rpartition("}")
    return next((f"{prefix}:{local}" for prefix, bound in bindings.items() if prefix and bound == uri), f"xml:{local}")
