"""The attributes of a row input, which settle what a file leaves open."""

from collections.abc import Collection
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from gds.errors import BadDocument
from gds.rows import Column, folded
from gds.rows.column_names import shortened
from gds.rows.formats.base import ReadContext

_FLAGS = {
    "asText": "--as-text",
    "charset": "--encoding",
    "dateOrder": "--date-order",
    "decimalMark": "--decimal-mark",
    "delimiter": "--delimiter",
    "emptyRows": "--empty-rows",
    "header": "--no-header",
    "headerRow": "--header-row",
    "nullText": "--null-text",
    "sheet": "--sheet",
    "timeZone": "--time-zone",
}
NAMES = _FLAGS.keys()


def option_hint(option: str, *values: object) -> str:
    """For a hint: the option with one of the values, as an attribute and as a flag."""
    quoted = " or ".join(f'"{value}"' for value in values)
    return f"{option}={quoted} ({_FLAGS[option]} on the command line)"


def choice(context: ReadContext, option: str, allowed: Collection[str]) -> str | None:
    value = context.options.get(option)
    if value is not None and value not in allowed:
        raise BadDocument(f"{option} cannot be '{value}'.", hint=f"Set {option_hint(option, *allowed)}.")
    return value


def time_zone(context: ReadContext) -> ZoneInfo | None:
    name = context.options.get("timeZone")
    try:
        return None if name is None else ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise BadDocument(
            f"The time zone '{name}' is unknown.",
            hint=f"Set {option_hint('timeZone', 'UTC', 'Europe/Paris')}, or the like.",
        ) from None


class TargetColumns:
    """The columns of the table being loaded, looked up by a name in the file."""

    def __init__(self, context: ReadContext) -> None:
        self._exact = {column.name: column for column in context.expected or ()}
        self._folded = {folded(name): column for name, column in self._exact.items()}

    def get(self, name: str) -> Column | None:
        return self._exact.get(name) or self._folded.get(folded(name)) or self._folded.get(folded(shortened(name)))
