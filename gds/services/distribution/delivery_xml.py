"""A delivery without its rows, as the DeliveryType of wsdl/distribution.xsd."""

import re
from collections.abc import Callable
from contextlib import AbstractContextManager

from gds import markup
from gds.errors import BadMessage
from gds.markup import GDS, Element, element
from gds.rows import Rows
from gds.services.distribution.delivery import Delivery
from gds.soap import lifetime

_ID = re.compile(r"[\x21-\x7e]{1,200}")
_LATEST = 2.5e11
_LONGEST_KEY = 2000
_FLAGS = {"true": True, "1": True, "false": False, "0": False}


def facts_of(parcel: Delivery) -> dict[str, object]:
    return {
        "deliveryId": parcel.id,
        "number": parcel.number,
        "name": parcel.name,
        "published": lifetime.spell(parcel.published),
        "hasChanges": parcel.has_changes,
        "isWhole": parcel.is_whole,
        "key": parcel.key,
        "inserts": parcel.inserts,
        "updates": parcel.updates,
        "deletes": parcel.deletes,
    }


def to_xml(parcel: Delivery, tag: str = GDS("delivery")) -> Element:
    node = element(tag)
    for name, given in facts_of(parcel).items():
        for value in given if isinstance(given, tuple) else [given]:
            markup.add(node, GDS(name), str(value).lower() if isinstance(value, bool) else str(value))
    return node


def from_xml(node: Element, now: float, rows: Callable[[], AbstractContextManager[Rows]]) -> Delivery:
    """As a sender has described it. Only the id is needed."""

    def text(name: str, default: str) -> str:
        return next(iter(markup.texts(node, name)), "") or default

    def count(name: str) -> int:
        if not re.fullmatch("[0-9]{1,18}", given := text(name, "0")):
            raise BadMessage(f"A delivery's {name} must be a whole number, not '{given[:60]}'.")
        return int(given)

    def flag(name: str, default: bool) -> bool:
        if (given := text(name, str(int(default)))) not in _FLAGS:
            raise BadMessage(f"A delivery's {name} must be true or false, not '{given[:60]}'.")
        return _FLAGS[given]

    if not _ID.fullmatch(delivery_id := text("deliveryId", "")):
        raise BadMessage("A delivery needs a deliveryId of 1 to 200 ASCII characters, without blanks.")
    if not 0 <= (published := lifetime.read(text("published", lifetime.spell(now)))) < _LATEST:
        raise BadMessage("A delivery's published must be a time since 1970.")
    key = tuple(it.text or "" for it in markup.children(node, "key"))
    if len(", ".join(key)) > _LONGEST_KEY:
        raise BadMessage(f"The names in a delivery's key have more than {_LONGEST_KEY} characters.")
    has_changes = flag("hasChanges", False)
    return Delivery(
        id=delivery_id,
        number=count("number"),
        name=text("name", "")[:200],
        published=published,
        has_changes=has_changes,
        is_whole=flag("isWhole", not has_changes),
        key=key,
        inserts=count("inserts"),
        updates=count("updates"),
        deletes=count("deletes"),
        rows=rows,
    )
