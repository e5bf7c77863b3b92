"""The dialects of the database servers."""

import re
from collections.abc import Sequence
from dataclasses import replace
from decimal import Decimal
from typing import ClassVar

from gds.resources.duckdb.values import MOST_DIGITS
from gds.services.federation.planning.exact.dialects import INSTANT, Dialect, Pattern
from gds.services.federation.planning.exact.terms import EXACT_NUMBERS, FLOATS, INTEGER_SIZES, NotExact, Term, Type
from gds.soap.catalog import Table, TableColumn


class PostgreSql(Dialect):
    """PostgreSQL, whose numbers, NaN and dates already compare as DuckDB's do."""

    has_semi_joins = True
    types: ClassVar = {
        **{name: (Type.INTEGER, name) for name in INTEGER_SIZES},
        "BOOLEAN": (Type.BOOLEAN, "BOOLEAN"),
        "NUMERIC": (Type.DECIMAL, ""),
        "REAL": (Type.REAL, "FLOAT"),
        "DOUBLE PRECISION": (Type.DOUBLE, "DOUBLE"),
        "TEXT|CHARACTER( VARYING)?": (Type.TEXT, "VARCHAR"),
        "UUID": (Type.UUID, ""),
        "DATE": (Type.DATE, "DATE"),
        "TIMESTAMP WITHOUT TIME ZONE": (Type.TIMESTAMP, "TIMESTAMP"),
        INSTANT: (Type.TIMESTAMP, INSTANT),
    }

    def doubts(self, term: Term, table: Table) -> list[str]:
        if term.type is not Type.DECIMAL:
            return []
        if term.scale is not None:
            return [f"{term.sql} = 'NaN'"]
        return [f"not abs({term.sql}) < 1e{MOST_DIGITS} or length(ltrim(abs({term.sql})::text, '0')) > 39"]

    def guard(self, doubt: str) -> str:
        # The planner takes IS NOT NULL to keep nearly all rows, so its estimates stay as they were.
        said = "The federation cannot compute exactly with a value of this row"
        return f"cast(case when {doubt} then '{said}' else 't' end as boolean) is not null"

    def ordered(self, term: Term) -> Term:
        if term.type is not Type.TEXT:
            return term
        return term.unless("pg_catalog.getdatabaseencoding() not in ('UTF8', 'LATIN1')")

    def comparable(self, term: Term) -> str:
        return f'({self.text(term)} collate "C")' if term.type in (Type.TEXT, Type.ENUM) else term.sql

    def text(self, term: Term) -> str:
        # The cast takes the padding off a char(n).
        is_text = term.column and term.column.sql_type in ("TEXT", "CHARACTER VARYING")
        return term.sql if is_text else f"cast({term.sql} as text)"

    def is_null(self, term: Term) -> str:
        # Of a composite value, IS NULL asks about every field.
        return f"{term.sql} is not distinct from null" if term.type is Type.OTHER else super().is_null(term)

    def date_part(self, part: str, term: Term) -> str:
        # DuckDB has a year 0, and no parts for an infinite date.
        shift = f" + cast({term.sql} < '0001-01-01' as integer)" * (part == "year")
        return f"case when isfinite({term.sql}) then cast(date_part('{part}', {term.sql}) as bigint){shift} end"

    def arithmetic(self, left: Term, sign: str, right: Term, result: Term) -> str:
        if result.type is Type.INTEGER:
            return f"cast(cast({left.sql} as bigint) {sign} {right.sql} as {result.engine_type})"
        sql = super().arithmetic(left, sign, right, result)
        if Type.DECIMAL not in (left.type, right.type) or result.scale == 0:
            sql = f"(cast({left.sql} as numeric) {sign} {right.sql})"
        return sql if result.digits <= MOST_DIGITS else f"cast({sql} as numeric({MOST_DIGITS}, {result.scale}))"

    def extreme(self, name: str, term: Term) -> str:
        sql = super().extreme(name, term)
        is_declared = term.type is Type.DECIMAL and term.scale is not None
        return f"cast({sql} as numeric({term.digits}, {term.scale}))" if is_declared else sql

    def sum(self, term: Term) -> Term:
        if term.type is Type.REAL:
            return term.written(f"sum({self.double(term.sql)})")
        if term.type is Type.DECIMAL and term.scale is not None:
            return term.written(f"cast(sum({term.sql}) as numeric({MOST_DIGITS}, {term.scale}))")
        return super().sum(term)


