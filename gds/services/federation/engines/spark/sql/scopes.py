"""Name resolution for the translation: what the names in one part of a query stand for."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from gds.resources.duckdb.names import folded
from gds.services.federation.engines.spark.sql.allowed import Node
from gds.services.federation.engines.spark.sql.types import SparkValue


@dataclass(frozen=True)
class SparkField:
    """A column that is in scope, under the caller's name for it."""

    table: str
    name: str
    # Its SQL is a name of our own, which nothing else in the query has.
    value: SparkValue
    # Of a join's USING: each side's own column needs its table's name, and the joined one has none.
    needs_table: bool = False


@dataclass(frozen=True)
class SparkTable:
    """A translated table or query, with its columns."""

    sql: str
    fields: Sequence[SparkField]


@dataclass(frozen=True)
class FunctionCall:
    """A call of a web service. It is made below the SELECT that holds it, which then reads `column`."""

    function: str
    arguments: Sequence[str]
    column: str


@dataclass(frozen=True)
class Grouping:
    """The calls that are made below a SELECT's GROUP BY, and the aggregates that it computes."""

    calls: list[FunctionCall] = field(default_factory=list)
    # The name of each aggregate's column, by its SQL.
    aggregates: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class SparkScope:
    """The tables, columns and aliases that an expression can see."""

    tables: Mapping[str, SparkTable]
    fields: Sequence[SparkField] = ()
    outer: "SparkScope | None" = None
    # The select list's, which stand behind the fields.
    aliases: Mapping[str, Node] = field(default_factory=dict)
    # In HAVING, where an alias stands before a field that is not among these keys.
    keys: Sequence[str] | None = None
    # The fields are those to the left of a subquery in FROM.
    is_lateral: bool = False
    # Gathers the calls of web services, where there may be any.
    calls: list[FunctionCall] | None = None
    grouping: Grouping = field(default_factory=Grouping)
    # All must be true for the expression to be evaluated.
    guards: tuple[str, ...] = ()

    def find(self, *path: str) -> SparkField | None:
        *table, name = map(folded, path)
        for column in self.fields:
            if folded(column.name) == name and (table == [folded(column.table)] if table else not column.needs_table):
                return column
        return None
