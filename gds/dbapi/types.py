"""The constructors and type objects of PEP 249, and a cursor's description of a column."""

import weakref
from collections.abc import Sequence
from datetime import date, datetime, time
from time import localtime
from typing import Any

from gds.client.result import Result
from gds.dbapi.errors import translating
from gds.soap import compound
from gds.soap.columns import NUMBERS, TEMPORAL, Column, Kind

Date, Time, Timestamp, Binary = date, time, datetime, bytes


def DateFromTicks(ticks: float) -> date:
    return date(*localtime(ticks)[:3])


def TimeFromTicks(ticks: float) -> time:
    return TimestampFromTicks(ticks).time()


def TimestampFromTicks(ticks: float) -> datetime:
    """In local time, without a zone, as PEP 249 has it."""
    return datetime.fromtimestamp(ticks)  # noqa: DTZ006


class TypeObject:
    """A family of types, which is equal to the `type_code` of each."""

    def __init__(self, *kinds: Kind) -> None:
        self._kinds = kinds

    def __eq__(self, other: object) -> bool:
        return other is self or (isinstance(other, TypeCode) and other.kind in self._kinds)

    def __hash__(self) -> int:
        return hash(self._kinds)


STRING = TypeObject(Kind.TEXT)
BINARY = TypeObject(Kind.BINARY)
NUMBER = TypeObject(*NUMBERS, Kind.BOOLEAN)
DATETIME = TypeObject(*TEMPORAL)
ROWID = TypeObject()


class TypeCode(str):
    """A column's type, by a name that is the same for every database and that Polars understands."""

    # None for arrays and intervals.
    kind: Kind | None = None


def type_code(column: Column) -> TypeCode | type[object]:
    """It is the class `object` where Polars would change values to make them fit one type."""
    element = compound.element_of(column)
    if column.needs_text or compound.is_json(element or column) or (element and element.kind is Kind.DECIMAL):
        return object
    if compound.is_duration(element or column):
        return TypeCode("compound")
    if element:
        return TypeCode(f"{type_code(element)}[]")
    code = TypeCode("timestamptz" if column.kind is Kind.INSTANT else column.kind.value)
    code.kind = column.kind
    return code


class ColumnDescription(Sequence[Any]):
    """An item of a cursor's `description`: name, type code, None, None, precision, scale and None.

    Polars takes a slice of it, and converts every value to that type and scale. So where only the values can tell
    those, asking for a slice before the first fetch reads the rows ahead. Asking for a decimal's scale does too.
    """

    def __init__(self, result: Result, index: int) -> None:
        self._column, self._index = result.columns[index], index
        self._result = weakref.ref(result)
        self.name, self.type_code = self._column.name, type_code(self._column)

    def __len__(self) -> int:
        return 7

    def __getitem__(self, index: int | slice) -> Any:
        if index in (0, 1):
            return self.type_code if index else self.name
        column = self._column
        may_vary = isinstance(index, slice) and (column.loose or compound.element_of(column))
        if (may_vary or (column.kind is Kind.DECIMAL and column.scale is None)) and (result := self._result()):
            with translating():
                self._column = result.surveyed_columns()[self._index]
            self.type_code = type_code(self._column)
        return self._items()[index]

    def __repr__(self) -> str:
        return repr(self._items())

    def _items(self) -> tuple[Any, ...]:
        return self.name, self.type_code, None, None, self._column.precision, self._column.scale, None
