"""Finds the row that names the columns, below whatever title a person put above it."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from gds.errors import BadDocument, BadInput
from gds.rows import Kind
from gds.rows.column_names import default_name
from gds.rows.formats.base import ReadContext
from gds.rows.formats.reading import dates, numbers
from gds.rows.formats.reading.batches import empty_input, plural
from gds.rows.formats.reading.null_words import MARKERS
from gds.rows.formats.reading.options import TargetColumns, choice, option_hint

ROWS_SEARCHED = 50
_MOST_DETAILS = 10
_LIKE_DATA = re.compile(r"[-+]?\d[\d.,:/ TZ+-]*")
_YEAR = re.compile(r"(1[89]|2[01])\d\d")
_LONGEST_VALUE = 60


@dataclass(frozen=True)
class LeadingRow:
    """A row near the top of a file, which may be its header."""

    line: int
    fields: Sequence[str | None]

    @cached_property
    def filled(self) -> list[str]:
        return [field.strip() for field in self.fields if field and field.strip()]


def named_row(context: ReadContext) -> int | None:
    given = context.options.get("headerRow")
    if given is not None and not (re.fullmatch(r"\s*\+?\d{1,9}\s*", given) and int(given)):
        raise BadDocument(f"headerRow cannot be '{given}'.", hint="The first row is 1.")
    return None if given is None else int(given)


def is_absent(context: ReadContext) -> bool:
    absent = choice(context, "header", ("true", "false", "1", "0")) in ("false", "0")
    if absent and "headerRow" in context.options:
        raise BadDocument("A file with no header has no headerRow.", hint="Leave one of the two options out.")
    return absent


def by_position(width: int, context: ReadContext) -> list[str]:
    """The names for a file with no header: the table's own, in their order."""
    if context.expected is not None:
        return [column.name for column in context.expected]
    names = list(map(default_name, range(width)))
    context.notes.append(f"There is no header, so the columns are named {' to '.join(names[:1] + names[1:][-1:])}.")
    return names


def matches(record: LeadingRow, targets: TargetColumns) -> int:
    return len({column.name for column in map(targets.get, record.filled) if column})


def find(records: Sequence[LeadingRow], context: ReadContext, unit: str) -> LeadingRow:
    """The header among a file's first records, which start with it if `headerRow` is given."""
    filled = [record for record in records if record.filled]
    if (row := named_row(context)) and not (filled and filled[0].line == row):
        raise BadInput(f"headerRow is {row}, but that {unit} has no names.")
    if not filled:
        raise empty_input()
    if row or is_absent(context):
        return filled[0]
    targets = TargetColumns(context)
    found = _likeliest(filled, targets, unit)
    above = filled.index(found)
    is_said = "header" in context.options
    if not (is_said or matches(found, targets)) and (value := _sign_of_data(found, filled[above + 1 :])):
        raise BadInput(
            f"{unit.capitalize()} {found.line} has {value!r}, so it may be a row of values and not a header.",
            hint=f"If there is no header, set {option_hint('header', 'false')}. "
            f"If that is the header, set {option_hint('headerRow', found.line)}.",
        )
    if above:
        context.notes.append(f"Skipped {plural(above, unit)} above the header.")
    return found


def _likeliest(filled: Sequence[LeadingRow], targets: TargetColumns, unit: str) -> LeadingRow:
    is_known = any(matches(record, targets) for record in filled)
    best = max(filled, key=lambda record: matches(record, targets) if is_known else len(record.filled))
    above, below = filled[: filled.index(best)], filled[filled.index(best) + 1 :]
    if not above:
        return best
    is_narrower = all(len(record.filled) < len(best.filled) for record in above)
    if is_known:
        # Not merely a value that happens to be a column's name.
        is_header, *above_are_headers = (2 * matches(record, targets) > len(record.filled) for record in (best, *above))
        is_certain = is_header and is_narrower and not any(above_are_headers)
    else:
        is_header = not _has_data(best)
        # Such as "Exported", "2024-03-04", and then an empty row.
        are_details = all(len(record.filled) <= 2 and not _LIKE_DATA.fullmatch(record.filled[0]) for record in above)
        is_apart = are_details and len(above) <= _MOST_DETAILS and best.line > above[-1].line + 1
        is_title = all(len(record.filled) == 1 and record.fields[0] for record in above)
        is_certain = is_header and (is_apart or (is_title and any(map(_has_data, below))))
    if is_certain:
        return best
    # In a table of text alone, nothing sets a fuller row apart from the others. The header lacks a heading.
    lacks_headings = len(filled[0].filled) > max(1, len(best.filled) / 2) and not any(map(_has_data, filled))
    if not is_header or (lacks_headings and not is_known):
        return filled[0]
    raise BadInput(
        f"The header may be {unit} {best.line}, but {unit} {above[0].line} is not clearly a title.",
        hint=f"Name the header's {unit}: {option_hint('headerRow', best.line, above[0].line)}.",
    )


def _sign_of_data(first: LeadingRow, below: Sequence[LeadingRow]) -> str | None:
    """A number or date in the first row, unless the rows below show that it is a heading."""
    fields = [(field or "").strip() for field in first.fields]
    values = {index: field for index, field in enumerate(fields) if _is_value(field)}
    if not values:
        return None

    def column(index: int) -> list[str]:
        texts = ((record.fields[index] or "").strip() for record in below if index < len(record.fields))
        return [text for text in texts if text and text not in MARKERS]

    periods = [index for index, field in values.items() if _is_period(field)]
    for index in periods:
        if (texts := column(index)) and all(map(_is_period, texts)):
            return values[index]
    words = (index for index, field in enumerate(fields) if _is_word(field) and index not in values)
    names_values = any((texts := column(index)) and all(map(_is_value, texts)) for index in words)
    # As in `country,2019,2020`, above amounts.
    are_periods = bool(below) and len({values[index] for index in periods}) == len(values) > 1
    # What pandas writes for columns that have no names.
    are_positions = fields == ["", *map(str, range(len(fields) - 1))]
    return None if names_values or are_periods or are_positions else next(iter(values.values()))


def _is_word(text: str) -> bool:
    return text not in MARKERS and any(map(str.isalpha, text))


def _is_value(text: str) -> bool:
    if len(text) > _LONGEST_VALUE or not any(map(str.isdigit, text)):
        return text.lower() in ("true", "false")
    is_number = any(numbers.number(text, Kind.DOUBLE, mark) for mark in numbers.MARKS)
    return is_number or _is_period(text) or bool(dates.temporal(text, Kind.TIME, "", None))


def _is_period(text: str) -> bool:
    return bool(_YEAR.fullmatch(text)) or any(dates.temporal(text, Kind.INSTANT, order, None) for order in dates.ORDERS)


def _has_data(record: LeadingRow) -> bool:
    return any(map(_LIKE_DATA.fullmatch, record.filled))


def unnamed(place: str, position: int | str, value: str, header: LeadingRow | None) -> BadInput:
    if not header:
        return BadInput(f"{place} has {value[:60]!r} in column {position}, and the table has fewer columns.")
    labels = " In pandas, save with index=False; in R, with row.names=FALSE." if position in (1, "A") else ""
    return BadInput(
        f"{place} has {value[:60]!r} in column {position}, to which the header gives no name.",
        hint=f"Name the column or remove it.{labels} If the header is lower down, "
        f"set {option_hint('headerRow', header.line + 1)} or wherever it is.",
    )
