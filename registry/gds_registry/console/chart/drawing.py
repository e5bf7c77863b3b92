"""Lays out a chart, and says in words which rows and values it leaves out."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gds.core.settings import MEGABYTE
from gds.rows import Rows, text_and_strays
from gds_registry.console import cells
from gds_registry.console.chart import axes
from gds_registry.console.chart.axes import Axis
from gds_registry.console.chart.choice import MOST_BARS, ChartKind, Choice
from gds_registry.console.chart.values import Floats, Scale, Values

_MOST_ROWS = 1_000_000
_MOST_BYTES = 128 * MEGABYTE
# The width and height of the plot in its own units, as in chart.html. The browser stretches it to fit.
_SIZE = 1000
# With more points than this, those that would be drawn over each other are merged.
_MOST_POINTS = 4000
# The width and height, in the plot's units, within which dots are merged.
_DOT = (3, 8)
_BINS = 30


@dataclass(frozen=True)
class Bar:
    """One horizontal bar. Its start and length are percentages of the width, and a missing value has no length."""

    start: float
    length: float
    value: cells.Cell


@dataclass(frozen=True)
class Bin:
    """One bar of a histogram, in the plot's units."""

    left: float
    width: float
    height: float
    title: str


@dataclass
class Chart:
    """What chart.html draws: `bars` beside their labels, or `paths` or `bins` between two axes."""

    title: str = ""
    series: Sequence[str] = ()
    bars: list[tuple[cells.Cell, list[Bar]]] = field(default_factory=list)
    x_axis: Axis | None = None
    y_axis: Axis | None = None
    paths: list[str] = field(default_factory=list)
    bins: list[Bin] = field(default_factory=list)
    rows_read: int = 0
    # What is not drawn, and remarks on how the rest is.
    omissions: list[str] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)


def rows_wanted(choice: Choice) -> int:
    return MOST_BARS if choice.kind is ChartKind.BARS else _MOST_ROWS


def draw(choice: Choice, rows: Rows, row_count: int) -> Chart:
    """`rows` are the first of `row_count`."""
    wanted = {*([] if choice.kind is ChartKind.HISTOGRAM else choice.ys), *([] if choice.x is None else [choice.x])}
    texts = _read(rows, wanted)
    chart = Chart(rows_read=len(next(iter(texts.values()))))
    if chart.rows_read < row_count:
        chart.omissions.append(f"The chart shows only the first {chart.rows_read:,} of {row_count:,} rows.")
    if choice.kind is ChartKind.HISTOGRAM and choice.x is not None:
        _count(chart, choice, choice.x, texts[choice.x])
        return chart
    chart.series = [choice.columns[index].name for index in choice.ys]
    chart.title = f"{', '.join(chart.series)} by {_name(choice, choice.x)}"
    (_bars if choice.kind is ChartKind.BARS else _points)(chart, choice, texts)
    return chart


def _read(rows: Rows, wanted: set[int]) -> dict[int, pa.ChunkedArray]:
    chunks: dict[int, list[pa.Array]] = {index: [] for index in wanted}
    size = 0
    for batch in rows.batches:
        if size > _MOST_BYTES:
            break
        size += batch.nbytes
        for index, taken in chunks.items():
            # A copy, so that the batch's other columns are freed.
            taken.append(pa.concat_arrays([text_and_strays(batch[index])[0]]))
    return {index: pa.chunked_array(taken, pa.string()) for index, taken in chunks.items()}


def _name(choice: Choice, index: int | None) -> str:
    return "row" if index is None else choice.columns[index].name


def _floats(chart: Chart, choice: Choice, index: int, text: pa.ChunkedArray, treatment: str) -> Floats:
    values = Values.of(text, choice.scales[index])
    counts = [f"{what} in {count:,} row{'s' * (count != 1)}" for what, count in values.undrawable.items()]
    if counts:
        listed = " and ".join(filter(None, [", ".join(counts[:-1]), counts[-1]]))
        chart.omissions.append(f"‘{_name(choice, index)}’ is {listed}. {treatment}")  # noqa: RUF001
    return values.floats


def _bars(chart: Chart, choice: Choice, texts: Mapping[int, pa.ChunkedArray]) -> None:
    def shown(index: int) -> list[cells.Cell]:
        return [cells.to_cell(text, choice.columns[index].kind, cells.SHORT) for text in texts[index].to_pylist()]

    numbers = [cells.Cell([("", str(row + 1))]) for row in range(chart.rows_read)]
    floats = [_floats(chart, choice, index, texts[index], "Such a row has no bar.") for index in choice.ys]
    _lay_out_bars(chart, numbers if choice.x is None else shown(choice.x), floats, list(map(shown, choice.ys)))


def _lay_out_bars(chart: Chart, labels: list[cells.Cell], floats: list[Floats], values: list[list[cells.Cell]]) -> None:
    """Every bar starts at zero."""
    sizes = np.nan_to_num(np.array(floats))
    low, high = sizes.min(initial=0), sizes.max(initial=0)
    starts, lengths = (100 * part / (high - low or 1) for part in (np.minimum(sizes, 0) - low, np.abs(sizes)))
    for row, label in enumerate(labels):
        bars = [Bar(starts[at, row].round(2), lengths[at, row].round(2), own[row]) for at, own in enumerate(values)]
        chart.bars.append((label, bars))


