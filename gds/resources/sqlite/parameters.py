"""Gives an untyped parameter the type of what it is compared with, which SQLite does only beside a typed column.

Elsewhere it holds all text greater than any number: `count(*) > '5'` and `strftime('%Y', day) = 2020` are never
true. So there, `X > ?` with a value that looks like a number becomes `X > iif(typeof(X) = 'text', '5', 5)`.
"""

import math
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from decimal import Decimal

from gds.errors import LimitExceeded, SqlError
from gds.resources.loading import sqlite_values
from gds.resources.loading.coercion import CoercionError
from gds.resources.relational import Parameter, RowParameter, Untyped
from gds.rows import Kind

_NUMBER = re.compile(r"[-+]?(?:(?P<whole>[0-9]{1,18})|(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][-+]?[0-9]+)?)")
_COLUMN = re.compile(r"""(?:.+ \. )?["`\[]?(?P<name>[^"`\]]+)["`\]]?""")
_COMPARISONS = {"=", "==", "<>", "!=", "<", "<=", ">", ">=", "is", "in", "between"}
# The words at which an operand of a comparison ends.
_BOUNDS = _COMPARISONS | {
    *(",", "all", "and", "as", "asc", "by", "cross", "desc", "distinct", "else", "except", "from", "full", "group"),
    *("having", "inner", "intersect", "join", "left", "limit", "natural", "not", "on", "or", "order", "right"),
    *("returning", "select", "set", "then", "union", "when", "where"),
}
_CLOSERS = {"(": ")", "case": "end"}
_MAX_TOKENS_COPIED = 2_000_000
# SQLite prints this many digits of a float.
_DIGITS = 15


@dataclass(frozen=True)
class BoundStatement:
    """SQL and its values, ready for the driver."""

    sql: str
    values: list[Parameter]
    # What stands in place of a `?`, with inner ones first.
    insertions: list[str]

    def as_written(self, column_name: str) -> str:
        """SQLite names an expression by its text, which must be the caller's."""
        for insertion in reversed(self.insertions if "iif(typeof(" in column_name else []):
            column_name = column_name.replace(insertion, "?")
        return column_name


def bind(
    tokens: Iterable[tuple[str, bool]], parameters: Sequence[Parameter], is_typed_column: Callable[[str], bool]
) -> BoundStatement:
    """`tokens` come from `SqlSyntax.tokens`."""
    binder = _Binder(tokens, parameters, is_typed_column)
    return BoundStatement(binder.sql(range(len(binder.words))), binder.values, binder.insertions)


