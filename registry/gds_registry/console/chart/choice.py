"""Which chart to draw: the one that the visitor has asked for, or else one that suits the columns."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gds.errors import BadMessage, nearest
from gds.rows import Column, Rows, text_and_strays
from gds_registry.console.chart.values import Scale, Values, scale_of

MOST_BARS = 50
# One for each colour of the stylesheet.
MOST_SERIES = 5
# Enough to tell a number or a time.
_SAMPLE_CHARACTERS = 64
_KEY = re.compile(r"(?i:(.*_)?id)|.*[a-z]I[dD]")


class ChartKind(StrEnum):
    """The kinds of chart, by their names in a page's address."""

    BARS = "bars"
    LINE = "line"
    SCATTER = "scatter"
    HISTOGRAM = "histogram"


@dataclass(frozen=True)
class Choice:
    """A kind of chart, and the positions of its columns. Without `x`, the row's number is used."""

    columns: Sequence[Column]
    scales: Sequence[Scale]
    kind: ChartKind
    x: int | None
    ys: Sequence[int]

    @property
    def numeric(self) -> list[int]:
        return [index for index, scale in enumerate(self.scales) if scale is Scale.NUMBER]

    def check(self) -> None:
        """Raise if these columns cannot make this kind of chart."""
        if self.kind is ChartKind.HISTOGRAM:
            if self.x is None:
                raise BadMessage("A histogram counts the values of one column.", hint="Choose it as X.")
        elif not self.numeric:
            raise BadMessage("The result has no column of numbers to draw.", hint="A histogram can count its values.")
        elif not 0 < len(self.ys) <= MOST_SERIES:
            raise BadMessage(f"Choose from 1 to {MOST_SERIES} columns as Y.")
        elif self.kind is not ChartKind.BARS and self.x is not None and self.scales[self.x] is Scale.LABEL:
            name = self.columns[self.x].name
            raise BadMessage(f"'{name}' holds neither numbers nor times.", hint="Choose another X, or bars.")


def choose(query: Mapping[str, str], first: Rows, row_count: int) -> Choice:
    """`first` are the first rows. The address has `kind`, `x`, and a field such as `y2` for each Y."""
    starts = [
        [pc.utf8_slice_codeunits(text_and_strays(values)[0], 0, _SAMPLE_CHARACTERS) for values in batch.columns]
        for batch in first.batches
    ]
    columns, sample = first.columns, list(map(pa.concat_arrays, zip(*starts, strict=True)))
    scales = list(map(scale_of, columns, sample))
    if "kind" not in query:
        return Choice(columns, scales, *_suitable(columns, scales, sample, row_count))
    if query["kind"] not in (kinds := [kind.value for kind in ChartKind]):
        raise BadMessage(f"There is no kind of chart '{query['kind']}'.", hint=nearest(query["kind"], kinds))
    x = next((index for index in range(len(columns)) if query.get("x") == str(index)), None)
    ys = [index for index, scale in enumerate(scales) if scale is Scale.NUMBER and f"y{index}" in query]
    return Choice(columns, scales, ChartKind(query["kind"]), x, ys)


def _suitable(
    columns: Sequence[Column], scales: Sequence[Scale], sample: Sequence[pa.Array], row_count: int
) -> tuple[ChartKind, int | None, list[int]]:
    def against(x: int, y: int) -> tuple[ChartKind, int, list[int]]:
        steps = np.diff(Values(scales[x], len(sample[x])).add(sample[x]).floats)
        steps = steps[~np.isnan(steps)]
        return ChartKind.LINE if (steps > 0).all() or (steps < 0).all() else ChartKind.SCATTER, x, [y]

    numbers, times, labels = ([index for index, own in enumerate(scales) if own is scale] for scale in Scale)
    # Keys are numbers, but seldom quantities.
    quantities = [index for index in numbers if not _KEY.fullmatch(columns[index].name)] or numbers[-1:]
    if not quantities:
        return ChartKind.HISTOGRAM, (times or labels)[0], []
    if times:
        return against(times[0], quantities[0])
    if labels and row_count <= MOST_BARS:
        return ChartKind.BARS, labels[0], quantities[:1]
    if len(quantities) > 1:
        return against(quantities[0], quantities[1])
    if row_count <= MOST_BARS:
        return ChartKind.BARS, next((index for index in numbers if index != quantities[0]), None), quantities
    return ChartKind.HISTOGRAM, quantities[0], quantities
