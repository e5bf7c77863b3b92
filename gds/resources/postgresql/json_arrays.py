"""Writes JSON arrays as PostgreSQL's, since JSON files and data frames bring their lists in that form."""

import base64
import json
import re
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc

from gds.rows import Rows
from gds.rows.formats.vectorized import replace_where

# It finds where a value ends, and keeps no number.
_DECODER = json.JSONDecoder(parse_int=len, parse_float=len)
# What means the same in both forms but for its brackets. An empty array inside another would be lost.
_PLAIN = re.compile(r"(?:[-+.0-9eE, \t\r\n\]]++|\[(?![ \t\r\n]*+\])|null|true|false|NaN|Infinity)++")
_BRACES = str.maketrans("[]", "{}")


def as_literals(rows: Rows) -> Rows:
    """`rows` have the table's columns."""
    if not (arrays := {index for index, column in enumerate(rows.columns) if column.type_name.endswith("[]")}):
        return rows

    def converted(index: int, text: pa.Array) -> pa.Array:
        if index not in arrays:
            return text
        is_json = pc.and_(pc.starts_with(text, "["), pc.ends_with(text, "]"))
        return replace_where(text, is_json, partial(_literal, is_binary=rows.columns[index].type_name == "bytea[]"))

    batches = (
        pa.RecordBatch.from_arrays([converted(*each) for each in enumerate(batch.columns)], schema=batch.schema)
        for batch in rows.batches
    )
    return replace(rows, batches=batches)


def _literal(text: str, is_binary: bool) -> str:
    """What is not a JSON array stays as it is, for the server to refuse."""
    literal = bytearray()
    try:
        for part in _parts(text, is_binary) if text != "[]" else ["{}"]:
            literal += part.encode()
    except (ValueError, KeyError, TypeError, RecursionError):
        return text
    return literal.decode()


def _parts(text: str, is_binary: bool) -> Iterator[str]:
    at = 0
    while at < len(text):
        if plain := _PLAIN.match(text, at):
            yield plain[0].translate(_BRACES)
            at = plain.end()
            continue
        value, end = _DECODER.raw_decode(text, at)
        if isinstance(value, dict):
            value = "\\x" + base64.b64decode(value["base64"], validate=True).hex() if is_binary else text[at:end]
        if not isinstance(value, str):
            raise ValueError
        yield '"' + value.replace("\\", "\\\\").replace('"', '\\"') + '"'
        at = end
