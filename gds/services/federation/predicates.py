"""Conditions on the columns of one table, in no database's dialect. They mean what they would to the engine.

`planning.conditions.parse_condition` reads one from SQL, and `overlap.can_both_hold` compares two.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from typing import Literal, TypeAlias

Value: TypeAlias = int | Decimal | str | date
Operator: TypeAlias = Literal["<", "<=", ">", ">=", "<>"]


@dataclass(frozen=True)
class Compare:
    column: str
    operator: Operator
    value: Value


@dataclass(frozen=True)
class In:
    """Also `=`. With no values, it holds of no row."""

    column: str
    values: tuple[Value, ...]


@dataclass(frozen=True)
class IsNull:
    column: str
    negated: bool = False


@dataclass(frozen=True)
class All:
    """With no parts, it holds of every row."""

    parts: tuple["Predicate", ...] = ()


@dataclass(frozen=True)
class Either:
    parts: tuple["Predicate", ...]


Test: TypeAlias = Compare | In | IsNull
Predicate: TypeAlias = Compare | In | IsNull | All | Either
ALWAYS = All()


def all_of(parts: Iterable[Predicate]) -> Predicate:
    flat = tuple(dict.fromkeys(it for part in parts for it in (part.parts if isinstance(part, All) else [part])))
    return flat[0] if len(flat) == 1 else All(flat)


def either(parts: Iterable[Predicate]) -> Predicate:
    flat = tuple(dict.fromkeys(it for part in parts for it in (part.parts if isinstance(part, Either) else [part])))
    return ALWAYS if ALWAYS in flat else flat[0] if len(flat) == 1 else Either(flat)


def tests_of(predicate: Predicate) -> Iterator[Test]:
    if isinstance(predicate, All | Either):
        for part in predicate.parts:
            yield from tests_of(part)
    else:
        yield predicate


def values_of(test: Test) -> tuple[Value, ...]:
    return test.values if isinstance(test, In) else (test.value,) if isinstance(test, Compare) else ()


def is_ordering(test: Test) -> bool:
    return isinstance(test, Compare) and test.operator != "<>"


def rewritten(predicate: Predicate, change: Callable[[Test], Predicate]) -> Predicate:
    """There is no NOT, so where `change` weakens a test, even to ALWAYS, it weakens the whole."""
    if isinstance(predicate, All | Either):
        join = all_of if isinstance(predicate, All) else either
        return join(rewritten(part, change) for part in predicate.parts)
    return change(predicate)
