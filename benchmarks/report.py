"""Puts figures into words, for the terminal and for the manual."""

import re
from collections.abc import Sequence
from pathlib import Path

from benchmarks import chart
from benchmarks.measuring import Cost, Figure

PAGE = Path(__file__).parents[1] / "docs/performance.md"
_HEAD = """\
| Work | Against | Table | Ratio | At most | Seconds | CPU seconds | Server MB | Client MB |
|---|---|---|--:|--:|--:|--:|--:|--:|
"""


def line(figure: Figure) -> str:
    return (
        f"{figure.work}, {figure.table}, against {figure.against}: {figure.ratio:.2f}, target {figure.target.ratio:.2f}"
        f"{'' if figure.is_met else ', MISSED'}\n    ours {_cost(figure.ours)}\n    peer {_cost(figure.peers)}"
    )


def record(figures: Sequence[Figure]) -> None:
    """Replace the page's table of figures, and its chart."""
    groups: dict[tuple[str, str], list[Figure]] = {}
    for figure in figures:
        groups.setdefault((figure.work, figure.against), []).append(figure)
    rows = "".join(_row(it, it is group[0]) for group in groups.values() for it in group)
    PAGE.write_text(re.sub(rf"{re.escape(_HEAD)}(\|.*\n)*", lambda _: _HEAD + rows, PAGE.read_text()))
    PAGE.with_suffix(".svg").write_text(chart.svg(list(groups.values())))


def _row(figure: Figure, is_first: bool) -> str:
    ours, peers = figure.ours, figure.peers
    cells = [
        *([figure.work, figure.against] if is_first else ["", ""]),
        figure.table,
        f"{figure.ratio:.2f}" if figure.is_met else f"**{figure.ratio:.2f}, missed**",
        f"{figure.target.ratio:.3g}",
        f"{ours.seconds:.2f} / {peers.seconds:.2f}",
        f"{ours.cpu_seconds:.2f} / {peers.cpu_seconds:.2f}",
        f"{ours.server_megabytes:.0f}" + (f" / {peers.server_megabytes:.0f}" if peers.server_megabytes else ""),
        f"{ours.client_megabytes:.0f} / {peers.client_megabytes:.0f}",
    ]
    return f"| {' | '.join(cells)} |\n"


def _cost(cost: Cost) -> str:
    server = f", server {cost.server_megabytes:.0f} MB" if cost.server_megabytes else ""
    return f"{cost.seconds:.2f} s, CPU {cost.cpu_seconds:.2f} s, client {cost.client_megabytes:.0f} MB{server}"