def _count(chart: Chart, choice: Choice, index: int, text: pa.ChunkedArray) -> None:
    column, scale = choice.columns[index], choice.scales[index]
    chart.title = f"Rows by {column.name}"
    if scale is Scale.LABEL:
        counted = pc.value_counts(text)
        commonest = counted.take(pc.array_sort_indices(counted.field("counts"), "descending")[:MOST_BARS])
        counts = commonest.field("counts").to_numpy()
        if len(counted) > MOST_BARS:
            chart.omissions.append(
                f"Only the {MOST_BARS} commonest of {len(counted):,} values are drawn. "
                f"The others are in {len(text) - counts.sum():,} rows."
            )
        labels = [cells.to_cell(value, column.kind, cells.SHORT) for value in commonest.field("values").to_pylist()]
        _lay_out_bars(chart, labels, [counts * 1.0], [[cells.Cell([("", f"{count:,}")]) for count in counts]])
        return
    floats = _floats(chart, choice, index, text, "Such a row is not counted.")
    if not len(floats := floats[~np.isnan(floats)]):
        return
    is_whole = bool((floats == np.floor(floats)).all())
    # A bin leaves out its upper edge, so the last edge must lie above the largest value.
    low, high = floats.min(), np.nextafter(floats.max(), np.inf)
    if scale is Scale.TIME:
        edges, names = axes.time_edges(low, high, _BINS)
    else:
        names = axes.number_labels(edges := axes.round_edges(low, high, _BINS, whole=is_whole))
    counts = np.histogram(floats, edges)[0]
    chart.x_axis = _x_axis(column.name, scale, edges)
    chart.y_axis = axes.number_axis("rows", 0, counts.max(), whole=True)
    lefts, heights = _SIZE * chart.x_axis.fractions(edges), _SIZE * chart.y_axis.fractions(counts * 1.0)
    for at in np.flatnonzero(counts):
        title = f"From {names[at]} to below {names[at + 1]}: {counts[at]:,}"
        chart.bins.append(Bin(lefts[at].round(1), (lefts[at + 1] - lefts[at]).round(1), heights[at].round(1), title))


def _points(chart: Chart, choice: Choice, texts: Mapping[int, pa.ChunkedArray]) -> None:
    is_line = choice.kind is ChartKind.LINE
    if choice.x is None:
        xs, scale = np.arange(1.0, chart.rows_read + 1), Scale.NUMBER
    else:
        xs, scale = (
            _floats(chart, choice, choice.x, texts[choice.x], "Such a row is left out."),
            choice.scales[choice.x],
        )
    treatment = "The line has a gap there." if is_line else "Such a row has no point."
    # NaN sorts last.
    order = np.argsort(xs, kind="stable")[: np.count_nonzero(~np.isnan(xs))]
    xs, series = xs[order], np.array([_floats(chart, choice, y, texts[y], treatment)[order] for y in choice.ys])
    if np.isnan(series).all():
        return
    chart.x_axis = _x_axis(_name(choice, choice.x), scale, xs)
    chart.y_axis = axes.number_axis(", ".join(chart.series), np.nanmin(series), np.nanmax(series))
    xs, series = _SIZE * chart.x_axis.fractions(xs), _SIZE * (1 - chart.y_axis.fractions(series))
    chart.paths = ["".join((_line if is_line else _dots)(xs, ys)) for ys in series]
    if is_line and (np.diff(order) < 0).any():
        chart.remarks.append(f"The line joins the rows in the order of {_name(choice, choice.x)}.")
    if len(xs) > _MOST_POINTS:
        chart.remarks.append(
            "Where rows are too close to tell apart, the line spans their lowest and highest values, and hides gaps."
            if is_line
            else "Points that would cover each other are drawn once."
        )


def _x_axis(title: str, scale: Scale, ordered: Floats) -> Axis:
    if scale is Scale.TIME:
        return axes.time_axis(title, ordered[0], ordered[-1])
    return axes.number_axis(title, ordered[0], ordered[-1], whole=bool((ordered == np.floor(ordered)).all()))


def _line(xs: Floats, ys: Floats) -> Iterator[str]:
    if len(xs) > _MOST_POINTS:
        xs, starts = np.unique(xs.round(), return_index=True)
        xs, ys = xs.repeat(2), np.column_stack([np.fmin.reduceat(ys, starts), np.fmax.reduceat(ys, starts)]).ravel()
    is_joined = False
    for x, y, is_drawn in zip(xs.tolist(), ys.tolist(), (~np.isnan(ys)).tolist(), strict=True):
        if is_drawn:
            # A stroke of no length is a dot, so a value between two gaps still shows.
            yield f"L{x:.1f} {y:.1f}" if is_joined else f"M{x:.1f} {y:.1f}h0"
        is_joined = is_drawn


def _dots(xs: Floats, ys: Floats) -> Iterator[str]:
    xs, ys = xs[~np.isnan(ys)], ys[~np.isnan(ys)]
    if len(xs) > _MOST_POINTS:
        _, firsts = np.unique((xs / _DOT[0]).round() * _SIZE + (ys / _DOT[1]).round(), return_index=True)
        xs, ys = xs[firsts], ys[firsts]
    return (f"M{x:.0f} {y:.0f}h0" for x, y in zip(xs.tolist(), ys.tolist(), strict=True))
