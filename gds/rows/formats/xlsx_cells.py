"""A value as a spreadsheet's cell. What a cell of its own type would change goes as text."""

import re
import sys
from datetime import datetime, timedelta
from decimal import Decimal

from gds import markup
from gds.rows import FLOATS, NUMBERS, Column, Kind

MOST_CHARACTERS = 32_767
# Marks a workbook in which NULL is no cell and empty text is a cell. A program that saves it again writes its own name.
PROPERTIES_PART, APPLICATION = "docProps/app.xml", "<Application>grid-data-service</Application>"

_MOST_DIGITS, _MOST_PLACES, _TOO_LARGE = 15, 30, 1e308
# A cell names its style by its place here. `@` keeps text as text when the cell is edited.
_FORMATS = ["General", "@", "yyyy-mm-dd", "hh:mm:ss", "hh:mm:ss.000", "yyyy-mm-dd hh:mm:ss", "yyyy-mm-dd hh:mm:ss.000"]
_FORMATS += [f"{0:.{places}f}" for places in range(_MOST_PLACES + 1)]
_TEXT, _DATE, _TIME, _TIMESTAMP, _WHOLE = map(_FORMATS.index, ["@", "yyyy-mm-dd", "hh:mm:ss", _FORMATS[5], "0"])
# The ids below this are built in.
_FIRST_ID = 164
STYLES = (
    f'<numFmts count="{len(_FORMATS)}">'
    + "".join(f'<numFmt numFmtId="{number}" formatCode="{code}"/>' for number, code in enumerate(_FORMATS, _FIRST_ID))
    + '</numFmts><fonts count="1"><font><sz val="11"/><name val="Calibri"/></font></fonts>'
    '<fills count="2"><fill><patternFill patternType="none"/></fill><fill><patternFill patternType="gray125"/></fill>'
    '</fills><borders count="1"><border/></borders><cellStyleXfs count="1"><xf numFmtId="0"/></cellStyleXfs>'
    f'<cellXfs count="{len(_FORMATS)}"><xf numFmtId="0" xfId="0"/>'
    + "".join(
        f'<xf numFmtId="{_FIRST_ID + style}" xfId="0" applyNumberFormat="1"/>' for style in range(1, len(_FORMATS))
    )
    + '</cellXfs><cellStyles count="1"><cellStyle name="Normal" xfId="0" builtinId="0"/></cellStyles>'
)

_DAY_ZERO = datetime.fromisoformat("1899-12-30")
# Excel counts a 29 February 1900, so programs disagree about the days before this one.
_FIRST_DAY = datetime.fromisoformat("1900-03-01")
_CLOCK = r"([01]\d|2[0-3]):\d\d:\d\d(\.\d{1,3}0*)?"
# Spreadsheets keep milliseconds, and no zone.
_DATETIMES = {
    Kind.DATE: (re.compile(r"\d{4}-\d\d-\d\d"), _DATE),
    Kind.TIME: (re.compile(_CLOCK), _TIME),
    Kind.TIMESTAMP: (re.compile(rf"\d{{4}}-\d\d-\d\d {_CLOCK}"), _TIMESTAMP),
}

_UNWRITABLE = "\0-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff"
# `_x0041_` is the format's spelling of `A`, so an underscore that would start such a spelling needs one of its own.
_ESCAPED = re.compile(f"[&<>\r{_UNWRITABLE}]|_(?=x[0-9A-Fa-f]{{4}}[_{_UNWRITABLE}])")


def length(text: str) -> int:
    """As Excel counts it, in UTF-16."""
    return len(text.encode("utf-16-le")) // 2


def cell(reference: str, text: str, kind: Kind, column: Column) -> str:
    if kind is Kind.BOOLEAN:
        return f'<c r="{reference}" t="b"><v>{int(text == "t")}</v></c>'
    if held := _number(text, kind, column) if kind in NUMBERS else _datetime(text, kind):
        return f'<c r="{reference}" s="{held[1]}"><v>{held[0]}</v></c>'
    escaped = _ESCAPED.sub(_escape, text)
    return f'<c r="{reference}" s="{_TEXT}" t="inlineStr"><is><t xml:space="preserve">{escaped}</t></is></c>'


def _number(text: str, kind: Kind, column: Column) -> tuple[str, int] | None:
    """Its value and style."""
    size = abs(float(text))
    is_in_range = sys.float_info.min <= size < _TOO_LARGE or not text.strip("0.")
    if kind in FLOATS:
        return (text, 0) if is_in_range else None
    if not is_in_range or size >= 10**_MOST_DIGITS:
        return None
    if kind is not Kind.DECIMAL:
        return text, _WHOLE
    if len(bytes(Decimal(text).as_tuple().digits).rstrip(b"\0")) > _MOST_DIGITS:
        return None
    places = max(len(text.partition(".")[2]), column.scale or 0)
    return text, _WHOLE + places if places <= _MOST_PLACES and "e" not in text.lower() else 0


def _datetime(text: str, kind: Kind) -> tuple[str, int] | None:
    """Its count of days, and its style."""
    if kind not in _DATETIMES or not _DATETIMES[kind][0].fullmatch(text):
        return None
    try:
        moment = datetime.fromisoformat(f"{_DAY_ZERO.date()} {text}" if kind is Kind.TIME else text)
    except ValueError:
        return None
    if kind is not Kind.TIME and moment < _FIRST_DAY:
        return None
    return repr((moment - _DAY_ZERO) / timedelta(days=1)), _DATETIMES[kind][1] + bool(moment.microsecond)


def _escape(found: re.Match[str]) -> str:
    return markup.ESCAPES.get(found[0]) or f"_x{ord(found[0]):04X}_"
