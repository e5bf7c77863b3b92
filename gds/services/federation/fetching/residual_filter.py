"""Filters a batch by its fragment's condition. A source may send more rows, which could be another fragment's."""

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
    OPERATORS,
    And,
    Compare,
    In,
    IsNull,
    Or,
    Predicate,
    is_ordering,
    values_of,
)
from gds.services.federation.predicates.type_families import DATED, family_of

_ARROW_FUNCTIONS = {"<": "less", "<=": "less_equal", ">": "greater", ">=": "greater_equal", "<>": "not_equal"}
_BOOLEANS = {"t": "1", "true": "1", "f": "0", "false": "0"}


def matching_rows(predicate: Predicate, columns: Sequence[Column], batch: pa.RecordBatch) -> pa.Array:
    """True for each row of which it holds, else false or null."""
    if isinstance(predicate, And | Or):
        is_all = isinstance(predicate, And)
        parts = (matching_rows(part, columns, batch) for part in predicate.parts)
        return reduce(pc.and_kleene if is_all else pc.or_kleene, parts, pa.repeat(is_all, len(batch)))
    at = [column.name for column in columns].index(predicate.column)
    text = unpadded(columns[at], text_and_strays(batch.column(at))[0])
    if isinstance(predicate, IsNull):
        return text.is_valid() if predicate.negated else text.is_null()
    try:
        return _compare(predicate, columns[at], text)
    except (ValueError, TypeError, ArithmeticError):
        raise SourceFailed(
            f"Its column '{predicate.column}' has a value that cannot be compared with the fragment's condition."
        ) from None


def unpadded(column: Column, text: pa.Array) -> pa.Array:
    """The engine compares PostgreSQL's char(n) without its padding."""
    return pc.ascii_rtrim(text, " ") if column.type_name.lower() == "bpchar" else text


def _compare(predicate: Compare | In, column: Column, text: pa.Array) -> pa.Array:
    values = values_of(predicate)

    def in_arrow(array: pa.Array, wanted: list[Any]) -> pa.Array:
        if isinstance(predicate, In):
            return pc.is_in(array, pa.array(wanted, array.type))
        return pc.call_function(_ARROW_FUNCTIONS[predicate.operator], [array, pa.scalar(wanted[0])])

    def in_python(array: pa.Array, parse: Any) -> pa.Array:
        wanted: list[Any] = [parse(str(value)) for value in values]
        distinct = pc.unique(array).drop_null().to_pylist()
        if isinstance(predicate, In):
            listed = frozenset(wanted)
            met = [value for value in distinct if parse(value) in listed]
        else:
            met = [value for value in distinct if OPERATORS[predicate.operator](parse(value), wanted[0])]
        return pc.is_in(text, pa.array(met, pa.string()))

    if column.kind is Kind.BOOLEAN or column.type_name.upper().startswith("BOOL"):
        return in_python(text, _boolean)
    if not any(isinstance(value, int | Decimal) for value in values):
        is_dated = family_of(column.type_name) in DATED or column.kind in rows.DATED
        if is_dated or any(isinstance(value, date) for value in values):
            return in_python(text, _datetime)
        if column.kind is Kind.TIME or column.type_name.upper() == "TIME":
            return in_python(text, time.fromisoformat)
        if column.kind not in NUMBERS:
            text_type = text_types.of(column)
            if text_type and (is_ordering(predicate) or not text_type.has_equality):
                raise SourceFailed(
                    f"Its column '{column.name}' is of the type {text_type.name}, whose values do not compare as the "
                    "text in the fragment's condition does. For an enum, list the labels with IN."
                )
            return in_arrow(text, list(values))
    # Doubles keep the order of numbers, so only those that round to one of the values need an exact comparison.
    doubles, wanted = pc.add(text.cast(pa.float64()), 0.0), [float(str(value)) + 0.0 for value in values]
    is_close = pc.or_(pc.is_in(doubles, pa.array(wanted, pa.float64())), pc.is_nan(doubles))
    return pc.if_else(is_close, in_python(text.filter(is_close), _number), in_arrow(doubles, wanted))


def _number(text: str) -> Decimal:
    """To the engine, NaN is above every number."""
    return Decimal("Infinity" if text == "NaN" else text)


def _boolean(text: str) -> Decimal:
    return _number(_BOOLEANS.get(text.lower(), text))


def _datetime(text: str) -> datetime:
    """One beyond Python's years is beyond any that a condition can name."""
    if not re.match(r"\d{4,}-|-?infinity$", text):
        raise ValueError(text)
    if text == "-infinity" or text.endswith(" BC"):
        return datetime.min.replace(tzinfo=UTC)
    if text == "infinity" or text[:5].isdigit():
        return datetime.combine(date.max, time.max, UTC)
    moment = datetime.fromisoformat(text)
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)
