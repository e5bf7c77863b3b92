"""Rows as tuples of Python values."""

from collections.abc import Callable, Iterator
from datetime import date, datetime, time
from decimal import Decimal
from typing import Any

from gds.rows import FLOATS, INTEGERS, Kind, Rows, bytes_of, each_value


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


def tuples(rows: Rows) -> Iterator[tuple[Any, ...]]:
    for batch in rows.batches:
        columns = [
            [None if text is None else _READERS[kind](text) for text, kind in each_value(column, values)]
            for column, values in zip(rows.columns, batch.columns, strict=True)
        ]
        yield from zip(*columns, strict=True)
