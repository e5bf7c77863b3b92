"""Translates expressions and conditions into SQL that gives a source's rows the values that DuckDB would."""

import math
import re
import struct
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import date, datetime
from decimal import Decimal
from typing import NoReturn

from sqlglot import exp

from gds.resources.duckdb.column_types import FLOAT_DIGITS, QUICK_DIGITS
from gds.resources.duckdb.names import folded
from gds.resources.duckdb.values import LEAST_DIGITS, MOST_DIGITS
from gds.resources.relational import Untyped
from gds.resources.sql.names import quote_name
from gds.services.federation.planning.analysis import Analysis
from gds.services.federation.planning.conditions import MIRRORED, SIGNS
from gds.services.federation.planning.constants import constant, number
from gds.services.federation.planning.exact.blocks import AGGREGATES, DATE_PARTS, Value, is_date_part_call, origin_of
from gds.services.federation.planning.exact.dialects import INSTANT, Dialect
from gds.services.federation.planning.exact.terms import (
    DATED,
    EXACT_NUMBERS,
    FLOATS,
    INTEGER_SIZES,
    NotExact,
    Term,
    TooManySteps,
    Type,
)
from gds.services.federation.planning.parsing import has_only, operands, without_brackets
from gds.services.federation.planning.scopes import FieldOrigin, TableNeeds
from gds.services.federation.predicates.type_families import UUID
from gds.soap.catalog import Table

Constant = int | Decimal | float | str | date
_ARITHMETIC: dict[type[exp.Expr], str] = {exp.Add: "+", exp.Sub: "-", exp.Mul: "*"}
_TIMESTAMP = re.compile(r"\d{4}-\d\d-\d\d([ T]\d\d:\d\d:\d\d(\.\d{1,6})?)?", re.ASCII)
# Well within what each database takes.
_MOST_PARTS, _MOST_VALUES, _LONGEST_TEXT, _LONGEST_SQL = 100, 1000, 1000, 20_000
# An expression is translated again for each plan that is tried, and for each position or label that stands for it.
_MOST_STEPS = 20_000


def unsupported(node: exp.Expr) -> NoReturn:
    raise NotExact(f"{node.sql('duckdb')[:60]} has no exact translation")


