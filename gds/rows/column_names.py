"""The names that a table gives to a file's blank, repeated and overlong headings.

They depend only on the headings, so a later file with the same ones finds the same columns.
"""

import hashlib
import re
from collections.abc import Sequence

from gds.rows import Column, Kind, distinct_names, folded

# PostgreSQL's limit. MariaDB's is 64 characters.
_LONGEST_BYTES = 63
_DIGEST_DIGITS = 6
_SHOWN_CHARACTERS = 100


def default_name(index: int) -> str:
    return f"column_{index + 1}"


def position_of(name: str) -> int:
    """The number in a name that `default_name` made, or 0."""
    return int(found[1]) if (found := re.fullmatch(r"column_(\d{1,4})", name)) else 0


def shortened(name: str) -> str:
    """A long name's start, and a digest that tells it from others that start alike."""
    if len(name.encode()) <= _LONGEST_BYTES:
        return name
    start = name.strip().encode()[: _LONGEST_BYTES - _DIGEST_DIGITS - 1].decode(errors="ignore")
    return f"{start}_{hashlib.sha256(folded(name).encode()).hexdigest()[:_DIGEST_DIGITS]}"


def unique_names(headings: Sequence[str]) -> list[str]:
    """A blank first heading becomes `column_1`, and `ID` after `id` becomes `ID_2`."""
    names = [heading if heading.strip() else default_name(index) for index, heading in enumerate(headings)]
    # A heading that the file has keeps its name before one that we made up.
    order = sorted(range(len(names)), key=lambda index: not headings[index].strip())
    distinct = distinct_names([Column(folded(names[index]), Kind.TEXT, "") for index in order])
    for index, chosen in zip(order, distinct, strict=True):
        if suffix := chosen.removeprefix(folded(names[index])):
            names[index] = names[index].strip() + suffix
    return names


def for_table(headings: Sequence[str], columns: Sequence[Column] | None) -> list[str]:
    """The usable names for a new table. For one that has `columns`, only those that it has replace a heading."""
    names = unique_names(headings)
    if columns is None or names == list(headings):
        return names
    exact, alike = {column.name for column in columns}, {folded(column.name) for column in columns}
    for index, (heading, name) in enumerate(zip(headings, names, strict=True)):
        # PostgreSQL can have both `id` and `ID`.
        has_own_column = heading in exact
        exact.discard(heading if has_own_column else heading.strip())
        if has_own_column or alike.isdisjoint([folded(name), folded(shortened(name))]):
            names[index] = heading
    return names


def renaming_notes(headings: Sequence[str], names: Sequence[str]) -> list[str]:
    pairs = enumerate(zip(headings, names, strict=True))
    return [_renaming_note(index, heading, name) for index, (heading, name) in pairs if name != heading]


def _renaming_note(index: int, heading: str, name: str) -> str:
    if not heading.strip():
        return f"Column {index + 1} has no heading, so it is loaded as '{name}'."
    shown = heading if len(heading) <= _SHOWN_CHARACTERS else f"{heading[:_SHOWN_CHARACTERS]}..."
    return f"Column {index + 1}, '{shown}', is loaded as '{name}'."
