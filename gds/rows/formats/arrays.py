"""Splits the text of arrays into Arrow lists, and joins such lists into text, a column at a time.

`gds.soap.compound.parse_array` is the plain counterpart, which also reads arrays of several dimensions.
"""

import pyarrow as pa
import pyarrow.compute as pc

from gds.rows import INTEGERS, Kind, utf8
from gds.rows.formats.vectorized import NULL, concatenate, fill_null, replace_where, scalar
from gds.soap.compound import DUCKDB, POSTGRESQL, UNQUOTED, ArraySyntax, respelled

# No UTF-8 has this byte.
_CUT = b"\xff"
_NEEDS_QUOTES = r'(?i)^(null)?$|[{},"\\ \t\n\r\v\f]'


def split(text: pa.Array, kind: Kind) -> pa.Array:
    """Lists of the text of each element. An array that has several dimensions or does not start at 1 gives NULL."""
    lists = _split(text, kind, POSTGRESQL)
    return pc.coalesce(lists, _split(text, kind, DUCKDB)) if lists.null_count > text.null_count else lists


def with_elements(lists: pa.Array, elements: pa.Array) -> pa.Array:
    """Lists of the same lengths, with other elements."""
    return _grouped(elements, pc.list_value_length(lists))


def joined(lists: pa.Array, elements: pa.Array, brackets: str) -> pa.Array:
    """`elements` has the text for each element of the lists."""
    return concatenate([brackets[0], pc.binary_join(with_elements(lists, elements), scalar(",")), brackets[1]])


def literals(lists: pa.Array, elements: pa.Array) -> pa.Array:
    """As `joined`, in the text that PostgreSQL writes for an array."""
    if (needs_quotes := pc.match_substring_regex(elements, _NEEDS_QUOTES)).true_count:
        escaped = pc.replace_substring(pc.replace_substring(elements, "\\", "\\\\"), '"', '\\"')
        elements = pc.if_else(needs_quotes, concatenate(['"', escaped, '"']), elements)
    return joined(lists, fill_null(elements, "NULL"), "{}")


def _split(text: pa.Array, kind: Kind, syntax: ArraySyntax) -> pa.Array:
    text = pc.if_else(pc.match_substring_regex(text, syntax.one_dimension(kind)), text, NULL)
    data = utf8(text) if len(text) else b""
    whole, separator, has_quotes = text.view(pa.binary()), syntax.separator.encode(), syntax.quote.encode() in data
    if has_quotes:
        # The closing bracket becomes a last cut, which goes in its place.
        each = rf"({syntax.element(kind)})(?:{syntax.separator}|\{syntax.closing}$)"
        whole, separator = pc.replace_substring_regex(whole, each, rb"\1" + _CUT), _CUT
    inside = pc.binary_slice(whole, 1, -1)
    parts = pc.split_pattern(inside, separator)
    elements, lengths = parts.flatten().view(pa.string()), pc.list_value_length(parts)
    # An empty array has been split into one empty part.
    if (is_empty := pc.equal(pc.binary_length(inside), 0)).true_count:
        elements = elements.filter(pc.not_equal(elements, scalar("")))
        lengths = pc.subtract(lengths, is_empty.cast(pa.int32()))
    if b"NULL" in data:
        elements = pc.if_else(pc.equal(elements, scalar("NULL")), NULL, elements)
    if has_quotes:
        unquoted = pc.utf8_slice_codeunits(elements, 1, -1)
        unquoted = pc.replace_substring_regex(unquoted, r"(?s)\\(.)", r"\1") if b"\\" in data else unquoted
        elements = pc.if_else(pc.starts_with(elements, syntax.quote), unquoted, elements)
    elif syntax is DUCKDB and kind in UNQUOTED and kind not in INTEGERS:
        elements = replace_where(elements, pc.match_substring_regex(elements, r"^-?[.a-z]"), respelled)
    return _grouped(elements, lengths)


def _grouped(elements: pa.Array, lengths: pa.Array) -> pa.Array:
    ends = pc.cumulative_sum(lengths.fill_null(0)).cast(pa.int32())
    return pa.ListArray.from_arrays(
        pa.concat_arrays([pa.array([0], pa.int32()), ends]), elements, mask=lengths.is_null()
    )
