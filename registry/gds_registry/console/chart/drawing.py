"""Lays out a chart, and says in words which rows and values it leaves out."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gds.core.limits.memory import Reservation
from gds.core.settings import MEGABYTE
from gds.rows import Column, Rows, text_and_strays
from gds_registry.console import cells
from gds_registry.console.chart import axes
from gds_registry.console.chart.axes import Axis
from gds_registry.console.chart.choice import MOST_BARS, ChartKind, Choice
from gds_registry.console.chart.values import Floats, Scale, Values

_MOST_ROWS = 1_000_000
_MOST_BYTES = 128 * MEGABYTE
# Of the distinct labels of a histogram.
_MOST_LABEL_BYTES = 16 * MEGABYTE
# Besides its columns, a chart needs so many arrays of their length at once, or so many copies of its labels.
_WORKING_COPIES = 5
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


def draw(choice: Choice, rows: Rows, row_count: int, memory: Reservation) -> Chart:
    """`rows` are the first of `row_count`. Their text is dropped batch by batch, and what stays counts in `memory`."""
    chart, is_histogram = Chart(), choice.kind is ChartKind.HISTOGRAM
    if is_histogram:
        chart.title = f"Rows by {_name(choice, choice.x)}"
    else:
        chart.series = [choice.columns[index].name for index in choice.ys]
        chart.title = f"{', '.join(chart.series)} by {_name(choice, choice.x)}"
    if choice.kind is ChartKind.BARS:
        _bars(chart, choice, _texts(chart, rows))
    elif is_histogram and choice.x is not None and choice.scales[choice.x] is Scale.LABEL:
        _count_labels(chart, choice.columns[choice.x], (batch[choice.x] for batch in _texts(chart, rows)), memory)
    else:
        wanted = {*([] if is_histogram else choice.ys), *([] if choice.x is None else [choice.x])}
        length = min(row_count, _MOST_ROWS)
        memory.grow_to(8 * length * (len(wanted) + _WORKING_COPIES))
        columns = {index: Values(choice.scales[index], length) for index in wanted}
        for batch in _texts(chart, rows):
            for index, values in columns.items():
                values.add(batch[index])
        (_count if is_histogram else _points)(chart, choice, columns)
    if chart.rows_read < row_count:
        chart.omissions.insert(0, f"The chart shows only the first {chart.rows_read:,} of {row_count:,} rows.")
    return chart


def _texts(chart: Chart, rows: Rows) -> Iterator[list[pa.Array]]:
    size = 0
    for batch in rows.batches:
        if size > _MOST_BYTES:
            break
        size += batch.nbytes
        chart.rows_read += len(batch)
        yield [text_and_strays(values)[0] for values in batch.columns]


def _name(choice: Choice, index: int | None) -> str:
    return "row" if index is None else choice.columns[index].name


def _floats(chart: Chart, name: str, values: Values, treatment: str) -> Floats:
    counts = [f"{what} in {count:,} row{'s' * (count != 1)}" for what, count in (+values.undrawable).items()]
    if counts:
        listed = " and ".join(filter(None, [", ".join(counts[:-1]), counts[-1]]))
        chart.omissions.append(f"‘{name}’ is {listed}. {treatment}")  # noqa: RUF001
    return values.floats


def _cells(column: Column, text: pa.Array) -> list[cells.Cell]:
    return [cells.to_cell(value, column.kind, cells.SHORT) for value in text.to_pylist()]


def _bars(chart: Chart, choice: Choice, batches: Iterator[list[pa.Array]]) -> None:
    columns = {index: Values(Scale.NUMBER, MOST_BARS) for index in choice.ys}
    shown: dict[int, list[cells.Cell]] = {index: [] for index in (choice.x, *choice.ys) if index is not None}
    for batch in batches:
        for index, values in columns.items():
            values.add(batch[index])
        for index, own in shown.items():
            own.extend(_cells(choice.columns[index], batch[index]))
    numbers = [cells.Cell([("", str(row + 1))]) for row in range(chart.rows_read)]
    floats = [_floats(chart, _name(choice, y), columns[y], "Such a row has no bar.") for y in choice.ys]
    _lay_out_bars(chart, numbers if choice.x is None else shown[choice.x], floats, [shown[y] for y in choice.ys])


def _lay_out_bars(chart: Chart, labels: list[cells.Cell], floats: list[Floats], values: list[list[cells.Cell]]) -> None:
    """Every bar starts at zero."""
    sizes = np.nan_to_num(np.array(floats))
    low, high = sizes.min(initial=0), sizes.max(initial=0)
    starts, lengths = (100 * part / (high - low or 1) for part in (np.minimum(sizes, 0) - low, np.abs(sizes)))
    for row, label in enumerate(labels):
        bars = [Bar(starts[at, row].round(2), lengths[at, row].round(2), own[row]) for at, own in enumerate(values)]
        chart.bars.append((label, bars))


def _count_labels(chart: Chart, column: Column, texts: Iterator[pa.Array], memory: Reservation) -> None:
    parts, size = [], 0
    for text in texts:
        parts.append(pc.value_counts(text))
        memory.grow_to(_WORKING_COPIES * (size := size + parts[-1].nbytes))
        if size > _MOST_LABEL_BYTES:
            break
    values, counts = pa.concat_arrays(parts).flatten()
    parts.clear()
    distinct = values.dictionary_encode("encode")
    totals = np.bincount(distinct.indices, counts).astype(np.float64)
    commonest = np.argsort(-totals, kind="stable")[:MOST_BARS]
    if len(totals) > MOST_BARS:
        chart.omissions.append(
            f"Only the {MOST_BARS} commonest of {len(totals):,} values are drawn. "
            f"The others are in {chart.rows_read - totals[commonest].sum():,.0f} rows."
        )
    shown = [cells.Cell([("", f"{total:,.0f}")]) for total in totals[commonest]]
    _lay_out_bars(chart, _cells(column, distinct.dictionary.take(commonest)), [totals[commonest]], [shown])


def _count(chart: Chart, choice: Choice, columns: Mapping[int, Values]) -> None:
    ((index, values),) = columns.items()
    column, scale = choice.columns[index], choice.scales[index]
    floats = _floats(chart, column.name, values, "Such a row is not counted.")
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


def _points(chart: Chart, choice: Choice, columns: Mapping[int, Values]) -> None:
    is_line, x_name = choice.kind is ChartKind.LINE, _name(choice, choice.x)
    if choice.x is None:
        xs, scale = np.arange(1.0, chart.rows_read + 1), Scale.NUMBER
    else:
        xs, scale = _floats(chart, x_name, columns[choice.x], "Such a row is left out."), choice.scales[choice.x]
    treatment = "The line has a gap there." if is_line else "Such a row has no point."
    # NaN sorts last.
    order = np.argsort(xs, kind="stable")[: np.count_nonzero(~np.isnan(xs))]
    is_reordered = (order[1:] < order[:-1]).any()
    xs, series = xs[order], [_floats(chart, _name(choice, y), columns[y], treatment) for y in choice.ys]
    for at, ys in enumerate(series):
        # In place, because a sorted copy of each would double the memory.
        series[at] = ys[: len(order)]
        series[at][:] = ys[order]
    del order
    ends = [end.reduce(ys, initial=np.nan) for ys in series for end in (np.fmin, np.fmax)]
    if np.isnan(ends).all():
        return
    chart.x_axis = _x_axis(x_name, scale, xs)
    chart.y_axis = y_axis = axes.number_axis(", ".join(chart.series), np.nanmin(ends), np.nanmax(ends))
    xs = _SIZE * chart.x_axis.fractions(xs)
    chart.paths = ["".join((_line if is_line else _dots)(xs, _SIZE * (1 - y_axis.fractions(ys)))) for ys in series]
    if is_line and is_reordered:
        chart.remarks.append(f"The line joins the rows in the order of {x_name}.")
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
        starts = np.unique(np.searchsorted(xs, np.arange(_SIZE + 1) - 0.5))
        starts = starts[starts < len(xs)]
        spans = np.column_stack([np.fmin.reduceat(ys, starts), np.fmax.reduceat(ys, starts)])
        xs, ys = np.floor(xs[starts] + 0.5).repeat(2), spans.ravel()
    is_joined = False
    for x, y, is_drawn in zip(xs.tolist(), ys.tolist(), (~np.isnan(ys)).tolist(), strict=True):
        if is_drawn:
            # A stroke of no length is a dot, so a value between two gaps still shows.
            yield f"L{x:.1f} {y:.1f}" if is_joined else f"M{x:.1f} {y:.1f}h0"
        is_joined = is_drawn


def _dots(xs: Floats, ys: Floats) -> Iterator[str]:
    shown = np.flatnonzero(~np.isnan(ys))
    if len(shown) > _MOST_POINTS:
        # For each small square, one of the rows in it.
        rows = np.full((_SIZE // _DOT[0] + 1, _SIZE // _DOT[1] + 1), -1)
        for part in np.array_split(shown, len(shown) // _MOST_POINTS):
            rows[(xs[part] // _DOT[0]).astype(int), (ys[part] // _DOT[1]).astype(int)] = part
        shown = rows[rows >= 0]
    xs, ys = xs[shown], ys[shown]
    return (f"M{x:.0f} {y:.0f}h0" for x, y in zip(xs.tolist(), ys.tolist(), strict=True))
