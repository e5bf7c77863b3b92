"""Finds the one DuckDB type that holds every value of a column exactly, if there is one.

A column's values come in parts: one for each file and, in a loose column, for each kind of value in that file.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from gds.resources.duckdb import lists, nested, text_types, values
from gds.resources.duckdb.text_types import TextType
from gds.resources.duckdb.worker import FileScan
from gds.resources.loading import sqlite_values
from gds.rows import FLOATS, INTEGERS, NUMBERS, Column, Kind, text_and_strays
from gds.soap.compound import element_of

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

# With no more, a decimal is one machine word, and several times as quick to read.
QUICK_DIGITS = 18
DIGITS_OF_A_DOUBLE = 15
FLOAT_DIGITS = {"FLOAT": 6, "DOUBLE": DIGITS_OF_A_DOUBLE}
# PostgreSQL's types whose text neither sorts nor compares as their values do.
_UNLIKE_TEXT = re.compile(
    r"money|inet|cidr|oid|pg_lsn|time with time zone|(int[48]|num|ts|tstz|date)(multi)?range|.*\[\d*\]", re.IGNORECASE
)
_DAY, _CLOCK = r"\d{4}-\d\d-\d\d", r"\d\d:\d\d(:\d\d(\.\d{1,6}0*)?)?"
# What SQLite's own functions take as a date or time.
_SPELLINGS = {
    Kind.DATE: _DAY,
    Kind.TIME: _CLOCK,
    Kind.TIMESTAMP: rf"{_DAY}([ T]{_CLOCK})?",
    Kind.INSTANT: rf"{_DAY}([ T]{_CLOCK}(Z|[-+]\d\d(:\d\d)?)?)?",
}
_MEANT = {
    Kind.DATE: (Kind.DATE, Kind.TIMESTAMP, Kind.INSTANT),
    Kind.TIMESTAMP: (Kind.TIMESTAMP, Kind.INSTANT),
    Kind.TIME: (Kind.TIME,),
}
_TYPES = {**values.TYPES, Kind.DECIMAL: "DECIMAL"}
_INTERVAL = "INTERVAL"
# MariaDB describes these as CHAR in a result.
_SENT_AS_CHAR = ("UUID", "INET4", "INET6")


class NoExactType(Exception):
    """The lack of an exact type. Its message shows the value that no type holds, or two that no one type does."""


@dataclass(frozen=True)
class ExactType:
    """A DuckDB type that holds every value of a column exactly."""

    sql_type: str
    # As queries see it. None for a column with no values and no declared type, which can then meet any other.
    view_type: str | None
    # The most that a number has.
    digits: int = 0
    # By file, a type that its values are read as first.
    first: Mapping[str, str] = field(default_factory=dict)
    # If its values do not compare as their text does.
    text_type: TextType | None = None
    # Of a list. The digits and the text type above are then its elements' too.
    element: "ExactType | None" = None
    # Its column's `nested_type`, if it is read from JSON text.
    nested_type: str = ""

    @property
    def is_nested(self) -> bool:
        return bool(self.element or self.nested_type)

    @classmethod
    def from_dict(cls, facts: dict[str, Any]) -> Self:
        text_type = facts["text_type"] and TextType.from_dict(facts["text_type"])
        return cls(**{**facts, "text_type": text_type, "element": facts["element"] and cls.from_dict(facts["element"])})

    def in_view(self, stored: str) -> str:
        return f"cast({stored} as {self.view_type})" if self.view_type else "null"

    def value(self, file: Path, column: Column, text: str) -> str:
        if self.nested_type:
            return nested.from_text(text, self.sql_type, self.nested_type)
        if self.element and (element := element_of(column)):
            each = self.element.value(file, element, "gds_element")
            return f"list_transform({lists.elements(text, element.kind)}, lambda gds_element: {each})"
        if self.element:
            # This file has no arrays.
            return f"cast(null as {self.sql_type})"
        if self.sql_type == _INTERVAL:
            return f"cast({_unsigned(text)} as interval)"
        if column.type_name == "bpchar" and not column.loose:
            text = f"rtrim({text}, ' ')"
        return f"cast({values.from_text(text, self.first.get(str(file), self.sql_type))} as {self.sql_type})"


@dataclass(frozen=True)
class _Part:
    rows: FileScan
    file: Path
    # As its source has it.
    own: Kind
    sample: str
    # What it is taken as.
    kind: Kind
    whole_digits: int = 0
    scale: int = 0
    # If its values are the elements of the file's arrays.
    element: Column | None = None

    @property
    def column(self) -> Column:
        return self.element or self.rows.columns[0]

    def ask(self, connection: "DuckDBPyConnection", fits: str, *more: str) -> Any:
        """A value of which `fits` does not hold, and further aggregates. The SQL calls a value `v`."""
        text = f"unnest({lists.elements('c0', self.own)})" if self.element else values.text_of(self.column, "c0")
        among = f"where coalesce(c0.stray, '{self.column.kind}') = '{self.own}'" if self.column.loose else ""
        connection.register("gds_part", self.rows)
        asked = ", ".join([f"min(if({fits}, null, v))", *more])
        (answer,) = connection.execute(f"select {asked} from (select {text} as v from gds_part {among})").fetchall()
        connection.unregister("gds_part")
        return answer


def declared_as(sql_type: str, scale: int | None, labels: tuple[str, ...] = ()) -> Column | None:
    """What a column's declaration adds to its values: an enum's labels, MariaDB's type, or SQLite's meaning."""
    if labels or sql_type in _SENT_AS_CHAR:
        return Column("", Kind.TEXT, sql_type, labels=labels)
    if not (kind := sqlite_values.declared_kind(sql_type)):
        return None
    return Column("", kind, sql_type, scale=scale if kind is Kind.DECIMAL else None)


def with_declared_type(column: Column, declared: Column | None) -> Column:
    is_hidden = declared and declared.type_name in _SENT_AS_CHAR and column.kind is Kind.TEXT
    return replace(column, type_name=declared.type_name) if declared and is_hidden else column


def find_exact_type(
    connection: "DuckDBPyConnection", files: Sequence[Path], index: int, declared: Column | None
) -> ExactType:
    """Raises NoExactType. `declared` is from `declared_as`."""
    sources = {file: FileScan(file, [index]) for file in files}
    if any(rows.columns[0].nested_type for rows in sources.values()):
        try:
            sql_type, nested_type = nested.find_type(connection, list(sources.values()))
        except nested.Inexact as error:
            raise NoExactType(str(error)) from None
        return ExactType(sql_type, sql_type, nested_type=nested_type) if sql_type else ExactType(values.TEXT, None)
    found = [
        _Part(rows, file, kind, text, kind) for file, rows in sources.items() for kind, text in _samples(rows).items()
    ]
    column = found[0].column if found else sources[files[0]].columns[0]
    if (element := element_of(column)) and all(element_of(part.column) for part in found):
        exact = _type_of_parts(connection, [_elements(connection, part) for part in found], element, None)
        return ExactType(f"{exact.sql_type}[]", f"{exact.view_type}[]", exact.digits, {}, exact.text_type, exact)
    return _type_of_parts(connection, found, column, declared)


def _elements(connection: "DuckDBPyConnection", part: _Part) -> _Part:
    element = element_of(part.column)
    assert element
    if (other := part.ask(connection, lists.has_one_dimension("v", element.kind))[0]) is not None:
        raise NoExactType(f"the array {abbreviate(other)}, which has several dimensions or does not start at 1")
    return replace(part, own=element.kind, kind=element.kind, element=element)


def _type_of_parts(
    connection: "DuckDBPyConnection", found: Sequence[_Part], column: Column, declared: Column | None
) -> ExactType:
    """`column` decides if there are no values."""
    if not found:
        exact = _of_no_values(column, declared)
        if exact.view_type != values.TEXT:
            return exact
        return _as_text(connection, [], column if column.labels else declared)
    if all(_is_interval(part.column) for part in found):
        for part in found:
            _require(connection, part, f"try_cast({_unsigned('v')} as interval) is not null")
        return ExactType(_INTERVAL, _INTERVAL)
    parts = [
        _inspect_part(connection, part, declared.kind if declared and part.column.loose else None) for part in found
    ]
    # So that the result's scale does not depend on which rows were fetched.
    declared_scale = max(_described(part.column, declared).scale or 0 for part in parts)
    kinds = {part.kind for part in parts}
    whole, scale = max(part.whole_digits for part in parts), max(part.scale for part in parts)
    first = {str(part.file): _TYPES[part.kind] for part in parts if part.kind in (Kind.REAL, Kind.BOOLEAN)}
    if declared_scale and kinds <= set(INTEGERS):
        kinds.add(Kind.DECIMAL)
    if kinds == {Kind.TEXT}:
        return _as_text(connection, parts, declared)
    if len(kinds) == 1 and Kind.DECIMAL not in kinds:
        sql_type = _TYPES[kinds.pop()]
    elif kinds <= {Kind.BOOLEAN, *INTEGERS}:
        sql_type = _TYPES[Kind.BIGINT]
    elif kinds <= {Kind.DECIMAL, *INTEGERS}:
        if whole + scale > values.MOST_DIGITS:
            raise NoExactType(f"numbers of {whole} digits and of {scale} places, such as {abbreviate(parts[0].sample)}")
        return decimal(whole, max(scale, min(declared_scale, values.MOST_DIGITS - whole)))
    elif kinds <= set(NUMBERS):
        sql_type = _TYPES[Kind.DOUBLE]
        for part in parts:
            if part.whole_digits + part.scale > DIGITS_OF_A_DOUBLE:
                as_decimal = f"cast(v as decimal({values.MOST_DIGITS}, {part.scale}))"
                _require(connection, part, round_trips(as_decimal, sql_type), " among floating-point numbers")
    elif kinds == {Kind.DATE, Kind.TIMESTAMP}:
        sql_type = _TYPES[Kind.TIMESTAMP]
    else:
        one, other = parts[0], next(part for part in parts if part.kind is not parts[0].kind)
        raise NoExactType(
            f"the {other.own} value {abbreviate(other.sample)} beside the {one.own} value {abbreviate(one.sample)}"
        )
    return ExactType(sql_type, sql_type, whole + scale, first)


def _as_text(connection: "DuckDBPyConnection", parts: Sequence[_Part], declared: Column | None) -> ExactType:
    """An enum with a value that is not among its labels, such as MariaDB's '', has no known order."""
    found = [text_types.of(with_declared_type(part.column, declared), part.sample) for part in parts]
    text_type = text_types.common([*found, text_types.of(declared) if declared and declared.labels else None])
    if not text_type or not text_type.labels:
        return ExactType(values.TEXT, values.TEXT, text_type=text_type)
    enum = values.enum_of(text_type.labels)
    is_sound = "\0" not in enum and len(set(text_type.labels)) == len(text_type.labels)
    if is_sound and all(part.ask(connection, f"try_cast(v as {enum}) is not null")[0] is None for part in parts):
        return ExactType(enum, enum, text_type=text_type)
    return ExactType(values.TEXT, values.TEXT, text_type=replace(text_type, labels=()))


