"""Rows as tuples of Python values."""

from collections.abc import Callable, Iterator
from datetime import date, datetime, time
from decimal import Decimal
from typing import TYPE_CHECKING, Any

from gds.soap.columns import FLOATS, INTEGERS, Kind, bytes_of
from gds.soap.raw_results import SmallResult

if TYPE_CHECKING:
    from gds.rows import Rows


def _or_text(parse: Callable[[str], object]) -> Callable[[str], object]:
    """Python has no infinite, zero or BC date and no time outside a day, so these stay the database's text."""

    def read(text: str) -> object:
        try:
            return text if text == "24:00:00" else parse(text)
        except ValueError:
            return text

    return read


_READERS: dict[Kind, Callable[[str], object]] = {
    **dict.fromkeys(INTEGERS, int),
    **dict.fromkeys(FLOATS, float),
    Kind.BOOLEAN: "t".__eq__,
    Kind.DECIMAL: Decimal,
    Kind.TEXT: str,
    Kind.BINARY: bytes_of,
    Kind.DATE: _or_text(date.fromisoformat),
    Kind.TIME: _or_text(time.fromisoformat),
    Kind.TIMESTAMP: _or_text(datetime.fromisoformat),
    Kind.INSTANT: _or_text(datetime.fromisoformat),
    Kind.UNDECODABLE: lambda text: bytes_of(text).decode(errors="surrogateescape"),
}


def small_tuples(result: SmallResult) -> Iterator[tuple[Any, ...]]:
    readers = [_READERS[column.kind] for column in result.columns]
    for row in result.rows:
        yield tuple(
            [
                read(cell) if isinstance(cell, str) else None if cell is None else _READERS[Kind(cell[1])](cell[0])
                for read, cell in zip(readers, row, strict=True)
            ]
        )


def tuples(rows: "Rows") -> Iterator[tuple[Any, ...]]:
    from gds.rows import each_value

    for batch in rows.batches:
        columns = [
            [None if text is None else _READERS[kind](text) for text, kind in each_value(column, values)]
            for column, values in zip(rows.columns, batch.columns, strict=True)
        ]
        yield from zip(*columns, strict=True)
