"""The expressions with which we query service data, and subscribe to it."""

import math

from gds.markup import OGSI, Element, element

BY_NAMES = OGSI("subscribeByServiceDataNames")


def by_names(*names: str) -> Element:
    return element(OGSI("queryByServiceDataNames"), *(element(OGSI("name"), name) for name in names))


def find_service_data(query: Element) -> Element:
    return element(OGSI("findServiceData"), element(OGSI("queryExpression"), query))


def subscribe_by_names(names: list[Element], min_interval: float, max_interval: float) -> Element:
    """The one subscription expression. The intervals are seconds."""
    intervals = {OGSI("minInterval"): _duration(min_interval), OGSI("maxInterval"): _duration(max_interval)}
    return element(BY_NAMES, *names, attributes=intervals)


def _duration(seconds: float) -> str:
    return "infinity" if seconds == math.inf else f"PT{f'{seconds:f}'.rstrip('0').rstrip('.')}S"
