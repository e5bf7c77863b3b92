"""What the text of each kind looks like, from any database. Encoders rely on it: they do not escape a number."""

import pyarrow as pa
import pyarrow.compute as pc

from gds.rows import FLOATS, INTEGERS, Kind

_DAY, _CLOCK = r"\d{4,}-\d\d-\d\d", r"\d{2,}:\d\d:\d\d(\.\d+)?"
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


def mismatches(text: pa.Array, pattern: str) -> pa.Array:
    return pc.invert(pc.match_substring_regex(text, f"^(?:{pattern})$"))


def all_match(text: pa.Array, pattern: str) -> bool:
    return not pc.any(mismatches(text, pattern)).as_py()
