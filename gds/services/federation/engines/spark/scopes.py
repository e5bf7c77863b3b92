"""What the names in one part of a query stand for."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from gds.resources.duckdb.names import folded
from gds.services.federation.engines.spark.allowed import Node
from gds.services.federation.engines.spark.types import SparkValue


@dataclass(frozen=True)
class SparkField:
    table: str
    name: str
    # Its SQL is a name of our own, which nothing else in the query has.
    value: SparkValue
    # Of a join's USING: each side's own column needs its table's name, and the joined one has none.
    needs_table: bool = False


@dataclass(frozen=True)
class SparkTable:
    sql: str
    fields: Sequence[SparkField]


@dataclass(frozen=True)
class FunctionCall:
    """Of a web service. It is made below the SELECT that holds it, which then reads `column`."""

    function: str
    arguments: Sequence[str]
    column: str


@dataclass(frozen=True)
class Grouping:
    """What is worked out below a SELECT's GROUP BY, or by it."""

    calls: list[FunctionCall] = field(default_factory=list)
    # The name of each aggregate's column, by its SQL.
    aggregates: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class SparkScope:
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
        for it in self.fields:
            if folded(it.name) == name and (table == [folded(it.table)] if table else not it.needs_table):
                return it
        return None
