"""The one subscription expression, as both the client and the service write it."""

import math

from gds.markup import OGSI, Element, element

BY_NAMES = OGSI("subscribeByServiceDataNames")


def by_names(names: list[Element], least: float, most: float) -> Element:
    return element(BY_NAMES, *names, attributes={OGSI("minInterval"): _spell(least), OGSI("maxInterval"): _spell(most)})


def _spell(seconds: float) -> str:
    return "infinity" if seconds == math.inf else f"PT{f'{seconds:f}'.rstrip('0').rstrip('.')}S"
