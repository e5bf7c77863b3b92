"""Takes tokens and handles out of what is recorded or logged."""

import hashlib
import re
from functools import lru_cache

from gds import markup
from gds.container.state import credentials
from gds.markup import Element

_LONGEST_REMEMBERED = 200
_INSTANCE = re.compile(r"(?<=/)[0-9a-f]{32}(?![0-9a-f])")


def redact(text: str) -> str:
    """Hide tokens, and replace an instance's name with a short digest, which still tells sessions apart."""
    text = credentials.hide_in_text(text)
    return credentials.ADDRESS.sub(_without_instances, text) if "/ogsa/services/" in text else text


def redact_line(text: str, most: int = 1000) -> str:
    """A caller's text, redacted and cut to length, in characters that any database and XML can hold."""
    return (_remembered_line if len(text) <= _LONGEST_REMEMBERED else _line)(text, most)


def _line(text: str, most: int) -> str:
    text = redact(text)
    return markup.visible(text if len(text) <= most else f"{text[:most]}...")


# Each request has the same few: its session's path, its operation, and its results' names.
_remembered_line = lru_cache(256)(_line)


def redact_document(document: Element) -> tuple[bytes, list[str]]:
    """The redacted document, and the words of its secret attributes, which a fault may quote."""
    text, words = credentials.hide_attributes(markup.serialise(document).decode())
    return redact(text).encode(), words


def _without_instances(address: re.Match[str]) -> str:
    if "/ogsa/services/" not in address[0]:
        return address[0]
    return _INSTANCE.sub(lambda name: "~" + hashlib.sha256(name[0].encode()).hexdigest()[:12], address[0])
