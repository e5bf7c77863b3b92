"""How each kind of source is told to treat values as DuckDB does. The base class is standard SQL."""

import re
from collections.abc import Sequence
from decimal import Decimal
from functools import lru_cache
from typing import ClassVar

from gds.resources.duckdb.column_types import QUICK_DIGITS
from gds.resources.duckdb.values import LEAST_DIGITS, MOST_DIGITS
from gds.services.federation.derived import parameter_mark
from gds.services.federation.planning.exact.terms import INTEGER_SIZES, NotExact, Term, Type
from gds.soap.catalog import Table, TableColumn

# The characters of a LIKE pattern, each with whether it is a wildcard.
Pattern = Sequence[tuple[str, bool]]
INSTANT = "TIMESTAMP WITH TIME ZONE"


class Dialect:
    """The writer of one statement for a source. It collects the statement's parameters."""

    mark = '"'
    # By a pattern of a column's declared type: what it is here, and DuckDB's name for that.
    types: ClassVar[dict[str, tuple[Type, str]]] = {}
    # Whether it joins by any equality in about linear time, and does the same for EXISTS.
    has_hash_joins = True
    has_semi_joins = False
    # Whether it reuses a subquery's answer for outer text that is equal under the column's own collation.
    caches_subqueries = False
    # Whether IN (SELECT ...) may be false where it should be NULL, for a value that the subquery's type cannot hold.
    confuses_null_in = False
    # Whether it is DuckDB, so that constants, types and the text of values need no care.
    is_duckdb = False
    # Of DuckDB: whether a column that its schema calls an integer is one, whatever its values.
    declares_integers = False
    # Whether a column that is only selected keeps its type and its text through a join.
    joins_keep_columns = True
    # Whether doubts go in `SourceQuery.checks`, and not in a guard.
    checks_first = False

    def __init__(self) -> None:
        self._marks: dict[tuple[type, object], int] = {}

    @property
    def values(self) -> tuple[object, ...]:
        return tuple(value for _, value in self._marks)

    def parameter(self, value: object) -> str:
        if isinstance(value, str) and re.search("[\0\ud800-\udfff]", value):
            raise NotExact("the text has a character that not every database takes")
        return parameter_mark(self._marks.setdefault((type(value), value), len(self._marks)))

    def column(self, sql: str, alias: str, table: Table, column: TableColumn) -> Term:
        """Without its doubts."""
        found, engine_type = self.type_of(table, column)
        digits, scale = (INTEGER_SIZES.get(engine_type, (0, 19))[1], 0) if found is Type.INTEGER else (0, None)
        if found is Type.DECIMAL and self.has_declared_scale(column):
            digits, scale = column.length or 0, column.scale
            engine_type = f"DECIMAL({LEAST_DIGITS},{scale})" if digits <= QUICK_DIGITS else ""
        is_wide, nullable = found is Type.DECIMAL or digits > QUICK_DIGITS, column.nullable or table.is_view
        return Term(sql, found, engine_type, digits, scale, is_wide, nullable, column, True, frozenset([alias]))

    def type_of(self, table: Table, column: TableColumn) -> tuple[Type, str]:
        if column.labels:
            return Type.ENUM, ""
        return self._type_named(column.sql_type)

    @classmethod
    @lru_cache(256)
    def _type_named(cls, sql_type: str) -> tuple[Type, str]:
        return next((found for names, found in cls.types.items() if re.fullmatch(names, sql_type)), (Type.OTHER, ""))

    def has_declared_scale(self, column: TableColumn) -> bool:
        return column.scale is not None and 0 <= column.scale <= (column.length or -1) <= MOST_DIGITS

    def doubts(self, term: Term, table: Table) -> list[str]:
        """Conditions that find the values of a column which DuckDB cannot hold, or would compare differently."""
        return []

    def guard(self, doubt: str) -> str:
        """A condition that is true unless the doubt is, and then fails the statement."""
        raise NotImplementedError

    def typed(self, term: Term) -> Term:
        """For a use whose result takes its type from the term's."""
        return term

    def ordered(self, term: Term) -> Term:
        """For a use that depends on the order of characters, or counts them."""
        return term

    def grouped(self, term: Term) -> Term:
        """For a use that sorts its values or merges the equal ones."""
        return term

    def comparable(self, term: Term) -> str:
        """SQL whose values compare as DuckDB compares the term's."""
        return term.sql

    def sortable(self, term: Term) -> str:
        return self.comparable(term)

    def text(self, term: Term) -> str:
        """SQL for the text that DuckDB would hold."""
        return term.sql

    def constant(self, value: int | Decimal | float | str, beside: Term) -> str:
        """SQL to compare with `comparable`."""
        if isinstance(value, Decimal) or (isinstance(value, int) and abs(value) >= 2**63):
            return self.number(value)
        return self.parameter(value)

    def number(self, value: int | Decimal) -> str:
        return f"({Decimal(value):f})" if value < 0 else f"{Decimal(value):f}"

    def index_condition(self, term: Term, sign: str, values: Sequence[object]) -> str:
        """A plain condition that holds wherever a column's exact comparison with constants does, if that helps."""
        if sign == "=" and term.type is Type.TEXT and all(str(value).isascii() for value in values):
            return f"{term.sql} in ({', '.join(map(self.parameter, values))})"
        return ""

    def index_join(self, left: Term, right: Term) -> str:
        """The same for two columns that are equal."""
        return f"{left.sql} = {right.sql}" if left.type is Type.TEXT else ""

    def is_null(self, term: Term) -> str:
        return f"{term.sql} is null"

    def like(self, term: Term, pattern: Pattern) -> Term:
        return Term.of(f"{self.comparable(term)} like {self.like_pattern(pattern)}", Type.BOOLEAN, self.ordered(term))

    def like_pattern(self, pattern: Pattern) -> str:
        escaped = (f"!{char}" if char in "%_!" and not is_wild else char for char, is_wild in pattern)
        return f"{self.parameter(''.join(escaped))} escape '!'"

    def substring(self, term: Term, start: int, length: int) -> Term:
        sql = f"substr({self.text(term)}, {start}, {length})"
        return Term.of(sql, Type.TEXT, self.ordered(term), engine_type="VARCHAR")

    def date_part(self, part: str, term: Term) -> str:
        return f"extract({part} from {term.sql})"

    def date_of(self, term: Term) -> str:
        return f"cast({term.sql} as date)"

    def truncated(self, part: str, term: Term) -> str:
        """A timestamp, even of a date."""
        moment = f"cast({term.sql} as timestamp)" if term.type is Type.DATE else term.sql
        return f"date_trunc('{part}', {moment})"

    def arithmetic(self, left: Term, sign: str, right: Term, result: Term) -> str:
        """It fails where DuckDB's would overflow the type of the result."""
        return f"({left.sql} {sign} {right.sql})"

    def extreme(self, name: str, term: Term) -> str:
        return f"{name}({self.sortable(term)})"

    def sum(self, term: Term) -> Term:
        """Only its SQL and its doubts count."""
        return term.written(f"sum({term.sql})")

    def double(self, sql: str) -> str:
        return f"cast({sql} as double precision)"

    def sort_key(self, term: Term, descending: bool, nulls_first: bool) -> str:
        """An index may not serve an order that says where NULL goes."""
        nulls = f" nulls {'first' if nulls_first else 'last'}" if term.nullable else ""
        return f"{self.sortable(term)}{' desc' * descending}{nulls}"

    def group_keys(self, term: Term) -> list[str]:
        """With the term itself, so that it can be selected."""
        return [self.comparable(term), term.sql]

    def as_result(self, term: Term) -> str:
        """SQL whose text is as DuckDB would write the term's values, but for the layout of a double."""
        if not term.engine_type or term.type is Type.REAL:
            raise NotExact("the type of the result depends on its values")
        return self.text(term) if term.type is Type.TEXT else term.sql

    def indexed_columns(self, table: Table) -> set[str]:
        return set(table.primary_key[:1])
