"""A delivery, and its description in XML: the DeliveryType of wsdl/distribution.xsd."""

import re
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Protocol

from gds import markup
from gds.container.jobs.attempt import JobAttempt
from gds.errors import BadMessage
from gds.markup import GDS, Element, element
from gds.rows import Rows
from gds.soap import lifetime


@dataclass(frozen=True)
class Delivery:
    """One set of rows or changes that a subscription has published."""

    # The same at every attempt, and unique to this content. It has only letters, digits and hyphens.
    id: str
    # Its position in its subscription, from 1.
    number: int
    # The subscription's name, or else its publication's or table's. It may be empty.
    name: str
    published: float
    # Whether its first column is `gds.rows.CHANGE`.
    has_changes: bool
    # Whether it is a full snapshot. Any delivery without changes is, and so is a reader's first with them.
    is_whole: bool
    key: tuple[str, ...]
    inserts: int
    updates: int
    deletes: int
    # It can be read any number of times.
    rows: Callable[[], AbstractContextManager[Rows]]

    @property
    def row_count(self) -> int:
        return self.inserts + self.updates + self.deletes


class Recipient(Protocol):
    """A destination to which a propagation sends deliveries."""

    def deliver(self, delivery: Delivery, attempt: JobAttempt) -> None:
        """Return only once the recipient has it, and add it to the attempt's counts. It may have had it before."""


_ID = re.compile(r"[\x21-\x7e]{1,200}")
_LATEST = 2.5e11
_LONGEST_KEY = 2000
_FLAGS = {"true": True, "1": True, "false": False, "0": False}


def delivery_fields(delivery: Delivery) -> dict[str, object]:
    return {
        "deliveryId": delivery.id,
        "number": delivery.number,
        "name": delivery.name,
        "published": lifetime.format_time(delivery.published),
        "hasChanges": delivery.has_changes,
        "isWhole": delivery.is_whole,
        "key": delivery.key,
        "inserts": delivery.inserts,
        "updates": delivery.updates,
        "deletes": delivery.deletes,
    }


def delivery_to_xml(delivery: Delivery) -> Element:
    node = element(GDS("delivery"))
    for name, given in delivery_fields(delivery).items():
        for value in given if isinstance(given, tuple) else [given]:
            markup.add(node, GDS(name), markup.spelled(value))
    return node


def delivery_from_xml(node: Element, now: float, rows: Callable[[], AbstractContextManager[Rows]]) -> Delivery:
    """Read a sender's description. Only the id is required."""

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
    if not 0 <= (published := lifetime.parse_time(text("published", lifetime.format_time(now)))) < _LATEST:
        raise BadMessage("A delivery's published must be a time since 1970.")
    key = tuple(child.text or "" for child in markup.children(node, "key"))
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
