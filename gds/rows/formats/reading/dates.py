"""Dates and times as people write them."""

import re
from datetime import date, datetime, timedelta
from zoneinfo import ZoneInfo

from gds.rows import Kind

ORDERS = ("dmy", "mdy")
_MONTH_NAMES = "january february march april may june july august september october november december"
_MONTHS = {
    spelling: number
    for number, name in enumerate(_MONTH_NAMES.split(), 1)
    for spelling in (name, name[:3], name[:4] if number == 9 else name)
}
_DAYS = (
    r"(?P<year>\d{4})(?P<gap>[-/.]?)(?P<month>\d\d)(?P=gap)(?P<day>\d\d)",
    r"(?P<year>\d{4})(?P<gap>[-/.])(?P<month>\d\d?)(?P=gap)(?P<day>\d\d?)",
    r"(?P<first>\d\d?)(?P<gap>[-/.]) ?(?P<second>\d\d?)(?P=gap) ?(?P<year>\d{4})",
    r"(?P<day>\d\d?)(?:st|nd|rd|th|\.)?[- /]?(?P<name>[a-z]{3,9})\.?,?[- /]?(?P<year>\d{4})",
    r"(?P<name>[a-z]{3,9})\.? (?P<day>\d\d?)(?:st|nd|rd|th)?,? (?P<year>\d{4})",
)
_DATES = [re.compile(rf"{day}(?:(?:t|,? +)(?P<time>.+))?", re.ASCII) for day in _DAYS]
_TIME = re.compile(
    r"(?P<hour>\d\d?):(?P<minute>[0-5]\d)(?::(?P<second>[0-5]\d)(?:[.,](?P<fraction>\d+))?)?"
    r"(?:[ \u202f]?(?P<half>[ap])\.?m\.?)?"
    r" ?(?P<zone>z|utc|gmt|(?P<sign>[-+])(?P<hours>[01]\d)(?::?(?P<minutes>[0-5]\d)(?::(?P<seconds>[0-5]\d))?)?)?",
    re.ASCII,
)


class ClocksChanged(Exception):
    """A local time that its zone skipped or repeated."""


def temporal(text: str, kind: Kind, order: str, zone: ZoneInfo | None) -> str | None:
    """The same date or time in our spelling, if it is one in that order of day and month. Nothing is cut off."""
    text = text.strip().lower()
    if kind is Kind.TIME:
        clock = _TIME.fullmatch(text)
        found = None if not clock or clock["zone"] else _since_midnight(clock)
        return None if not clock or found is None else f"{found!s:0>8}"[:8] + _fraction(clock)
    if text in ("infinity", "-infinity"):
        return text
    parts = next(filter(None, (pattern.fullmatch(text) for pattern in _DATES)), None)
    if not parts or not (day := _day(parts.groupdict(), order)):
        return None
    clock = _TIME.fullmatch(parts["time"] or "0:00")
    if not clock or (elapsed := _since_midnight(clock)) is None:
        return None
    if kind is Kind.DATE and not (elapsed or _fraction(clock) or clock["zone"]):
        return day.isoformat()
    moment = datetime.combine(day, datetime.min.time()) + elapsed
    # A value that has more than its column can hold keeps it, and so is refused.
    if kind is not Kind.INSTANT and not clock["zone"]:
        return f"{moment}{_fraction(clock)}"
    try:
        return f"{moment - _offset(clock, moment, zone)}{_fraction(clock)}+00"
    except OverflowError:
        return None


def _day(parts: dict[str, str], order: str) -> date | None:
    if "first" in parts:
        day, month = (int(parts[name]) for name in (("first", "second") if order == "dmy" else ("second", "first")))
    else:
        day, month = int(parts["day"]), _MONTHS.get(parts["name"], 0) if "name" in parts else int(parts["month"])
    try:
        return date(int(parts["year"]), month, day)
    except ValueError:
        return None


def _since_midnight(clock: re.Match[str]) -> timedelta | None:
    hour = int(clock["hour"])
    if hour not in (range(1, 13) if clock["half"] else range(24)):
        return None
    if clock["half"]:
        hour = hour % 12 + 12 * (clock["half"] == "p")
    return timedelta(hours=hour, minutes=int(clock["minute"]), seconds=int(clock["second"] or 0))


def _fraction(clock: re.Match[str]) -> str:
    return f".{clock['fraction'] or ''}".rstrip("0").rstrip(".")


def _offset(clock: re.Match[str], moment: datetime, zone: ZoneInfo | None) -> timedelta:
    if clock["zone"]:
        hours, minutes, seconds = (int(part or 0) for part in clock.group("hours", "minutes", "seconds"))
        return timedelta(hours=hours, minutes=minutes, seconds=seconds) * (-1 if clock["sign"] == "-" else 1)
    offset = (zone and zone.utcoffset(moment)) or timedelta()
    if zone and offset != zone.utcoffset(moment.replace(fold=1)):
        raise ClocksChanged
    return offset
