"""Follows a query's names to the scans, and notes what it needs of each.

It acts only on a name whose meaning is certain. Any word that it has not accounted for is taken to use every column,
and the whole row of every table, that is called so. A construct that it does not know thus costs only bytes.
"""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from sqlglot import exp
from sqlglot.tokenizer_core import TokenType

from gds.resources.duckdb.names import folded
from gds.resources.relational import Parameter
from gds.services.federation.planning import joins, selects
from gds.services.federation.planning.parsing import ParsedQuery, has_only
from gds.services.federation.planning.pushdown import Pushdown, ResultFacts
from gds.services.federation.planning.scopes import (
    CannotAnalyse,
    Columns,
    Field,
    FieldOrigin,
    FilterScope,
    JoinSide,
    NameScope,
    TableNeeds,
    joined,
)
from gds.services.federation.planning.selects import PLAIN
from gds.services.federation.planning.table_references import outline

_QUERIES = (exp.Select, exp.SetOperation, exp.Subquery)
_LATE_CLAUSES = ("group", "having", "qualify", "windows", "distinct", "order", "limit", "offset", "sample")


@dataclass(frozen=True)
class SelectItem:
    """One entry of a select list, and the fields that it gives. Those of a star or a column are the FROM's own."""

    node: exp.Expr
    label: str | None
    columns: Columns


