"""Dates and times as the JDK counts them: whole milliseconds from 1970, with zoneless values taken as UTC."""

import calendar
import re

import pyarrow as pa
import pyarrow.compute as pc

from gds.rows import Kind
from gds.rows.formats.calendar import FIRST_GREGORIAN_DAY, JULIAN_DAY_OF_1970
from gds.rows.formats.to_arrow import temporal
from gds.rows.formats.vectorized import strings

DAY = 86_400_000
_GREGORIAN_START = (1582, 10, 15)
FIRST_GREGORIAN = FIRST_GREGORIAN_DAY * DAY
_PARTS = re.compile(r"(?:(\d+)-(\d\d)-(\d\d))? ?(?:(\d\d):(\d\d):(\d\d)(?:\.(\d+))?(?:\+00)?)?( BC)?")
_ZERO, _THOUSAND = pa.scalar(0), pa.scalar(1000)


def milliseconds(text: str) -> tuple[int | None, bool]:
    """The count, rounded down, or None if there is none; and whether it says all that the text does."""
    parts = _PARTS.fullmatch(text)
    if not parts:
        return None, False
    hour, minute, second = (int(part or 0) for part in parts.group(4, 5, 6))
    fraction = parts[7] or ""
    count = ((hour * 60 + minute) * 60 + second) * 1000 + int(fraction[:3].ljust(3, "0"))
    exact = len(fraction) <= 3 and hour < 24
    if parts[1]:
        if not _is_a_day(*map(int, parts.group(1, 2, 3)), before_christ=bool(parts[8])):
            return None, False
        date = (1 - int(parts[1]) if parts[8] else int(parts[1]), int(parts[2]), int(parts[3]))
        count += _days(*date) * DAY
        exact &= date >= _GREGORIAN_START
    return count, exact


def _is_a_day(year: int, month: int, day: int, *, before_christ: bool) -> bool:
    """MariaDB can hold 0000-00-00, 2024-05-00 and even 2023-02-31."""
    like = 2000 if calendar.isleap(1 - year if before_christ else year) else 2001
    return 1 <= month <= 12 and 1 <= day <= calendar.monthrange(like, month)[1]


def _days(year: int, month: int, day: int) -> int:
    """Days from 1970. Before the Gregorian reform the JDK uses the Julian calendar, so we do too."""
    years = year + 4800 - (month < 3)
    days = day + (153 * ((month + 9) % 12) + 2) // 5 + 365 * years + years // 4 - 32083
    if (year, month, day) >= _GREGORIAN_START:
        days += 38 - years // 100 + years // 400
    return days - JULIAN_DAY_OF_1970


def all_milliseconds(text: pa.Array, kind: Kind) -> tuple[pa.Array, pa.Array | None] | None:
    """The counts as text and, if any was rounded, which. None if some value needs `milliseconds`."""
    if text.null_count == len(text):
        return strings([None] * len(text)), None
    try:
        values = temporal(text, kind)
    except pa.ArrowInvalid:
        return None
    rounded = None
    if kind is Kind.DATE:
        counts = values.cast(pa.date64()).view(pa.int64())
    else:
        microseconds = values.view(pa.int64())
        counts = pc.divide(microseconds, _THOUSAND)
        rest = pc.subtract(microseconds, pc.multiply(counts, _THOUSAND))
        if pc.any(is_rounded := pc.not_equal(rest, _ZERO)).as_py():
            rounded = pc.fill_null(is_rounded, False)
            counts = pc.subtract(counts, pc.less(rest, _ZERO).cast(pa.int64()))
    if pc.min(counts).as_py() < FIRST_GREGORIAN:
        return None
    return counts.cast(pa.string()), rounded
