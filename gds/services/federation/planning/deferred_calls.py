"""Defers a query's calls of web services until after its joins and filters.

An engine tests each condition as early as it can, which is below the joins. So in a condition, `f(x)` becomes
`f(case when OTHERS then x end)`. The other conditions name the joined tables, and NULL makes no call.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import filterfalse, takewhile

from gds.errors import LimitExceeded
from gds.resources.duckdb.names import folded
from gds.services.federation.plan import Function
from gds.services.federation.planning.joins import INNER, kind_from_keywords
from gds.services.federation.planning.scopes import FilterScope
from gds.services.federation.planning.token_tree import (
    SET_OPERATORS,
    Node,
    builtin_names,
    clauses,
    conjuncts,
    function_calls,
    split,
    text_of,
    token_tree,
    walk,
)

_JOIN_KEYWORDS = {"natural", "left", "right", "full", "outer", "inner", "cross", "semi", "anti", "asof", "positional"}
Condition = list[Node]

_MOST_COPIED = 1 << 20


@dataclass
class _Join:
    """One table of a FROM clause, with the keywords and the condition that join it."""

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


def _parse_joins(tables: Sequence[Node], repeated: Collection[str], *, is_nested: bool) -> list[_Join] | None:
    """The first table comes first. None where joins nest without brackets, or are pivoted or sampled."""
    pieces = split(tables, ("join", ","))
    found, kind = [], list[Node]()
    for piece in pieces:
        next_kind = list(takewhile(lambda node: node.word in _JOIN_KEYWORDS, reversed(piece)))[::-1]
        head, *conditions = split([*kind, *piece[: len(piece) - len(next_kind)]], ("on", "using"))
        if len(conditions) > 1 or any(node.word in ("pivot", "unpivot", "tablesample") for node in piece):
            return None
        found.append(_Join({node.word for node in kind}, head, conditions[0] if conditions else []))
        kind = next_kind
    for join in reversed(found):
        if not (called := kind_from_keywords(join.kind)) or called.left is not FilterScope.ANY:
            break
        # In WHERE, a bare name could also mean a column of a later table, and no longer one of an outer query.
        bare = _bare_names(join)
        is_unclear = any(folded(node.text.strip('"')) in repeated or (is_nested and node.is_name) for node in bare)
        join.holds = called == INNER and (join is found[-1] or not is_unclear)
    return found


def _join_conditions(found: Sequence[_Join]) -> list[list[Node]]:
    """Conditions that mention the tables of each inner join."""
    conditions = []
    for index, join in enumerate(found):
        if join.holds and join.condition and join.condition[0].word == "using":
            column = text_of(split(join.condition[-1].inside, [","])[0])
            # After more tables than one, the column could be any one's.
            for side in found[:2] if index == 1 else [join]:
                if name := _table_name(side.head):
                    conditions.append(token_tree(f" {text_of(name)}.{column} is not null"))
        elif join.holds:
            conditions += join.on
    return conditions


def _table_name(table: Sequence[Node]) -> Sequence[Node]:
    """Its alias, or else its name in full, which tells `a.t` from `b.t`."""
    start = len(table) - 1
    while start > 1 and table[start - 1].word == ".":
        start -= 2
    return table[start:] if table and table[-1].is_name else []


def _bare_names(join: _Join) -> list[Node]:
    """The words of its ON that are not qualified, qualifiers or functions."""
    nodes = [Node(""), *walk(join.condition if join.on else []), Node("")]
    around = zip(nodes, nodes[1:], nodes[2:], strict=False)
    return [node for before, node, after in around if before.word != "." and after.word not in (".", "(")]


def defer_calls(sql: str, functions: Sequence[Function], repeated: Collection[str] = ()) -> tuple[str, list[Function]]:
    """The rewritten query, and the functions that it calls. A `repeated` name may be a column of several tables."""
    nodes = token_tree(sql) if functions else []
    names = {name for name, _ in function_calls(nodes)}
    if not (called := [function for function in functions if function.name in names]):
        return sql, []
    deferrer = _CallDeferrer({function.name for function in called}, repeated)
    return text_of(deferrer.query(nodes, is_nested=False)), called


class _CallDeferrer:
    def __init__(self, names: Collection[str], repeated: Collection[str]) -> None:
        self._names, self._repeated = names, repeated
        self._copied = 0

    def query(self, nodes: list[Node], *, is_nested: bool) -> list[Node]:
        for node in nodes:
            node.inside = self.query(node.inside, is_nested=True)
        selects = split(nodes, SET_OPERATORS)
        return [node for select in selects for node in self._select(select, is_nested)]

    def _select(self, select: list[Node], is_nested: bool) -> list[Node]:
        parts = clauses(select)
        by_word = {part[0].word: part for part in parts[1:]}
        is_query = "select" in by_word or ("from" in by_word and (not parts[0] or parts[0][0].word == "with"))
        if not is_query or not self._calls(select):
            return select
        where = conjuncts(by_word["where"][1:]) if "where" in by_word else []
        found = _parse_joins(by_word["from"][1:], self._repeated, is_nested=is_nested) if "from" in by_word else None
        if found:
            # A sample is taken between FROM and WHERE.
            may_move = "using" not in by_word
            for join in found:
                where += self._defer_in_join(join, may_move)
            by_word["from"][1:] = [node for join in found for node in join.head + join.condition]
        if any(map(self._calls, where)):
            if "where" not in by_word:
                by_word["where"] = []
                last = max(parts.index(by_word[word]) for word in ("select", "from") if word in by_word)
                parts.insert(last + 1, by_word["where"])
            by_word["where"][:] = [Node("where", "where"), *self._guarded(where, _join_conditions(found or []))]
        if "having" in by_word and self._calls(having := by_word["having"][1:]):
            by_word["having"][1:] = self._guarded_whole(conjuncts(having))
        return [node for part in parts for node in part]

    def _defer_in_join(self, join: _Join, may_move: bool) -> list[Condition]:
        """Returns those of its conditions that are to move to WHERE, after the later joins."""
        calling, others = self._partition(join.on)
        if not calling or "asof" in join.kind:
            return []
        if join.holds and may_move:
            join.condition[1:] = _all(others)
            return calling
        join.condition[1:] = self._guarded(join.on, [])
        return []

    def _guarded(self, conditions: list[Condition], known: list[Condition]) -> Condition:
        calling, others = self._partition(conditions)
        repeatable = list(filter(_is_repeatable, others))
        if guard := [*repeatable, *filter(_is_repeatable, filterfalse(self._calls, known))]:
            text = text_of(_all(guard))
            for brackets in (node for condition in calling for node in self._calls(_outside_lambdas(condition))):
                if (first := split(brackets.inside, [","])[0]) and not brackets.is_query:
                    self._copy(text)
                    brackets.inside[: len(first)] = [_case(token_tree(text), first)]
        # The others cannot be tested twice, so they move.
        moved = [other for other in others if not _is_repeatable(other)]
        return _all([*repeatable, [_case(_all(moved), _all(calling))]] if moved else [*repeatable, *calling])

    def _guarded_whole(self, conditions: list[Condition]) -> Condition:
        """A call in HAVING may be inside an aggregate, where the other conditions mean nothing."""
        calling, others = self._partition(conditions)
        return [_case(_all(others), _all(calling))] if others else _all(calling)

    def _partition(self, conditions: list[Condition]) -> tuple[list[Condition], list[Condition]]:
        return list(filter(self._calls, conditions)), list(filterfalse(self._calls, conditions))

    def _calls(self, nodes: Sequence[Node]) -> list[Node]:
        return [brackets for name, brackets in function_calls(nodes, in_subqueries=False) if name in self._names]

    def _copy(self, text: str) -> None:
        self._copied += len(text)
        if self._copied > _MOST_COPIED:
            raise LimitExceeded(
                "The query has too many calls of services among too many other conditions.",
                hint="Put the other conditions in a subquery.",
            )


def _is_repeatable(condition: Condition) -> bool:
    """A second copy of a subquery would be fetched again, and might find other rows."""
    volatile = builtin_names().volatile
    has_query = any(node.is_query or node.word == "columns" for node in walk(condition))
    return not has_query and not any(name in volatile for name, _ in function_calls(condition))


def _outside_lambdas(condition: Condition) -> Condition:
    """A lambda's parameter could hide a column that the guard names."""
    return [node for node in condition if not any(inner.word in ("lambda", "for") for inner in walk(node.inside))]


def _all(conditions: Sequence[Condition]) -> Condition:
    nodes = [node for condition in conditions for node in (Node("and", "and"), Node("(", "(", " ", condition, ")"))]
    return nodes[1:] or [Node("true ", "true")]


def _case(condition: Condition, value: Sequence[Node]) -> Node:
    inside = [Node("when", "when"), *condition, Node("then", "then"), *_all([[*value]])]
    return Node("case", "case", " ", inside, " end ")
