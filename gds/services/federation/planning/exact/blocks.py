"""One SELECT of a query, as exact push-down needs to see it: its tables, conditions, results and aggregates."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import cached_property

from sqlglot import exp

from gds.resources.duckdb.names import folded
from gds.services.federation.planning import joins, select_forms
from gds.services.federation.planning.analysis import Analysis
from gds.services.federation.planning.exact.terms import NotExact
from gds.services.federation.planning.parsing import has_only, operands, without_brackets
from gds.services.federation.planning.scopes import FieldOrigin, TableNeeds

AGGREGATES = (exp.Count, exp.Sum, exp.Avg, exp.Min, exp.Max)
DATE_PARTS: dict[type[exp.Expr], str] = {
    exp.Year: "year",
    exp.Quarter: "quarter",
    exp.Month: "month",
    exp.Day: "day",
    exp.DayOfMonth: "day",
    exp.Hour: "hour",
    exp.Minute: "minute",
}
# Each gives one value for each row, and always the same one. Any other function might be an aggregate, or random.
_SCALARS = (
    *DATE_PARTS,
    *(exp.And, exp.Or, exp.Case, exp.If, exp.Cast, exp.Exists, exp.Coalesce, exp.Nullif, exp.Greatest, exp.Least),
    *(exp.Round, exp.Abs, exp.Floor, exp.Ceil, exp.Sqrt, exp.Ln, exp.Pow, exp.Extract, exp.TimestampTrunc),
    *(exp.Lower, exp.Upper, exp.Length, exp.Trim, exp.Substring, exp.Left, exp.Right, exp.Concat, exp.Replace),
    *(exp.StartsWith, exp.Contains, exp.DateTrunc),
)
_UNSUPPORTED = (exp.Window, exp.WithinGroup, exp.Lambda, exp.Dot, exp.IgnoreNulls, exp.RespectNulls)
_NAME_HOLDERS = (exp.Column, exp.Alias, exp.TableAlias, exp.Table, exp.Join)
_CLAUSES = (*select_forms.PLAIN, "joins", "where", "group", "having", "distinct", "order", "limit", "offset")

# An expression, or a column that a star gives.
Value = exp.Expr | FieldOrigin


@dataclass(frozen=True, eq=False)
class Member:
    """A source's table in a FROM."""

    node: exp.Table
    needs: TableNeeds
    # The join that brings it in, unless it is the first.
    join: exp.Join | None

    @property
    def is_optional(self) -> bool:
        return bool(self.join and self.join.side == "LEFT")


@dataclass(frozen=True)
class Condition:
    """A conjunct of a WHERE or an ON."""

    node: exp.Expr
    # The LEFT JOIN that it belongs to. Without one, every row of the FROM must meet it.
    left_join: exp.Join | None = None


def is_date_part_call(node: exp.Expr) -> bool:
    return isinstance(node, exp.Anonymous) and folded(node.name) in ("date_part", "datepart")


def is_conjunct(node: exp.Expr) -> bool:
    """Whether a WHERE keeps only the rows of which it is true."""
    above = node.parent
    while isinstance(above, exp.And | exp.Paren):
        above = above.parent
    return isinstance(above, exp.Where)


def is_distinct(aggregate: exp.Expr) -> bool:
    return isinstance(aggregate.this, exp.Distinct)


def with_filter(aggregate: exp.Expr) -> exp.Expr:
    """The whole call, with its FILTER if it has one."""
    return aggregate.parent if isinstance(aggregate.parent, exp.Filter) else aggregate


