"""A result's columns as numbers to draw, and a count of the values that cannot be drawn."""

import math
from collections import Counter
from collections.abc import Callable
from datetime import UTC, datetime
from enum import Enum, auto
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from gds.rows import DATED, NUMBERS, Column, Kind

Floats = NDArray[np.float64]

# Beyond it, the length of an axis would overflow.
_LARGEST = 1e300


class Scale(Enum):
    """How a column's values are placed on an axis."""

    NUMBER = auto()
    TIME = auto()
    LABEL = auto()


def scale_of(column: Column, sample: pa.Array) -> Scale:
    """SQLite has no type for times, so text counts as times if the first rows all look like them."""
    if column.kind in NUMBERS:
        return Scale.NUMBER
    if column.kind is Kind.TEXT:
        is_time = pc.all(pc.match_substring_regex(sample, r"^\d{4}-\d\d-\d\d($|[ T]\d\d:\d\d)"))
        return Scale.TIME if is_time.as_py() else Scale.LABEL
    return Scale.TIME if column.kind in DATED else Scale.LABEL


class Values:
    """One column as floats, in which times are seconds since 1970. NaN stands for whatever cannot be drawn."""

    def __init__(self, scale: Scale, most_rows: int) -> None:
        self._scale, self._room = scale, np.empty(most_rows)
        self.floats: Floats = self._room[:0]
        # How many values of each sort, such as NULL, cannot be drawn.
        self.undrawable: Counter[str] = Counter()

    def add(self, text: pa.Array) -> Self:
        floats = (_times if self._scale is Scale.TIME else _numbers)(text)
        is_large, true_nans = np.abs(floats) > _LARGEST, pc.sum(pc.equal(text, "NaN")).as_py() or 0
        counts = {
            "NULL": text.null_count,
            "NaN": true_nans,
            "infinite or too large": int(is_large.sum()),
            f"not a {self._scale.name.lower()}": int(np.isnan(floats).sum()) - text.null_count - true_nans,
        }
        self.undrawable.update(counts)
        start, self.floats = len(self.floats), self._room[: len(self.floats) + len(text)]
        self.floats[start:] = np.where(is_large, np.nan, floats)
        return self


def _numbers(text: pa.Array) -> Floats:
    try:
        return np.asarray(text.cast(pa.float64()).to_numpy(zero_copy_only=False))
    except pa.ArrowInvalid:
        return _one_by_one(text, float)


def _times(text: pa.Array) -> Floats:
    for zone in (None, "UTC"):
        try:
            microseconds = text.cast(pa.timestamp("us", zone)).cast(pa.int64())
        except pa.ArrowInvalid:
            continue
        return np.asarray(microseconds.to_numpy(zero_copy_only=False) / 1e6)
    return _one_by_one(text, _seconds)


def _seconds(text: str) -> float:
    if text.endswith("infinity"):
        return math.inf
    time = datetime.fromisoformat(text)
    return time.replace(tzinfo=time.tzinfo or UTC).timestamp()


def _one_by_one(text: pa.Array, read: Callable[[str], float]) -> Floats:
    def or_nan(value: str | None) -> float:
        try:
            return read(value or "")
        except ValueError:
            return math.nan

    return np.array(list(map(or_nan, text.to_pylist())), np.float64)
