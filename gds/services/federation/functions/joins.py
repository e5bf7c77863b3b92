"""The joins of a FROM clause, and what they make true of each of its rows."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import takewhile

from gds.resources.duckdb.names import folded
from gds.services.federation.functions.token_tree import Node, conjuncts, outline, split, text_of, walk
from gds.services.federation.planning.joins import INNER, kind_called
from gds.services.federation.planning.scopes import FilterScope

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


def joins(tables: Sequence[Node], repeated: Collection[str], *, is_nested: bool) -> list[Join] | None:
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
        if not (called := kind_called(join.kind)) or called.left is not FilterScope.ANY:
            break
        # In WHERE, a bare name could also mean a column of a later table, and no longer one of an outer query.
        is_unclear = any(folded(it.text.strip('"')) in repeated or (is_nested and it.is_name) for it in _bare(join))
        join.holds = called == INNER and (join is found[-1] or not is_unclear)
    return found


def truths(found: Sequence[Join]) -> list[list[Node]]:
    """Conditions that mention the tables of each inner join."""
    said = []
    for index, join in enumerate(found):
        if join.holds and join.condition and join.condition[0].word == "using":
            column = text_of(split(join.condition[-1].inside, [","])[0])
            # After more tables than one, the column could be any one's.
            for side in found[:2] if index == 1 else [join]:
                if name := _name(side.head):
                    said.append(outline(f" {text_of(name)}.{column} is not null"))
        elif join.holds:
            said += join.on
    return said


def _name(table: Sequence[Node]) -> Sequence[Node]:
    """Its alias, or else its name in full, which tells `a.t` from `b.t`."""
    start = len(table) - 1
    while start > 1 and table[start - 1].word == ".":
        start -= 2
    return table[start:] if table and table[-1].is_name else []


def _bare(join: Join) -> list[Node]:
    """The words of its ON that are not qualified, qualifiers or functions."""
    nodes = [Node(""), *walk(join.condition if join.on else []), Node("")]
    around = zip(nodes, nodes[1:], nodes[2:], strict=False)
    return [it for before, it, after in around if before.word != "." and after.word not in (".", "(")]
