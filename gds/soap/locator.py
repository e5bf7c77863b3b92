"""Locators: a service's handles, a reference to call it by, and its interfaces."""

from dataclasses import dataclass
from typing import Self

from lxml import etree

from gds import markup
from gds.markup import GDS, OGSI, WSDL, WSDL_SOAP, XSI, Element, add


@dataclass(frozen=True)
class Locator:
    """An OGSI locator."""

    handles: tuple[str, ...]
    interfaces: tuple[str, ...] = ()
    # The name of the service's WSDL, if it is one of ours.
    port: str | None = None

    @classmethod
    def from_xml(cls, node: Element) -> Self:
        """A locator that has only references is known by their addresses."""
        handles = markup.texts(node, "handle") or reference_addresses(node)
        interfaces = (_qname(interface) for interface in markup.children(node, "interface"))
        return cls(tuple(filter(None, handles)), tuple(filter(None, interfaces)))

    def to_xml(self, tag: str) -> Element:
        node = markup.element(tag)
        for handle in self.handles:
            add(node, OGSI("handle"), handle)
        if self.port:
            node.append(self.reference(OGSI("reference")))
        for interface in self.interfaces:
            markup.add_qname(node, OGSI("interface"), interface)
        return node

    def reference(self, tag: str) -> Element:
        address = self.handles[0]
        node = markup.element(tag, attributes={XSI("type"): "ogsi:WSDLReferenceType"})
        prefixes = {"wsdl": WSDL, "soap": WSDL_SOAP}
        definitions = etree.SubElement(node, WSDL("definitions"), {"targetNamespace": f"{GDS}/instance"}, prefixes)
        add(definitions, WSDL("import"), attributes={"namespace": GDS, "location": f"{address}?wsdl"})
        service = add(definitions, WSDL("service"), attributes={"name": f"{self.port}Service"})
        port = add(service, WSDL("port"), attributes={"name": f"{self.port}Port", "binding": f"gds:{self.port}Binding"})
        add(port, WSDL_SOAP("address"), attributes={"location": address})
        return node


def reference_addresses(locator: Element) -> list[str]:
    return [address.get("location", "") for address in locator.iter(WSDL_SOAP("address"))]


def _qname(node: Element) -> str | None:
    prefix, _, name = (node.text or "").strip().rpartition(":")
    try:
        return etree.QName(node.nsmap.get(prefix or None), name).text
    except ValueError:
        return None
