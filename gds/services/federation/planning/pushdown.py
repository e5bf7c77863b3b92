"""Finds the predicates that each source can test, and the join keys of one scan that can narrow another."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

from sqlglot import exp

from gds.resources.relational import Parameter
from gds.services.federation.planning.conditions import ConditionTranslator
from gds.services.federation.planning.parsing import has_only, operands
from gds.services.federation.planning.scopes import Columns, Field, FieldOrigin, FilterScope, NameScope, TableNeeds
from gds.services.federation.predicates import ALWAYS, IsNull, Predicate, Test, all_of, map_tests
from gds.services.federation.predicates.type_families import TypeFamily

_EXACT_NUMBERS = {TypeFamily.INTEGER, TypeFamily.DECIMAL}
# How many joins a predicate is copied across.
_MOST_JOINS = 4


@dataclass
class ResultFacts:
    """What is known of a query's result."""

    columns: Columns
    # It has no rows unless each first field equals the second, which is an outer query's.
    correlations: Sequence[tuple[Field, Field]] = ()


@dataclass
class Pushdown:
    """The predicates and key links that have been found in a query's conditions."""

    parameters: Mapping[str, Parameter]
    # Of each subquery in an expression, by id.
    subqueries: dict[int, ResultFacts] = field(default_factory=dict)
    # A row of the second can matter only if it equals one of the first.
    links: dict[tuple[FieldOrigin, FieldOrigin], None] = field(default_factory=dict)
    # What each conjunct, by id, has added to the predicates of its tables.
    predicates_of: dict[int, list[tuple[TableNeeds, Predicate]]] = field(default_factory=dict)

    def condition(self, node: exp.Expr, scope: NameScope, removable: Collection[Field]) -> list[tuple[Field, Field]]:
        """Push a condition that every row of `removable` must meet. Returns the pairs of fields that it equates."""
        equal = []
        for conjunct in operands(node, exp.And):
            self._predicates(conjunct, scope, removable)
            equal += _equalities(conjunct, scope)
            self._subquery(conjunct, scope, removable)
        for first, second in equal:
            self.equate(first, second, removable)
        return equal

    def equate(self, first: Field, second: Field, removable: Collection[Field]) -> None:
        for keys, to in ((first, second), (second, first)):
            can_narrow = to in removable and to.filter_scope
            if can_narrow and keys.origin and to.origin and keys.origin.needs is not to.origin.needs:
                self.links[keys.origin, to.origin] = None

    def propagate_predicates(self) -> None:
        """Copy each predicate on a join key to the columns that equal that key."""
        for _ in range(_MOST_JOINS):
            for keys, to in self.links:
                if keys.family and (keys.family is to.family or {keys.family, to.family} == _EXACT_NUMBERS):
                    moved = _move_to_column(all_of(keys.needs.predicates), keys.column, to.column)
                    to.needs.predicates[:] = [all_of([*to.needs.predicates, moved])]

    def _predicates(self, conjunct: exp.Expr, scope: NameScope, removable: Collection[Field]) -> None:
        by_table: dict[TableNeeds, dict[int, Field]] = {}
        for node in conjunct.walk(prune=lambda part: isinstance(part, exp.Query)):
            resolved = scope.resolve(node)
            if resolved and resolved.origin and resolved.filter_scope and resolved in removable:
                by_table.setdefault(resolved.origin.needs, {})[id(node)] = resolved
        for needs, fields in by_table.items():
            needs.predicates.append(predicate := self._predicate(conjunct, fields))
            self.predicates_of.setdefault(id(conjunct), []).append((needs, predicate))

    def _predicate(self, conjunct: exp.Expr, fields: Mapping[int, Field]) -> Predicate:
        def column(node: exp.Column) -> tuple[str, TypeFamily | None] | None:
            resolved = fields.get(id(node))
            return (resolved.origin.column, resolved.origin.family) if resolved and resolved.origin else None

        predicate = ConditionTranslator(column, self.parameters).predicate(conjunct)
        if all(field.filter_scope is FilterScope.ANY for field in fields.values()):
            return predicate
        return map_tests(predicate, lambda test: ALWAYS if isinstance(test, IsNull) and not test.negated else test)

    def _subquery(self, conjunct: exp.Expr, scope: NameScope, removable: Collection[Field]) -> None:
        if isinstance(conjunct, exp.Exists):
            operand, query = None, conjunct.this
        elif isinstance(conjunct, exp.In) and has_only(conjunct, "this", "query"):
            operand, query = conjunct.this, conjunct.args.get("query")
        elif isinstance(conjunct, exp.EQ) and isinstance(conjunct.expression, exp.Any):
            operand, query = conjunct.this, conjunct.expression.this
        else:
            return
        if not (facts := self.subqueries.get(id(query))):
            return
        for inner, outer in facts.correlations:
            self.equate(replace(inner, filter_scope=FilterScope.NONE), outer, removable)
        if operand and (tested := scope.resolve(operand)) and len(facts.columns.fields) == 1:
            # With fewer rows there, IN may be false where it was NULL, and a conjunct treats both alike.
            (given,) = facts.columns.fields
            self.equate(tested, given, {given, tested} if tested in removable else {given})


def _equalities(conjunct: exp.Expr, scope: NameScope) -> list[tuple[Field, Field]]:
    """Those that it states, or that every branch of its OR does."""
    common: list[tuple[Field, Field]] | None = None
    for branch in operands(conjunct, exp.Or):
        pairs = []
        for part in operands(branch, exp.And):
            if isinstance(part, exp.EQ):
                first, second = scope.resolve(part.this), scope.resolve(part.expression)
                pairs += [(first, second)] if first and second else []
        common = pairs if common is None else [pair for pair in common if pair in pairs or pair[::-1] in pairs]
    return common or []


def _move_to_column(predicate: Predicate, column: str, other: str) -> Predicate:
    def move(test: Test) -> Predicate:
        return replace(test, column=other) if test.column == column and not isinstance(test, IsNull) else ALWAYS

    return map_tests(predicate, move)
