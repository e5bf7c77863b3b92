"""Finds the parts of a site, built-in or not, by their entry points."""

from functools import cache
from importlib.metadata import EntryPoints, entry_points
from typing import Any, Literal

Group = Literal[
    "services", "routes", "pages", "activities", "resources", "formats", "transports", "settings", "state", "backup"
]


@cache
def _installed(group: Group) -> EntryPoints:
    """Each search reads the metadata of every installed package."""
    return entry_points(group=f"gds.{group}")


def names(group: Group) -> list[str]:
    return sorted(_installed(group).names)


def load(group: Group, name: str) -> Any:
    return _installed(group)[name].load()


def load_all(group: Group) -> list[Any]:
    return [point.load() for point in sorted(_installed(group), key=lambda point: point.name)]
