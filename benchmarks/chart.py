"""The manual's chart: a line for each kind of work, a mark for each table, and a bar at any target."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from xml.sax.saxutils import escape

_LEFT, _WIDTH, _TOP, _LINE = 470, 920, 62, 24
_TICKS = {1 / 64: "1/64", 1 / 16: "1/16", 1 / 4: "1/4", 1: "equal", 4: "4", 16: "16"}
_MARKS = {
    "narrow": '<circle r="5" fill="#0072b2"/>',
    "wide": '<rect x="-4" y="-4" width="8" height="8" fill="#d55e00"/>',
    "text": '<path d="M0-6 5.5 4H-5.5Z" fill="#009e73"/>',
    "target": '<path d="M0-9V9" stroke="#000" stroke-width="2"/>',
}


@dataclass(frozen=True)
class Point:
    table: str
    ratio: float
    target: float | None


def svg(lines: Mapping[str, Sequence[Point]]) -> str:
    bottom = _TOP + _LINE * len(lines)
    parts = ['<rect width="100%" height="100%" fill="#fff"/>']
    parts.append(_text(12, 22, "Our cost as a multiple of the peer's: further left is better", "start"))
    for place, name in enumerate(_MARKS):
        parts += [_mark(name, _LEFT + 60 + 90 * place, 18), _text(_LEFT + 70 + 90 * place, 22, name, "start")]
    for ratio, label in _TICKS.items():
        colour = "#888" if ratio == 1 else "#ddd"
        parts += [f'<path d="M{_x(ratio)} {_TOP - 12}V{bottom - 12}" stroke="{colour}"/>', _text(_x(ratio), 44, label)]
    for y, (title, points) in zip(range(_TOP, bottom, _LINE), lines.items(), strict=True):
        parts.append(_text(_LEFT - 14, y + 4, title.replace("`", ""), "end"))
        parts.append(f'<path d="M{_LEFT} {y}H{_WIDTH - 24}" stroke="#eee"/>')
        parts += [_mark("target", _x(target), y) for target in sorted({it.target for it in points if it.target})]
        parts += [_mark(it.table if it.table in _MARKS else "narrow", _x(it.ratio), y) for it in points]
    root = f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {_WIDTH} {bottom}" font-family="sans-serif"'
    return "\n".join([f'{root} font-size="12">', *parts, "</svg>\n"])


def _x(ratio: float) -> int:
    least, most = min(_TICKS), max(_TICKS)
    return round(_LEFT + (_WIDTH - 24 - _LEFT) * math.log(max(ratio, least) / least, most / least))


def _mark(name: str, x: int, y: int) -> str:
    return f'<g transform="translate({x} {y})">{_MARKS[name]}</g>'


def _text(x: int, y: int, text: str, anchor: str = "middle") -> str:
    return f'<text x="{x}" y="{y}" text-anchor="{anchor}">{escape(text)}</text>'
