"""SOAP 1.1 envelopes and faults, for both ends of a call."""

from gds import markup
from gds.errors import BadMessage, GdsError, HeaderNotUnderstood, WrongSoapVersion
from gds.markup import GDS, SOAP, Element
from gds.soap import faults

CONTENT_TYPE = "text/xml; charset=utf-8"
# On one line, so that a document inside keeps its line numbers.
_ENVELOPE = f'<?xml version="1.0" encoding="UTF-8"?><soapenv:Envelope xmlns:soapenv="{SOAP}">'.encode()
START = _ENVELOPE + b"<soapenv:Body>"
END = b"</soapenv:Body></soapenv:Envelope>"

_ENVELOPE_TAG, _HEADER_TAG, _BODY_TAG, _MUST_UNDERSTAND = map(SOAP, ("Envelope", "Header", "Body", "mustUnderstand"))
_PERFORM = f'<g:perform xmlns:g="{GDS}">'.encode(), b"</g:perform>"
_FOR_US = (None, "http://schemas.xmlsoap.org/soap/actor/next")


def around(body: bytes, header: bytes = b"") -> bytes:
    if header:
        return b"".join([_ENVELOPE, b"<soapenv:Header>", header, b"</soapenv:Header><soapenv:Body>", body, END])
    return START + body + END


def perform(document: bytes, header: bytes = b"") -> bytes:
    """The message that has a session perform the document."""
    return around(document.join(_PERFORM), header)


def fault(error: GdsError, originator: str, now: float, detail: Element | None) -> bytes:
    parts = [
        markup.element("faultcode", f"soapenv:{error.soap_code}"),
        markup.element("faultstring", str(error)),
        markup.element("detail", faults.to_xml(error, originator, now) if detail is None else detail),
    ]
    return around(b"<soapenv:Fault>" + b"".join(map(markup.serialise, parts)) + b"</soapenv:Fault>")


def body_of(root: Element) -> Element:
    """The one element that a message is about."""
    if markup.local_name(root) != "Envelope":
        raise BadMessage(f"The message is a '{markup.local_name(root)}', not a SOAP envelope.")
    if root.tag != _ENVELOPE_TAG:
        raise WrongSoapVersion("This service speaks SOAP 1.1.", hint=f"Put the envelope in the namespace {SOAP}.")
    for header in header_blocks(root):
        if (
            markup.is_true(header, _MUST_UNDERSTAND)
            and header.get(SOAP("actor")) in _FOR_US
            and not _is_a_token(header)
        ):
            raise HeaderNotUnderstood(f"This service does not understand the header {header.tag}.")
    content = _children_of(root, _BODY_TAG)
    if len(content) != 1:
        raise BadMessage(f"The SOAP Body must hold one element, not {len(content)}.")
    return content[0]


def header_blocks(root: Element) -> list[Element]:
    return _children_of(root, _HEADER_TAG)


def _children_of(root: Element, tag: str) -> list[Element]:
    return [child for part in root if part.tag == tag for child in part if isinstance(child.tag, str)]


def _is_a_token(header: Element) -> bool:
    """Of WS-Security we understand no signature and no encryption."""
    names = set(map(markup.local_name, header))
    return markup.local_name(header) == "Security" and names <= {"UsernameToken", "Timestamp"}


def error_in(body: Element) -> GdsError | None:
    """The error that a reply stands for, if it is a fault."""
    if body.tag != SOAP("Fault"):
        return None
    if (detail := body.find("detail/*")) is not None:
        return faults.from_xml(detail)
    return GdsError(body.findtext("faultstring") or "The service answered with an empty fault.")
