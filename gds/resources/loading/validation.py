"""Checks values against the columns that they are loaded into, because databases round and cut in silence.

A column's `precision` bounds the characters of text and the digits of a decimal. Its `scale` bounds the digits after
the point, of a decimal or of seconds. What databases refuse by themselves, such as 30 February, is left to them.
A loose column is SQLite's: see `sqlite_values`.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc

from gds.errors import Subcode
from gds.resources.loading import sqlite_values
from gds.resources.loading.coercion import MICROSECONDS, CoercionError, coerce
from gds.resources.relational import RowRefused, TargetColumn
from gds.rows import DATED, FLOATS, INTEGERS, Column, Kind, each_value, loose, text_and_strays, utf8
from gds.rows.batches import ColumnGroups
from gds.rows.formats.reading.patterns import all_match, mismatches
from gds.rows.formats.to_arrow import temporal

_PLAIN_NUMBER = r"-?\d+(\.\d+)?"
_DAY = r"\d{4}-\d\d-\d\d"
_CLOCK, _ANY_CLOCK = r"([01]\d|2[0-3]):[0-5]\d:[0-5]\d", r"\d\d:\d\d:\d\d"
# Any number of so many digits survives.
_FLOATS = {Kind.REAL: (pa.float32(), 6), Kind.DOUBLE: (pa.float64(), 15)}


class Validator:
    """A checker of batches with these columns against the table's columns that they go into."""

    def __init__(self, target_columns: Sequence[TargetColumn], columns: Sequence[Column]) -> None:
        self._pairs = list(zip(target_columns, columns, strict=True))
        self._groups = ColumnGroups(
            (replace(target_column, column=replace(target_column.column, name="")), replace(column, name=""))
            for target_column, column in self._pairs
        )

    def batch(self, columns: Sequence[pa.Array], rows_before: int) -> list[pa.Array]:
        """Or RowRefused, for the first row that does not fit."""
        with suppress(RowRefused):
            return self._groups.map(lambda index, values: validate_column(*self._pairs[index], values), columns)
        refusals = []
        for pair, values in zip(self._pairs, columns, strict=True):
            try:
                validate_column(*pair, values)
            except RowRefused as refused:
                refused.index += rows_before
                refusals.append(refused)
        raise min(refusals, key=lambda refused: refused.index)


def validate_column(target_column: TargetColumn, column: Column, values: pa.Array) -> pa.Array:
    """One column of a batch as the table's column holds it, or RowRefused with an index into the batch."""
    to = target_column.column
    text, strays = text_and_strays(values)
    if text.null_count and not target_column.nullable:
        index = pc.index(text.is_null(), True).as_py()
        raise RowRefused(index, to.name, "the column does not take NULL", Subcode.CONSTRAINT)
    doubtful, kinds = _doubtful(to, column, text), None
    if strays is not None:
        doubtful = pc.or_(doubtful, pc.and_(text.is_valid(), strays.is_valid()))
    if doubtful.true_count:
        doubtful = doubtful.fill_null(False)
        each = zip(pc.indices_nonzero(doubtful).to_pylist(), each_value(column, values.filter(doubtful)), strict=True)
        texts, own_kinds = zip(
            *(_validate_value(index, str(value), kind, column, to) for index, (value, kind) in each), strict=True
        )
        text = pc.replace_with_mask(text, doubtful, pa.array(texts, pa.string()))
        kinds = pc.replace_with_mask(pa.nulls(len(text), pa.string()), doubtful, pa.array(own_kinds, pa.string()))
    for rule in target_column.rules:
        if rule.needs in utf8(text) and (broken := pc.match_substring_regex(text, rule.pattern)).true_count:
            index = pc.index(broken, True).as_py()
            raise _refusal(index, text[index].as_py(), to, rule.reason)
    return loose(text, kinds) if to.loose else text


