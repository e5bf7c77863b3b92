"""The joins of a FROM clause, and what they make true of each of its rows."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import takewhile

from gds.federation.functions.outline import Node, conjuncts, outline, split, text_of, walk

_KINDS = {"natural", "left", "right", "full", "outer", "inner", "cross", "semi", "anti", "asof", "positional"}


@dataclass
class Join:
    kind: set[str]
    # The comma or the keywords, and the table.
    head: list[Node]
    # ON or USING with what follows it, or nothing.
    condition: list[Node]
    # Whether each row of the FROM clause has passed the condition, and its names mean the same in WHERE.
    holds: bool = False

    @property
    def on(self) -> list[list[Node]]:
        return conjuncts(self.condition[1:]) if self.condition and self.condition[0].word == "on" else []


def joins(tables: Sequence[Node], *, is_nested: bool) -> list[Join] | None:
    """The first table comes first. It is None where joins nest without brackets, or are pivoted or sampled."""
    pieces = split(tables, ("join", ","))
    found, kind = [], list[Node]()
    for piece in pieces:
        next_kind = list(takewhile(lambda it: it.word in _KINDS, reversed(piece)))[::-1]
        head, *conditions = split([*kind, *piece[: len(piece) - len(next_kind)]], ("on", "using"))
        if len(conditions) > 1 or any(it.word in ("pivot", "unpivot", "tablesample") for it in piece):
            return None
        found.append(Join({it.word for it in kind}, head, conditions[0] if conditions else []))
        kind = next_kind
    for join in reversed(found):
        if join.kind & {"right", "full", "positional"}:
            break
        # A bare name that means a column of an outer query here could mean one of a later table there.
        is_clear = not is_nested or join is found[-1] or not any(map(_has_bare_name, join.on))
        join.holds = join.kind <= {"inner"} and is_clear
    return found


def truths(found: Sequence[Join]) -> list[list[Node]]:
    """Conditions that mention the tables of each inner join."""
    said = []
    for index, join in enumerate(found):
        if join.holds and join.condition and join.condition[0].word == "using":
            column = text_of(split(join.condition[-1].inside, [","])[0])
            # After more tables than one, the column could be any one's.
            for side in found[:2] if index == 1 else [join]:
                if side.head and side.head[-1].is_name:
                    said.append(outline(f" {side.head[-1].text}.{column} is not null"))
        elif join.holds:
            said += join.on
    return said


def _has_bare_name(condition: Sequence[Node]) -> bool:
    nodes = [Node(""), *walk(condition), Node("")]
    around = zip(nodes, nodes[1:], nodes[2:], strict=False)
    return any(it.is_name and before.word != "." and after.word not in (".", "(") for before, it, after in around)
