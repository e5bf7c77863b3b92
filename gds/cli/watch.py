"""The watch command: a line for each message of a subscription."""

import json
import math
from collections.abc import Sequence
from urllib.parse import urlsplit

from gds import markup
from gds.client.link import service_address
from gds.client.sink import Sink
from gds.client.subscription import subscribe
from gds.markup import Element
from gds.soap import addresses


def watch(handle: str, names: Sequence[str], sink: Sink, min_interval: float, max_interval: float | None) -> None:
    if addresses.SERVICES not in urlsplit(handle := service_address(handle)).path:
        handle = addresses.registry_of(handle)
    longest = max_interval or math.inf
    with sink, subscribe(handle, *names, min_interval=min_interval, max_interval=longest, sink=sink) as messages:
        for values in messages:
            found: dict[str, list[str]] = {name.rpartition(":")[2]: [] for name in names}
            for value in values:
                found.setdefault(markup.local_name(value), []).append(_text(value))
            print(json.dumps(found), flush=True)


def _text(value: Element) -> str:
    return markup.serialise(value).decode() if len(value) or value.attrib else value.text or ""
