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

Reader = Callable[[str], object]


class JsonText(str):
    """The text of a JSON value that Python would change: `null`, which is not NULL, or an object with a key twice."""


def _or_text(parse: Reader) -> Reader:
    """Python has no infinite, zero or BC date and no time outside a day, so these stay the database's text."""

    def read(text: str) -> object:
        try:
            return text if text == "24:00:00" else parse(text)
        except ValueError:
            return text

    return read


_READERS: dict[Kind, Reader] = {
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


def json_value(text: str) -> object:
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


def _array(kind: Kind, read: Reader, text: str) -> object:
    items = compound.parse_array(text, kind, read)
    return text if items is None else items


def _reader(column: Column, read_json: Reader) -> Reader:
    if element := compound.element_of(column):
        return partial(_array, element.kind, _reader(element, read_json))
    if compound.is_json(column):
        return read_json
    return _interval if compound.is_duration(column) else _READERS[column.kind]


def tuples(rows: "Rows | SmallResult", as_text: str, read_json: Reader = json_value) -> Iterator[tuple[Any, ...]]:
    converted = compound.converted_indexes(as_text, rows.columns)
    if isinstance(rows, SmallResult):
        return _small_tuples(rows, converted, read_json)
    readers = [
        partial(_compound_values, column, read_json) if index in converted else partial(_values, column)
        for index, column in enumerate(rows.columns)
    ]
    return _large_tuples(rows, readers)


def _small_tuples(result: SmallResult, converted: set[int], read_json: Reader) -> Iterator[tuple[Any, ...]]:
    readers = [_READERS[column.kind] for column in result.columns]
    for index in converted:
        readers[index] = _reader(result.columns[index], read_json)
    for row in result.rows:
        yield tuple(
            [
                read(cell) if isinstance(cell, str) else None if cell is None else _READERS[Kind(cell[1])](cell[0])
                for read, cell in zip(readers, row, strict=True)
            ]
        )


def _large_tuples(rows: "Rows", readers: Sequence[Callable[["pa.Array"], Sequence[object]]]) -> Iterator[Any]:
    for batch in rows.batches:
        yield from zip(*[read(values) for read, values in zip(readers, batch.columns, strict=True)], strict=True)


def _values(column: Column, values: "pa.Array") -> Sequence[object]:
    from gds.rows import each_value, text_and_strays

    texts, strays = text_and_strays(values)
    if strays is None:
        read = _READERS[column.kind]
        listed: list[str | None] = texts.to_pylist()
        return listed if read is str else [None if text is None else read(text) for text in listed]
    return [None if text is None else _READERS[kind](text) for text, kind in each_value(column, values)]


def _compound_values(column: Column, read_json: Reader, values: "pa.Array") -> Sequence[object]:
    from gds.rows.formats import arrays

    read = _reader(column, read_json)
    if (element := compound.element_of(column)) and (
        lists := arrays.split(values, element.kind)
    ).null_count == values.null_count:
        read = _reader(element, read_json)
        return [items and [None if text is None else read(text) for text in items] for items in lists.to_pylist()]
    return [None if text is None else read(text) for text in values.to_pylist()]
