"""A rowset's columns, and the text of its values."""

import base64
import re
from collections.abc import Mapping
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

from gds.errors import BadInput
from gds.rows import NUMBERS, Column, Kind
from gds.rows.formats import calendar
from gds.rows.formats.epoch import DAY
from gds.rows.formats.reading import numbers
from gds.rows.formats.reading.batches import Cell
from gds.rows.formats.reading.options import option_hint
from gds.rows.formats.reading.patterns import PATTERNS

_KINDS = {
    **dict.fromkeys([-7, 16], Kind.BOOLEAN),
    **dict.fromkeys([-6, 5], Kind.SMALLINT),
    4: Kind.INTEGER,
    -5: Kind.BIGINT,
    7: Kind.REAL,
    **dict.fromkeys([6, 8], Kind.DOUBLE),
    **dict.fromkeys([2, 3], Kind.DECIMAL),
    **dict.fromkeys([-2, -3, -4, 2004], Kind.BINARY),
    91: Kind.DATE,
    92: Kind.TIME,
    93: Kind.TIMESTAMP,
    2014: Kind.INSTANT,
}
# Kinds that share a code with another, and so are told by the database's name for the type.
_NAMED_KINDS = {
    (8, "float4"): Kind.REAL,
    (93, "timestamptz"): Kind.INSTANT,
    (93, "timestamp with time zone"): Kind.INSTANT,
}
_TEXT_CODES = (1, 12, -1)
_STORAGE_CLASSES = {"integer": Kind.BIGINT, "real": Kind.DOUBLE, "blob": Kind.BINARY, "text": Kind.TEXT}
# The JDK has no infinite dates, so PostgreSQL's driver gives it counts near the largest.
_ENDLESS = 9_223_372_036_000_000_000
_YEARS_1_TO_9999 = range(-62_135_500_000_000, 253_402_200_000_000)


class ColumnValues:
    """The reader of the values of one column of a rowset."""

    def __init__(self, facts: Mapping[str, str], zone: ZoneInfo | None) -> None:
        """`facts` are the children of its column-definition."""
        name = facts.get("column-label") or facts.get("column-name", "")
        try:
            self._code = int(facts["column-type"])
            precision, scale = (int(facts.get(tag, "").strip() or 0) for tag in ("column-precision", "column-scale"))
        except (KeyError, ValueError):
            raise BadInput(f"The rowset's column '{name}' needs numbers as its type, precision and scale.") from None
        type_name = facts.get("column-type-name", "")
        kind = _NAMED_KINDS.get((self._code, type_name.lower())) or _KINDS.get(self._code, Kind.TEXT)
        # Drivers give sizes such as 131089 and 2147483647 for types that have none.
        is_sized = 0 < precision <= {Kind.DECIMAL: 1000, Kind.TEXT: 10 << 20}.get(kind, 0)
        scaled = scale if is_sized and kind is Kind.DECIMAL else None
        # Any value may turn out to have a type of its own.
        self.column = Column(name, kind, type_name, precision if is_sized else None, scaled, loose=True)
        self.may_be_empty = self._code in _TEXT_CODES
        self.zone = zone if kind is not Kind.INSTANT else None

    def read(self, content: str | None, attributes: Mapping[str, str], says_empty: bool) -> Cell:
        """`content` is None for <null/>. Raises ValueError with what is wrong."""
        kind: Kind | None = self.column.kind
        if "type" in attributes and not (kind := _STORAGE_CLASSES.get(attributes["type"])):
            raise ValueError(f"the type {attributes['type'][:60]!r} is unknown.")
        assert kind
        if "base64" in attributes:
            text, kind = _of_bytes(attributes["base64"], kind)
        elif "exact" in attributes:
            text = attributes["exact"]
            if kind is not Kind.TEXT and not re.fullmatch(PATTERNS[kind], text, re.ASCII):
                raise ValueError(f"exact={text[:60]!r} is not the text of a {kind} value.")
        elif content is None:
            return None, None
        elif attributes.get("encoding") == "base64":
            text, kind = _of_bytes(content, kind)
        elif kind is Kind.BINARY or not (content or says_empty or self.may_be_empty):
            raise ValueError(
                f"the value is missing: the JDK leaves out those of type {self.column.type_name or self._code}. "
                "Select the column as text."
            )
        else:
            text = content if kind is Kind.TEXT else self._to_text(content, kind)
        return text, None if kind is self.column.kind else kind

    def _to_text(self, content: str, kind: Kind) -> str:
        text: str | None
        if kind is Kind.BOOLEAN:
            text = numbers.boolean(content)
        elif kind in NUMBERS:
            text = None if "," in content else numbers.number(content, kind, ".")
            text = text if text and re.fullmatch(PATTERNS[kind], text) else None
        else:
            is_count = content.isascii() and content.strip().removeprefix("-").isdigit() and len(content) < 40
            text = self._temporal(int(content), kind) if is_count else None
        if text is None:
            raise ValueError(f"{content[:60]!r} is not how a rowset writes a {kind} value.")
        return text

    def _temporal(self, count: int, kind: Kind) -> str:
        if abs(count) > _ENDLESS:
            return "infinity" if count > 0 else "-infinity"
        if self.zone and count in _YEARS_1_TO_9999:
            moment = (datetime.fromtimestamp(0, UTC) + timedelta(milliseconds=count)).astimezone(self.zone)
            count += (moment.utcoffset() or timedelta()) // timedelta(milliseconds=1)
        if (kind is Kind.DATE and count % DAY) or (kind is Kind.TIME and not 0 <= count < DAY):
            raise ValueError(
                f"the {kind} was written in a time zone other than {self.zone or 'UTC'}. "
                f"Name its writer's zone, as in {option_hint('timeZone', 'Europe/Paris')}."
            )
        if kind is Kind.DATE:
            return calendar.date_text(count // DAY, julian=True)
        if kind is Kind.TIME:
            return calendar.time_text(count, 3)
        return calendar.timestamp_text(count, 3, "+00" if kind is Kind.INSTANT else "", julian=True)


def _of_bytes(encoded: str, kind: Kind) -> tuple[str, Kind]:
    try:
        data = base64.b64decode("".join(encoded.split()), validate=True)
    except ValueError:
        raise ValueError("the value is not base64.") from None
    if kind is not Kind.BINARY:
        try:
            return data.decode(), Kind.TEXT
        except UnicodeDecodeError:
            kind = Kind.UNDECODABLE
    return "\\x" + data.hex(), kind
