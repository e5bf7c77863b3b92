"""Keeps a query's calls of functions until after its joins and filters.

An engine tests each condition as early as it can, which is below the joins. So in a condition, `f(x)` becomes
`f(case when OTHERS then x end)`. The other conditions name the joined tables, and NULL makes no call.
"""

from collections.abc import Collection, Sequence

from gds.errors import LimitExceeded
from gds.services.federation.functions.base import Function
from gds.services.federation.functions.builtin_names import vocabulary
from gds.services.federation.functions.joins import Join, joins, truths
from gds.services.federation.functions.token_tree import (
    SET_OPERATORS,
    Node,
    calls,
    clauses,
    conjuncts,
    outline,
    split,
    text_of,
    walk,
)

Condition = list[Node]

_MOST_COPIED = 1 << 20


def fenced(sql: str, functions: Sequence[Function], repeated: Collection[str] = ()) -> tuple[str, list[Function]]:
    """The same query, and the functions that it calls. A `repeated` name may be a column of several of its tables."""
    nodes = outline(sql) if functions else []
    names = {name for name, _ in calls(nodes)}
    if not (called := [it for it in functions if it.name in names]):
        return sql, []
    return text_of(_Fence({it.name for it in called}, repeated).query(nodes, is_nested=False)), called


class _Fence:
    def __init__(self, names: Collection[str], repeated: Collection[str]) -> None:
        self._names, self._repeated = names, repeated
        self._copied = 0

    def query(self, nodes: list[Node], *, is_nested: bool) -> list[Node]:
        for node in nodes:
            node.inside = self.query(node.inside, is_nested=True)
        selects = split(nodes, SET_OPERATORS)
        return [it for select in selects for it in self._select(select, is_nested)]

    def _select(self, select: list[Node], is_nested: bool) -> list[Node]:
        parts = clauses(select)
        by_word = {it[0].word: it for it in parts[1:]}
        is_query = "select" in by_word or ("from" in by_word and (not parts[0] or parts[0][0].word == "with"))
        if not is_query or not self._calls(select):
            return select
        where = conjuncts(by_word["where"][1:]) if "where" in by_word else []
        found = joins(by_word["from"][1:], self._repeated, is_nested=is_nested) if "from" in by_word else None
        if found:
            # A sample is taken between FROM and WHERE.
            may_move = "using" not in by_word
            for join in found:
                where += self._fence_join(join, may_move)
            by_word["from"][1:] = [it for join in found for it in join.head + join.condition]
        if any(map(self._calls, where)):
            if "where" not in by_word:
                by_word["where"] = []
                last = max(parts.index(by_word[it]) for it in ("select", "from") if it in by_word)
                parts.insert(last + 1, by_word["where"])
            by_word["where"][:] = [Node("where", "where"), *self._guarded(where, truths(found or []))]
        if "having" in by_word and self._calls(having := by_word["having"][1:]):
            by_word["having"][1:] = self._guarded_whole(conjuncts(having))
        return [it for part in parts for it in part]

    def _fence_join(self, join: Join, may_move: bool) -> list[Condition]:
        """Those of its conditions that are to go to WHERE, after the later joins."""
        calling, others = self._parted(join.on)
        if not calling or "asof" in join.kind:
            return []
        if join.holds and may_move:
            join.condition[1:] = _all(others)
            return calling
        join.condition[1:] = self._guarded(join.on, [])
        return []

    def _guarded(self, conditions: list[Condition], known: list[Condition]) -> Condition:
        calling, others = self._parted(conditions)
        repeatable = [it for it in others if _is_repeatable(it)]
        if guard := [*repeatable, *(it for it in known if _is_repeatable(it) and not self._calls(it))]:
            text = text_of(_all(guard))
            for brackets in (it for condition in calling for it in self._calls(_outside_lambdas(condition))):
                if (first := split(brackets.inside, [","])[0]) and not brackets.is_query:
                    self._copy(text)
                    brackets.inside[: len(first)] = [_case(outline(text), first)]
        # The others cannot be tested twice, so they move.
        moved = [it for it in others if not _is_repeatable(it)]
        return _all([*repeatable, [_case(_all(moved), _all(calling))]] if moved else [*repeatable, *calling])

    def _guarded_whole(self, conditions: list[Condition]) -> Condition:
        """A call in HAVING may be inside an aggregate, where the other conditions mean nothing."""
        calling, others = self._parted(conditions)
        return [_case(_all(others), _all(calling))] if others else _all(calling)

    def _parted(self, conditions: list[Condition]) -> tuple[list[Condition], list[Condition]]:
        return [it for it in conditions if self._calls(it)], [it for it in conditions if not self._calls(it)]

    def _calls(self, nodes: Sequence[Node]) -> list[Node]:
        return [brackets for name, brackets in calls(nodes, in_subqueries=False) if name in self._names]

    def _copy(self, text: str) -> None:
        self._copied += len(text)
        if self._copied > _MOST_COPIED:
            raise LimitExceeded(
                "The query has too many calls of services among too many other conditions.",
                hint="Put the other conditions in a subquery.",
            )


def _is_repeatable(condition: Condition) -> bool:
    """A second copy of a subquery would be fetched again, and might find other rows."""
    volatile = vocabulary().volatile
    has_query = any(it.is_query or it.word == "columns" for it in walk(condition))
    return not has_query and not any(name in volatile for name, _ in calls(condition))


def _outside_lambdas(condition: Condition) -> Condition:
    """A lambda's parameter could hide a column that the guard names."""
    return [it for it in condition if not any(inner.word in ("lambda", "for") for inner in walk(it.inside))]


def _all(conditions: Sequence[Condition]) -> Condition:
    nodes = [it for condition in conditions for it in (Node("and", "and"), Node("(", "(", " ", condition, ")"))]
    return nodes[1:] or [Node("true ", "true")]


def _case(condition: Condition, value: Sequence[Node]) -> Node:
    return Node(
        "case", "case", " ", [Node("when", "when"), *condition, Node("then", "then"), *_all([[*value]])], " end "
    )
