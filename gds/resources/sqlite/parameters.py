"""Gives an untyped parameter the type of what it is compared with, which SQLite does only beside a typed column.

Elsewhere it holds all text greater than any number: `count(*) > '5'` and `strftime('%Y', day) = 2020` are never
true. So there, `X > ?` with a value that looks like a number becomes `X > iif(typeof(X) = 'text', '5', 5)`.
"""

import math
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from decimal import Decimal
from enum import IntEnum, auto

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
_MOST_LAYOUTS = 8


class _Form(IntEnum):
    """All of a parameter that the SQL depends on."""

    PLAIN = auto()
    UNDECODABLE = auto()
    # Untyped, and spelled like a number.
    NUMERIC = auto()


_PLAIN, _UNDECODABLE, _NUMERIC = _Form


@dataclass(frozen=True)
class Layout:
    """SQL that is ready for the driver."""

    sql: str
    # For each of its `?`: which parameter it takes, and whether as its own value (0), its text (1) or its number (2).
    slots: list[tuple[int, int]]
    # What stands in place of a `?`, with inner ones first.
    insertions: list[str]

    def as_written(self, column_name: str) -> str:
        """SQLite names an expression by its text, which must be the caller's."""
        for insertion in reversed(self.insertions if "iif(typeof(" in column_name else []):
            column_name = column_name.replace(insertion, "?")
        return column_name


class Binder:
    """The binder of one statement's parameters. `tokens` come from `SqlSyntax.tokens`."""

    def __init__(self, tokens: Sequence[tuple[str, bool]], is_typed_column: Callable[[str], bool]) -> None:
        self._tokens, self._is_typed = tokens, is_typed_column
        self._layouts: dict[tuple[_Form, ...], Layout] = {}

    def bind(self, parameters: Sequence[Parameter]) -> tuple[Layout, list[Parameter]]:
        """The SQL, and the values for its marks."""
        read = list(map(_read, parameters))
        if not (layout := self._layouts.get(forms := tuple([form for form, _ in read]))):
            if len(self._layouts) == _MOST_LAYOUTS:
                self._layouts.clear()
            writer = _LayoutWriter(self._tokens, forms, self._is_typed)
            sql = writer.sql(range(len(writer.words)))
            layout = self._layouts[forms] = Layout(sql, writer.slots, writer.insertions)
        return layout, [read[parameter][1][way] for parameter, way in layout.slots]


def _read(value: Parameter) -> tuple[_Form, tuple[Parameter, ...]]:
    if isinstance(value, RowParameter):
        return _UNDECODABLE if value.column.kind is Kind.UNDECODABLE else _PLAIN, (_of_row_parameter(value),)
    if not isinstance(value, Untyped) or not (found := _NUMBER.fullmatch(value)):
        return _PLAIN, (_storable(value),)
    number, text = int(value) if found["whole"] else float(value), str(value)
    # Beside a text column a number turns back into text, which must be the same: 1.50 is not 1.5 there.
    keeps_its_spelling = repr(number) == text and (found["whole"] or len(text) <= _DIGITS + 1)
    return _NUMERIC, (number if keeps_its_spelling else text, text, number)


class _LayoutWriter:
    def __init__(
        self, tokens: Iterable[tuple[str, bool]], forms: Sequence[_Form], is_typed: Callable[[str], bool]
    ) -> None:
        self.slots: list[tuple[int, int]] = []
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
        marks = (n for n, word in enumerate(self.words) if word == "?")
        self._parameters = dict(zip(marks, enumerate(forms), strict=True))
        self._aliases = {word.strip('"`[]') for n, word in enumerate(self.words) if self._word(n - 1) == "as"}
        self._is_typed = is_typed
        self._allowance = _MAX_TOKENS_COPIED

    def sql(self, span: range) -> str:
        spelled = ((*self._spellings[index], index) for index in span)
        return "".join(blank + (self._mark(index) if token == "?" else token) for blank, token, index in spelled)

    def _mark(self, index: int) -> str:
        parameter, form = self._parameters[index]
        if form is _NUMERIC and (other := self._compared_with(index)) and not self._converts_by_itself(other):
            self._allowance -= len(other)
            if self._allowance < 0:
                raise LimitExceeded("Too many untyped parameters are compared with expressions.", hint="Give types.")
            operand = self.sql(other)
            self.slots += [(parameter, 1), (parameter, 2)]
            self.insertions.append(f"iif(typeof({operand}) = 'text', ?, ?)")
            return self.insertions[-1]
        self.slots.append((parameter, 0))
        return "cast(? as text)" if form is _UNDECODABLE else "?"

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
