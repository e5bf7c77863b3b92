"""What a subscriber asked for: read from a subscribe request, and stored with the subscription."""

import json
import math
from collections.abc import Collection
from dataclasses import asdict, dataclass
from datetime import UTC, datetime
from typing import Self

import isodate

from gds.container.access.caller import Caller
from gds.container.ogsi import service_data
from gds.container.ogsi.service import argument, expression
from gds.errors import BadExpression, BadMessage, LimitExceeded, TargetInvalid, nearest
from gds.markup import OGSI, Element
from gds.soap.locator import Locator, reference_addresses
from gds.soap.queries import BY_NAMES, subscribe_by_names

# What the stored content of a subscription starts with, and that of no other instance.
MARK = b"subscription "

_LONGEST_ADDRESS = 2000


@dataclass(frozen=True)
class SubscribeRequest:
    """The terms of a subscription. The fields' names are stored as JSON keys."""

    subscriber: Caller
    sink: str
    names: tuple[str, ...]
    # The least and the most seconds between two messages.
    least: float
    most: float

    @classmethod
    def parse(cls, request: Element, caller: Caller, notifiable: Collection[str], shortest: float) -> Self:
        given, _ = expression(request, "subscriptionExpression", [BY_NAMES])
        least, most = _seconds(given, "minInterval", 0), _seconds(given, "maxInterval", math.inf)
        if least > most or least == math.inf:
            raise BadExpression("minInterval must be a duration, and no longer than maxInterval.")
        if most < shortest:
            raise LimitExceeded(f"maxInterval must be at least {shortest:g} s (limits.notification_seconds).")
        return cls(caller, _address(argument(request, "sink")), _names(given, notifiable), max(least, shortest), most)

    @classmethod
    def from_stored(cls, content: bytes) -> Self:
        fields = json.loads(content.removeprefix(MARK))
        return cls(**fields | {"subscriber": Caller(**fields["subscriber"]), "names": tuple(fields["names"])})

    def to_store(self) -> bytes:
        return MARK + json.dumps(asdict(self)).encode()

    def expression(self) -> Element:
        return subscribe_by_names(service_data.qnames(OGSI("name"), self.names), self.least, self.most)


def _names(given: Element, notifiable: Collection[str]) -> tuple[str, ...]:
    known = {service_data.local_part(tag): tag for tag in notifiable}
    if not (names := dict.fromkeys(map(service_data.local_part, service_data.names_in(given)))):
        raise BadExpression("subscribeByServiceDataNames needs a name.", hint=nearest("", known))
    for name in names:
        if name not in known:
            raise TargetInvalid(f"This service has no notifiable service data '{name}'.", hint=nearest(name, known))
    return tuple(known[name] for name in names)


def _seconds(given: Element, attribute: str, default: float) -> float:
    if (text := given.get(OGSI(attribute), given.get(attribute))) is None:
        return default
    if (text := text.strip()) == "infinity":
        return math.inf
    try:
        if text.startswith("P") and len(text) < 100:
            now = datetime.now(UTC)
            return float((now + isodate.parse_duration(text) - now).total_seconds())
    except (ValueError, ArithmeticError):
        pass
    raise BadExpression(f"{attribute}: '{text[:60]}' is not a duration.", hint="Write it like PT0.5S, PT30S or PT5M.")


def _address(sink: Element) -> str:
    """A handle in another scheme may come with a reference that says where to call."""
    addresses = (*Locator.from_xml(sink).handles, *reference_addresses(sink))
    if not (url := next((url for url in addresses if url.lower().startswith(("http://", "https://"))), None)):
        raise BadMessage("The sink has no http or https address.", hint="Give its URL as the handle.")
    if len(url) > _LONGEST_ADDRESS:
        raise LimitExceeded(f"A sink's address has at most {_LONGEST_ADDRESS} characters.")
    return url
