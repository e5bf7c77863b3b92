"""Converts values to and from XML Schema's simple types. A value that would change raises ValueError, with why."""

import base64
import math
import re
import struct
from datetime import UTC, date, datetime, time
from decimal import Decimal

from gds import markup
from gds.rows import INTEGERS, Kind, bytes_of

# A result of the kind DECIMAL fits a type of this precision and scale.
PRECISION, SCALE = 38, 18
_RANGES: dict[str, tuple[float, float]] = {
    **{name: (-(2**n), 2**n - 1) for name, n in (("byte", 7), ("short", 15), ("int", 31), ("long", 63))},
    **{f"unsigned{name}": (0, 2**n - 1) for name, n in (("Byte", 8), ("Short", 16), ("Int", 32), ("Long", 64))},
    "integer": (-math.inf, math.inf),
    "positiveInteger": (1, math.inf),
    "nonNegativeInteger": (0, math.inf),
    "negativeInteger": (-math.inf, -1),
    "nonPositiveInteger": (-math.inf, 0),
}
KINDS = {
    **dict.fromkeys(("string", "normalizedString", "token", "anyURI"), Kind.TEXT),
    **dict.fromkeys(_RANGES, Kind.BIGINT),
    # Services give a float more digits than it holds, and a double keeps them.
    **dict.fromkeys(("float", "double"), Kind.DOUBLE),
    **dict.fromkeys(("base64Binary", "hexBinary"), Kind.BINARY),
    "decimal": Kind.DECIMAL,
    "boolean": Kind.BOOLEAN,
    "date": Kind.DATE,
    "time": Kind.TIME,
    "dateTime": Kind.INSTANT,
}
# The blanks that a service drops or replaces as it reads a value of the type.
_LOST_BLANKS = {"normalizedString": "[\t\r\n]", **dict.fromkeys(("token", "anyURI"), "[\t\r\n]|^ | $|  ")}
_BLANKS = " \t\r\n"
_BOOLEANS = {"t": True, "true": True, "1": True, "f": False, "false": False, "0": False}
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d{1,3})?", re.ASCII)
_NOT_FINITE = re.compile(r"[-+]?(inf|infinity|nan)", re.IGNORECASE)
_DAY, _CLOCK = r"(?P<day>\d{4}-\d\d-\d\d)", r"(?P<clock>\d\d:\d\d:\d\d)(?P<fraction>\.\d+)?"
_ZONE = r"(?P<zone>Z|[-+]\d\d(:\d\d)?)?"
_DATETIME_PATTERNS = {Kind.DATE: _DAY + _ZONE, Kind.TIME: _CLOCK + _ZONE, Kind.INSTANT: f"{_DAY}([T ]{_CLOCK}{_ZONE})?"}


def to_xml(name: str, text: str) -> str:
    """`name` is the type's."""
    kind = KINDS[name]
    if kind is Kind.TEXT:
        if found := markup.FORBIDDEN.search(text):
            raise ValueError(f"XML cannot carry the character {found[0]!a}")
        if name in _LOST_BLANKS and re.search(_LOST_BLANKS[name], text):
            raise ValueError("the service would change its blanks")
        return text
    if kind is Kind.BOOLEAN:
        return "true" if _boolean(text) else "false"
    if kind is Kind.BINARY:
        return base64.b64encode(bytes_of(text)).decode() if name == "base64Binary" else bytes_of(text).hex().upper()
    if kind is Kind.DOUBLE:
        return _float_to_xml(name, text)
    if kind is Kind.DECIMAL:
        return f"{_number(text):f}"
    if kind in INTEGERS:
        return _integer(text, name)
    day, clock, fraction, zone = _datetime_parts(kind, text)
    moment = f"{day}T{clock or '00:00:00'}" if kind is Kind.INSTANT else day + clock
    return moment + fraction + zone


