"""Finds the text of a node of sqlglot's tree, which tells only where names and literals are."""

from collections.abc import Iterator, Sequence
from contextlib import suppress

from sqlglot import exp

from gds.errors import GdsError
from gds.resources.duckdb.sql import SYNTAX
from gds.services.federation.planning.exact.terms import NotExact
from gds.services.federation.planning.parsing import Edit, parse_query
from gds.services.federation.planning.token_tree import Node, token_tree

_BOUNDS = {
    *(",", "select", "from", "where", "on", "and", "group", "having", "qualify", "window", "order", "limit", "offset"),
    *("fetch", "join", "inner", "left", "right", "full", "cross", "union", "intersect", "except", "distinct", "all"),
}
_LONGEST_NAME = 1000


class Spans:
    """The places of a query's expressions. A piece of text counts only if, by itself, it parses as the same node."""

    def __init__(self, sql: str) -> None:
        self._sql, self._nodes = sql, token_tree(sql)
        self._places: dict[Node, tuple[int, int]] = {}
        self._place(self._nodes, 0)

    def _place(self, nodes: Sequence[Node], at: int) -> int:
        for node in nodes:
            start = at + len(node.gap)
            at = self._place(node.inside, start + len(node.text)) + len(node.closer)
            self._places[node] = start, at
        return at

    def replace(self, node: exp.Expr, text: str) -> Edit:
        """For a conjunct, an entry of a select list, or a call."""
        anchors = (
            part.meta["start"]
            for part in node.walk()
            if isinstance(part, exp.Identifier | exp.Star | exp.Literal) and "start" in part.meta
        )
        for level, index in self._around(next(anchors, -1)):
            near = ((index - before, index + after) for before, after in _extents(node, level[index]))
            inside = [(first, last) for first, last in near if first >= 0 and last < len(level)]
            for first, last in dict.fromkeys([*inside, _piece(level, index)]):
                start, end = self._places[level[first]][0], self._places[level[last]][1]
                with suppress(GdsError):
                    if self._parses_as(start, end, node):
                        return Edit(start, end, f" {text} ")
        raise NotExact("its place in the text is not certain")

    def _parses_as(self, start: int, end: int, node: exp.Expr) -> bool:
        tree = parse_query(f"select {self._sql[start:end]}").tree
        return isinstance(tree, exp.Select) and tree.expressions == [node] and not tree.args.get("from_")

    def replace_using(self, name: exp.Expr, text: str) -> Edit:
        """For the USING that lists a name."""
        _, (level, index), *_ = self._around(name.meta["start"])
        return Edit(self._places[level[index - 1]][0], self._places[level[index]][1], f" {text} ")

    def default_name(self, item: exp.Expr) -> str:
        """What DuckDB calls a result that has no alias."""
        if isinstance(item, exp.Count) and isinstance(item.this, exp.Star):
            return "count_star()"
        span = self.replace(item, "")
        text = self._sql[span.start : span.end]
        has_comment = any(is_blank and token.strip() for token, is_blank in SYNTAX.tokens(text))
        if len(text) > _LONGEST_NAME or has_comment or item.find(exp.Placeholder, exp.Query):
            raise NotExact("a result needs an alias")
        # Only its parser is used, and a server that never needs it does without the memory.
        import duckdb

        try:
            return str(duckdb.SQLExpression(text).get_name())
        except duckdb.Error:
            raise NotExact("DuckDB cannot read a result") from None

    def _around(self, at: int) -> Iterator[tuple[Sequence[Node], int]]:
        """Each list of tokens that holds a position, innermost first, and the index of the token that does."""
        found, level = [], self._nodes
        while (index := next((n for n, node in enumerate(level) if at < self._places[node][1]), None)) is not None:
            if at < self._places[level[index]][0]:
                break
            found.append((level, index))
            level = level[index].inside
        return reversed(found)


def _extents(node: exp.Expr, token: Node) -> list[tuple[int, int]]:
    """How many tokens the node may have before and after that one, which is a name or holds one in its brackets."""
    if token.word != "(":
        # As in `x::date` or `t.x::date`.
        return [(before, after) for before in (0, 2) for after in (2, 3)] if isinstance(node, exp.Cast) else []
    return [(1, 2), (3, 0)] if isinstance(node, exp.Filter) else [(1, 0)] if isinstance(node, exp.Func) else []


def _piece(level: Sequence[Node], index: int) -> tuple[int, int]:
    """The first and the last token of the run around one, between commas, ANDs and the keywords of clauses."""
    first, in_between = 0, False
    for at, node in enumerate(level):
        if node.word == "between" or (node.word == "and" and in_between):
            in_between = node.word == "between"
        elif node.word in _BOUNDS and at != index:
            if at > index:
                return first, at - 1
            first = at + 1
    return first, len(level) - 1
