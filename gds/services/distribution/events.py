"""The latest events that a consumption has been told of, as its memo keeps them."""

from collections.abc import Sequence

from gds import markup
from gds.errors import LimitExceeded
from gds.markup import Element
from gds.services.distribution import delivery_xml
from gds.services.distribution.delivery import Delivery
from gds.soap import lifetime

MOST = 100
# The sender, the delivery's id and the XML of each.
Told = Sequence[tuple[str | None, str, str]]


def added(told: Told, parcels: Sequence[Delivery], sender: str | None, now: float) -> Told:
    """One that its sender has told before keeps its place."""
    if len(parcels) > MOST:
        raise LimitExceeded(f"A consumption keeps its latest {MOST} events.", hint="Send fewer at once.")
    kept = {(who, delivery_id): text for who, delivery_id, text in told}
    for parcel in parcels:
        event = markup.element("event", delivery_xml.to_xml(parcel), attributes={"sender": sender})
        event.set("received", lifetime.spell(now))
        kept.setdefault((sender, parcel.id), markup.serialise(event).decode())
    return [(*key, text) for key, text in kept.items()][-MOST:]


def to_xml(tag: str, told: Told) -> list[Element]:
    events = [markup.parse(text.encode()) for *_, text in told]
    for event in events:
        event.tag = tag
    return events
