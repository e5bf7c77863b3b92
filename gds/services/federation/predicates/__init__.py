"""Conditions on the columns of one table, in no database's dialect. They mean what they would to the engine.

`planning.conditions.parse_condition` reads one from SQL, and `overlap.can_both_hold` compares two.
"""

import operator
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from typing import Literal, TypeAlias

Value: TypeAlias = int | Decimal | str | date
Operator: TypeAlias = Literal["<", "<=", ">", ">=", "<>"]
OPERATORS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge, "<>": operator.ne}


@dataclass(frozen=True)
class Compare:
    """A column compared with a constant."""

    column: str
    operator: Operator
    value: Value


@dataclass(frozen=True)
class In:
    """A column that equals one of some constants. With no values, it holds of no row."""

    column: str
    values: tuple[Value, ...]


@dataclass(frozen=True)
class IsNull:
    """IS NULL, or IS NOT NULL."""

    column: str
    negated: bool = False


@dataclass(frozen=True)
class And:
    """A conjunction. With no parts, it holds of every row."""

    parts: tuple["Predicate", ...] = ()


@dataclass(frozen=True)
class Or:
    """A disjunction."""

    parts: tuple["Predicate", ...]


Test: TypeAlias = Compare | In | IsNull
Predicate: TypeAlias = Compare | In | IsNull | And | Or
ALWAYS = And()


def conjuncts(predicate: Predicate) -> tuple[Predicate, ...]:
    return predicate.parts if isinstance(predicate, And) else (predicate,)


def all_of(parts: Iterable[Predicate]) -> Predicate:
    flat = tuple(dict.fromkeys(inner for part in parts for inner in conjuncts(part)))
    return flat[0] if len(flat) == 1 else And(flat)


def any_of(parts: Iterable[Predicate]) -> Predicate:
    flat = tuple(dict.fromkeys(inner for part in parts for inner in (part.parts if isinstance(part, Or) else [part])))
    return ALWAYS if ALWAYS in flat else flat[0] if len(flat) == 1 else Or(flat)


def tests_of(predicate: Predicate) -> Iterator[Test]:
    if isinstance(predicate, And | Or):
        for part in predicate.parts:
            yield from tests_of(part)
    else:
        yield predicate


def values_of(test: Test) -> tuple[Value, ...]:
    return test.values if isinstance(test, In) else (test.value,) if isinstance(test, Compare) else ()


def is_ordering(test: Test) -> bool:
    return isinstance(test, Compare) and test.operator != "<>"


def map_tests(predicate: Predicate, change: Callable[[Test], Predicate]) -> Predicate:
    """Replace each test. There is no NOT, so where `change` weakens a test, even to ALWAYS, it weakens the whole."""
    if isinstance(predicate, And | Or):
        join = all_of if isinstance(predicate, And) else any_of
        return join(map_tests(part, change) for part in predicate.parts)
    return change(predicate)
