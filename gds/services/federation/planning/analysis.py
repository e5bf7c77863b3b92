"""Follows a query's names to its scans, and records which columns, predicates and limit each scan needs.

It acts only on a name whose meaning is certain. Any word that it has not resolved is taken to use every column, and
the whole row of every table, of that name. So a construct that it does not know costs only bytes.
"""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from sqlglot import exp
from sqlglot.tokenizer_core import TokenType

from gds.resources.duckdb.names import folded
from gds.resources.relational import Parameter
from gds.services.federation.planning import joins, select_forms
from gds.services.federation.planning.parsing import ParsedQuery, has_only, without_brackets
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
    concatenate,
)
from gds.services.federation.planning.select_forms import PLAIN
from gds.services.federation.planning.table_names import find_table_references

_QUERIES = (exp.Select, exp.SetOperation, exp.Subquery)
_LATE_CLAUSES = ("group", "having", "qualify", "windows", "distinct", "order", "limit", "offset", "sample")


@dataclass(frozen=True)
class SelectItem:
    """One entry of a select list, and the fields that it gives. Those of a star or a column are the FROM's own."""

    node: exp.Expr
    label: str | None
    columns: Columns


class Analysis:
    """One walk over a query's tree, which fills in the `TableNeeds` of its tables."""

    def __init__(self, parsed: ParsedQuery, tables: Sequence[TableNeeds], parameters: Mapping[str, Parameter]) -> None:
        """Raises CannotAnalyse. Columns that the outermost SELECT only lists are left to `shadow_columns`."""
        self.pushdown = Pushdown(parameters)
        self.items: Sequence[SelectItem] = ()
        # Names without a table. Besides a column, one may mean an entry of the select list.
        self.bare_names: set[str] = set()
        # By the id of a SELECT, a column and a join: what was found for each.
        self.scopes: dict[int, NameScope] = {}
        self.select_items: dict[int, Sequence[SelectItem]] = {}
        self.fields: dict[int, Field] = {}
        self.using: dict[int, Sequence[tuple[Field, Field]]] = {}
        # Those that exact translation has taken, for the average replica.
        self.translation_steps = 0.0
        self._parsed, self.needs = parsed, {needs.name: needs for needs in tables}
        self._unseen = set(self.needs)
        self._cte_of_table = find_table_references(parsed.tree).ctes
        self._reference_counts = Counter(map(id, self._cte_of_table.values()))
        self._ctes: dict[int, Columns] = {}
        self._tables: list[tuple[str, Columns]] = []
        self._resolved: set[int] = set()
        self._check_supported()
        columns = self._query(parsed.tree, None).columns
        if not self.items:
            columns.mark_computed()
        if self._unseen:
            raise CannotAnalyse
        unresolved = self._unresolved_words()
        self.bare_names |= unresolved
        self.takes_whole_rows = any(alias in unresolved for alias, _ in self._tables)
        for alias, columns in self._tables:
            for field in columns.fields:
                if alias in unresolved or field.name in unresolved or (field.name is None and not field.is_scanned):
                    field.mark_computed()
        self.pushdown.propagate_predicates()

    def _check_supported(self) -> None:
        for node in self._parsed.tree.walk():
            if isinstance(node, exp.Columns | exp.PositionalColumn | exp.Pivot):
                raise CannotAnalyse
            if isinstance(node, exp.Star):
                holder = node.parent.parent if isinstance(node.parent, exp.Column) else node.parent
                if not isinstance(holder, exp.Select) and not isinstance(node.parent, exp.Count):
                    raise CannotAnalyse
            elif isinstance(node, exp.TableAlias):
                self._mark_resolved([node.this, *node.columns])
            elif isinstance(node, exp.Alias):
                self._mark_resolved([node.args.get("alias")])

    def _mark_resolved(self, names: Iterable[exp.Expr | None]) -> None:
        self._resolved.update(name.meta.get("start", -1) for name in names if name)

    def _unresolved_words(self) -> set[str]:
        tokens = self._parsed.tokens
        # Before a bracket or a string, a word is a function, a type or a keyword.
        return {
            folded(token.text)
            for token, following in zip(tokens, [*tokens[1:], tokens[-1]], strict=True)
            if token.start not in self._resolved
            and token.token_type not in (TokenType.STRING, TokenType.NUMBER)
            and following.token_type not in (TokenType.L_PAREN, TokenType.STRING)
        }

    def _query(self, node: exp.Expr, outer: NameScope | None) -> ResultFacts:
        for cte in node.args["with_"].expressions if node.args.get("with_") else ():
            # The engine may hold all of a CTE's rows, with every column.
            (columns := self._query(cte.this, None).columns).mark_computed()
            self._ctes[id(cte)] = columns.renamed(cte.alias_column_names)
        if isinstance(node, exp.Select):
            return self._select(node, outer)
        if isinstance(node, exp.Subquery) and has_only(node, "this", "alias", "joins", "with_", "sample"):
            return self._query(node.this, outer)
        if not isinstance(node, exp.SetOperation | exp.Subquery):
            self._expressions(node.iter_expressions(), NameScope(JoinSide(), outer))
            return ResultFacts(Columns(is_complete=False))
        # A set operation gives its branches one type, and that would change what a comparison means.
        branches: list[Columns] = []
        while not branches or (isinstance(node, exp.SetOperation) and not node.args.get("with_")):
            branches.append(self._query(node.expression, outer).columns if node.expression else Columns())
            rest = [clause for clause in node.iter_expressions() if clause.arg_key in _LATE_CLAUSES]
            self._expressions(rest, NameScope(JoinSide(columns=Columns(is_complete=False)), None))
            if node.args.get("by_name"):
                branches.append(Columns(is_complete=False))
            node = node.this
        first = self._query(node, outer).columns
        (everything := concatenate([first, *branches])).mark_computed()
        return ResultFacts(Columns([Field(field.name) for field in first.fields], everything.is_complete))

    def _select(self, select: exp.Select, outer: NameScope | None) -> ResultFacts:
        if not has_only(select, *PLAIN, "joins", "where", *_LATE_CLAUSES):
            raise CannotAnalyse
        first = select.args.get("from_")
        side = self._from(first.this, select.args.get("joins") or (), outer) if first else JoinSide()
        scope = NameScope(side, outer, frozenset(folded(item.alias) for item in select.expressions if item.alias))
        equal = []
        if where := select.args.get("where"):
            self._expressions([where], scope)
            equal = self.pushdown.condition(where.this, scope, side.fields)
        late = [clause for clause in select.iter_expressions() if clause.arg_key in _LATE_CLAUSES]
        self._expressions(late, replace(scope, labels_come_first=True))
        items = [self._item(item, scope) for item in select.expressions]
        self.scopes[id(select)], self.select_items[id(select)] = scope, items
        self._push_limit(select, side)
        if select is self._parsed.tree:
            self.items = items
        for item in items if select is not self._parsed.tree else ():
            if not item.node.is_star or not has_only(select, *PLAIN, "joins", "where", "limit", "offset"):
                item.columns.mark_computed()
        pushable = side.fields if select_forms.is_filter_transparent(select) else ()
        fields = [
            Field(item.label or field.name, field.origin, field.filter_scope if field in pushable else FilterScope.NONE)
            for item in items
            for field in item.columns.fields
        ]
        pairs = [(a, b) for pair in equal for a, b in (pair, pair[::-1]) if a in side.fields and b not in side.fields]
        columns = Columns(fields, all(item.columns.is_complete for item in items))
        is_row_for_row = select_forms.is_projection(select, "joins", "where", "limit", "distinct")
        return ResultFacts(columns, pairs if is_row_for_row else ())

    def _item(self, node: exp.Expr, scope: NameScope) -> SelectItem:
        if isinstance(node, exp.Star | exp.Column) and node.is_star:
            return SelectItem(node, None, self._star(node, scope))
        inner = without_brackets(node.unalias())
        name = node.alias if isinstance(node, exp.Alias) else inner.name if select_forms.is_named(inner) else ""
        if isinstance(inner, exp.Column) and (found := scope.resolve(inner)):
            self._mark_resolved(inner.parts)
            self.fields[id(inner)] = found
            return SelectItem(node, folded(name), Columns([found]))
        self._expressions([node], scope)
        # Unnesting a struct gives a column for each of its fields.
        expands = any(select_forms.unnests(part) for part in node.walk(prune=lambda part: isinstance(part, _QUERIES)))
        label = None if expands else folded(name) or None
        return SelectItem(node, label, Columns([Field(label)], is_complete=not expands))

    def _star(self, node: exp.Star | exp.Column, scope: NameScope) -> Columns:
        star, columns = node, scope.side.columns
        if isinstance(node, exp.Column):
            if len(node.parts) != 2 or len(tables := scope.side.with_alias(folded(node.table))) != 1:
                return Columns(is_complete=False)
            self._mark_resolved(node.parts)
            star, columns = node.this, tables[0]
        excluded = star.args.get("except_") or []
        is_simple = all(isinstance(name, exp.Column) and not name.table for name in excluded)
        if not is_simple or not has_only(star, "except_") or (excluded and columns.has_unknown_names):
            self._expressions(star.iter_expressions(), scope)
            columns.mark_computed()
            return Columns(is_complete=False)
        self._mark_resolved(name.this for name in excluded)
        names = {folded(name.name) for name in excluded}
        return Columns([field for field in columns.fields if field.name not in names], columns.is_complete)

    def _expressions(self, nodes: Iterable[exp.Expr], scope: NameScope) -> None:
        pending = list(nodes)
        while pending:
            if isinstance(node := pending.pop(), _QUERIES):
                self.pushdown.subqueries[id(node)] = facts = self._query(node, scope)
                if not isinstance(node.parent, exp.Exists):
                    facts.columns.mark_computed()
            elif not isinstance(node, exp.Column):
                pending += node.iter_expressions()
            elif found := scope.resolve(node):
                found.mark_computed()
                self.fields[id(node)] = found
                self._mark_resolved(node.parts)
                self.bare_names.update([] if node.table else [folded(node.name)])

    def _from(self, first: exp.Expr, rest: Sequence[exp.Join], outer: NameScope | None) -> JoinSide:
        """A comma binds less tightly than a JOIN. Anything may name the columns of what stands before it."""
        done, left = JoinSide(), self._join_tree(first, outer)
        for join in rest:
            if joins.is_comma(join):
                done += left
                left = self._join_tree(join.this, NameScope(done, outer))
            else:
                left = self._join(join, left, NameScope(done, outer))
        return done + left

    def _join_tree(self, node: exp.Expr, outer: NameScope | None) -> JoinSide:
        side = self._table(node, outer)
        for join in node.args.get("joins") or ():
            if joins.is_comma(join):
                raise CannotAnalyse
            side = self._join(join, side, outer)
        return side

    def _join(self, join: exp.Join, left: JoinSide, outer: NameScope | None) -> JoinSide:
        kind, right = joins.kind_of(join), self._join_tree(join.this, NameScope(left, outer))
        removable = {field for name in kind.filters for field in (left if name == "left" else right).fields}
        if on := join.args.get("on"):
            self._expressions([on], scope := NameScope(left + right, outer))
            self.pushdown.condition(on, scope, removable)
        self._mark_resolved(join.args.get("using") or ())
        for first, second in (pairs := joins.using_columns(join, left, right)):
            Columns([first, second]).mark_computed()
            self.pushdown.equate(first, second, removable)
        self.using[id(join)] = pairs
        return joins.join_sides(join, left, right, pairs)

    def _table(self, node: exp.Expr, outer: NameScope | None) -> JoinSide:
        inner, alias = node.this, node.alias
        if isinstance(node, exp.Subquery) and not select_forms.is_query(inner):
            side = self._join_tree(inner, outer)
            if not alias:
                return side
            raise CannotAnalyse
        if isinstance(node, exp.Table) and isinstance(inner, exp.Identifier):
            self._mark_resolved(node.parts)
            columns, alias = self._named_table(node), alias or node.name
        elif isinstance(node, exp.Subquery) or (isinstance(node, exp.Lateral) and select_forms.is_query(inner)):
            columns = self._query(node if isinstance(node, exp.Subquery) else inner, outer).columns
        else:
            children = (child for child in node.iter_expressions() if child.arg_key != "joins")
            self._expressions(children, NameScope(JoinSide(), outer))
            columns = Columns(is_complete=False)
        table = (folded(alias), columns.renamed(node.alias_column_names))
        self._tables.append(table)
        return JoinSide([table], table[1])

    def _named_table(self, table: exp.Table) -> Columns:
        if cte := self._cte_of_table.get(id(table)):
            columns = self._ctes.get(id(cte), Columns(is_complete=False)).renamed([])
            columns.restrict(FilterScope.ANY if self._reference_counts[id(cte)] == 1 else FilterScope.NONE)
            return columns
        self._unseen.discard(table.name)
        needs = self.needs[table.name]
        origins = [FieldOrigin(needs, column.name, column.sql_type) for column in needs.relation.table.columns]
        return Columns([Field(folded(origin.column), origin, FilterScope.ANY, is_scanned=True) for origin in origins])

    def _push_limit(self, select: exp.Select, side: JoinSide) -> None:
        if not select_forms.is_projection(select, "limit", "offset") or not select_forms.table_of(select):
            return
        clauses = [clause for clause in (select.args.get("limit"), select.args.get("offset")) if clause]
        counts = [select_forms.row_count(clause, self.pushdown.parameters) for clause in clauses]
        scanned = next((field.origin for field in side.columns.fields if field.is_scanned), None)
        if scanned and select.args.get("limit") and None not in counts:
            scanned.needs.limit = sum(filter(None, counts))
