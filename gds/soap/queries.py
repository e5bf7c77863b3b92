"""The query of service data that we send. The client uses it too, so it imports nothing heavy."""

from gds.markup import OGSI, Element, element


def by_names(*names: str) -> Element:
    return element(OGSI("queryByServiceDataNames"), *(element(OGSI("name"), name) for name in names))


def finding(query: Element) -> Element:
    """The findServiceData request that asks it."""
    return element(OGSI("findServiceData"), element(OGSI("queryExpression"), query))
