"""Prepares rows for display: NULL, empty and blank values look different, and long ones are cut."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby, islice
from typing import Self

from gds.rows import NUMBERS, Column, Kind, Rows, each_value

# The characters of a value that a table shows, and those that the page of one row does.
SHORT, LONG = 80, 100_000

# A run of a value's text, after the CSS class that says how to read it. Plain text has none.
Part = tuple[str, str]


@dataclass(frozen=True)
class Cell:
    """One value, as runs of styled text."""

    parts: list[Part]
    is_number: bool = False

    @property
    def fraction(self) -> int:
        """The characters of a number from its point on."""
        text = self.parts[0][1]
        return len(text) - text.index(".") if self.is_number and "." in text else 0


@dataclass(frozen=True)
class Grid:
    """A page of rows, as cells."""

    columns: Sequence[Column]
    rows: list[tuple[Cell, ...]]

    @classmethod
    def of(cls, rows: Rows, count: int, width: int = SHORT) -> Self:
        """At most `count` rows. If there are no more than that, it reads them to their end, which proves them whole."""

        def each_row() -> Iterator[tuple[Cell, ...]]:
            for batch in rows.batches:
                values = map(each_value, rows.columns, batch.slice(0, count + 1).columns)
                yield from zip(*([to_cell(*value, width) for value in column] for column in values), strict=True)

        return cls(rows.columns, list(islice(each_row(), count + 1))[:count])

    @cached_property
    def size(self) -> int:
        return sum(200 + len(text) for row in self.rows for cell in row for _, text in cell.parts)

    @property
    def numeric(self) -> list[bool]:
        return [column.kind in NUMBERS for column in self.columns]

    @property
    def fractions(self) -> list[int]:
        """The longest in each column. Shorter ones are padded, so that the points align."""
        return [max(cell.fraction for cell in column) for column in zip(*self.rows, strict=True)]


def to_cell(text: str | None, kind: Kind, width: int) -> Cell:
    is_number = kind in NUMBERS
    if text is None:
        return Cell([("null", "NULL")], is_number)
    if kind is Kind.BOOLEAN:
        return Cell([("", {"t": "true", "f": "false"}.get(text, text))])
    if kind in (Kind.BINARY, Kind.UNDECODABLE):
        size, shown = len(text) // 2 - 1, text[: 2 + width // 4]
        what = f"{size:,} byte{'s' * (size != 1)}{', not UTF-8' * (kind is Kind.UNDECODABLE)}"
        return Cell([("aside", what), ("bytes", shown + "…" * (shown != text))])
    if not text:
        return Cell([("null", "empty")], is_number)
    rest = [("aside", f"… {len(text):,} characters")] if len(text) > width else []
    return Cell([*_parts(text[:width], is_whole=not rest, in_lines=width == LONG), *rest], is_number)


def _parts(text: str, is_whole: bool, in_lines: bool) -> Iterator[Part]:
    start = len(text) - len(text.lstrip(" "))
    end = max(len(text.rstrip(" ")), start) if is_whole else len(text)
    yield from [("blank", text[:start])] if start else []
    for is_plain, run in groupby(
        text[start:end], lambda character: character.isprintable() or (in_lines and character in "\n\t")
    ):
        joined = "".join(run)
        yield ("", joined) if is_plain else ("escape", ascii(joined)[1:-1])
    yield from [("blank", text[end:])] if end < len(text) else []