class _Binder:
    def __init__(
        self, tokens: Iterable[tuple[str, bool]], parameters: Sequence[Parameter], is_typed: Callable[[str], bool]
    ) -> None:
        self.values: list[Parameter] = []
        self.insertions: list[str] = []
        self.words: list[str] = []
        self._spellings: list[tuple[str, str]] = []
        blanks: list[str] = []
        for token, is_blank in tokens:
            if is_blank:
                blanks.append(token)
            else:
                self._spellings.append(("".join(blanks), token))
                self.words.append(token.lower())
                blanks.clear()
        self._partners: dict[int, int] = {}
        self._enclosing: dict[int, int] = {}
        self._assigned: set[int] = set()
        opened: list[int] = []
        clause = ""
        for index, word in enumerate(self.words):
            if word in _CLOSERS:
                opened.append(index)
            elif opened and word == _CLOSERS[self.words[opened[-1]]]:
                self._partners[index], self._partners[opened[-1]] = opened[-1], index
                opened.pop()
            elif opened and word == "?":
                self._enclosing[index] = opened[-1]
            elif not opened and word in ("set", "from", "where", "returning"):
                clause = word
            elif clause == "set" and word == "?" and self._word(index - 3) in ("set", ","):
                self._assigned.add(index)
        self._parameters = dict(zip((n for n, word in enumerate(self.words) if word == "?"), parameters, strict=True))
        self._aliases = {word.strip('"`[]') for n, word in enumerate(self.words) if self._word(n - 1) == "as"}
        self._is_typed = is_typed
        self._allowance = _MAX_TOKENS_COPIED

    def sql(self, span: range) -> str:
        spelled = ((*self._spellings[index], index) for index in span)
        return "".join(blank + (self._mark(index) if token == "?" else token) for blank, token, index in spelled)

    def _mark(self, index: int) -> str:
        value = self._parameters[index]
        if isinstance(value, RowParameter):
            self.values.append(_of_row_parameter(value))
            return "cast(? as text)" if value.column.kind is Kind.UNDECODABLE else "?"
        if not isinstance(value, Untyped) or not (found := _NUMBER.fullmatch(value)):
            self.values.append(_storable(value))
            return "?"
        number = int(value) if found["whole"] else float(value)
        other = self._compared_with(index)
        if other and not self._converts_by_itself(other):
            self._allowance -= len(other)
            if self._allowance < 0:
                raise LimitExceeded("Too many untyped parameters are compared with expressions.", hint="Give types.")
            operand = self.sql(other)
            self.values += [str(value), number]
            self.insertions.append(f"iif(typeof({operand}) = 'text', ?, ?)")
            return self.insertions[-1]
        # Beside a text column a number turns back into text, which must be the same: 1.50 is not 1.5 there.
        keeps_its_spelling = repr(number) == value and (found["whole"] or len(value) <= _DIGITS + 1)
        self.values.append(number if keeps_its_spelling else str(value))
        return "?"

    def _converts_by_itself(self, operand: range) -> bool:
        """Whether it is a typed column. Left alone, that can use its index. One in the list of an IN does neither."""
        if len(operand) > 5 or self.words[max(operand.start - 2, 0) : operand.start] == ["in", "("]:
            return False
        column = _COLUMN.fullmatch(" ".join(self.words[operand.start : operand.stop]))
        is_a_name = all(self.words[index] == "." for index in operand[1::2])
        return bool(is_a_name and column and column["name"] not in self._aliases and self._is_typed(column["name"]))

    def _compared_with(self, index: int) -> range | None:
        """The other side of the comparison, if the parameter is the whole of one side."""
        if index in self._assigned or len(self._operand(index, -1)) > 1 or len(self._operand(index, +1)) > 1:
            return None
        operator = index - 1
        if self._word(operator) == "and" and self._word(self._operand(index - 2, -1).start - 1) == "between":
            operator = self._operand(index - 2, -1).start - 1
        elif self._word(operator) in ("(", ",") and self._is_list(bracket := self._enclosing.get(index, -1)):
            operator = bracket - 1
        operator -= self._word(operator) == "not"
        if self._word(operator) in _COMPARISONS:
            other = self._operand(operator - 1 - (self._word(operator - 1) == "not"), -1)
        else:
            operator = index + 1 + (self._word(index + 1) == "not")
            start = operator + 1 + (self._word(operator + 1) == "not") + self._is_list(operator + 1)
            if self._word(operator) not in _COMPARISONS or (self._word(operator) == "in" and start == operator + 1):
                return None
            other = self._operand(start, +1)
        # Two bare parameters would each ask the other.
        return None if len(other) == 1 and self.words[other.start] == "?" else other

    def _is_list(self, bracket: int) -> bool:
        opens = self._word(bracket - 1), self._word(bracket)
        return opens == ("in", "(") and self._word(bracket + 1) not in ("select", "with", "values")

    def _operand(self, start: int, step: int) -> range:
        """The tokens from `start` to the next bound, leftwards or rightwards, over any brackets."""
        end = start
        while self._word(end) not in _BOUNDS and ((partner := self._partners.get(end, end)) - end) * step >= 0:
            end = partner + step
        return range(start, end) if step > 0 else range(end + 1, start + 1)

    def _word(self, index: int) -> str:
        return self.words[index] if 0 <= index < len(self.words) else ","


def _of_row_parameter(cell: RowParameter) -> Parameter:
    try:
        return sqlite_values.as_python(*sqlite_values.in_its_own_class(cell.text, cell.column.kind))
    except CoercionError as error:
        raise SqlError(f"In SQLite, the value {cell.text[:60]!r} of '{cell.column.name}' {error}.") from None


def _storable(parameter: Parameter) -> Parameter:
    if isinstance(parameter, Decimal):
        # As SQLite would read the same digits in SQL.
        is_whole = parameter.as_tuple().exponent == 0 and abs(parameter) < 2**63
        near = int(parameter) if is_whole else math.nan if parameter.is_nan() else float(parameter)
        if near in (0, math.inf, -math.inf) and near != parameter:
            raise SqlError(f"SQLite cannot hold the parameter {parameter}.")
        parameter = near
    too_large = isinstance(parameter, int) and not -(2**63) <= parameter < 2**63
    if too_large or (isinstance(parameter, float) and math.isnan(parameter)):
        raise SqlError(f"SQLite cannot hold the parameter {parameter!r}.")
    return parameter