def _validate_value(index: int, text: str, kind: Kind, column: Column, to: Column) -> tuple[str, Kind | None]:
    try:
        if not to.loose:
            return coerce(text, kind, to), None
        text, kind = sqlite_values.stored(text, kind, column, to)
    except CoercionError as error:
        raise _refusal(index, text, to, str(error)) from None
    return text, None if kind is to.kind else kind


def _refusal(index: int, text: str, to: Column, reason: str) -> RowRefused:
    size = ",".join(str(number) for number in (to.precision, to.scale) if number is not None)
    sql_type = f"{to.type_name}({size})" if size and "(" not in to.type_name else to.type_name
    return RowRefused.for_value(index, to.name, text, reason + (f"; the type is {sql_type}" if sql_type else ""))


def _doubtful(to: Column, column: Column, text: pa.Array) -> pa.Array:
    """True for the values that the plain path must judge. The others are already spelled as the column holds them."""
    every = text.is_valid()
    changes_kind = (to.kind is Kind.BINARY) != (column.kind is Kind.BINARY)
    if changes_kind or (column.kind is Kind.BOOLEAN is not to.kind):
        return every
    if to.loose and not sqlite_values.keeps_plain_values(column, to):
        return every
    if to.kind is Kind.TEXT:
        return pc.greater(pc.utf8_length(text), to.precision) if to.precision else pc.and_not(every, every)
    if not (pattern := _pattern(to)):
        return every
    # Arrow's calendar has a year 0.
    if to.loose and to.kind in DATED and pc.starts_with(text, "0000").true_count:
        return every
    if _CLOCK in pattern and all_match(text, pattern.replace(_CLOCK, _ANY_CLOCK)) and _are_real_moments(text, to.kind):
        return pc.and_not(every, every)
    misspelled = mismatches(text, pattern)
    if to.kind in FLOATS or (to.loose and to.kind is Kind.DECIMAL):
        return _may_be_rounded(text, misspelled, *_FLOATS.get(to.kind, _FLOATS[Kind.DOUBLE]))
    if to.loose and to.kind in (Kind.DATE, Kind.TIMESTAMP):
        return misspelled if _are_real_moments(text.filter(pc.invert(misspelled)), to.kind) else every
    return misspelled


def _are_real_moments(text: pa.Array, kind: Kind) -> bool:
    """Arrow refuses 30 February, the hour 24 and the second 60."""
    with suppress(pa.ArrowInvalid):
        temporal(text, kind)
        return True
    return False


def _pattern(to: Column) -> str | None:
    digits = MICROSECONDS if to.scale is None else to.scale
    fraction = rf"(\.\d{{1,{digits}}})?" if digits > 0 else ""
    clock = _CLOCK + fraction
    if to.kind is Kind.DECIMAL and to.precision and to.scale is not None:
        whole = to.precision - to.scale
        return rf"-?\d{{1,{whole}}}{fraction}" if whole > 0 and to.scale >= 0 else None
    if to.kind in INTEGERS:
        return r"-?\d{1,18}"
    return {
        Kind.BOOLEAN: "[tf]",
        Kind.BINARY: r"\\x([0-9a-f][0-9a-f])*",
        Kind.DATE: _DAY,
        Kind.TIME: clock,
        Kind.TIMESTAMP: f"{_DAY}{'[T ]' if to.loose else ' '}{clock}",
        Kind.INSTANT: rf"{_DAY} {clock}\+00",
    }.get(to.kind, _PLAIN_NUMBER)


def _may_be_rounded(text: pa.Array, misspelled: pa.Array, float_type: pa.DataType, digits: int) -> pa.Array:
    if not (are_long := pc.greater(pc.binary_length(text), digits)).true_count:
        return misspelled
    numbers = pc.if_else(misspelled, "0", text) if misspelled.true_count else text
    again = numbers.cast(float_type).cast(pa.string())
    return pc.or_(misspelled, pc.and_(are_long, pc.not_equal(again, text)))