def round_trips(number: str, float_type: str) -> str:
    """Whether an exact number reads the same as a float."""
    as_float = f"cast(cast(cast({number} as varchar) as {float_type}) as varchar)"
    return f"try(cast_to_type({as_float}, {number})) is not distinct from {number}"


def abbreviate(text: str) -> str:
    return repr(text if len(text) <= 80 else f"{text[:80]}...")


def _samples(rows: FileScan) -> dict[Kind, str]:
    """A value of each kind that the column has."""
    (column,), samples = rows.columns, dict[Kind, str]()
    for batch in rows.batches():
        text, strays = text_and_strays(batch.column(0))
        if strays is not None:
            kinds = (stray or column.kind for stray in strays.to_pylist())
            found = {kind: value for kind, value in zip(kinds, text.to_pylist(), strict=True) if value is not None}
            samples = {Kind(kind): value for kind, value in found.items()} | samples
        elif column.kind not in samples and text.null_count < len(text):
            samples[column.kind] = next(value.as_py() for value in text if value.is_valid)
        if samples and not column.loose:
            break
    return samples


def _inspect_part(connection: "DuckDBPyConnection", part: _Part, declared: Kind | None) -> _Part:
    if part.own is Kind.UNDECODABLE:
        raise NoExactType(f"the text {abbreviate(part.sample)}, which is not UTF-8")
    if part.own is Kind.TEXT and declared in _MEANT:
        return _as_datetimes(connection, part, _MEANT[declared])
    if part.own is Kind.TEXT and not part.column.loose and _UNLIKE_TEXT.fullmatch(part.column.type_name):
        raise NoExactType(f"the {part.column.type_name} value {abbreviate(part.sample)}")
    if part.own is Kind.DECIMAL:
        return _as_decimals(connection, part)
    if part.own is Kind.DOUBLE and declared is Kind.DECIMAL:
        try:
            return _as_decimals(connection, part)
        except NoExactType:
            return part
    if part.own in INTEGERS:
        (digits,) = _require(connection, part, values.fits("v", part.own), "", "coalesce(max(strlen(v)), 0)")
        return replace(part, whole_digits=digits)
    # A float's text is read as the nearest float, which is itself, or else fails the query.
    # The booleans in an array have been checked with its syntax.
    if part.own not in (Kind.TEXT, Kind.BINARY, *FLOATS) and not (part.element and part.own is Kind.BOOLEAN):
        _require(connection, part, values.fits("v", part.own))
    return part


