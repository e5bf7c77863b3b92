"""Errors as OGSI faults, and back."""

from gds import errors, markup
from gds.errors import GdsError
from gds.markup import OGSI, TYPES, Element, add
from gds.soap import lifetime
from gds.soap.locator import Locator

_SCHEME = "urn:gds:faults"


def to_xml(error: GdsError, originator: str, now: float) -> Element:
    fault = markup.element(OGSI(error.ogsi_fault))
    add(fault, OGSI("description"), str(error))
    fault.append(Locator((originator,)).to_xml(OGSI("originator")))
    add(fault, OGSI("timestamp"), lifetime.format_time(now))
    add(fault, OGSI("faultcode"), error.code, attributes={OGSI("faultscheme"): _SCHEME})
    fields = {"activity": error.activity, "line": error.line, "subcode": error.subcode, "subject": error.subject}
    cause = add(add(fault, OGSI("extension")), TYPES("cause"), attributes=fields)
    add(cause, TYPES("message"), error.message)
    if error.hint:
        add(cause, TYPES("hint"), error.hint)
    return fault


def from_xml(fault: Element) -> GdsError:
    kind = errors.class_of(fault.findtext(OGSI("faultcode")))
    cause = fault.find(f"{OGSI('extension')}/{TYPES('cause')}")
    if cause is None:
        return kind(" ".join(markup.texts(fault, "description")) or markup.local_name(fault))
    line = cause.get("line", "")
    return kind(
        cause.findtext(TYPES("message")) or "",
        hint=cause.findtext(TYPES("hint")),
        activity=cause.get("activity"),
        line=int(line) if line.isdecimal() else None,
        subcode=cause.get("subcode"),
        subject=cause.get("subject"),
    )
