"""A SOAP operation, and its request and reply. We read replies ourselves: zeep turns an unreadable value into None."""

from collections.abc import Sequence
from dataclasses import dataclass

from lxml import etree

from gds import markup
from gds.errors import BadMessage
from gds.markup import SOAP, XSI, Element, Namespace

SOAP_12 = Namespace("http://www.w3.org/2003/05/soap-envelope")


@dataclass(frozen=True)
class MessagePart:
    """A parameter or the result of an operation."""

    tag: str
    # The local name of one of XML Schema's own types.
    type: str
    is_optional: bool = False

    @property
    def name(self) -> str:
        return etree.QName(self.tag).localname


@dataclass(frozen=True)
class UnusableOperation:
    """An operation that cannot be a SQL function, with the reason."""

    service: str
    name: str
    reason: str


@dataclass(frozen=True)
class Operation:
    """An operation with simple parameters and one simple result."""

    service: str
    name: str
    # The port's, as the WSDL gives it.
    url: str
    soap: Namespace
    action: str
    # The tags of the elements around the parameters and the result. In the rpc style, the latter may have any.
    request_tag: str
    reply_tag: str | None
    parameters: Sequence[MessagePart]
    result: MessagePart

    def headers(self) -> dict[str, str]:
        if self.soap == SOAP:
            return {"Content-Type": "text/xml; charset=utf-8", "SOAPAction": f'"{self.action}"'}
        return {"Content-Type": f'application/soap+xml; charset=utf-8; action="{self.action}"'}

    def request(self, values: Sequence[str]) -> bytes:
        envelope = etree.Element(self.soap("Envelope"), nsmap={"soap": self.soap})
        wrapper = etree.SubElement(etree.SubElement(envelope, self.soap("Body")), self.request_tag)
        for part, value in zip(self.parameters, values, strict=True):
            etree.SubElement(wrapper, part.tag).text = value
        return markup.serialise(envelope)

    def result_in(self, envelope: Element) -> str | None:
        """Its text. Only a result that is nil, or optional and left out, is None."""
        content = envelope.findall(f"{self.soap('Body')}/*")
        if len(content) != 1 or (self.reply_tag and _name(content[0].tag) != _name(self.reply_tag)):
            raise BadMessage(f"Its reply is not one {_name(self.reply_tag or 'element')} in a SOAP envelope.")
        found = [child for child in content[0] if child.tag != "{http://www.w3.org/2003/05/soap-rpc}result"]
        if not found and self.result.is_optional and not (content[0].text or "").strip():
            return None
        if len(found) != 1 or (self.reply_tag and _name(found[0].tag) != self.result.name):
            raise BadMessage(f"Its reply does not hold just one {self.result.name}.")
        if len(found[0]) or "href" in found[0].attrib:
            raise BadMessage(f"Its {self.result.name} is not a simple value.")
        return None if markup.is_true(found[0], XSI("nil")) else found[0].text or ""


def fault_in(envelope: Element) -> str | None:
    """The reason of a fault, in either version of SOAP."""
    for soap, path in ((SOAP, "{*}faultstring"), (SOAP_12, "{*}Reason/{*}Text")):
        if (fault := envelope.find(f"{soap('Body')}/{soap('Fault')}")) is not None:
            return (fault.findtext(path) or "").strip() or "(no reason)"
    return None


def _name(tag: str) -> str:
    return tag.rpartition("}")[2]