class MariaDb(Dialect):
    """MariaDB and MySQL. FLOAT is left out: the schema does not tell it from FLOAT(M, D), which is read as a double."""

    mark = "`"
    has_hash_joins = False
    caches_subqueries = True
    confuses_null_in = True
    types: ClassVar = {
        "TINYINT( UNSIGNED)?|SMALLINT": (Type.INTEGER, "SMALLINT"),
        "SMALLINT UNSIGNED|MEDIUMINT( UNSIGNED)?|INT": (Type.INTEGER, "INTEGER"),
        "INT UNSIGNED|BIGINT": (Type.INTEGER, "BIGINT"),
        "DECIMAL( UNSIGNED)?|BIGINT UNSIGNED": (Type.DECIMAL, ""),
        "DOUBLE": (Type.DOUBLE, "DOUBLE"),
        "(VAR)?CHAR|(TINY|MEDIUM|LONG)?TEXT": (Type.TEXT, "VARCHAR"),
        "DATE": (Type.DATE, "DATE"),
        "DATETIME": (Type.TIMESTAMP, "TIMESTAMP"),
        "TIMESTAMP": (Type.TIMESTAMP, INSTANT),
    }
    _MOST_PLACES = 30
    _STARTS: ClassVar = {
        "year": "%Y-01-01",
        "quarter": "%Y-%m-01",
        "month": "%Y-%m-01",
        "day": "%Y-%m-%d",
        "hour": "%Y-%m-%d %H:00:00",
        "minute": "%Y-%m-%d %H:%i:00",
    }

    def type_of(self, table: Table, column: TableColumn) -> tuple[Type, str]:
        # A view's double may be shown with fewer digits than it has, and a wide decimal may not fit DuckDB.
        is_odd = (column.sql_type == "DOUBLE" and table.is_view) or (
            column.sql_type.startswith("DECIMAL") and not self.has_declared_scale(column)
        )
        return (Type.OTHER, "") if is_odd else super().type_of(table, column)

    def doubts(self, term: Term, table: Table) -> list[str]:
        if term.type not in (Type.DATE, Type.TIMESTAMP):
            return []
        return [f"year({term.sql}) = 0 or not ({term.sql} + interval 0 day <=> {term.sql})"]

    def guard(self, doubt: str) -> str:
        return f"9223372036854775807 + (({doubt}) is true) > 0"

    def grouped(self, term: Term) -> Term:
        # A sort looks only at the start of a long value.
        if term.type is not Type.TEXT:
            return term
        return term.unless(f"4 * char_length({term.sql}) + 8 > @@max_sort_length")

    def comparable(self, term: Term) -> str:
        if term.type in (Type.TEXT, Type.ENUM):
            return f"cast({self.text(term)} as binary)"
        # A DOUBLE(M, D) is compared to within its last place, and may be stored just beside the value that it shows.
        return f"(concat({term.sql}) + 0e0)" if term.type is Type.DOUBLE and term.column else term.sql

    def sortable(self, term: Term) -> str:
        return term.sql if term.type is Type.DOUBLE else self.comparable(term)

    def text(self, term: Term) -> str:
        return f"convert({term.sql} using utf8mb4)"

    def constant(self, value: int | Decimal | float | str, beside: Term) -> str:
        if beside.type is Type.TIMESTAMP and "." in str(value):
            raise NotExact("the source may round a fraction of a second")
        sql = super().constant(value, beside)
        if beside.type in (Type.DATE, Type.TIMESTAMP):
            return f"cast({sql} as {'date' if beside.type is Type.DATE else 'datetime'})"
        return f"cast({sql} as binary)" if beside.type in (Type.TEXT, Type.ENUM) else sql

    def index_condition(self, term: Term, sign: str, values: Sequence[object]) -> str:
        numbers = [value for value in values if isinstance(value, float)]
        if not numbers or sign == "<>":
            return super().index_condition(term, sign, values)
        margin = max(1.0, *map(abs, numbers)) * 1e-14
        ends = [(">=", min(numbers) - margin)] * ("<" not in sign) + [("<=", max(numbers) + margin)] * (">" not in sign)
        return " and ".join(f"{term.sql} {end} {self.parameter(number)}" for end, number in ends)

    def is_null(self, term: Term) -> str:
        # IS NULL also finds a zero date.
        return f"{term.sql} <=> null"

    def like(self, term: Term, pattern: Pattern) -> Term:
        sql = f"{self.text(term)} collate utf8mb4_bin like {self.like_pattern(pattern)}"
        plain = re.match("[ -~]*", "".join("\n" if is_wild else char for char, is_wild in pattern))
        # An index's range for a prefix can end before the characters outside the BMP, so the last one is left off.
        if term.is_column and plain and (start := plain.end() - 1) > 0:
            sql = f"{term.sql} like {self.like_pattern([*pattern[:start], ('%', True)])} and {sql}"
        return Term.of(sql, Type.BOOLEAN, term)

    def arithmetic(self, left: Term, sign: str, right: Term, result: Term) -> str:
        first, second = (
            f"cast({term.sql} as {'signed' if result.type is Type.INTEGER else 'decimal(19)'})"
            if term.type is Type.INTEGER
            else term.sql
            for term in (left, right)
        )
        sql = f"({first} {sign} {second})"
        if result.type is Type.INTEGER:
            # Shifted to the top of 64 bits, it overflows just where the narrower type would.
            shift = 2 ** (64 - INTEGER_SIZES[result.engine_type][0])
            return f"({sql} * {shift} div {shift})" if shift > 1 else sql
        if result.digits > MOST_DIGITS or (result.scale or 0) > self._MOST_PLACES:
            raise NotExact("the source would not overflow where DuckDB does")
        return sql

    def extreme(self, name: str, term: Term) -> str:
        sql = super().extreme(name, term)
        return f"convert({sql} using utf8mb4)" if term.type is Type.TEXT else sql

    def sum(self, term: Term) -> Term:
        if term.type is Type.DOUBLE:
            return term.unless(f"abs({term.sql}) > 1e290").written(f"sum({term.sql} + 0e0)")
        if (term.scale or 0) > self._MOST_PLACES:
            raise NotExact("the source would round the sum")
        return super().sum(term)

    def truncated(self, part: str, term: Term) -> str:
        if term.engine_type == INSTANT:
            raise NotExact("the source's result would have no time zone")
        moment = f"{term.sql} - interval (month({term.sql}) - 1) mod 3 month" if part == "quarter" else term.sql
        return f"cast(date_format({moment}, '{self._STARTS[part]}') as datetime)"

    def double(self, sql: str) -> str:
        return f"({sql} + 0e0)"

    def sort_key(self, term: Term, descending: bool, nulls_first: bool) -> str:
        key = super().sort_key(replace(term, nullable=False), descending, nulls_first)
        if not term.nullable or nulls_first != descending:
            return key
        return f"({self.is_null(term)}){' desc' * nulls_first}, {key}"

    def group_keys(self, term: Term) -> list[str]:
        if term.type in FLOATS:
            raise NotExact("the source may keep 0 and -0 apart")
        return super().group_keys(term)

    def as_result(self, term: Term) -> str:
        # A timestamp has zeros at its end, and a sum of many long numbers may pass 38 digits.
        if term.type is Type.TIMESTAMP or (term.type in EXACT_NUMBERS and term.digits > MOST_DIGITS):
            raise NotExact("the source writes the result in another way")
        return super().as_result(term)

    def indexed_columns(self, table: Table) -> set[str]:
        return super().indexed_columns(table) | {key.columns[0] for key in table.foreign_keys}
