"""Conditions on the columns of one table, in no database's dialect. They mean what they would to the engine."""

from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from typing import Literal, TypeAlias

Value: TypeAlias = int | Decimal | str | date


@dataclass(frozen=True)
class Compare:
    column: str
    operator: Literal["<", "<=", ">", ">=", "<>"]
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


Predicate: TypeAlias = Compare | In | IsNull | All | Either
ALWAYS = All()
