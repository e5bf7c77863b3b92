"""Axes whose ticks are at round numbers or round times."""

import math
from dataclasses import dataclass

import numpy as np

from gds_registry.console.chart.values import Floats

_STEPS = 6
# The distances between the ticks of a time axis: NumPy's unit, its seconds, and how many of it make a round step.
_TIME_STEPS = [
    (unit, count, seconds * count)
    for unit, seconds, counts in [
        ("s", 1, (1, 2, 5, 15, 30)),
        ("m", 60, (1, 2, 5, 15, 30)),
        ("h", 3600, (1, 2, 6, 12)),
        ("D", 86400, (1, 2, 7, 14)),
        ("M", 30.4 * 86400, (1, 2, 3, 6)),
        ("Y", 365.25 * 86400, (1, 2, 5, 10, 20, 50, 100, 200, 500, 1000, 2000)),
    ]
    for count in counts
]


@dataclass(frozen=True)
class Axis:
    """A range of values, and its ticks: each a percentage of the way along, and a label."""

    title: str
    low: float
    high: float
    ticks: list[tuple[float, str]]

    def fractions(self, values: Floats) -> Floats:
        return (values - self.low) / (self.high - self.low)


def round_edges(low: float, high: float, steps: int, *, whole: bool = False) -> Floats:
    """Evenly spaced round numbers that cover the range, in at most about that many steps."""
    if high - low <= (least := max(max(abs(low), abs(high)) * 1e-12, 1e-290)):
        margin = max(abs(low) / 10, least) if low else 1
        low, high = low - margin, high + margin
    exponent = math.floor(math.log10(rough := max((high - low) / steps, whole)))
    digit = next(digit for digit in (1, 2, 5, 10) if digit * 10.0**exponent >= rough)
    step = digit * 10.0**exponent
    # Read from text, so that an edge is the very float that a value of 0.3 is.
    counts = range(math.floor(low / step) - 1, math.ceil(high / step) + 2)
    edges = np.array([float(f"{count * digit}e{exponent}") for count in counts])
    return edges[np.searchsorted(edges, low, "right") - 1 : np.searchsorted(edges, high) + 1]


def number_axis(title: str, low: float, high: float, *, whole: bool = False) -> Axis:
    """It starts and ends at a tick."""
    edges = round_edges(low, high, _STEPS, whole=whole)
    places = np.linspace(0, 100, len(edges)).round(2).tolist()
    return Axis(title, edges[0], edges[-1], list(zip(places, number_labels(edges), strict=True)))


def number_labels(edges: Floats) -> list[str]:
    step, largest = edges[1] - edges[0], np.abs(edges).max()
    if largest >= 1e12 or largest < 1e-4:
        return [f"{edge:.14g}" for edge in edges]
    # A year has no comma.
    grouping, decimals = "," * bool(largest >= 10_000), max(-math.floor(math.log10(step) + 0.01), 0)
    return [f"{edge:{grouping}.{decimals}f}" for edge in edges]


def time_edges(low: float, high: float, steps: int) -> tuple[Floats, list[str]]:
    """Round times that cover the range, as seconds and as text."""
    unit, count, _ = next((step for step in _TIME_STEPS if step[2] * steps >= high - low), _TIME_STEPS[-1])
    first, last = np.array([math.floor(low), math.ceil(high)], "datetime64[s]").astype(f"datetime64[{unit}]").view("i8")
    start = first - (first + 1970 * (unit == "Y")) % count
    times = np.arange(start, last + 2 * count, count).view(f"datetime64[{unit}]")
    seconds = times.astype("datetime64[s]").view("i8").astype(np.float64)
    size = max(int(np.searchsorted(seconds, high)) + 1, 2)
    texts = np.datetime_as_string(times[:size].astype("datetime64[m]") if unit == "h" else times[:size])
    return seconds[:size], [text.replace("T", " ") for text in texts.tolist()]


def time_axis(title: str, low: float, high: float) -> Axis:
    seconds, labels = time_edges(low, high, _STEPS)
    if " " in labels[0]:
        day = labels[0][:10]
        is_one_day = labels[-2].startswith(day)
        title += f", {'on' if is_one_day else 'from'} {day}"
        if is_one_day and not labels[-1].startswith(day):
            labels[-1] = labels[-1].replace(" 00", " 24")
        labels = [label[11 if is_one_day else 5 :] for label in labels]
    places = (100 * (seconds - seconds[0]) / (seconds[-1] - seconds[0])).round(2).tolist()
    return Axis(title, seconds[0], seconds[-1], list(zip(places, labels, strict=True)))
