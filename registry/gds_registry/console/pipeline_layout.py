"""Lays a request's activities and results out from top to bottom, for a template to draw."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from gds import markup
from gds.markup import Element

WIDTH, HEIGHT = 216, 66
_ACROSS, _DOWN, _MARGIN = WIDTH + 20, HEIGHT + 40, 2
# What a link that passes other boxes swings out by.
_DETOUR = 18


@dataclass
class Box:
    """An activity or a result in the drawing."""

    name: str
    # An activity's element, or `result`.
    kind: str
    status: str
    rows: int | None
    bytes: int | None
    level: int = 0
    x: int = 0
    y: int = 0


@dataclass(frozen=True)
class Drawing:
    """A request's pipeline, as boxes and arrows."""

    boxes: list[Box]
    # As SVG paths.
    arrows: list[str]
    width: int
    height: int


def draw(running: Element, definitions: Iterable[Element]) -> Drawing:
    """`running` is a request of runningRequests. Its activities are the children of one of `definitions`, if any."""
    reported = {activity.get("name", ""): activity for activity in markup.children(running, "activity")}
    choices = ({node.get("name", ""): node for node in definition} for definition in definitions)
    nodes = next((choice for choice in choices if choice.keys() >= reported.keys()), {})
    boxes = {
        name: _box(activity, markup.local_name(nodes[name]) if nodes else "activity")
        for name, activity in reported.items()
    }
    parts = [(name, part) for name in boxes if nodes for part in nodes[name].iterdescendants()]
    sources = [(name, part.get("from")) for name, part in parts if "from" in part.attrib]
    producers = {name: name for name in boxes} | {
        part.get("name", ""): name for name, part in parts if "name" in part.attrib and "from" not in part.attrib
    }
    # Activities are reported with producers before their consumers.
    links = [(boxes[producers[source]], boxes[name]) for name, source in sources if source in producers]
    results = [_box(result, "result") for result in markup.children(running, "result")]
    repliers = {source: name for name, source in sources if boxes[name].kind == "deliverToResponse"}
    repliers |= {name: name for name, box in boxes.items() if box.kind == "outputStream"}
    for result in results:
        if producer := repliers.get(result.name) or producers.get(result.name):
            links.append((boxes[producer], result))
    return _layout([*boxes.values(), *results], links)


def _box(node: Element, kind: str) -> Box:
    rows, size = (int(text) if (text := node.get(name)) else None for name in ("rows", "bytes"))
    return Box(node.get("name", ""), kind, node.get("status", ""), rows, size)


def _layout(boxes: list[Box], links: list[tuple[Box, Box]]) -> Drawing:
    for source, target in links:
        target.level = max(target.level, source.level + 1)
    levels: dict[int, list[Box]] = defaultdict(list)
    for box in boxes:
        levels[box.level].append(box)
    widest = max(map(len, levels.values()), default=1)
    for level, side_by_side in levels.items():
        for position, box in enumerate(side_by_side):
            box.x = _MARGIN + (widest - len(side_by_side) + 2 * position) * _ACROSS // 2
            box.y = _MARGIN + level * _DOWN
    edge = _MARGIN + (widest - 1) * _ACROSS + WIDTH
    arrows = [_arrow(source, target, edge + _DETOUR) for source, target in links]
    has_detours = any(target.level > source.level + 1 for source, target in links)
    height = 2 * _MARGIN + max(levels, default=0) * _DOWN + HEIGHT
    return Drawing(boxes, arrows, edge + _MARGIN + _DETOUR * has_detours, height)


def _arrow(source: Box, target: Box, aside: int) -> str:
    x1, y1, x2, y2 = source.x + WIDTH // 2, source.y + HEIGHT, target.x + WIDTH // 2, target.y - 1
    if target.level > source.level + 1:
        return f"M{x1} {y1}v12H{aside}V{y2 - 20}H{x2}V{y2}"
    return f"M{x1} {y1}C{x1} {y1 + 24} {x2} {y2 - 28} {x2} {y2 - 6}V{y2}"
