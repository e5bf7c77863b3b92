"""Spells counts of days and of fractions of a second as dates and times, for any year."""

from datetime import date

_DAYS_IN_400_YEARS = 146_097
_ORDINAL_OF_1970 = 719_163
FIRST_GREGORIAN_DAY = -141_427
JULIAN_DAY_OF_1970 = 2_440_588


def date_text(days: int, time: str = "", *, julian: bool = False) -> str:
    """The date that many days from 1970, followed by `time`. With `julian`, old dates are as the JDK counts them."""
    if julian and days < FIRST_GREGORIAN_DAY:
        years, rest = divmod(4 * (days + JULIAN_DAY_OF_1970 + 32082) + 3, 1461)
        months, rest = divmod(5 * (rest // 4) + 2, 153)
        year, month, day = years - 4800 + months // 10, (months + 2) % 12 + 1, rest // 5 + 1
    else:
        cycles, rest = divmod(days + _ORDINAL_OF_1970 - 1, _DAYS_IN_400_YEARS)
        found = date.fromordinal(rest + 1)
        year, month, day = found.year + 400 * cycles, found.month, found.day
    return f"{year if year > 0 else 1 - year:04}-{month:02}-{day:02}{time}{'' if year > 0 else ' BC'}"


def time_text(count: int, digits: int) -> str:
    """A time or a duration, counted in units with that many digits after the second."""
    seconds, fraction = divmod(abs(count), 10**digits)
    text = f"{'-' * (count < 0)}{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}"
    return f"{text}.{fraction:0{digits}}".rstrip("0") if fraction else text


def timestamp_text(count: int, digits: int, zone: str = "", *, julian: bool = False) -> str:
    days, rest = divmod(count, 86_400 * 10**digits)
    return date_text(days, f" {time_text(rest, digits)}{zone}", julian=julian)
