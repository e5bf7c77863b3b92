"""Groups SQL types into families, and weakens a test until every database takes it the same way for its type."""

import math
import re
from contextlib import suppress
from datetime import date, timedelta
from decimal import ROUND_CEILING, ROUND_FLOOR, Context, Decimal
from enum import Enum, auto
from functools import lru_cache

from gds.services.federation.predicates import (
    ALWAYS,
    Compare,
    In,
    Predicate,
    Value,
    all_of,
    any_of,
    is_ordering,
    values_of,
)


class TypeFamily(Enum):
    """A group of SQL types whose values compare alike."""

    INTEGER = auto()
    DECIMAL = auto()
    FLOAT = auto()
    DOUBLE = auto()
    TEXT = auto()
    # Its values are equal as their texts are, but have an order of their own.
    ENUM = auto()
    DATE = auto()
    TIMESTAMP = auto()


TEXTS = (TypeFamily.TEXT, TypeFamily.ENUM)
FLOATS = (TypeFamily.FLOAT, TypeFamily.DOUBLE)
NUMBERS = (TypeFamily.INTEGER, TypeFamily.DECIMAL, *FLOATS)
DATED = (TypeFamily.DATE, TypeFamily.TIMESTAMP)
_NAMES = {
    TypeFamily.INTEGER: r"(U?(TINY|SMALL|MEDIUM|BIG|HUGE)?INT|U?INTEGER|INT[248])( UNSIGNED)?",
    TypeFamily.DECIMAL: r"(DECIMAL|NUMERIC)( UNSIGNED)?",
    TypeFamily.FLOAT: r"(REAL|FLOAT4?)( UNSIGNED)?",
    TypeFamily.DOUBLE: r"(DOUBLE( PRECISION)?|FLOAT8)( UNSIGNED)?",
    TypeFamily.TEXT: r"(TINY|MEDIUM|LONG)?TEXT|N?(VAR)?CHAR|BPCHAR|CHARACTER( VARYING)?|CLOB|UUID",
    TypeFamily.ENUM: r"ENUM",
    TypeFamily.DATE: r"DATE",
    TypeFamily.TIMESTAMP: r"DATETIME|TIMESTAMP(TZ| WITH(OUT)? TIME ZONE)?",
}
# A margin is past the last digit that the type is sure of, however a database rounds.
_SURE_DIGITS = {TypeFamily.FLOAT: 6, TypeFamily.DOUBLE: 14}
_SMALLEST = Decimal("1e-20")
_MOST_RANGES = 20
UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_INTEGER = re.compile(r"-?[0-9]{1,38}")
_DATETIME = re.compile(r"(\d{4}-\d\d-\d\d)([ T]\d\d:\d\d(:\d\d(\.\d+)?)?(Z|[-+](0\d|1[0-5])(:[0-5]\d)?)?)?", re.ASCII)


@lru_cache(256)
def family_of(sql_type: str) -> TypeFamily | None:
    name = re.sub(r"\s*\([\d, ]*\)", "", sql_type).upper()
    return next((family for family, names in _NAMES.items() if re.fullmatch(names, name)), None)


def coerce_to_family(test: Compare | In, family: TypeFamily | None) -> Predicate:
    """The test, or a weaker one, with only values of the family's own kind."""
    ranges = [_range(value, family) for value in values_of(test)]
    if None in ranges or (family is TypeFamily.ENUM and is_ordering(test)):
        return ALWAYS
    known = [bounds for bounds in ranges if bounds]
    # The two ends of an integer's range cross over where the value is a fraction.
    if family is TypeFamily.INTEGER and isinstance(test, In):
        known = [(low, high) for low, high in known if low == high]
    return widen_test(test, known)


def widen_test(test: Compare | In, ranges: list[tuple[Value, Value]]) -> Predicate:
    """The test, weakened because each of its values is known only to lie in a range."""
    exact = all(low == high for low, high in ranges)
    if isinstance(test, In):
        if exact:
            return In(test.column, tuple(low for low, _ in ranges))
        if len(ranges) > _MOST_RANGES:
            ranges = [(min(low for low, _ in ranges), max(high for _, high in ranges))]
        return any_of(all_of([Compare(test.column, ">=", a), Compare(test.column, "<=", b)]) for a, b in ranges)
    ((low, high),) = ranges
    if exact:
        return Compare(test.column, test.operator, low)
    if test.operator == "<>":
        return ALWAYS
    return Compare(test.column, "<=", high) if "<" in test.operator else Compare(test.column, ">=", low)


def float_bounds(number: Decimal, family: TypeFamily) -> tuple[Value, Value]:
    """Two numbers between which lies whatever a database makes of this one as a float of that family."""
    digits = _SURE_DIGITS[family]
    margin = max(abs(number).scaleb(-digits), _SMALLEST)
    below, above = (Context(digits + 1, rounding) for rounding in (ROUND_FLOOR, ROUND_CEILING))
    return below.subtract(number, margin), above.add(number, margin)


def day_bounds(text: str) -> tuple[Value, Value] | None:
    """The midnights between which an ISO date or timestamp lies, whether or not its zone is heeded."""
    if found := _DATETIME.fullmatch(text):
        with suppress(ValueError, OverflowError):
            day, zoned = date.fromisoformat(found[1]), bool(found[5])
            return (day - timedelta(zoned), day + timedelta(1 + zoned)) if found[2] else (day, day)
    return None


def _range(value: Value, family: TypeFamily | None) -> tuple[Value, Value] | None:
    if family in TEXTS:
        return (value, value) if isinstance(value, str) else None
    if family in DATED:
        return day_bounds(str(value)) if isinstance(value, str | date) else None
    # The engine would round '2.5' to the column's scale.
    if isinstance(value, str) and _INTEGER.fullmatch(value):
        value = int(value)
    if family is None or isinstance(value, str | date) or not Decimal(value).is_finite():
        return None
    if family is TypeFamily.INTEGER:
        return math.ceil(value), math.floor(value)
    return (value, value) if family is TypeFamily.DECIMAL else float_bounds(Decimal(value), family)
