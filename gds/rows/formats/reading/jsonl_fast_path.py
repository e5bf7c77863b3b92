"""The fast path for JSON Lines that all have the same keys in the same order, and nothing nested.

Lines are cut where a key seems to start. A wrong cut leaves a part that is no value, so it cannot pass unseen.
"""

import json
from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from gds.rows import Kind, loose
from gds.rows.batches import ColumnGroups
from gds.rows.formats.reading.batches import Block
from gds.rows.formats.reading.jsonl_values import number_cell
from gds.rows.formats.reading.patterns import all_match, mismatches
from gds.rows.formats.vectorized import NULL, replace_where, scalar, strings

_VALUE = r'null|true|false|-?(0|[1-9]\d*)(\.\d+)?([eE][-+]?\d+)?|"([^"\\\x00-\x1f]|\\.)*"'
# Numbers that keep their text: a bigint, or with a point a decimal.
_PLAIN_NUMBER = r"0|-?[1-9]\d{0,17}|(0|-?[1-9]\d*)\.\d+|-0\.0*[1-9]\d*"


def read(lines: Sequence[bytes], keys: Sequence[str], null_text: str | None) -> Block | None:
    """A column for each key, or None if the parser must judge."""
    names = [json.dumps(key, ensure_ascii=False) for key in keys]
    gap = " " if lines[0].startswith(f"{{{names[0]}: ".encode()) else ""
    rows = pc.ascii_rtrim(pa.array(lines, pa.binary()).cast(pa.string()), "\r\n")
    if pc.ends_with(rows, "}").false_count:
        return None
    members = pc.split_pattern(pc.binary_replace_slice(rows, -1, 2**31, ""), f',{gap}"')
    if members.value_lengths().unique().to_pylist() != [len(keys)]:
        return None
    columns, firsts = [], members.offsets[:-1]
    for index, name in enumerate(names):
        opening = f"{name[1:] if index else '{' + name}:{gap}"
        column = pc.array_take(members.values[index:], firsts)
        if pc.starts_with(column, opening).false_count:
            return None
        columns.append(pc.binary_replace_slice(column, 0, len(opening.encode()), ""))
    # Any value may be of any type, but a group of one type takes the least work.
    column_groups = ColumnGroups(column[0].as_py().startswith('"') for column in columns)
    try:
        return column_groups.map(lambda _, values: _cells(values, null_text), columns)
    except ValueError:
        return None


def _cells(values: pa.Array, null_text: str | None) -> pa.Array:
    if not all_match(values, _VALUE):
        raise ValueError
    text = kinds = pa.nulls(len(values), pa.string())
    if (is_string := pc.starts_with(values, '"')).true_count:
        text = _unquoted(pc.if_else(is_string, values, NULL))
        if null_text is not None:
            text = pc.if_else(pc.equal(text, scalar(null_text)), NULL, text)
    is_word = pc.ascii_is_alpha(values)
    if (is_boolean := pc.and_(is_word, pc.not_equal(values, scalar("null")))).true_count:
        text = pc.if_else(is_boolean, pc.utf8_slice_codeunits(values, 0, 1), text)
        kinds = pc.if_else(is_boolean, scalar(Kind.BOOLEAN), kinds)
    if (is_number := pc.invert(pc.or_(is_string, is_word))).true_count:
        numbers, their_kinds = _numbers(pc.if_else(is_number, values, NULL))
        text, kinds = pc.coalesce(numbers, text), pc.coalesce(their_kinds, kinds)
    return loose(text, kinds)


def _unquoted(quoted: pa.Array) -> pa.Array:
    text = pc.binary_slice(quoted.view(pa.binary()), 1, -1).view(pa.string())
    return replace_where(text, pc.match_substring_regex(text, r"\\"), lambda escaped: json.loads(f'"{escaped}"'))


def _numbers(text: pa.Array) -> tuple[pa.Array, pa.Array]:
    kinds = pc.if_else(pc.ascii_is_decimal(pc.ascii_ltrim(text, "-")), scalar(Kind.BIGINT), scalar(Kind.DECIMAL))
    if not (is_odd := mismatches(text, _PLAIN_NUMBER).fill_null(False)).true_count:
        return text, kinds
    odd_text, odd_kinds = map(strings, zip(*map(number_cell, text.filter(is_odd).to_pylist()), strict=True))
    return pc.replace_with_mask(text, is_odd, odd_text), pc.replace_with_mask(kinds, is_odd, odd_kinds)
