"""Values as JSON text, for JSON Lines and for nested Arrow values."""

import base64
import json
import re
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from json.encoder import encode_basestring
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from gds.rows import FLOATS, INTEGERS, NUMBERS, Column, Kind, bytes_of, each_value, text_and_strays, utf8
from gds.rows.formats import arrays
from gds.rows.formats.vectorized import SpecialCharacters, concatenate, fill_null, replace_where, scalar, strings
from gds.soap import compound

_NOT_FINITE = ("NaN", "Infinity", "-Infinity")
# With these escaped too, a line survives a SOAP reply and readers that split at any Unicode line end.
_ALSO_ESCAPED = "\x85\u2028\u2029\ufffe\uffff"
ESCAPES = {character: json.dumps(character)[1:-1] for character in ["\\", '"', *map(chr, range(32))]}
ESCAPES |= {character: json.dumps(character)[1:-1] for character in _ALSO_ESCAPED}
_ESCAPED = re.compile(f"[{re.escape(''.join(ESCAPES))}]")
_SPECIALS = SpecialCharacters(filter(str.isascii, ESCAPES))
_STRING = r'"(?:[^"\\\x00-\x1f]|\\["\\/bfnrtu])*"'
# An array or an object of JSON's tokens on one line. A column of several fragments may also have other text.
_NESTED = rf"^[\[{{](?:(?:{_STRING}|[-+.0-9eE ,:\[\]{{}}]|true|false|null)*)[\]}}]$"
# A load would take this object for binary data.
_LIKE_BINARY = r'^\{"base64": "[^"]*"\}$'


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
    present = _SPECIALS.within(data) | _also_escaped(data)
    for character in filter(present.__contains__, ESCAPES):
        text = pc.replace_substring(text, character, ESCAPES[character])
    return concatenate(['"', text, '"'])


def can_nest(column: Column) -> bool:
    """Of the JSON types, only `jsonb` has no blanks or escapes of its own, which a line could not keep."""
    return compound.element_of(column) is not None or (compound.is_json(column) and column.type_name == "jsonb")


def encode_nested(column: Column, text: pa.Array) -> pa.Array:
    """Arrays and objects as themselves. Any other value is a string of its text, so JSON's null differs from NULL."""
    if element := compound.element_of(column):
        lists = arrays.split(text, element.kind)
        elements = encode_column(element, elements) if len(elements := lists.flatten()) else elements
        encoded = arrays.joined(lists, fill_null(elements, "null"), "[]")
        others = pc.and_(encoded.is_null(), text.is_valid())
        return pc.coalesce(encoded, replace_where(text, others, partial(encode_array, kind=element.kind)))
    nests = pc.and_not(pc.match_substring_regex(text, _NESTED), pc.match_substring_regex(text, _LIKE_BINARY))
    encoded = replace_where(text, pc.invert(nests), quoted)
    for character in _also_escaped(utf8(encoded)):
        encoded = pc.replace_substring(encoded, character, ESCAPES[character])
    return encoded


def encode_array(text: str, kind: Kind) -> str:
    """The plain path, which also handles several dimensions, and other bounds."""

    def written(item: list[Any] | str | None) -> str:
        return f"[{','.join(map(written, item))}]" if isinstance(item, list) else item or "null"

    items = compound.parse_array(text, kind, ENCODERS[kind])
    return quoted(text) if items is None else written(items)


def _also_escaped(data: bytes) -> set[str]:
    return set() if data.isascii() else {character for character in _ALSO_ESCAPED if character.encode() in data}


def one_by_one(column: Column, values: pa.Array) -> pa.Array:
    """The plain path, which handles every value."""
    return strings(None if text is None else encode_value(text, kind) for text, kind in each_value(column, values))


def encode_value(text: str, kind: Kind) -> str:
    return ENCODERS[kind](text)


def quoted(text: str) -> str:
    return encode_basestring(text) if text.isascii() else f'"{_ESCAPED.sub(_escape, text)}"'


def all_quoted(texts: Sequence[str]) -> list[str]:
    return list(map(encode_basestring if all(map(str.isascii, texts)) else quoted, texts))


def _binary(text: str, note: str = "") -> str:
    return f'{{"base64":"{base64.b64encode(bytes_of(text)).decode()}"{note}}}'


def _decimal(text: str) -> str:
    return f'"{text}"' if text in _NOT_FINITE else text


def _float(text: str) -> str:
    """Without a point, readers would take a whole float for an integer, and -0 for 0."""
    return text if "." in text else f"{text}.0" if text.lstrip("-").isdigit() else _decimal(text)


def _escape(found: re.Match[str]) -> str:
    return ESCAPES[found[0]]


ENCODERS: Mapping[Kind, Callable[[str], str]] = {
    **dict.fromkeys(Kind, quoted),
    **dict.fromkeys(INTEGERS, str),
    **dict.fromkeys(FLOATS, _float),
    Kind.DECIMAL: _decimal,
    Kind.BOOLEAN: lambda text: "true" if text == "t" else "false",
    Kind.BINARY: _binary,
    Kind.UNDECODABLE: partial(_binary, note=',"type":"text"'),
}
