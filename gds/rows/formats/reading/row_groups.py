"""Tells from Parquet's statistics which row groups have no row that meets a condition, as DuckDB means it."""

import json
import re
from bisect import bisect_left
from collections.abc import Callable, Mapping, Sequence
from datetime import datetime, timedelta
from decimal import Decimal
from typing import TYPE_CHECKING, Any, TypeAlias

import pyarrow as pa

if TYPE_CHECKING:
    import pyarrow.parquet as pq

# Its type, which is number, float, text, date or timestamp, and its text. Text takes the type of its column.
Constant: TypeAlias = tuple[str, str]
# ("and", conditions), ("or", conditions), or a test: ("in", "<=" or ">=", a column's name, constants).
Condition: TypeAlias = Sequence[Any]
ANY_ROW: Condition = ["and", []]

# The least and the greatest that a value may be.
_Range: TypeAlias = tuple[Any, Any]
_GroupFilter: TypeAlias = Callable[["pq.RowGroupMetaData"], bool]

_WHOLE = re.compile(r"-?[0-9]{1,40}")
_NUMBER = re.compile(r"-?[0-9]{1,40}(\.[0-9]{0,40})?([eE][-+]?[0-9]{1,2})?")
_MOMENT = re.compile(r"\d{4}-\d\d-\d\d(?P<time>[ T]([01]\d|2[0-3]):\d\d(:\d\d(\.\d{1,6})?)?)?", re.ASCII)
# Numbers may be compared as floats. This is wider than the rounding of any.
_MARGIN, _SMALLEST = Decimal("1e-6"), Decimal("1e-30")
_NANOSECONDS = {"milliseconds": 10**6, "microseconds": 10**3, "nanoseconds": 1}
# Another type that a site has exported, such as char(n), does not compare as its text does.
PLAIN_TEXT = ("", "text", "varchar", "character varying")
_EPOCH = datetime.fromisoformat("1970-01-01")


def group_filter(condition: Condition, columns: Mapping[str, tuple[int, pa.Field]]) -> _GroupFilter:
    """Whether a row group must be read. `columns` has each flat column's index in a row group, and its field."""
    if condition[0] in ("and", "or"):
        parts, combine = [group_filter(part, columns) for part in condition[1]], all if condition[0] == "and" else any
        return lambda group: combine(part(group) for part in parts)
    test, name, constants = condition
    index, field = columns.get(name, (0, pa.field("", pa.null())))
    found = [_constant_range(field, *constant) for constant in constants]
    # NaN is greater than any number, and the statistics leave it out.
    if None in found or (test == ">=" and pa.types.is_floating(field.type)):
        return lambda _: True
    lows, highs = (sorted(ends) for ends in zip(*filter(None, found), strict=True))

    def may_match(group: "pq.RowGroupMetaData") -> bool:
        if not (bounds := _column_range(field, group.column(index).statistics)):
            return True
        least, greatest = bounds
        if test != "in":
            return bool(least <= highs[0] if test == "<=" else greatest >= lows[0])
        first = bisect_left(highs, least)
        return first < len(highs) and lows[first] <= greatest

    return may_match


def _constant_range(field: pa.Field, kind: str, text: str) -> _Range | None:
    """In the terms of `_column_range`. None if DuckDB might compare the two in some other way."""
    arrow_type, metadata = field.type, field.metadata or {}
    if b"gds.column" in metadata:
        return None
    if pa.types.is_string(arrow_type) or pa.types.is_large_string(arrow_type):
        is_plain = kind == "text" and metadata.get(b"sql_type", b"").decode(errors="replace").lower() in PLAIN_TEXT
        return (text.encode(), text.encode()) if is_plain else None
    if arrow_type == pa.date32() or pa.types.is_timestamp(arrow_type):
        moment = _nanoseconds(text, has_time=kind != "date" and arrow_type != pa.date32())
        return (moment, moment) if moment is not None and kind not in ("number", "float") else None
    is_exact = pa.types.is_integer(arrow_type) or pa.types.is_decimal(arrow_type)
    spelling = {"number": _NUMBER, "float": _NUMBER, "text": _WHOLE}.get(kind)
    if not (is_exact or arrow_type in (pa.float32(), pa.float64())) or not (spelling and spelling.fullmatch(text)):
        return None
    margin = abs(number := Decimal(text)) * _MARGIN + _SMALLEST
    return number - margin, number + margin


def _nanoseconds(text: str, *, has_time: bool) -> int | None:
    if not (found := _MOMENT.fullmatch(text)) or (found["time"] and not has_time):
        return None
    try:
        return (datetime.fromisoformat(text) - _EPOCH) // timedelta(microseconds=1) * 1000
    except ValueError:
        return None


def _column_range(field: pa.Field, statistics: "pq.Statistics | None") -> _Range | None:
    """Numbers as decimals, moments as nanoseconds since 1970, and text as UTF-8."""
    if statistics is None or not statistics.has_min_max:
        return None
    least, greatest = statistics.min_raw, statistics.max_raw
    if field.type == pa.date32():
        return least * 86_400 * 10**9, greatest * 86_400 * 10**9
    if pa.types.is_timestamp(field.type):
        unit = _NANOSECONDS.get(json.loads(statistics.logical_type.to_json()).get("timeUnit"))
        return (least * unit, greatest * unit) if unit else None
    if pa.types.is_string(field.type) or pa.types.is_large_string(field.type):
        return least, greatest
    if statistics.physical_type.endswith("BYTE_ARRAY"):
        # Older versions of Spark and Arrow put such decimals in the wrong order, and readers do not notice.
        return None
    least, greatest = Decimal(statistics.min), Decimal(statistics.max)
    return None if least.is_nan() or greatest.is_nan() else (least, greatest)
