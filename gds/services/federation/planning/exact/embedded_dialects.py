"""The dialects of SQLite and DuckDB, whose declared types promise less than a server's do."""

from collections.abc import Sequence
from decimal import Decimal
from typing import ClassVar

from gds.resources.duckdb.column_types import DIGITS_OF_A_DOUBLE
from gds.resources.loading.sqlite_values import declared_kind
from gds.rows import Kind
from gds.services.federation.planning.exact.dialects import Dialect, Pattern
from gds.services.federation.planning.exact.terms import NotExact, Term, Type
from gds.services.federation.predicates.type_families import TypeFamily, family_of
from gds.soap.catalog import Table, TableColumn

# The time to check a text's encoding grows as the square of its length.
_LONGEST_CHECKED = 2000


class Sqlite(Dialect):
    """SQLite, in which any column may hold any type. A decimal is a double there, and a date is text."""

    checks_first = True
    _TYPES: ClassVar[dict[Kind | None, tuple[Type, str]]] = {
        Kind.BIGINT: (Type.INTEGER, "BIGINT"),
        Kind.DECIMAL: (Type.DECIMAL, ""),
        Kind.DOUBLE: (Type.DOUBLE, "DOUBLE"),
        Kind.TEXT: (Type.TEXT, "VARCHAR"),
        Kind.DATE: (Type.DATE, "DATE"),
    }
    _DATE_PARTS: ClassVar = {"year": "1, 4", "month": "6, 2", "day": "9, 2"}

    def type_of(self, table: Table, column: TableColumn) -> tuple[Type, str]:
        return self._TYPES.get(declared_kind(column.sql_type), (Type.OTHER, ""))

    def has_declared_scale(self, column: TableColumn) -> bool:
        return False

    def doubts(self, term: Term, table: Table) -> list[str]:
        if term.type is Type.OTHER:
            return []
        if term.type is Type.DATE:
            return [f"date({term.sql}, '+0 days') is not {self.comparable(term)} or {self.comparable(term)} < '0001-'"]
        if table.is_view:
            others = {Type.TEXT: "'integer', 'real'", Type.DOUBLE: "'integer', 'text'"}.get(term.type, "'text'")
            return [f"typeof({term.sql}) in ({others}, 'blob')"]
        # Numbers sort before text, and text before blobs. Unlike typeof(), this can use an index.
        return [f"{term.sql} collate binary >= {'x' * (term.type is Type.TEXT)}''"]

    def typed(self, term: Term) -> Term:
        return term.unless(f"typeof({term.sql}) = 'real'") if term.is_column and term.type is Type.INTEGER else term

    def ordered(self, term: Term) -> Term:
        # The bytes of UTF-16 are not in the order of its characters.
        return term.unless("cast('a' as blob) <> x'61'") if term.type is Type.TEXT else term

    def comparable(self, term: Term) -> str:
        return f"{term.sql} collate binary" if term.type in (Type.TEXT, Type.DATE) else term.sql

    def constant(self, value: int | Decimal | float | str, beside: Term) -> str:
        if isinstance(value, Decimal) and len(value.as_tuple().digits) <= DIGITS_OF_A_DOUBLE:
            return self.parameter(float(value))
        if isinstance(value, Decimal) or (isinstance(value, int) and abs(value) >= 2**53):
            raise NotExact("SQLite may round the number")
        return self.parameter(value)

    def number(self, value: int | Decimal) -> str:
        if isinstance(value, Decimal):
            raise NotExact("SQLite has no decimals")
        return super().number(value)

    def index_condition(self, term: Term, sign: str, values: Sequence[object]) -> str:
        return ""

    def index_join(self, left: Term, right: Term) -> str:
        return ""

    def like(self, term: Term, pattern: Pattern) -> Term:
        if any("\ufffd" <= char <= "\uffff" for char, _ in pattern):
            raise NotExact("SQLite takes one of its characters for another")
        glob = "".join(
            {"%": "*", "_": "?"}[char] if is_wild else f"[{char}]" if char in "*?[" else char
            for char, is_wild in pattern
        )
        is_prefix = [is_wild for _, is_wild in pattern].count(True) == 1 and pattern[-1] == ("%", True)
        checked = term if is_prefix else self._without_nul(term)
        if ("_", True) in pattern or not glob.isascii():
            checked = self._in_utf8(checked)
        return Term.of(f"{term.sql} glob {self.parameter(glob)}", Type.BOOLEAN, checked)

    def substring(self, term: Term, start: int, length: int) -> Term:
        return super().substring(self._in_utf8(self._without_nul(term)), start, length)

    def _without_nul(self, term: Term) -> Term:
        """SQLite's functions stop at one."""
        return term.unless(f"instr(cast({term.sql} as blob), x'00') > 0")

    def _in_utf8(self, term: Term) -> Term:
        """SQLite's functions take any other bytes for some character. Each character must encode as it is stored."""
        beyond_ascii = "glob '*[^' || char(1) || '-' || char(127) || ']*'"
        is_broken = (
            f"exists (with recursive gds_tails (tail) as (select {term.sql} union all select substr(tail, 2) "
            f"from gds_tails where tail {beyond_ascii}) select 1 from gds_tails where tail <> '' "
            "and cast(char(unicode(tail)) as blob) <> cast(substr(tail, 1, 1) as blob))"
        )
        return term.unless(f"({term.sql} {beyond_ascii} and (length({term.sql}) > {_LONGEST_CHECKED} or {is_broken}))")

    def date_of(self, term: Term) -> str:
        return f"substr({term.sql}, 1, 10)"

    def truncated(self, part: str, term: Term) -> str:
        if part == "quarter":
            return f"datetime({term.sql}, 'start of month', -(({self.date_part('month', term)} - 1) % 3) || ' months')"
        self.date_part(part, term)
        return f"datetime({term.sql}, 'start of {part}')"

    def date_part(self, part: str, term: Term) -> str:
        if part == "quarter":
            return f"(({self.date_part('month', term)} + 2) / 3)"
        if part not in self._DATE_PARTS:
            raise NotExact(f"a date has no {part}")
        return f"cast(substr({term.sql}, {self._DATE_PARTS[part]}) as integer)"

    def arithmetic(self, left: Term, sign: str, right: Term, result: Term) -> str:
        if result.engine_type != "BIGINT":
            raise NotExact("SQLite computes only with integers of 64 bits")
        # It would go on with a double.
        sql = super().arithmetic(left, sign, right, result)
        return f"({sql} + 0 * abs(-9223372036854775807 - (typeof({sql}) = 'real')))"

    def sum(self, term: Term) -> Term:
        if term.type is Type.DECIMAL:
            raise NotExact("SQLite adds decimals as doubles")
        # Opposite infinities would give NULL. A sum of integers fails if it passes 64 bits.
        return super().sum(term.unless(f"abs({term.sql}) > 1e290") if term.type is Type.DOUBLE else term)

    def group_keys(self, term: Term) -> list[str]:
        return [self.comparable(term)]


