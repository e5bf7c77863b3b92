"""Reads words such as NA as NULL, in columns of numbers, dates and the like."""

from collections import Counter
from collections.abc import Callable, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from gds.rows import Column, loose, text_and_strays, utf8
from gds.rows.formats.reading.batches import plural
from gds.rows.formats.vectorized import NULL

# As R, pandas, spreadsheets and databases write a missing value. Each has an N, which numbers and dates seldom have.
MARKERS = ("NA", "N/A", "n/a", "#N/A", "<NA>", "NaT", "NULL", "null", "\\N")
_MARKERS = pa.array(MARKERS)


def may_have_markers(text: pa.Array) -> bool:
    return b"N" in (data := utf8(text)) or b"n" in data


class MissingValues:
    """A converter of words such as NA to NULL, which counts them for the load's notes."""

    def __init__(self, applies_to: Callable[[int], bool]) -> None:
        """`applies_to` takes a column's index."""
        self._applies_to = applies_to
        self._counts: Counter[tuple[int, str]] = Counter()

    def in_column(self, index: int, values: pa.Array) -> pa.Array:
        if not self._applies_to(index):
            return values
        text, strays = text_and_strays(values)
        if not may_have_markers(text):
            return values
        is_marker = pc.is_in(text, _MARKERS)
        for found in text.filter(is_marker).value_counts().to_pylist():
            self._counts[index, found["values"]] += found["counts"]
        text = pc.if_else(is_marker, NULL, text)
        return text if values.type == pa.string() else loose(text, strays)

    def notes(self, columns: Sequence[Column]) -> list[str]:
        return [
            f"Column '{columns[index].name}': read '{marker}' as NULL in {plural(count, 'row')}."
            for (index, marker), count in sorted(self._counts.items())
        ]
