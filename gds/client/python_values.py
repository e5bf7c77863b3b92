"""Rows as tuples of Python values."""

import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from functools import partial
from typing import TYPE_CHECKING, Any

from gds.builder.values import Interval
from gds.soap import compound
from gds.soap.columns import FLOATS, INTEGERS, Column, Kind, bytes_of
from gds.soap.raw_results import SmallResult

if TYPE_CHECKING:
    import pyarrow as pa

    from gds.rows import Rows


class JsonText(str):
    """The text of a JSON value that Python would change: `null`, which is not NULL, or an object with a key twice."""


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


def _members(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(members := dict(pairs)) < len(pairs):
        raise ValueError
    return members


_JSON = json.JSONDecoder(parse_float=Decimal, object_pairs_hook=_members)


def _json(text: str) -> object:
    """Python also refuses an integer of thousands of digits, and very deep nesting."""
    try:
        value = _JSON.decode(text)
    except (ValueError, ArithmeticError, RecursionError):
        value = None
    return JsonText(text) if value is None else value


def _interval(text: str) -> object:
    if (length := compound.microseconds(text)) is not None:
        with suppress(OverflowError):
            return Interval(length, text) if "day" in text else timedelta(microseconds=length)
    return text


def _array(kind: Kind, read: Callable[[str], object], text: str) -> object:
    items = compound.parse_array(text, kind, read)
    return text if items is None else items


def _reader(column: Column) -> Callable[[str], object]:
    if element := compound.element_of(column):
        return partial(_array, element.kind, _reader(element))
    return _json if compound.is_json(column) else _interval if compound.is_duration(column) else _READERS[column.kind]


def small_tuples(result: SmallResult, as_text: str) -> Iterator[tuple[Any, ...]]:
    readers = [_READERS[column.kind] for column in result.columns]
    for index in compound.converted_indexes(as_text, result.columns):
        readers[index] = _reader(result.columns[index])
    for row in result.rows:
        yield tuple(
            [
                read(cell) if isinstance(cell, str) else None if cell is None else _READERS[Kind(cell[1])](cell[0])
                for read, cell in zip(readers, row, strict=True)
            ]
        )


def tuples(rows: "Rows", as_text: str) -> Iterator[tuple[Any, ...]]:
    from gds.rows import each_value

    converted = compound.converted_indexes(as_text, rows.columns)
    for batch in rows.batches:
        columns = [
            _compound_values(column, values)
            if index in converted
            else [None if text is None else _READERS[kind](text) for text, kind in each_value(column, values)]
            for index, (column, values) in enumerate(zip(rows.columns, batch.columns, strict=True))
        ]
        yield from zip(*columns, strict=True)


def _compound_values(column: Column, values: "pa.Array") -> Sequence[object]:
    from gds.rows.formats import arrays

    read = _reader(column)
    if (element := compound.element_of(column)) and (
        lists := arrays.split(values, element.kind)
    ).null_count == values.null_count:
        read = _reader(element)
        return [items and [None if text is None else read(text) for text in items] for items in lists.to_pylist()]
    return [None if text is None else read(text) for text in values.to_pylist()]
