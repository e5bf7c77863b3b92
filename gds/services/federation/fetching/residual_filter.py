"""Which rows of a batch meet a fragment's condition. A source may send more, and those could be another fragment's."""

import operator
import re
from collections.abc import Sequence
from datetime import UTC, date, datetime, time
from decimal import Decimal
from functools import reduce
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from gds import rows
from gds.errors import SourceFailed
from gds.resources.duckdb import text_types
from gds.rows import NUMBERS, Column, Kind, text_and_strays
from gds.services.federation.predicates import (
    All,
    Compare,
    Either,
    In,
    IsNull,
    Predicate,
    Value,
    is_ordering,
    values_of,
)
from gds.services.federation.type_families import DATED, family_of

_OPERATORS: dict[str, tuple[Any, str]] = {
    "<": (operator.lt, "less"),
    "<=": (operator.le, "less_equal"),
    ">": (operator.gt, "greater"),
    ">=": (operator.ge, "greater_equal"),
    "<>": (operator.ne, "not_equal"),
}
_TRUTHS = {"t": "1", "true": "1", "f": "0", "false": "0"}


def meeting(predicate: Predicate, columns: Sequence[Column], batch: pa.RecordBatch) -> pa.Array:
    """True for each row of which it holds, else false or null."""
    if isinstance(predicate, All | Either):
        is_all = isinstance(predicate, All)
        parts = (meeting(part, columns, batch) for part in predicate.parts)
        return reduce(pc.and_kleene if is_all else pc.or_kleene, parts, pa.repeat(is_all, len(batch)))
    at = [column.name for column in columns].index(predicate.column)
    text = unpadded(columns[at], text_and_strays(batch.column(at))[0])
    if isinstance(predicate, IsNull):
        return text.is_valid() if predicate.negated else text.is_null()
    try:
        return _compared(predicate, columns[at], text)
    except (ValueError, TypeError, ArithmeticError):
        raise SourceFailed(
            f"Its column '{predicate.column}' has a value that cannot be compared with the fragment's condition."
        ) from None


def unpadded(column: Column, text: pa.Array) -> pa.Array:
    """The engine compares PostgreSQL's char(n) without its padding."""
    return pc.ascii_rtrim(text, " ") if column.type_name.lower() == "bpchar" else text


def _compared(predicate: Compare | In, column: Column, text: pa.Array) -> pa.Array:
    values = values_of(predicate)

    def roughly(of: pa.Array, wanted: list[Any]) -> pa.Array:
        if isinstance(predicate, In):
            return pc.is_in(of, pa.array(wanted, of.type))
        return pc.call_function(_OPERATORS[predicate.operator][1], [of, pa.scalar(wanted[0])])

    def exactly(of: pa.Array, read: Any) -> pa.Array:
        wanted = [read(str(value)) for value in values]
        if isinstance(predicate, In):
            holds = frozenset(wanted).__contains__
        else:
            holds = lambda value: _OPERATORS[predicate.operator][0](value, wanted[0])  # noqa: E731
        met = [it for it in pc.unique(of).drop_null().to_pylist() if holds(read(it))]
        return pc.is_in(text, pa.array(met, pa.string()))

    if column.kind is Kind.BOOLEAN or column.type_name.upper().startswith("BOOL"):
        return exactly(text, _truth)
    if not _any_is(values, int | Decimal):
        if family_of(column.type_name) in DATED or column.kind in rows.DATED or _any_is(values, date):
            return exactly(text, _moment)
        if column.kind is Kind.TIME or column.type_name.upper() == "TIME":
            return exactly(text, time.fromisoformat)
        if column.kind not in NUMBERS:
            text_type = text_types.of(column)
            if text_type and (is_ordering(predicate) or not text_type.has_equality):
                raise SourceFailed(
                    f"Its column '{column.name}' is of the type {text_type.name}, whose values do not compare as the "
                    "text in the fragment's condition does. For an enum, list the labels with IN."
                )
            return roughly(text, list(values))
    # Doubles keep the order of numbers, so only those that round to one of the values need a closer look.
    doubles, wanted = pc.add(text.cast(pa.float64()), 0.0), [float(str(value)) + 0.0 for value in values]
    is_close = pc.or_(pc.is_in(doubles, pa.array(wanted, pa.float64())), pc.is_nan(doubles))
    return pc.if_else(is_close, exactly(text.filter(is_close), _number), roughly(doubles, wanted))


def _any_is(values: Sequence[Value], kind: Any) -> bool:
    return any(isinstance(value, kind) for value in values)


def _number(text: str) -> Decimal:
    """To the engine, NaN is above every number."""
    return Decimal("Infinity" if text == "NaN" else text)


def _truth(text: str) -> Decimal:
    return _number(_TRUTHS.get(text.lower(), text))


def _moment(text: str) -> datetime:
    """One beyond Python's years is beyond any that a condition can name."""
    if not re.match(r"\d{4,}-|-?infinity$", text):
        raise ValueError(text)
    if text == "-infinity" or text.endswith(" BC"):
        return datetime.min.replace(tzinfo=UTC)
    if text == "infinity" or text[:5].isdigit():
        return datetime.combine(date.max, time.max, UTC)
    moment = datetime.fromisoformat(text)
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)
