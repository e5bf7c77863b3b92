"""What the text of each kind looks like, from any database, and a quick way to match a column against a pattern.

A column of numbers or dates has many values but few *shapes*, which are the values with their digits masked. A pattern
that matches every shape matches every value, so it need not be tried on each.
"""

import re
from functools import lru_cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gds.rows import FLOATS, INTEGERS, Kind

_DAY, _CLOCK = r"\d{4,}-\d\d-\d\d", r"\d{2,}:\d\d:\d\d(\.\d+)?"
# Encoders rely on these: they do not escape a number.
PATTERNS = {
    Kind.BOOLEAN: "[tf]",
    **dict.fromkeys(INTEGERS, r"-?\d+"),
    **dict.fromkeys(FLOATS, r"-?(\d+(\.\d+)?(e[-+]?\d+)?|Infinity)|NaN"),
    Kind.DECIMAL: r"-?(\d+(\.\d+)?|Infinity)|NaN",
    **dict.fromkeys([Kind.BINARY, Kind.UNDECODABLE], r"\\x([0-9a-f]{2})*"),
    Kind.DATE: f"{_DAY}( BC)?|-?infinity",
    Kind.TIME: f"-?{_CLOCK}",
    Kind.TIMESTAMP: f"{_DAY} {_CLOCK}( BC)?|-?infinity",
    Kind.INSTANT: rf"{_DAY} {_CLOCK}\+00( BC)?|-?infinity",
}
# Shapes repay their cost only for many short values.
_FEW_VALUES, _LONGEST_MEAN_BYTES = 500, 40
_TRIED_FIRST = 8
_ZERO = pa.scalar(0, pa.int32())
_COUNT_OR_CODE_POINT = re.compile(r"\{[\da-f,]+\}")
_NAMES_A_DIGIT = re.compile(r"[1-9]|\[[^\]]*0")


def mismatches(text: pa.Array, pattern: str) -> pa.Array:
    """For each value, whether the pattern fails to match all of it. NULL gives NULL."""
    is_worth_shapes = len(text) > _FEW_VALUES and _for_shapes(pattern) and is_short(text)
    if is_worth_shapes and not doubtful_shapes(shapes(text).unique(), pattern).true_count:
        return pc.less(pc.binary_length(text), _ZERO)
    return _each_mismatch(text, pattern)


def all_match(text: pa.Array, pattern: str) -> bool:
    if len(text) > _FEW_VALUES and _each_mismatch(text[:_TRIED_FIRST], pattern).true_count:
        return False
    return not mismatches(text, pattern).true_count


def is_short(text: pa.Array) -> bool:
    ends = value_ends(text)
    return bool(ends[-1] - ends[0] <= _LONGEST_MEAN_BYTES * len(text))


def shapes(text: pa.Array) -> pa.Array:
    """Each value with `2` for its digits. Beside a sign or an end, where zeros matter, it has `0`, or `1` for 1 to 9.

    So -105.37 has the shape -122.21, and 007 has 021.
    """
    validity, offsets, data = text.buffers()
    ends = value_ends(text)
    own = np.frombuffer(data or b"", np.uint8)[ends[0] : ends[-1]]
    is_sign = (own == ord("-")) | (own == ord("+"))
    # Of the places between bytes.
    is_edge = np.zeros(len(own) + 1, bool)
    is_edge[np.subtract(ends, ends[0], dtype=np.intp)] = True
    is_edge[:-1] |= is_sign
    is_edge[1:] |= is_sign
    is_inner = ~(is_edge[:-1] | is_edge[1:])
    digits = own - np.uint8(ord("0"))
    # Arithmetic is several times as quick as `np.where`.
    masked = ((digits != 0) | is_inner).view(np.uint8) + is_inner.view(np.uint8)
    whole = np.empty(ends[-1], np.uint8)
    np.add(own, (masked - digits) * (digits < 10).view(np.uint8), out=whole[ends[0] :])
    return pa.Array.from_buffers(pa.string(), len(text), [validity, offsets, pa.py_buffer(whole)], offset=text.offset)


def doubtful_shapes(found: pa.Array, pattern: str) -> pa.Array:
    """False for a shape only if the pattern matches every value that has it."""
    return _each_mismatch(found, for_shapes) if (for_shapes := _for_shapes(pattern)) else found.is_valid()


def value_ends(text: pa.Array) -> np.ndarray:
    """Where in its buffer the first value starts, and then where each ends."""
    return np.frombuffer(text.buffers()[1], np.int32, len(text) + 1, 4 * text.offset)


@lru_cache(256)
def _for_shapes(pattern: str) -> str:
    """Empty if the pattern tells digits apart by more than `0` and `[1-9]`, since shapes do not."""
    if _NAMES_A_DIGIT.search(_COUNT_OR_CODE_POINT.sub("", pattern).replace("[1-9]", "")):
        return ""
    return pattern.replace("[1-9]", "1")


def _each_mismatch(text: pa.Array, pattern: str) -> pa.Array:
    return pc.invert(pc.match_substring_regex(text, f"^(?:{pattern})$"))
