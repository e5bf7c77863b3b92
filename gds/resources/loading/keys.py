"""Keeps two keys of a source from becoming one key of a table.

As text, `7` and `007` are two keys, and so are one UUID in small letters and in capitals. Changes come one load at a
time, so a load cannot know which other spellings the source has. It therefore takes only one spelling of each value.
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from decimal import Decimal
from ipaddress import ip_address

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gds.resources.loading.coercion import NUMBER, CoercionError, coerce
from gds.resources.loading.sqlite_values import declared_kind
from gds.resources.relational import RowRefused, TargetTable
from gds.rows import FLOATS, INTEGERS, NUMBERS, TEMPORAL, Column, Kind, Rows, each_value, folded, text_and_strays

# These store text as it comes. Where a collation takes two texts for one, the back end notices.
_KEEPS_SPELLING = re.compile(r"varchar|name|enum|.*text")
_PADDED = ("char", "bpchar")
_ADDRESSES = ("inet", "inet4", "inet6")
_INTEGER = r"0|-?[1-9][0-9]*"
_BITS = (r"[01]*", "binary digits")
# The one spelling that each of these types takes from text.
_SPELLINGS = {
    **dict.fromkeys(_PADDED, (r"(?s:.*[^ ])?", "no trailing blanks")),
    "uuid": (r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", "small letters and four hyphens"),
    "tinyint": (_INTEGER, "plain digits"),
    "macaddr": (r"[0-9a-f]{2}(:[0-9a-f]{2}){5}", "small letters and five colons"),
    "bit": _BITS,
    "bit varying": _BITS,
}
_ADVICE = "or give the key a text column"


def checked(rows: Rows, target: TargetTable) -> Rows:
    """The same rows. Reading them raises RowRefused at a key that the table could take for another of the source's."""
    key = {folded(part.name): part.column for part in target.columns if part.name in target.key}
    positions = [(at, column, to) for at, column in enumerate(rows.columns) if (to := key.get(folded(column.name)))]

    def batches() -> Iterator[pa.RecordBatch]:
        count = 0
        for batch in rows.batches:
            for at, column, to in positions:
                _check(column, to, batch[at], count)
            count += len(batch)
            yield batch

    return replace(rows, batches=batches())


def _check(column: Column, to: Column, values: pa.Array, rows_before: int) -> None:
    if _are_plainly_distinct(column, to, values):
        return
    for index, (text, kind) in enumerate(each_value(column, values), rows_before):
        # A value that does not fit at all gets a better message when it is validated.
        with suppress(CoercionError):
            if text is not None and (reason := _objection(text, kind, column, to)):
                raise RowRefused.for_value(index, to.name, text, reason)


def _are_plainly_distinct(column: Column, to: Column, values: pa.Array) -> bool:
    """A quick yes for the usual keys."""
    text, strays = text_and_strays(values)
    if to.loose and not declared_kind(to.type_name):
        return True
    if strays is not None or column.type_name == "ANY" or _is_float(to):
        return False
    if column.kind is not Kind.TEXT or _keeps_spelling(column, to):
        return True
    pattern = _INTEGER if to.kind in INTEGERS else _SPELLINGS.get(_base_type(to), ("",))[0]
    return bool(pattern) and not pc.match_substring_regex(text, f"^(?:{pattern})$").false_count


def _objection(text: str, kind: Kind, column: Column, to: Column) -> str | None:
    if _mixes_text_and_numbers(kind, column) and NUMBER.fullmatch(text):
        return "would be the same key as text and as a number, and the source's column holds both. Cast it to one"
    if kind is not Kind.TEXT:
        if kind not in NUMBERS or not _is_float(to):
            return None
        usual = usual_spelling(text, kind, column, to)
        return None if _is_same_number(text, usual) else f"would be the same key as {usual}. Give the key a wider type"
    if _keeps_spelling(column, to):
        return None
    if to.kind is not Kind.TEXT:
        if text == (usual := usual_spelling(text, kind, column, to)):
            return None
        return f"would be the same key as its other spellings. Write it as {usual[:60]!r}, {_ADVICE}"
    if _base_type(to) in _ADDRESSES and _is_usual_address(text):
        return None
    if not (spelling := _SPELLINGS.get(_base_type(to))):
        return f"may be the same key as other text. Send it from a column of the type {to.type_name}, {_ADVICE}"
    if re.fullmatch(spelling[0], text):
        return None
    return f"would be the same key as its other spellings. Write it with {spelling[1]}, {_ADVICE}"


def _keeps_spelling(column: Column, to: Column) -> bool:
    """Whether different texts of the column stay different."""
    own, other = _base_type(column), _base_type(to)
    if to.loose:
        return to.kind is Kind.TEXT or to.kind in TEMPORAL or (column.loose and own == other)
    if to.kind is not Kind.TEXT:
        return not column.loose and own == other
    is_same_type = not column.loose and (own == other or (own in _PADDED and other in _PADDED))
    return bool(is_same_type or to.labels or _KEEPS_SPELLING.fullmatch(other))


def _mixes_text_and_numbers(kind: Kind, column: Column) -> bool:
    """A SQLite column without a type can hold both 1 and '1'."""
    if column.type_name == "ANY":
        return column.kind is Kind.TEXT or kind is Kind.TEXT
    return kind is not column.kind and (kind is Kind.TEXT) != (declared_kind(column.type_name) is Kind.TEXT)


def usual_spelling(text: str, kind: Kind, column: Column, to: Column) -> str:
    """The one spelling of the value that the column `to` takes."""
    usual = coerce(text, kind, to)
    if to.kind is Kind.BOOLEAN:
        return "true" if usual == "t" else "false"
    if to.kind is Kind.INSTANT and column.loose:
        return usual.replace("+00", "+00:00")
    if to.kind not in NUMBERS or not NUMBER.fullmatch(usual) or not (_is_float(to) or to.scale is None):
        return usual
    if _is_float(to) and (to.kind in FLOATS or "." in usual):
        usual = str(np.float32(usual) if to.kind is Kind.REAL else float(usual))
    plain = f"{Decimal(usual) or 0:f}"
    return plain.rstrip("0").removesuffix(".") if "." in plain else plain


def _is_usual_address(text: str) -> bool:
    try:
        return str(ip_address(text)) == text
    except ValueError:
        return False


def _is_same_number(text: str, usual: str) -> bool:
    """A database takes -0 for 0."""
    number = Decimal(text)
    return not number.is_finite() or (number == Decimal(usual) and bool(number or not number.is_signed()))


def _is_float(to: Column) -> bool:
    """SQLite holds a decimal as one."""
    return to.kind in FLOATS or (to.loose and to.kind is Kind.DECIMAL and to.scale is None)


def _base_type(column: Column) -> str:
    return column.type_name.lower().partition("(")[0].strip()
