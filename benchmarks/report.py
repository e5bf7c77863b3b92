"""Puts figures into words, for the terminal and for the manual."""

import re
from pathlib import Path

from benchmarks import chart
from benchmarks.measuring import Cost, Figure

PAGE = Path(__file__).parents[1] / "docs/internals/performance.md"
_HEAD = """\
| Work | Against | Table | Ratio | At most | Seconds | CPU seconds | Server MB | Client MB |
|---|---|---|--:|--:|--:|--:|--:|--:|
"""
_HEADLINE_HEAD = "| Work | Against | Ratio |\n|---|---|--:|\n"


def line(figure: Figure) -> str:
    return (
        f"{figure.work}, {figure.table}, against {figure.against}: {figure.ratio:.2f}, target {figure.target}"
        f"{'' if figure.is_met else ', MISSED'}\n    ours {_cost(figure.ours)}\n    peer {_cost(figure.peers)}"
    )


def record(figure: Figure) -> None:
    """Put it into the page's table, in place of any earlier one, and draw the chart again."""
    page = PAGE.read_text()
    (table,) = re.findall(rf"{re.escape(_HEAD)}((?:\|.*\n)*)", page)
    groups: dict[tuple[str, str], dict[str, list[str]]] = {}
    work = against = ""
    for row in table.splitlines():
        first, second, shape, *cells = map(str.strip, row.split("|")[1:-1])
        work, against = first or work, second or against
        groups.setdefault((work, against), {})[shape] = cells
    groups.setdefault((figure.work, figure.against), {})[figure.table] = _cells(figure)
    rows = (
        f"| {' | '.join([*(('', '') if place else title), shape, *cells])} |\n"
        for title, shapes in groups.items()
        for place, (shape, cells) in enumerate(shapes.items())
    )
    PAGE.write_text(_with_headlines(page.replace(_HEAD + table, _HEAD + "".join(rows)), groups))
    lines = {
        f"{work}, against {against}": [
            chart.Point(shape, float(ratio.strip("*").partition(",")[0]), _ratio_in(target))
            for shape, (ratio, target, *_) in shapes.items()
        ]
        for (work, against), shapes in groups.items()
    }
    PAGE.with_suffix(".svg").write_text(chart.svg(lines))


def _with_headlines(page: str, groups: dict[tuple[str, str], dict[str, list[str]]]) -> str:
    """Each row of the page's first table gets the ratio of that work's first row in the full one."""
    (table,) = re.findall(rf"{re.escape(_HEADLINE_HEAD)}((?:\|.*\n)*)", page)
    rows = []
    for row in table.splitlines():
        work, against, ratio = map(str.strip, row.split("|")[1:-1])
        if shapes := groups.get((work, against)):
            ratio = next(iter(shapes.values()))[0].strip("*").partition(",")[0]
        rows.append(f"| {work} | {against} | {ratio} |\n")
    return page.replace(_HEADLINE_HEAD + table, _HEADLINE_HEAD + "".join(rows))


def _ratio_in(target: str) -> float | None:
    found = re.fullmatch(r"([\d.]+)(;.*)?", target)
    return float(found[1]) if found else None


def _cells(figure: Figure) -> list[str]:
    ours, peers = figure.ours, figure.peers
    return [
        f"{figure.ratio:.2f}" if figure.is_met else f"**{figure.ratio:.2f}, missed**",
        str(figure.target),
        f"{ours.seconds:.2f} / {peers.seconds:.2f}",
        f"{ours.cpu_seconds:.2f} / {peers.cpu_seconds:.2f}",
        f"{ours.server_megabytes:.0f}" + (f" / {peers.server_megabytes:.0f}" if peers.server_megabytes else ""),
        f"{ours.client_megabytes:.0f} / {peers.client_megabytes:.0f}",
    ]


def _cost(cost: Cost) -> str:
    server = f", server {cost.server_megabytes:.0f} MB" if cost.server_megabytes else ""
    return f"{cost.seconds:.2f} s, CPU {cost.cpu_seconds:.2f} s, client {cost.client_megabytes:.0f} MB{server}"