class ExpressionTranslator:
    """The translator for one statement. Each method gives a `Term`, or raises NotExact."""

    def __init__(self, analysis: Analysis, dialect: Dialect, replicas: int) -> None:
        """`replicas` is how many get a statement like this one."""
        self.analysis, self.dialect, self._replicas = analysis, dialect, replicas
        # Those that the statement can read: each one's alias, its table, and whether an outer join may leave it out.
        self.tables: dict[TableNeeds, tuple[str, Table, bool]] = {}

    def subquery(self, node: exp.Expr, tested: Term | None = None) -> Term:
        """A value, an EXISTS, or the IN of `tested`."""
        unsupported(node)

    def aggregate(self, node: exp.Expr) -> Term:
        unsupported(node)

    def name(self, node: exp.Column) -> Term:
        """One that is not a table's column."""
        raise NotExact(f"{node.sql('duckdb')[:60]} is not a column of the source")

    def column(self, origin: FieldOrigin) -> Term:
        term = self._unread_column(origin)
        return term.unless(*self.dialect.doubts(term, self.tables[origin.needs][1]))

    def _unread_column(self, origin: FieldOrigin) -> Term:
        if origin.needs not in self.tables:
            raise NotExact(f'it also needs the column "{origin.column}" of {origin.needs.relation.name}')
        alias, table, is_optional = self.tables[origin.needs]
        column = table.columns_by_name[origin.column]
        term = self.dialect.column(f"{alias}.{quote_name(column.name, mark=self.dialect.mark)}", alias, table, column)
        return replace(term, nullable=True) if is_optional else term

    def unread(self, value: Value) -> Term:
        """For a use that does not look at a column's values, which may then be any."""
        return self._unread_column(origin) if (origin := origin_of(value, self.analysis)) else self.value(value)

    def _count_step(self) -> None:
        self.analysis.translation_steps += 1 / self._replicas
        if self.analysis.translation_steps > _MOST_STEPS:
            raise TooManySteps

    def value(self, value: Value) -> Term:
        self._count_step()
        if origin := origin_of(value, self.analysis):
            if (term := self.column(origin)).type is Type.OTHER:
                raise NotExact(f"the source compares the type of {origin.column} in its own way")
            return term
        assert isinstance(value, exp.Expr)
        if len((term := self._computed(without_brackets(value))).sql) > _LONGEST_SQL:
            raise NotExact("an expression is too long")
        return term

    def _computed(self, node: exp.Expr) -> Term:
        if isinstance(node, exp.Column):
            return self.name(node)
        if isinstance(node, AGGREGATES):
            return self.aggregate(node)
        if isinstance(node, exp.Subquery):
            return self.subquery(node)
        if isinstance(node, exp.Case) and has_only(node, "ifs", "default"):
            return self._case(node)
        if type(node) in DATE_PARTS and has_only(node, "this"):
            return self._date_part(DATE_PARTS[type(node)], node.this)
        if isinstance(node, exp.Extract):
            return self._date_part(node.this.name, node.expression)
        if is_date_part_call(node) and len(node.expressions) == 2 and node.expressions[0].is_string:
            return self._date_part(node.expressions[0].name, node.expressions[1])
        if isinstance(node, exp.TimestampTrunc | exp.DateTrunc) and has_only(
            node, "this", "unit", "input_type_preserved"
        ):
            return self._truncated(node)
        if (
            type(node) is exp.Cast
            and has_only(node, "this", "to")
            and node.to.is_type("date")
            and node.find(exp.Column)
        ):
            term = self._dated("day", node.this)
            return Term.of(self.dialect.date_of(term), Type.DATE, term, engine_type="DATE")
        if isinstance(node, exp.Substring) and has_only(node, "this", "start", "length"):
            return self._substring(node)
        if isinstance(found := self.constant(node), int | Decimal) and not isinstance(found, Untyped):
            return self._number(found)
        if type(node) in _ARITHMETIC:
            return self._arithmetic(self.value(node.this), _ARITHMETIC[type(node)], self.value(node.expression))
        unsupported(node)

    def constant(self, node: exp.Expr) -> Constant | None:
        """A float stands for a double."""
        self._count_step()
        node, parameters = without_brackets(node), self.analysis.pushdown.parameters
        if isinstance(node, exp.Placeholder) and isinstance(given := parameters.get(node.name), float):
            return given
        if isinstance(node, exp.Literal) and not node.is_string and re.fullmatch(r"[\d.]+[eE][-+]?\d+", node.name):
            return float(node.name)
        if isinstance(node, exp.Cast) and node.to.is_type("timestamp", "timestampntz") and not node.to.expressions:
            text = constant(node.this, parameters)
            return _timestamp(text) if isinstance(text, str) else None
        found = constant(node, parameters)
        return found if isinstance(found, int | Decimal | str | date) else None

    def _number(self, value: int | Decimal) -> Term:
        digits, scale = _size(value)
        if digits > QUICK_DIGITS:
            raise NotExact("a number in it is too long")
        if isinstance(value, Decimal):
            return Term(self.dialect.number(value), Type.DECIMAL, "", digits, scale, nullable=False)
        # A literal takes the type of what it meets, if that holds it.
        least = next(name for name, (bits, _) in INTEGER_SIZES.items() if abs(value) < 2 ** (bits - 1))
        return Term(self.dialect.number(value), Type.INTEGER, least, digits, 0, nullable=False)

    def _exact_numbers(self, terms: Sequence[Term]) -> Type:
        """The type that they have together."""
        is_known = self.dialect.is_duckdb or all(term.scale is not None for term in terms)
        if not is_known or any(term.type not in EXACT_NUMBERS or term.engine_type == "HUGEINT" for term in terms):
            raise NotExact("only integers and decimals of a declared scale are computed alike")
        return Type.INTEGER if all(term.type is Type.INTEGER for term in terms) else Type.DECIMAL

    def _arithmetic(self, left: Term, sign: str, right: Term) -> Term:
        terms = [self.dialect.typed(term) for term in (left, right)]
        result = Term.of("", self._exact_numbers(terms), *terms, is_wide=left.is_wide or right.is_wide)
        if not result.tables:
            raise NotExact("a constant is left to the engine")
        if self.dialect.is_duckdb:
            return result.written(self.dialect.arithmetic(left, sign, right, result))
        if result.type is Type.INTEGER:
            result = _widest_integer(result, terms)
        else:
            scales = [term.scale or 0 for term in terms]
            scale = sum(scales) if sign == "*" else max(scales)
            wholes = [term.whole_digits for term in terms]
            result = replace(result, digits=(sum(wholes) if sign == "*" else max(wholes) + 1) + scale, scale=scale)
            if scale > QUICK_DIGITS or (result.digits > QUICK_DIGITS and not result.is_wide):
                raise NotExact("DuckDB may overflow sooner than the source")
        sql = self.dialect.arithmetic(left, sign, right, result)
        return replace(result, sql=sql, digits=min(result.digits, MOST_DIGITS))

    def _case(self, node: exp.Case) -> Term:
        tests = [self.condition(branch.this) for branch in node.args["ifs"]]
        given = [branch.args["true"] for branch in node.args["ifs"]] + list(filter(None, [node.args.get("default")]))
        terms = [self.dialect.typed(self.value(part)) for part in given]
        branches = " ".join(f"when {test.sql} then {term.sql}" for test, term in zip(tests, terms, strict=False))
        sql = f"case {branches}{f' else {terms[-1].sql}' * (len(terms) > len(tests))} end"
        result = Term.of(sql, self._exact_numbers(terms), *tests, *terms, is_wide=any(term.is_wide for term in terms))
        if self.dialect.is_duckdb:
            return result
        if result.type is Type.INTEGER:
            return _widest_integer(result, [*terms, self._number(2**15)])
        scale = max(term.scale or 0 for term in terms)
        _check_digits([(term.whole_digits, term.scale or 0) for term in terms])
        return replace(result, digits=max(term.whole_digits for term in terms) + scale, scale=scale)

    def _dated(self, part: str, operand: exp.Expr) -> Term:
        """A date or a timestamp that has that part."""
        term, is_of_time = self.value(operand), part in ("hour", "minute")
        if part not in DATE_PARTS.values() or term.type not in DATED or (is_of_time and term.type is Type.DATE):
            raise NotExact(f"the {part} of a value of the type {term.type} has no exact translation")
        return term

    def _truncated(self, node: exp.Expr) -> Term:
        # sqlglot's tree does not tell the constant 'month' from a column of that name.
        if (part := folded(node.args["unit"].name)) in self.analysis.bare_names or node.args["unit"].find(exp.Column):
            unsupported(node)
        term = self._dated(part, node.this)
        engine_type = INSTANT if term.engine_type == INSTANT else "TIMESTAMP"
        return Term.of(self.dialect.truncated(part, term), Type.TIMESTAMP, term, engine_type=engine_type)

    def _date_part(self, part: str, operand: exp.Expr) -> Term:
        sql = self.dialect.date_part(folded(part), term := self._dated(folded(part), operand))
        return Term.of(sql, Type.INTEGER, term, engine_type="BIGINT", digits=19, scale=0, is_wide=True)

    def _substring(self, node: exp.Substring) -> Term:
        term = self.value(node.this)
        start, length = (self.constant(part) if (part := node.args.get(key)) else None for key in ("start", "length"))
        are_integers = isinstance(start, int) and isinstance(length, int)
        if not (term.type is Type.TEXT and are_integers):
            unsupported(node)
        assert isinstance(start, int) and isinstance(length, int)
        return self.dialect.substring(term, start, length) if 0 < start < 2**20 > length >= 0 else unsupported(node)

    def condition(self, node: exp.Expr) -> Term:
        """It is true, false or NULL just where DuckDB's is. Its SQL needs no brackets beside AND."""
        node = without_brackets(node)
        if isinstance(node, exp.And | exp.Or):
            return joined(node.key, [self.condition(part) for part in operands(node, type(node))])
        if isinstance(node, exp.Not):
            return negated(self.condition(node.this))
        if isinstance(node, exp.Boolean):
            return Term(f"1 = {int(node.this)}", Type.BOOLEAN)
        if sign := SIGNS.get(type(node)):
            return self._comparison(node.this, sign, node.expression)
        if isinstance(node, exp.Between) and has_only(node, "this", "low", "high"):
            term = self.value(node.this)
            low, high = self._constants([node.args["low"], node.args["high"]], term)
            return joined("and", [self.test(term, ">=", [low]), self.test(term, "<=", [high])])
        if isinstance(node, exp.In) and node.expressions and has_only(node, "this", "expressions"):
            return self.test(term := self.value(node.this), "=", self._constants(node.expressions, term))
        if isinstance(node, exp.In) and has_only(node, "this", "query"):
            return self.subquery(node.args["query"], self.value(node.this))
        if isinstance(node, exp.Exists):
            return self.subquery(node)
        if isinstance(node, exp.Is) and isinstance(node.expression, exp.Null):
            test = Term.of(self.dialect.is_null(term := self.unread(node.this)), Type.BOOLEAN, term)
            return negated(test) if node.args.get("negate") else test
        if isinstance(node, exp.Like | exp.Escape):
            return self._like(node)
        if isinstance(node, exp.Column) and (term := self.value(node)).type is Type.BOOLEAN:
            return term
        unsupported(node)

    def _comparison(self, left: exp.Expr, sign: str, right: exp.Expr) -> Term:
        if self.constant(left) is not None:
            left, sign, right = right, MIRRORED[sign], left
        term = self.value(left)
        if self.constant(right) is None:
            return self.compare(term, sign, self.value(right))
        return self.test(term, sign, self._constants([right], term))

    def check_comparable(self, left: Term, right: Term) -> None:
        if left.type in EXACT_NUMBERS and right.type in EXACT_NUMBERS:
            _check_digits([_size_in_duckdb(left), _size_in_duckdb(right)])
        elif (left.type, left.engine_type) != (right.type, right.engine_type) or left.type is Type.ENUM:
            raise NotExact(f"databases differ in how they compare the types {left.type} and {right.type}")

    def compare(self, left: Term, sign: str, right: Term) -> Term:
        self.check_comparable(left, right)
        if sign not in ("=", "<>"):
            left, right = self.dialect.ordered(left), self.dialect.ordered(right)
        plain = self.dialect.index_join(left, right) if sign == "=" and left.is_column and right.is_column else ""
        exact = f"{self.dialect.comparable(left)} {sign} {self.dialect.comparable(right)}"
        return Term.of(f"{plain} and {exact}" if plain else exact, Type.BOOLEAN, left, right)

    def _constants(self, nodes: Sequence[exp.Expr], beside: Term) -> list[Constant]:
        found = [self.constant(node) for node in nodes]
        if beside.type in (*EXACT_NUMBERS, *FLOATS):
            read = [number(value) if isinstance(value, Untyped) else value for value in found]
            found = [value if isinstance(value, Constant) else None for value in read]
        known = [value for value in found if value is not None]
        # DuckDB gives them all one type.
        if len({isinstance(value, float) for value in known}) > 1:
            raise NotExact("it mixes doubles with exact numbers")
        return known if len(known) == len(nodes) else unsupported(nodes[found.index(None)])

    def test(self, term: Term, sign: str, constants: Sequence[Constant]) -> Term:
        """Compare it with a constant or, by `=`, with any of several."""
        if len(constants) > _MOST_VALUES or (sign not in ("=", "<>") and term.type is Type.ENUM):
            raise NotExact("the list is too long" if len(constants) > 1 else "the source orders an enum in its own way")
        values = [self._converted(value, term) for value in constants]
        listed = [self.dialect.constant(value, term) for value in values]
        exact = f"{sign} {listed[0]}" if len(listed) == 1 else f"in ({', '.join(listed)})"
        plain = self.dialect.index_condition(term, sign, values) if term.is_column else ""
        sql = f"{plain} and " * bool(plain) + f"{self.dialect.comparable(term)} {exact}"
        return Term.of(sql, Type.BOOLEAN, term if sign in ("=", "<>") else self.dialect.ordered(term))

    def _converted(self, value: Constant, term: Term) -> int | Decimal | float | str:
        """The constant as DuckDB takes it beside the term."""
        if isinstance(value, int | Decimal) and term.type in (*EXACT_NUMBERS, *FLOATS):
            digits, scale = _size(value)
            if term.type in EXACT_NUMBERS or self.dialect.is_duckdb:
                _check_digits([_size_in_duckdb(term), (digits - scale, scale)])
                return value
            # With no more digits, every way to convert it gives the nearest float.
            if digits <= FLOAT_DIGITS[term.engine_type]:
                return struct.unpack("f", struct.pack("f", value))[0] if term.type is Type.REAL else float(value)
        elif isinstance(value, float) and term.type in FLOATS and math.isfinite(value):
            return value
        elif isinstance(value, str | date) and term.type in DATED and (moment := _timestamp(str(value))):
            if term.type is Type.TIMESTAMP or moment.time() == datetime.min.time():
                return str(moment if term.type is Type.TIMESTAMP else moment.date())
        elif isinstance(value, str) and len(value) <= _LONGEST_TEXT:
            # The engine refuses a constant that only the source would take for the value.
            is_padded = term.column and term.column.sql_type == "CHARACTER" and value.endswith(" ")
            if (term.type in (Type.TEXT, Type.ENUM) and not is_padded) or (
                term.type is Type.UUID and UUID.fullmatch(value)
            ):
                return str(value)
        raise NotExact(f"databases differ in how they compare {str(value)[:40]!r} with the type {term.type}")

    def _like(self, node: exp.Expr) -> Term:
        like, escape = (node.this, self.constant(node.expression)) if isinstance(node, exp.Escape) else (node, "")
        if not isinstance(like, exp.Like) or not isinstance(escape, str) or not re.fullmatch(r"[!#\\^|~]?", escape):
            unsupported(node)
        term, text = self.value(like.this), self.constant(like.expression)
        if term.type is not Type.TEXT or not isinstance(text, str) or len(text) > _LONGEST_TEXT:
            unsupported(node)
        parts = re.findall(f"{re.escape(escape)}.|." if escape else ".", text, re.DOTALL)
        if escape in parts:
            unsupported(node)
        test = self.dialect.like(term, [(part[-1], part in ("%", "_")) for part in parts])
        return negated(test) if like.args.get("negate") else test


