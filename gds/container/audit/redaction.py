"""Takes tokens and handles out of what is recorded or logged."""

import hashlib
import re

from gds import markup
from gds.container.state import credentials
from gds.markup import Element

_INSTANCE = re.compile(r"(?<=/)[0-9a-f]{32}(?![0-9a-f])")


def redact(text: str) -> str:
    """Hide tokens, and replace an instance's name with a short digest, which still tells sessions apart."""
    return credentials.ADDRESS.sub(_without_instances, credentials.hide_in_text(text))


def redact_line(text: str, most: int = 1000) -> str:
    """A caller's text, redacted and cut to length, in characters that any database and XML can hold."""
    text = redact(text)
    return markup.visible(text if len(text) <= most else f"{text[:most]}...")


def redact_document(document: Element) -> tuple[bytes, list[str]]:
    """The redacted document, and the words of its secret attributes, which a fault may quote."""
    text, words = credentials.hide_attributes(markup.serialise(document).decode())
    return redact(text).encode(), words


def _without_instances(address: re.Match[str]) -> str:
    if "/ogsa/services/" not in address[0]:
        return address[0]
    return _INSTANCE.sub(lambda name: "~" + hashlib.sha256(name[0].encode()).hexdigest()[:12], address[0])
