"""Evaluates literals, parameters, and the little arithmetic on them that is sure to match the engine's."""

import calendar
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import date, timedelta
from decimal import Context, Decimal
from typing import TypeAlias

from sqlglot import exp

from gds.resources.relational import Parameter, RowParameter
from gds.services.federation.predicates import Value
from gds.services.federation.predicates.type_families import TypeFamily, day_bounds, float_bounds

_MOST_DIGITS = 38
_EXACT = Context(2 * _MOST_DIGITS + 2)
_NUMBER = re.compile(r"[-+]?(\d{1,400}\.?\d{0,400}|\.\d{1,400})(?P<exponent>[eE][-+]?\d{1,3})?", re.ASCII)
_TIMESTAMP_TYPES = (exp.DType.TIMESTAMP, exp.DType.TIMESTAMPNTZ, exp.DType.TIMESTAMPTZ, exp.DType.DATETIME)
_DAYS, _MONTHS = {"DAY": 1, "WEEK": 7}, {"MONTH": 1, "YEAR": 12}
_DEEPEST = 20


@dataclass(frozen=True)
class ValueRange:
    """The bounds of a double or a timestamp whose exact value depends on the database."""

    low: Value
    high: Value


# None is anything else, NULL included.
Constant: TypeAlias = Value | ValueRange | None


def constant(node: exp.Expr, parameters: Mapping[str, Parameter], depth: int = 0) -> Constant:
    def inner(part: exp.Expr) -> Constant:
        return constant(part, parameters, depth + 1) if depth < _DEEPEST else None

    match node:
        case exp.Paren():
            return inner(node.this)
        case exp.Literal():
            return node.name if node.is_string else number(node.name)
        case exp.Placeholder():
            return _of_parameter(parameters.get(node.name))
        case exp.Neg():
            return _negate(inner(node.this))
        case exp.Cast() if isinstance(text := inner(node.this), str) and (days := day_bounds(text)):
            if node.to.is_type(exp.DType.DATE, *_TIMESTAMP_TYPES):
                return days[0] if days[0] == days[1] else ValueRange(*days)
        case exp.Add() | exp.Sub():
            sign, left, step = 1 if isinstance(node, exp.Add) else -1, inner(node.this), node.expression
            if isinstance(left, date) and isinstance(step, exp.Interval):
                return _add_interval(left, sign, inner(step.this), step.text("unit").upper().removesuffix("S"))
            right = inner(step)
            if isinstance(left, date) and isinstance(right, int):
                return _add_interval(left, sign, right, "DAY")
            if isinstance(left, int | Decimal) and isinstance(right, int | Decimal):
                total = _EXACT.fma(sign, right, left)
                return int(total) if isinstance(left, int) and isinstance(right, int) else total
    return None


def number(text: str) -> Constant:
    """A numeric literal's value. The engine takes one with an exponent, or with too many digits, for a double."""
    if not (found := _NUMBER.fullmatch(text)):
        return None
    if found["exponent"] or sum(map(str.isdigit, text)) > _MOST_DIGITS:
        return _double(Decimal(text))
    return Decimal(text) if "." in text else int(text)


def _double(value: Decimal) -> Constant:
    return ValueRange(*float_bounds(value, TypeFamily.DOUBLE)) if value.is_finite() and abs(value) < 10**30 else None


def _of_parameter(parameter: Parameter) -> Constant:
    match parameter:
        case None | bool() | bytes():
            return None
        case RowParameter():
            return parameter.text
        case float():
            return _double(Decimal(parameter))
        case Decimal() if not parameter.is_finite() or abs(parameter.adjusted()) > _MOST_DIGITS:
            return None
    return parameter


def _negate(value: Constant) -> Constant:
    if isinstance(value, ValueRange) and isinstance(value.low, Decimal) and isinstance(value.high, Decimal):
        return ValueRange(-value.high, -value.low)
    return value.copy_negate() if isinstance(value, Decimal) else -value if isinstance(value, int) else None


def _add_interval(day: date, sign: int, amount: Constant, unit: str) -> date | None:
    if not isinstance(amount, int | str) or not re.fullmatch(r"-?[0-9]{1,7}", str(amount)):
        return None
    with suppress(ValueError, OverflowError):
        if unit in _DAYS:
            return day + timedelta(sign * int(amount) * _DAYS[unit])
        if unit in _MONTHS:
            year, month = divmod(day.year * 12 + day.month - 1 + sign * int(amount) * _MONTHS[unit], 12)
            return date(year, month + 1, min(day.day, calendar.monthrange(year, month + 1)[1]))
    return None
