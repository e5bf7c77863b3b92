"""A job's rules as XML, from Python's values."""

import re
from collections.abc import Mapping
from datetime import datetime

from gds import markup
from gds.client.schedule import Schedule
from gds.errors import BadMessage
from gds.markup import GDS, Element, add, element


def to_xml(name: str, rules: Mapping[str, object]) -> Element:
    """`time_zone` becomes timeZone, a list repeats its element, a mapping nests, and None is left out."""
    node = element(GDS(name))
    for key, given in rules.items():
        tag = re.sub("_(.?)", lambda match: match[1].upper(), key)
        for value in given if isinstance(given, list | tuple) else [given]:
            if isinstance(value, Schedule):
                node.append(to_xml(tag, value.rules()))
            elif isinstance(value, Mapping):
                node.append(to_xml(tag, value))
            elif value is not None:
                add(node, GDS(tag), _text(tag, value))
    return node


def _text(tag: str, value: object) -> str:
    if isinstance(value, datetime):
        return (value if value.tzinfo else value.astimezone()).isoformat()
    text = markup.spelled(value)
    if markup.FORBIDDEN.search(text):
        raise BadMessage(f"The {tag} holds a character that XML cannot carry: {text[:100]!a}.")
    return text