class Block:
    """A SELECT that the analysis has followed."""

    def __init__(self, select: exp.Select, analysis: Analysis) -> None:
        self.select, self.analysis = select, analysis
        self.joins: list[exp.Join] = select.args.get("joins") or []
        first = select.args.get("from_")
        listed = [(first.this, None), *((join.this, join) for join in self.joins)] if first else []
        self.members = [
            Member(node, needs, join) for node, join in listed if (needs := _scanned_table(node, analysis)) is not None
        ]
        self.has_only_members = bool(listed) and len(self.members) == len(listed)
        # Whether it has only inner joins and left joins, one after another.
        self.is_flat = not any(node.args.get("joins") for node, _ in listed) and all(
            not join.method and join.side in ("", "LEFT") and join.kind in ("", "INNER", "CROSS", "OUTER")
            for join in self.joins
        )
        where = select.args.get("where")
        self.conditions = [
            Condition(part, join if join.side else None)
            for join in (self.joins if self.is_flat else ())
            if join.args.get("on")
            for part in operands(join.args["on"], exp.And)
        ] + [Condition(part) for part in (operands(where.this, exp.And) if where else ())]

    def using(self, join: exp.Join) -> list[tuple[FieldOrigin, FieldOrigin]]:
        pairs = self.analysis.using.get(id(join), ())
        found = [(a.origin, b.origin) for a, b in pairs if a.is_scanned and b.is_scanned and a.origin and b.origin]
        if len(found) < len(pairs):
            raise NotExact("USING names a column of a subquery")
        return found

    @property
    def has_mixed_commas(self) -> bool:
        return len(set(map(joins.is_comma, self.joins))) > 1

    def nodes(self, without: Collection[int] = ()) -> Iterator[exp.Expr]:
        """All that it holds but its CTEs, and those nodes, by id, and their parts."""

        def is_left_out(node: exp.Expr) -> bool:
            return id(node) in without or node is self.select.args.get("with_")

        return (node for node in self.select.walk(prune=is_left_out) if not is_left_out(node))

    @cached_property
    def aggregates(self) -> list[exp.Expr]:
        """Its own. Raises NotExact unless it is certain that nothing else in it depends on the number of rows."""
        distinct = self.select.args.get("distinct")
        is_plain = has_only(self.select, *_CLAUSES) and select_forms.has_plain_grouping(self.select)
        if not is_plain or not self.is_flat or (distinct and distinct.args.get("on")):
            raise NotExact("the query has a kind of join, grouping or clause that is left to the engine")
        found: list[exp.Expr] = []
        for node in self.nodes():
            if isinstance(node, AGGREGATES):
                self._check_owner(node)
                found += [node] if node.parent_select is self.select else []
            elif (
                isinstance(node, _UNSUPPORTED)
                or (isinstance(node, exp.Filter) and not isinstance(node.this, AGGREGATES))
                or (isinstance(node, exp.Func) and not isinstance(node, _SCALARS) and not is_date_part_call(node))
                or select_forms.unnests(node)
                or (isinstance(node, exp.Identifier) and not isinstance(node.parent, _NAME_HOLDERS))
            ):
                raise NotExact(f"the SELECT has {node.sql('duckdb')[:60]}, which is always left to the engine")
        return found

    def _check_owner(self, aggregate: exp.Expr) -> None:
        scope = self.analysis.scopes.get(id(aggregate.parent_select))
        columns = list(with_filter(aggregate).find_all(exp.Column))
        if not scope or (columns and not any(scope.resolve(column) in scope.side.fields for column in columns)):
            raise NotExact("an aggregate may belong to an outer query")

    @property
    def is_grouped(self) -> bool:
        return bool(self.aggregates or self.select.args.get("group") or self.select.args.get("having"))

    @cached_property
    def outputs(self) -> list[tuple[str | None, Value]]:
        """Each column of its result, with its name if that is an alias or a column's own."""
        found: list[tuple[str | None, Value]] = []
        for item in self.analysis.select_items[id(self.select)]:
            if isinstance(item.node, exp.Star | exp.Column) and item.node.is_star:
                origins = [field.origin for field in item.columns.fields if field.is_scanned and field.origin]
                if not item.columns.is_complete or len(origins) < len(item.columns.fields):
                    raise NotExact("a star gives the columns of a subquery")
                found += [(origin.column, origin) for origin in origins]
            else:
                inner = without_brackets(item.node.unalias())
                own = origin.column if (origin := origin_of(inner, self.analysis)) else None
                named = own or (inner.name if isinstance(inner, exp.Column) else None)
                found.append((item.node.alias if isinstance(item.node, exp.Alias) else named, inner))
        return found

    def labelled(self, node: exp.Expr) -> Value | None:
        """The result that a bare name in GROUP BY, HAVING or ORDER BY stands for, if that is certain."""
        clause = node.find_ancestor(exp.Group, exp.Having, exp.Order, exp.Query, *AGGREGATES)
        if not isinstance(node, exp.Column) or node.table or not isinstance(clause, exp.Group | exp.Having | exp.Order):
            return None
        name, scope = folded(node.name), self.analysis.scopes[id(self.select)]
        is_sort_key = isinstance(node.parent, exp.Ordered)
        if clause.parent is not self.select or not (is_sort_key or name in scope.labels):
            return None
        matches = [value for label, value in self.outputs if label and folded(label) == name]
        if len(matches) > 1:
            raise NotExact(f"several results are called {node.name}")
        columns = scope.side.columns
        if not matches or is_sort_key or not (columns.named(name) or columns.has_unknown_names):
            return matches[0] if matches else None
        field, origin = scope.resolve(node), origin_of(matches[0], self.analysis)
        return matches[0] if field and origin and field.origin == origin else None

    def meant(self, key: exp.Expr) -> Value:
        """What a key of GROUP BY or ORDER BY stands for."""
        if isinstance(key, exp.Literal) and key.is_int and 1 <= int(key.name) <= len(self.outputs):
            return self.outputs[int(key.name) - 1][1]
        if isinstance(key, exp.Paren) or not key.find(exp.Column, *AGGREGATES):
            raise NotExact(f"the key {key.sql('duckdb')[:60]} may stand for something else")
        return self.labelled(key) or key

    def grouping(self) -> list[Value] | None:
        """The values whose equal rows it merges. None if it merges none."""
        values, group = [value for _, value in self.outputs], self.select.args.get("group")
        if self.select.args.get("distinct"):
            if self.is_grouped:
                raise NotExact("DISTINCT follows a grouping")
            return values
        if group and group.args.get("all"):
            return [value for value in values if isinstance(value, FieldOrigin) or not value.find(*AGGREGATES)]
        return list(map(self.meant, group.expressions)) if group else [] if self.is_grouped else None

    def ordering(self) -> list[tuple[Value, bool, bool]]:
        """Each key of its ORDER BY, whether it descends, and whether NULL comes first."""
        found: list[tuple[Value, bool, bool]] = []
        for key in order.expressions if (order := self.select.args.get("order")) else ():
            is_all = isinstance(key.this, exp.Var) and key.this.name == "ALL"
            values = [value for _, value in self.outputs] if is_all else [self.meant(key.this)]
            found += [(value, bool(key.args.get("desc")), bool(key.args.get("nulls_first"))) for value in values]
        return found

    def limit(self) -> tuple[int | None, int]:
        """Its LIMIT and its OFFSET."""
        limit, offset = (self.select.args.get(name) for name in ("limit", "offset"))
        parameters = self.analysis.pushdown.parameters
        counts = [select_forms.row_count(clause, parameters) if clause else 0 for clause in (limit, offset)]
        if None in counts or (offset and not limit):
            raise NotExact("the number of rows is not a constant")
        return counts[0] if limit else None, counts[1] or 0


def origin_of(value: Value, analysis: Analysis) -> FieldOrigin | None:
    """The table's own column that it is, if any."""
    if isinstance(value, FieldOrigin):
        return value
    if not isinstance(node := without_brackets(value), exp.Column):
        return None
    field = analysis.fields.get(id(node))
    # In an aggregate, a column comes before a label of the same name.
    if not field and isinstance(node.find_ancestor(exp.Query, *AGGREGATES), AGGREGATES):
        field = scope.resolve(node) if (scope := analysis.scopes.get(id(node.parent_select))) else None
    return field.origin if field and field.is_scanned else None


def _scanned_table(node: exp.Expr, analysis: Analysis) -> TableNeeds | None:
    if not isinstance(node, exp.Table) or not has_only(node, "this", "alias") or node.alias_column_names:
        return None
    needs = analysis.needs.get(node.name) if isinstance(node.this, exp.Identifier) else None
    names = needs.relation.column_names if needs else []
    return needs if names and all(names) and len(set(map(folded, names))) == len(names) else None
