"""Translates a SQL condition into a predicate that holds wherever the condition is true."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from decimal import Decimal

from sqlglot import exp

from gds.errors import SqlError
from gds.resources.relational import Parameter, Untyped
from gds.services.federation.planning.constants import Constant, ValueRange, constant, number
from gds.services.federation.planning.parsing import has_only, operands, parse_query, without_brackets
from gds.services.federation.predicates import ALWAYS, Compare, In, IsNull, Operator, Predicate, all_of, any_of
from gds.services.federation.predicates.type_families import NUMBERS, TypeFamily, widen_test

SIGNS: dict[type, str] = {exp.EQ: "=", exp.NEQ: "<>", exp.LT: "<", exp.LTE: "<=", exp.GT: ">", exp.GTE: ">="}
_OPPOSITE = {"=": "<>", "<>": "=", "<": ">=", "<=": ">", ">": "<=", ">=": "<"}
MIRRORED = {"=": "=", "<>": "<>", "<": ">", "<=": ">=", ">": "<", ">=": "<="}
_OPERATORS: dict[str, Operator] = {"<>": "<>", "<": "<", "<=": "<=", ">": ">", ">=": ">="}


def parse_condition(condition: str) -> Predicate:
    """Exactly the condition, such as `year < 2020 and region = 'north'`, or an SqlError. Names stay as written."""

    def refuse(node: exp.Expr) -> Predicate:
        raise SqlError(
            f"The condition cannot hold '{node.sql('duckdb')[:80]}'.",
            hint="Compare columns with numbers, texts or dates by =, <>, <, <=, >, >=, IN, BETWEEN or IS NULL, "
            "and join those with AND, OR or NOT.",
        )

    translator = ConditionTranslator(lambda column: None if column.table else (column.name, None), inexact=refuse)
    return translator.predicate(parse_query(condition).tree)


@dataclass(frozen=True)
class ConditionTranslator:
    """A translator of conditions. A part that no predicate can express is weakened, by default to ALWAYS."""

    # What the predicate calls a column, and its family. None if the predicate may not use that column.
    column: Callable[[exp.Column], tuple[str, TypeFamily | None] | None]
    parameters: Mapping[str, Parameter] = field(default_factory=dict)
    # Called for each part that no predicate expresses exactly.
    inexact: Callable[[exp.Expr], Predicate] = lambda _: ALWAYS

    def predicate(self, node: exp.Expr, negated: bool = False) -> Predicate:
        while isinstance(node, exp.Paren | exp.Not):
            node, negated = node.this, negated != isinstance(node, exp.Not)
        if isinstance(node, exp.And | exp.Or):
            join = all_of if isinstance(node, exp.And) != negated else any_of
            return join(self.predicate(operand, negated) for operand in operands(node, type(node)))
        left, right = node.args.get("this"), node.args.get("expression")
        if (sign := SIGNS.get(type(node))) and left and right:
            if not isinstance(left.unnest(), exp.Column):
                left, right, sign = right, left, MIRRORED[sign]
            return self._comparison(node, left, _OPPOSITE[sign] if negated else sign, [right])
        if isinstance(node, exp.Between) and has_only(node, "this", "low", "high"):
            return self._between(node, negated)
        if isinstance(node, exp.In) and node.expressions and has_only(node, "this", "expressions"):
            return self._comparison(node, node.this, "<>" if negated else "=", node.expressions)
        if isinstance(node, exp.Is) and isinstance(right, exp.Null) and (column := self._column(node.this)):
            return IsNull(column[0], negated != bool(node.args.get("negate")))
        return self.inexact(node)

    def _column(self, node: exp.Expr) -> tuple[str, TypeFamily | None] | None:
        node = without_brackets(node)
        return self.column(node) if isinstance(node, exp.Column) and not node.is_star else None

    def _between(self, node: exp.Between, negated: bool) -> Predicate:
        low, high = node.args["low"], node.args["high"]
        values = [constant(end, self.parameters) for end in (low, high)]
        # All three get one type, so an end that is a double or has a collation changes the other comparison.
        is_inexact = any(value is None or isinstance(value, ValueRange) for value in values)
        if is_inexact and any(isinstance(value, int | Decimal | str) for value in values):
            return self.inexact(node)
        ends = [("<", low), (">", high)] if negated else [(">=", low), ("<=", high)]
        return (any_of if negated else all_of)(self._comparison(node, node.this, sign, [end]) for sign, end in ends)

    def _comparison(self, node: exp.Expr, operand: exp.Expr, sign: str, others: Sequence[exp.Expr]) -> Predicate:
        if not (column := self._column(operand)):
            return self.inexact(node)
        name, family = column
        values = [self._value(other, family) for other in others]
        # The engine gives a whole list one type, so each value would change what the others mean.
        if None in values or len({isinstance(value, str) for value in values}) > 1:
            return self.inexact(node)
        known = [value for value in values if value is not None]
        ranges = [(value.low, value.high) if isinstance(value, ValueRange) else (value, value) for value in known]
        if any(isinstance(value, ValueRange) for value in values):
            self.inexact(node)
            if len(values) > 1:
                return ALWAYS
        if sign == "=":
            return widen_test(In(name, ()), ranges)
        return all_of(widen_test(Compare(name, _OPERATORS[sign], bounds[0]), [bounds]) for bounds in ranges)

    def _value(self, node: exp.Expr, family: TypeFamily | None) -> Constant:
        value = constant(node, self.parameters)
        if isinstance(value, Untyped):
            return number(value) if family in NUMBERS else str(value)
        return value
