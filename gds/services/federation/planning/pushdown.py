"""Takes from a condition what each source can test, and which scans' keys bound which."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

from sqlglot import exp

from gds.resources.relational import Parameter
from gds.services.federation.planning.conditions import Conditions
from gds.services.federation.planning.parsing import has_only, operands
from gds.services.federation.planning.scopes import Columns, Field, FieldOrigin, FilterScope, NameScope, TableNeeds
from gds.services.federation.predicates import ALWAYS, IsNull, Predicate, Test, all_of, rewritten
from gds.services.federation.type_families import TypeFamily

_EXACT_NUMBERS = {TypeFamily.INTEGER, TypeFamily.DECIMAL}
# How many joins a predicate is carried over.
_MOST_JOINS = 4


@dataclass
class ResultFacts:
    """What is known of a query's result."""

    columns: Columns
    # It has no rows unless each first field equals the second, which is an outer query's.
    correlations: Sequence[tuple[Field, Field]] = ()


@dataclass
class Pushdown:
    parameters: Mapping[str, Parameter]
    # Of each subquery in an expression, by id.
    answers: dict[int, ResultFacts] = field(default_factory=dict)
    # A row of the second can matter only if it equals one of the first.
    links: dict[tuple[FieldOrigin, FieldOrigin], None] = field(default_factory=dict)

    def condition(self, node: exp.Expr, scope: NameScope, removable: Collection[Field]) -> list[tuple[Field, Field]]:
        """No row of those fields matters unless the condition is true of it. Gives the fields that are then equal."""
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
            if keys.origin and to.origin and keys.origin.need is not to.origin.need and to in removable and to.reach:
                self.links[keys.origin, to.origin] = None

    def carry(self) -> None:
        """What holds of a scan's keys holds of those that equal them."""
        for _ in range(_MOST_JOINS):
            for keys, to in self.links:
                if keys.family and (keys.family is to.family or {keys.family, to.family} == _EXACT_NUMBERS):
                    carried = _about(all_of(keys.need.predicates), keys.column, to.column)
                    to.need.predicates[:] = [all_of([*to.need.predicates, carried])]

    def _predicates(self, conjunct: exp.Expr, scope: NameScope, removable: Collection[Field]) -> None:
        reached: dict[TableNeeds, dict[int, Field]] = {}
        for node in conjunct.walk(prune=lambda it: isinstance(it, exp.Query)):
            it = scope.resolve(node) if isinstance(node, exp.Column) else None
            if it and it.origin and it.reach and it in removable:
                reached.setdefault(it.origin.need, {})[id(node)] = it
        for need, fields in reached.items():
            need.predicates.append(self._predicate(conjunct, fields))

    def _predicate(self, conjunct: exp.Expr, fields: Mapping[int, Field]) -> Predicate:
        def column(node: exp.Column) -> tuple[str, TypeFamily | None] | None:
            it = fields.get(id(node))
            return (it.origin.column, it.origin.family) if it and it.origin else None

        predicate = Conditions(column, self.parameters).predicate(conjunct)
        if all(it.reach is FilterScope.ANY for it in fields.values()):
            return predicate
        return rewritten(predicate, lambda it: ALWAYS if isinstance(it, IsNull) and not it.negated else it)

    def _subquery(self, conjunct: exp.Expr, scope: NameScope, removable: Collection[Field]) -> None:
        if isinstance(conjunct, exp.Exists):
            operand, query = None, conjunct.this
        elif isinstance(conjunct, exp.In) and has_only(conjunct, "this", "query"):
            operand, query = conjunct.this, conjunct.args.get("query")
        elif isinstance(conjunct, exp.EQ) and isinstance(conjunct.expression, exp.Any):
            operand, query = conjunct.this, conjunct.expression.this
        else:
            return
        if not (answer := self.answers.get(id(query))):
            return
        for inner, outer in answer.correlations:
            self.equate(replace(inner, reach=FilterScope.NONE), outer, removable)
        if isinstance(operand, exp.Column) and (tested := scope.resolve(operand)) and len(answer.columns.fields) == 1:
            # With fewer rows there, IN may be false where it was NULL, which is all one to a conjunct.
            (given,) = answer.columns.fields
            self.equate(tested, given, {given, tested} if tested in removable else {given})


def _equalities(conjunct: exp.Expr, scope: NameScope) -> list[tuple[Field, Field]]:
    """Those that it states, or that every branch of its OR does."""
    common: list[tuple[Field, Field]] | None = None
    for branch in operands(conjunct, exp.Or):
        pairs = []
        for it in operands(branch, exp.And):
            if isinstance(it, exp.EQ) and isinstance(it.this, exp.Column) and isinstance(it.expression, exp.Column):
                first, second = scope.resolve(it.this), scope.resolve(it.expression)
                pairs += [(first, second)] if first and second else []
        common = pairs if common is None else [it for it in common if it in pairs or it[::-1] in pairs]
    return common or []


def _about(predicate: Predicate, column: str, other: str) -> Predicate:
    def moved(test: Test) -> Predicate:
        return replace(test, column=other) if test.column == column and not isinstance(test, IsNull) else ALWAYS

    return rewritten(predicate, moved)
