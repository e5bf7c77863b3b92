"""An expression in a source's dialect, with what is known of its values."""

from dataclasses import dataclass, replace
from enum import StrEnum
from typing import Any, Self

from gds.soap.catalog import TableColumn


class NotExact(Exception):
    """The lack of an exact translation. Its message is the reason, as a clause."""


class TooManySteps(Exception):
    """The end of exact planning for a whole query, which has had its share of the processor."""


class Type(StrEnum):
    """A group of types whose values compare alike, in DuckDB and in an exact translation."""

    BOOLEAN = "boolean"
    INTEGER = "integer"
    DECIMAL = "decimal"
    REAL = "real"
    DOUBLE = "double"
    TEXT = "text"
    ENUM = "enum"
    UUID = "uuid"
    DATE = "date"
    TIMESTAMP = "timestamp"
    # It can only be selected, counted and tested for NULL.
    OTHER = "other"


EXACT_NUMBERS = (Type.INTEGER, Type.DECIMAL)
FLOATS = (Type.REAL, Type.DOUBLE)
DATED = (Type.DATE, Type.TIMESTAMP)
# The bits and the digits of each of DuckDB's types.
INTEGER_SIZES = {"SMALLINT": (16, 5), "INTEGER": (32, 10), "BIGINT": (64, 19)}


@dataclass(frozen=True)
class Term:
    """A translated expression or condition."""

    sql: str
    type: Type
    # DuckDB's name for its type, if that does not depend on the values.
    engine_type: str = ""
    # Of an exact number: the most digits that it has, and how many follow the point. None if that is unknown.
    digits: int = 0
    scale: int | None = None
    # Whether DuckDB holds it in more than 18 digits.
    is_wide: bool = False
    nullable: bool = True
    # The column that its values are taken from, unchanged.
    column: TableColumn | None = None
    # Whether it is just that column, which an index may cover.
    is_column: bool = False
    # The aliases of the tables that it reads.
    tables: frozenset[str] = frozenset()
    # It is exact only for rows of which none of these conditions holds. Each comes after its table's alias.
    doubts: tuple[tuple[str, str], ...] = ()
    # As `SourceQuery.checks`, for its subqueries.
    checks: tuple[str, ...] = ()

    @classmethod
    def of(cls, sql: str, type: Type, *operands: "Term", **facts: Any) -> Self:
        """One that is made of others, and is exact where they all are."""
        return cls(
            sql,
            type,
            tables=frozenset().union(*(operand.tables for operand in operands)),
            doubts=tuple(dict.fromkeys(doubt for operand in operands for doubt in operand.doubts)),
            checks=tuple(dict.fromkeys(check for operand in operands for check in operand.checks)),
            **facts,
        )

    def unless(self, *conditions: str) -> Self:
        """With more doubts about the one table that it reads."""
        if not conditions:
            return self
        if len(self.tables) != 1:
            raise NotExact("its values cannot be checked at the source")
        added = ((alias, condition) for alias in self.tables for condition in conditions)
        return replace(self, doubts=tuple(dict.fromkeys([*self.doubts, *added])))

    def written(self, sql: str) -> Self:
        """The same values in another form."""
        return replace(self, sql=sql, is_column=self.is_column and sql == self.sql)

    @property
    def whole_digits(self) -> int:
        return self.digits - (self.scale or 0)
