"""Finds services, routes, pages, activities, resources, formats and transports, built-in or not, by entry point."""

from functools import cache
from importlib.metadata import EntryPoints, entry_points
from typing import Any, Literal

Group = Literal["services", "routes", "pages", "activities", "resources", "formats", "transports"]


@cache
def _installed(group: Group) -> EntryPoints:
    """Each search reads the metadata of every installed package."""
    return entry_points(group=f"gds.{group}")


def names(group: Group) -> list[str]:
    return sorted(_installed(group).names)


def load(group: Group, name: str) -> Any:
    return _installed(group)[name].load()


def load_all(group: Group) -> list[Any]:
    return [point.load() for point in sorted(_installed(group), key=lambda p: p.name)]