def from_xml(name: str, text: str) -> str:
    """As `gds.rows` spells the type's kind."""
    kind = KINDS[name]
    if kind is Kind.TEXT:
        return text
    text = text.strip(_BLANKS)
    if kind is Kind.BOOLEAN:
        return "t" if _boolean(text) else "f"
    if name == "base64Binary":
        return "\\x" + base64.b64decode(re.sub(f"[{_BLANKS}]", "", text), validate=True).hex()
    if name == "hexBinary":
        return "\\x" + bytes.fromhex(text).hex()
    if kind is Kind.DOUBLE:
        return repr(_float(text)).removesuffix(".0").replace("inf", "Infinity").replace("nan", "NaN")
    if kind is Kind.DECIMAL:
        whole, _, fraction = (plain := f"{_number(text):f}").partition(".")
        if len(whole.lstrip("-")) > PRECISION - SCALE or len(fraction.rstrip("0")) > SCALE:
            raise ValueError(f"it does not fit DECIMAL({PRECISION},{SCALE})")
        return plain
    if kind in INTEGERS:
        return _integer(text, "long")
    return _datetime_from_xml(kind, text)


def _boolean(text: str) -> bool:
    if text not in _BOOLEANS:
        raise ValueError("it is neither true nor false")
    return _BOOLEANS[text]


def _number(text: str) -> Decimal:
    if not _NUMBER.fullmatch(text):
        raise ValueError("it is not a number")
    return Decimal(text)


def _integer(text: str, name: str) -> str:
    number, (least, most) = _number(text), _RANGES[name]
    if number != (whole := number.to_integral_value()):
        raise ValueError("it is not a whole number")
    if not least <= whole <= most:
        raise ValueError(f"it is not between {least} and {most}")
    return f"{whole:f}" if whole else "0"


def _float(text: str) -> float:
    if _NOT_FINITE.fullmatch(text):
        return float(text)
    value = float(number := _number(text))
    if math.isinf(value) or (number and not value):
        raise ValueError("it is out of a double's range")
    return value


def _float_to_xml(name: str, text: str) -> str:
    if not math.isfinite(value := _float(text)):
        return repr(value).upper().replace("NAN", "NaN")
    try:
        held = struct.unpack("<f", struct.pack("<f", value))[0] if name == "float" else value
    except OverflowError:
        raise ValueError("it is out of a float's range") from None
    digits = len("".join(map(str, Decimal(text).as_tuple().digits)).rstrip("0"))
    if Decimal(text) not in (Decimal(repr(held)), Decimal(f"{held:.{max(digits - 1, 0)}e}")):
        raise ValueError("it would be rounded")
    return repr(value)


def _datetime_parts(kind: Kind, text: str) -> tuple[str, str, str, str]:
    """Its day, clock, fraction of a second and zone, any of which may be empty."""
    if not (found := re.fullmatch(_DATETIME_PATTERNS[kind], text, re.ASCII)):
        raise ValueError("it is not in ISO form" + ("" if kind is Kind.TIME else ", in the years 1 to 9999"))
    day, clock, fraction, zone = (found.groupdict().get(group) or "" for group in ("day", "clock", "fraction", "zone"))
    datetime.combine(date.fromisoformat(day) if day else date.min, time.fromisoformat((clock or "00:00") + zone))
    return day, clock, fraction.rstrip("0").rstrip("."), f"{zone}:00" if len(zone) == len("+00") else zone


def _datetime_from_xml(kind: Kind, text: str) -> str:
    day, clock, fraction, zone = _datetime_parts(kind, text)
    if len(fraction) > len(".123456"):
        raise ValueError("it is finer than a microsecond")
    if kind is not Kind.INSTANT:
        if zone:
            raise ValueError(f"a {kind} of SQL has no time zone")
        return day + clock + fraction
    if not zone:
        raise ValueError("it has no time zone, so it names no instant")
    try:
        instant = datetime.fromisoformat(f"{day}T{clock}{zone}").astimezone(UTC)
    except OverflowError:
        raise ValueError("it is not in the years 1 to 9999") from None
    return f"{instant.replace(tzinfo=None).isoformat(' ')}{fraction}+00"
