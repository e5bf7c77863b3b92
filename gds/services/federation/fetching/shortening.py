"""A source's SQL and parameters, short enough for a person to read."""

import re
from collections.abc import Sequence

_MOST_SHOWN = 10
_LONGEST_VALUE = 100
_LONG_LIST = re.compile(rf"(\(\?(?:, \?){{{_MOST_SHOWN - 1}}})((?:, \?)+)")


def shortened(sql: str) -> str:
    return _LONG_LIST.sub(lambda it: f"{it[1]}, ... {it[2].count('?')} more", sql)


def listed(parameters: Sequence[object]) -> str:
    shown = [repr(it[:_LONGEST_VALUE]) if isinstance(it, str) else str(it) for it in parameters[:_MOST_SHOWN]]
    rest = len(parameters) - len(shown)
    return ", ".join([*shown, f"... {rest} more"] if rest else shown)
