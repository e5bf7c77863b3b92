"""Perform documents that the console writes for a person to edit and run."""

from collections.abc import Mapping

from gds.markup import TYPES, Element, element
from gds_registry.console.equivalents import pretty


def listing(directory: str) -> str:
    return _document("listDirectory", "list", _part("path", directory), _part("csvStream", name="listing"))


def xpath(collection: str) -> str:
    parts = _part("collection", collection), _part("expression", "/*"), _part("resourceSetStream", name="found")
    return _document("xPathStatement", "search", *parts)


def execute(request: str, values: Mapping[str, str]) -> str:
    given = (_part("withParameter", value, name=name) for name, value in values.items())
    return pretty(_part("gridDataServicePerform", _part("execute", *given, requestName=request)))


def _document(activity: str, name: str, *parts: Element) -> str:
    return pretty(_part("gridDataServicePerform", _part(activity, *parts, name=name)))


def _part(tag: str, /, *content: Element | str, **attributes: str) -> Element:
    return element(TYPES(tag), *content, attributes=attributes)