def joined(word: str, terms: Sequence[Term]) -> Term:
    if len(terms) > _MOST_PARTS:
        raise NotExact("the condition has too many parts")
    return Term.of(f"({f' {word} '.join(term.sql for term in terms)})", Type.BOOLEAN, *terms)


def negated(term: Term) -> Term:
    return term.written(f"not ({term.sql})")


def _timestamp(text: str) -> datetime | None:
    with suppress(ValueError):
        return datetime.fromisoformat(text) if _TIMESTAMP.fullmatch(text) else None
    return None


def _size(value: int | Decimal) -> tuple[int, int]:
    """Its digits, and how many of them follow the point."""
    _, digits, exponent = Decimal(value).as_tuple()
    scale = max(-int(exponent), 0)
    return max(len(digits) + int(exponent), 1) + scale, scale


def _size_in_duckdb(term: Term) -> tuple[int, int]:
    """The digits of its type, before the point and after it."""
    scale = term.scale or 0
    return min(max(term.digits, LEAST_DIGITS), MOST_DIGITS) - scale, scale


def _check_digits(sizes: Sequence[tuple[int, int]]) -> None:
    if max(whole for whole, _ in sizes) + max(scale for _, scale in sizes) > MOST_DIGITS:
        raise NotExact(f"the numbers together may need more than {MOST_DIGITS} digits")


def _widest_integer(result: Term, terms: Sequence[Term]) -> Term:
    name = max((term.engine_type for term in terms), key=INTEGER_SIZES.__getitem__)
    return replace(result, engine_type=name, digits=INTEGER_SIZES[name][1], scale=0)
