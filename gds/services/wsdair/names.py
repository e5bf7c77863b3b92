"""The standard's namespaces, and the names and addresses of data resources."""

from lxml import etree

from gds.markup import Element, Namespace, add

DAI = Namespace("http://www.ggf.org/namespaces/2005/12/WS-DAI")
DAIR = Namespace("http://www.ggf.org/namespaces/2005/12/WS-DAIR")
ADDRESSING = Namespace("http://www.w3.org/2005/08/addressing")

# Every reply declares these at its root, for the QNames in its text.
PREFIXES = {"wsdai": DAI, "wsdair": DAIR, "wsa": ADDRESSING}
SCHEME = "urn:gds:"


def root(tag: str) -> Element:
    return etree.Element(tag, nsmap=PREFIXES)


def add_address(parent: Element, service: str, name: str, tag: str = DAI("DataResourceAddress")) -> None:
    address = add(parent, tag)
    add(address, ADDRESSING("Address"), service)
    add(add(address, ADDRESSING("ReferenceParameters")), DAI("DataResourceAbstractName"), name)