class DuckDb(Dialect):
    """Another federation. Its SQL means the same, but its values decide its types."""

    is_duckdb = True
    has_semi_joins = True
    _TYPES: ClassVar[dict[TypeFamily | None, Type]] = {
        TypeFamily.INTEGER: Type.INTEGER,
        TypeFamily.DECIMAL: Type.DECIMAL,
        TypeFamily.FLOAT: Type.REAL,
        TypeFamily.DOUBLE: Type.DOUBLE,
        TypeFamily.TEXT: Type.TEXT,
        TypeFamily.DATE: Type.DATE,
        TypeFamily.TIMESTAMP: Type.TIMESTAMP,
    }

    def type_of(self, table: Table, column: TableColumn) -> tuple[Type, str]:
        # A sum of these would come back as a decimal.
        if "HUGE" in column.sql_type or column.sql_type in ("UBIGINT", "BIGINT UNSIGNED"):
            return Type.DECIMAL, ""
        return self._TYPES.get(family_of(column.sql_type), Type.OTHER), ""

    def has_declared_scale(self, column: TableColumn) -> bool:
        return False

    def index_condition(self, term: Term, sign: str, values: Sequence[object]) -> str:
        return ""

    def index_join(self, left: Term, right: Term) -> str:
        return ""

    def like_pattern(self, pattern: Pattern) -> str:
        """Another federation sends on only what it can read."""
        if any(char in "%_" and not is_wild for char, is_wild in pattern):
            return super().like_pattern(pattern)
        return self.parameter("".join(char for char, _ in pattern))

    def truncated(self, part: str, term: Term) -> str:
        raise NotExact("the source's schema does not say whether the result has a time zone")

    def as_result(self, term: Term) -> str:
        return term.sql

    def group_keys(self, term: Term) -> list[str]:
        return [term.sql]


class DuckDbOverFiles(DuckDb):
    """A kept result or a folder."""

    joins_keep_columns = False

    def like(self, term: Term, pattern: Pattern) -> Term:
        # Version 0.1.0 adds no shadow columns to such a query.
        if any(char in "%_" and not is_wild for char, is_wild in pattern):
            raise NotExact("with ESCAPE, the source's columns would lose their types and their text")
        return super().like(term, pattern)


class Folder(DuckDbOverFiles):
    """A folder, whose schema has only the types that hold for a whole file."""

    declares_integers = True