def _as_decimals(connection: "DuckDBPyConnection", part: _Part) -> _Part:
    point = "coalesce(nullif(strpos(v, '.'), 0), strlen(v) + 1)"
    whole = f"{point} - 1 - prefix(v, '-')::int - (prefix(v, '0') or prefix(v, '-0'))::int"
    plain = r"regexp_full_match(v, '-?\d+(\.\d+)?')"
    # Zeros at the end are dropped only if they would not fit.
    for text in ("v", "rtrim(v, '0')"):
        places = f"greatest(strlen({text}) - {point}, 0)"
        digits, scale = _require(
            connection, part, plain, "", f"greatest(max({whole}), 0)", f"greatest(max({places}), 0)"
        )
        if digits + scale <= values.MOST_DIGITS:
            return replace(part, kind=Kind.DECIMAL, whole_digits=digits, scale=scale)
    _, longest, finest = part.ask(connection, "true", f"arg_max(v, {whole})", f"arg_max(v, {places})")
    raise NoExactType(
        " beside ".join(dict.fromkeys(f"the number {abbreviate(number)}" for number in (longest, finest)))
    )


def _as_datetimes(connection: "DuckDBPyConnection", part: _Part, kinds: Sequence[Kind]) -> _Part:
    for kind in kinds:
        fits = f"regexp_full_match(v, '{_SPELLINGS[kind]}') and try_cast(v as {_TYPES[kind]}) is not null"
        if (invalid := part.ask(connection, fits)[0]) is None:
            return replace(part, kind=kind)
    raise NoExactType(f"the text {abbreviate(invalid)}, though it is declared {part.column.type_name}")


