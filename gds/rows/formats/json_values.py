"""Values as JSON text, for JSON Lines and for nested Arrow values."""

import base64
import json
import re

import pyarrow as pa
import pyarrow.compute as pc

from gds.rows import FLOATS, INTEGERS, NUMBERS, Column, Kind, bytes_of, each_value, text_and_strays, utf8
from gds.rows.formats.vectorized import SpecialCharacters, concatenate, scalar, strings

_NOT_FINITE = ("NaN", "Infinity", "-Infinity")
# With these escaped too, a line survives a SOAP reply and readers that split at any Unicode line end.
_ALSO_ESCAPED = "\x85\u2028\u2029\ufffe\uffff"
ESCAPES = {character: json.dumps(character)[1:-1] for character in ["\\", '"', *map(chr, range(32))]}
ESCAPES |= {character: json.dumps(character)[1:-1] for character in _ALSO_ESCAPED}
_ESCAPED = re.compile(f"[{re.escape(''.join(ESCAPES))}]")
_SPECIALS = SpecialCharacters(filter(str.isascii, ESCAPES))


def encode_column(column: Column, values: pa.Array) -> pa.Array:
    text, strays = text_and_strays(values)
    if strays is not None or column.kind is Kind.BINARY:
        return one_by_one(column, values)
    if column.kind in INTEGERS:
        return text
    if column.kind is Kind.BOOLEAN:
        return pc.if_else(pc.equal(text, scalar("t")), scalar("true"), scalar("false"))
    data = utf8(text)
    if column.kind in NUMBERS:
        if b"N" in data or b"I" in data:
            return one_by_one(column, values)
        return pc.replace_substring_regex(text, r"^(-?\d+)$", r"\1.0") if column.kind in FLOATS else text
    present = _SPECIALS.within(data)
    if not data.isascii():
        present |= {character for character in _ALSO_ESCAPED if character.encode() in data}
    for character in filter(present.__contains__, ESCAPES):
        text = pc.replace_substring(text, character, ESCAPES[character])
    return concatenate(['"', text, '"'])


def one_by_one(column: Column, values: pa.Array) -> pa.Array:
    """The plain path, which handles every value."""
    return strings(None if text is None else encode_value(text, kind) for text, kind in each_value(column, values))


def encode_value(text: str, kind: Kind) -> str:
    if kind in (Kind.BINARY, Kind.UNDECODABLE):
        note = ',"type":"text"' if kind is Kind.UNDECODABLE else ""
        return f'{{"base64":"{base64.b64encode(bytes_of(text)).decode()}"{note}}}'
    if kind is Kind.BOOLEAN:
        return "true" if text == "t" else "false"
    if kind in NUMBERS and text not in _NOT_FINITE:
        # Without a point, readers would take a whole float for an integer, and -0 for 0.
        return f"{text}.0" if kind in FLOATS and text.lstrip("-").isdigit() else text
    return f'"{_ESCAPED.sub(_escape, text)}"'


def _escape(found: re.Match[str]) -> str:
    return ESCAPES[found[0]]
