"""The names under which DuckDB offers a table's columns."""

from collections.abc import Sequence
from string import ascii_lowercase, ascii_uppercase

from gds.formats.base import distinct_names
from gds.rows import Column, Kind

_LOWER = str.maketrans(ascii_uppercase, ascii_lowercase)


def offered(given: Sequence[str]) -> list[str]:
    """DuckDB takes no empty name, none with a NUL, and no two that differ only in the case of ASCII letters."""
    names = [name.replace("\0", "\ufffd") or f"column{position}" for position, name in enumerate(given, 1)]
    folded = distinct_names([Column(name.translate(_LOWER), Kind.TEXT, "") for name in names])
    return [name + distinct[len(name) :] for name, distinct in zip(names, folded, strict=True)]