def _require(connection: "DuckDBPyConnection", part: _Part, fits: str, where: str = "", *more: str) -> Any:
    invalid, *answers = part.ask(connection, fits, *more)
    if invalid is not None:
        raise NoExactType(f"the {part.own} value {abbreviate(invalid)}{where}")
    return answers


def _described(column: Column, declared: Column | None) -> Column:
    return declared if declared and column.loose else column


def _of_no_values(column: Column, declared: Column | None) -> ExactType:
    if column.loose and not declared:
        return ExactType(values.TEXT, None)
    meant = _described(column, declared)
    if meant.kind is Kind.DECIMAL:
        return decimal(0, min(max(meant.scale or 0, 0), values.MOST_DIGITS))
    kind = Kind.BIGINT if column.loose and meant.kind is Kind.BOOLEAN else meant.kind
    sql_type = _INTERVAL if _is_interval(column) else _TYPES[kind]
    return ExactType(sql_type, sql_type)


def decimal(whole_digits: int, scale: int) -> ExactType:
    digits = whole_digits + scale
    stored, offered = (f"DECIMAL({max(digits, least)},{scale})" for least in (QUICK_DIGITS, values.LEAST_DIGITS))
    return ExactType(stored, offered, digits)


def _is_interval(column: Column) -> bool:
    return column.type_name.lower() == "interval" and not column.loose


def _unsigned(interval: str) -> str:
    return f"replace({interval}, '+', '')"
