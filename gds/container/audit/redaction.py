"""Takes tokens and handles out of what is recorded or logged."""

import hashlib
import re

from gds import markup
from gds.container.state import credentials
from gds.markup import Element

_INSTANCE = re.compile(r"(?<=/)[0-9a-f]{32}(?![0-9a-f])")


def scrubbed(text: str) -> str:
    """An instance's name becomes a short digest of it, which still tells one session from another."""
    return credentials.ADDRESS.sub(_without_instances, credentials.hide_in_text(text))


def line(text: str, most: int = 1000) -> str:
    """A caller's text, as any database and XML can hold it."""
    text = scrubbed(text)
    return markup.visible(text if len(text) <= most else f"{text[:most]}...")


def serialised(document: Element) -> tuple[bytes, list[str]]:
    """Also the words of its secret attributes, which a fault may quote."""
    text, words = credentials.hide_attributes(markup.serialise(document).decode())
    return scrubbed(text).encode(), words


def _without_instances(address: re.Match[str]) -> str:
    if "/ogsa/services/" not in address[0]:
        return address[0]
    return _INSTANCE.sub(lambda name: "~" + hashlib.sha256(name[0].encode()).hexdigest()[:12], address[0])