class Analysis:
    def __init__(
        self, reading: ParsedQuery, needs: Mapping[str, TableNeeds], parameters: Mapping[str, Parameter]
    ) -> None:
        """Raises Defeated. The columns that the outermost SELECT only lists are left for the caller to use."""
        self.pushing = Pushdown(parameters)
        self.items: Sequence[SelectItem] = ()
        # Names without a table. Besides a column, one may mean an entry of the select list.
        self.bare_names: set[str] = set()
        self._reading, self._needs, self._unseen = reading, needs, set(needs)
        self._cte_of = outline(reading.tree).ctes
        self._readers = Counter(map(id, self._cte_of.values()))
        self._ctes: dict[int, Columns] = {}
        self._tables: list[tuple[str, Columns]] = []
        self._accounted: set[int] = set()
        self._survey()
        columns = self._query(reading.tree, None).columns
        if not self.items:
            columns.use()
        if self._unseen:
            raise CannotAnalyse
        strays = self._strays()
        self.bare_names |= strays
        self.takes_whole_rows = any(alias in strays for alias, _ in self._tables)
        for alias, columns in self._tables:
            for it in columns.fields:
                if alias in strays or it.name in strays or (it.name is None and not it.is_scanned):
                    it.use()

    def _survey(self) -> None:
        for node in self._reading.tree.walk():
            if isinstance(node, exp.Columns | exp.PositionalColumn | exp.Pivot):
                raise CannotAnalyse
            if isinstance(node, exp.Star):
                holder = node.parent.parent if isinstance(node.parent, exp.Column) else node.parent
                if not isinstance(holder, exp.Select) and not isinstance(node.parent, exp.Count):
                    raise CannotAnalyse
            elif isinstance(node, exp.TableAlias):
                self._account([node.this, *node.columns])
            elif isinstance(node, exp.Alias):
                self._account([node.args.get("alias")])

    def _account(self, names: Iterable[exp.Expr | None]) -> None:
        self._accounted.update(it.meta.get("start", -1) for it in names if it)

    def _strays(self) -> set[str]:
        tokens = self._reading.tokens
        # Before a bracket or a string, a word is a function, a type or a keyword.
        return {
            folded(token.text)
            for token, following in zip(tokens, [*tokens[1:], tokens[-1]], strict=True)
            if token.start not in self._accounted
            and token.token_type not in (TokenType.STRING, TokenType.NUMBER)
            and following.token_type not in (TokenType.L_PAREN, TokenType.STRING)
        }

    def _query(self, node: exp.Expr, outer: NameScope | None) -> ResultFacts:
        for cte in node.args["with_"].expressions if node.args.get("with_") else ():
            # The engine may hold all of a CTE's rows, with every column.
            (columns := self._query(cte.this, None).columns).use()
            self._ctes[id(cte)] = columns.renamed(cte.alias_column_names)
        if isinstance(node, exp.Select):
            return self._select(node, outer)
        if isinstance(node, exp.Subquery) and has_only(node, "this", "alias", "joins", "with_", "sample"):
            return self._query(node.this, outer)
        if not isinstance(node, exp.SetOperation | exp.Subquery):
            self._expressions(node.iter_expressions(), NameScope(JoinSide(), outer))
            return ResultFacts(Columns(is_whole=False))
        # A set operation gives its branches one type, and that would change what a comparison means.
        branches: list[Columns] = []
        while not branches or (isinstance(node, exp.SetOperation) and not node.args.get("with_")):
            branches.append(self._query(node.expression, outer).columns if node.expression else Columns())
            rest = [it for it in node.iter_expressions() if it.arg_key in _LATE_CLAUSES]
            self._expressions(rest, NameScope(JoinSide(columns=Columns(is_whole=False)), None))
            if node.args.get("by_name"):
                branches.append(Columns(is_whole=False))
            node = node.this
        first = self._query(node, outer).columns
        (everything := joined([first, *branches])).use()
        return ResultFacts(Columns([Field(it.name) for it in first.fields], everything.is_whole))

    def _select(self, select: exp.Select, outer: NameScope | None) -> ResultFacts:
        if not has_only(select, *PLAIN, "joins", "where", *_LATE_CLAUSES):
            raise CannotAnalyse
        first = select.args.get("from_")
        side = self._from(first.this, select.args.get("joins") or (), outer) if first else JoinSide()
        scope = NameScope(side, outer, frozenset(folded(it.alias) for it in select.expressions if it.alias))
        equal = []
        if where := select.args.get("where"):
            self._expressions([where], scope)
            equal = self.pushing.condition(where.this, scope, side.fields)
        late = [it for it in select.iter_expressions() if it.arg_key in _LATE_CLAUSES]
        self._expressions(late, replace(scope, labels_come_first=True))
        items = [self._item(it, scope) for it in select.expressions]
        self._limit(select, side)
        if select is self._reading.tree:
            self.items = items
        for item in items if select is not self._reading.tree else ():
            if not item.node.is_star or not has_only(select, *PLAIN, "joins", "where", "limit", "offset"):
                item.columns.use()
        reach = FilterScope.ANY if selects.passes_conditions(select) else FilterScope.NONE
        fields = [
            Field(item.label or it.name, it.origin, min(it.reach, reach) if it in side.fields else FilterScope.NONE)
            for item in items
            for it in item.columns.fields
        ]
        pairs = [(a, b) for pair in equal for a, b in (pair, pair[::-1]) if a in side.fields and b not in side.fields]
        is_row_for_row = selects.only_lists(select) and has_only(select, *PLAIN, "joins", "where", "limit", "distinct")
        columns = Columns(fields, all(it.columns.is_whole for it in items))
        return ResultFacts(columns, pairs if is_row_for_row else ())

    def _item(self, node: exp.Expr, scope: NameScope) -> SelectItem:
        if isinstance(node, exp.Star | exp.Column) and node.is_star:
            return SelectItem(node, None, self._star(node, scope))
        inner = node.unalias()
        while isinstance(inner, exp.Paren):
            inner = inner.this
        name = node.alias if isinstance(node, exp.Alias) else inner.name if selects.is_named(inner) else ""
        if isinstance(inner, exp.Column) and (found := scope.resolve(inner)):
            self._account(inner.parts)
            return SelectItem(node, folded(name), Columns([found]))
        self._expressions([node], scope)
        # Unnesting a struct gives a column for each of its fields.
        spreads = any(selects.unnests(it) for it in node.walk(prune=lambda it: isinstance(it, _QUERIES)))
        label = None if spreads else folded(name) or None
        return SelectItem(node, label, Columns([Field(label)], is_whole=not spreads))

    def _star(self, node: exp.Star | exp.Column, scope: NameScope) -> Columns:
        star, columns = node, scope.side.columns
        if isinstance(node, exp.Column):
            if len(node.parts) != 2 or len(tables := scope.side.called(folded(node.table))) != 1:
                return Columns(is_whole=False)
            self._account(node.parts)
            star, columns = node.this, tables[0]
        left_out = star.args.get("except_") or []
        is_simple = all(isinstance(it, exp.Column) and not it.table for it in left_out)
        if not is_simple or not has_only(star, "except_") or (left_out and columns.has_unknown_names):
            self._expressions(star.iter_expressions(), scope)
            columns.use()
            return Columns(is_whole=False)
        self._account(it.this for it in left_out)
        names = {folded(it.name) for it in left_out}
        return Columns([it for it in columns.fields if it.name not in names], columns.is_whole)

    def _expressions(self, nodes: Iterable[exp.Expr], scope: NameScope) -> None:
        waiting = list(nodes)
        while waiting:
            if isinstance(node := waiting.pop(), _QUERIES):
                self.pushing.answers[id(node)] = answer = self._query(node, scope)
                if not isinstance(node.parent, exp.Exists):
                    answer.columns.use()
            elif not isinstance(node, exp.Column):
                waiting += node.iter_expressions()
            elif found := scope.resolve(node):
                found.use()
                self._account(node.parts)
                self.bare_names.update([] if node.table else [folded(node.name)])

    def _from(self, first: exp.Expr, rest: Sequence[exp.Join], outer: NameScope | None) -> JoinSide:
        """A comma binds less tightly than a JOIN. Anything may name the columns of what stands before it."""
        done, left = JoinSide(), self._nested(first, outer)
        for join in rest:
            if joins.is_comma(join):
                done += left
                left = self._nested(join.this, NameScope(done, outer))
            else:
                left = self._join(join, left, NameScope(done, outer))
        return done + left

    def _nested(self, node: exp.Expr, outer: NameScope | None) -> JoinSide:
        side = self._table(node, outer)
        for join in node.args.get("joins") or ():
            if joins.is_comma(join):
                raise CannotAnalyse
            side = self._join(join, side, outer)
        return side

    def _join(self, join: exp.Join, left: JoinSide, outer: NameScope | None) -> JoinSide:
        kind, right = joins.kind_of(join), self._nested(join.this, NameScope(left, outer))
        removable = {it for name in kind.filters for it in (left if name == "left" else right).fields}
        if on := join.args.get("on"):
            self._expressions([on], scope := NameScope(left + right, outer))
            self.pushing.condition(on, scope, removable)
        self._account(join.args.get("using") or ())
        for first, second in (pairs := joins.shared(join, left, right)):
            Columns([first, second]).use()
            self.pushing.equate(first, second, removable)
        return joins.result(join, left, right, pairs)

    def _table(self, node: exp.Expr, outer: NameScope | None) -> JoinSide:
        inner, alias = node.this, node.alias
        if isinstance(node, exp.Subquery) and not selects.is_a_query(inner):
            side = self._nested(inner, outer)
            if not alias:
                return side
            raise CannotAnalyse
        if isinstance(node, exp.Table) and isinstance(inner, exp.Identifier):
            self._account(node.parts)
            columns, alias = self._named(node), alias or node.name
        elif isinstance(node, exp.Subquery) or (isinstance(node, exp.Lateral) and selects.is_a_query(inner)):
            columns = self._query(node if isinstance(node, exp.Subquery) else inner, outer).columns
        else:
            self._expressions(
                (it for it in node.iter_expressions() if it.arg_key != "joins"), NameScope(JoinSide(), outer)
            )
            columns = Columns(is_whole=False)
        table = (folded(alias), columns.renamed(node.alias_column_names))
        self._tables.append(table)
        return JoinSide([table], table[1])

    def _named(self, table: exp.Table) -> Columns:
        if cte := self._cte_of.get(id(table)):
            columns = self._ctes.get(id(cte), Columns(is_whole=False)).renamed([])
            columns.narrow(FilterScope.ANY if self._readers[id(cte)] == 1 else FilterScope.NONE)
            return columns
        self._unseen.discard(table.name)
        need = self._needs[table.name]
        origins = [FieldOrigin(need, it.name, it.sql_type) for it in need.relation.table.columns]
        return Columns([Field(folded(it.column), it, FilterScope.ANY, is_scanned=True) for it in origins])

    def _limit(self, select: exp.Select, side: JoinSide) -> None:
        if not (
            has_only(select, *PLAIN, "limit", "offset") and selects.only_lists(select) and selects.table_of(select)
        ):
            return
        clauses = [it for it in (select.args.get("limit"), select.args.get("offset")) if it]
        counts = [selects.row_count(it, self.pushing.parameters) for it in clauses]
        scanned = next((it.origin for it in side.columns.fields if it.is_scanned), None)
        if scanned and select.args.get("limit") and None not in counts:
            scanned.need.limit = sum(filter(None, counts))
