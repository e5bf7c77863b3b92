"""The plan of a federated query: scans of the sources, and the SQL that an engine runs over them."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from gds.core.cancellation import Cancellation
from gds.resources.relational import Parameter
from gds.resources.sql.statement import Statement
from gds.rows import Column, Kind
from gds.services.federation.predicates import ALWAYS, Predicate
from gds.services.federation.schema import Relation

# As `gds.rows` spells them, or as an engine casts them to text. Cast none to its parameter's type, which could round.
Arguments = tuple[str, ...]


class Function(Protocol):
    """A web service's operation as a SQL function. If any argument is NULL, so is the result, and no call is made.

    `pickle` takes it to any process that has this package, where `call(calls, Cancellation())` works without the site.
    It then carries the one address that the guard allowed, and that remote's credentials, so keep it from callers.
    An engine that is told that it is volatile will not move it below a filter.
    """

    @property
    def name(self) -> str:
        """As the SQL calls it, in lower case."""

    @property
    def parameters(self) -> Sequence[Kind]: ...

    @property
    def result(self) -> Kind: ...

    @property
    def result_type(self) -> str:
        """In DuckDB's SQL."""

    @property
    def most_calls(self) -> int:
        """Of all the functions of one query together. The engine counts them."""

    def describe(self, arguments: Arguments) -> str:
        """How a message about that call begins."""

    def call(self, calls: Sequence[Arguments], cancellation: Cancellation) -> list[str | None]:
        """The result of each, as `gds.rows` spells it. Several are made at once, and equal ones are not merged."""


@dataclass(frozen=True, eq=False)
class Scan:
    """One occurrence of a table. The engine offers it as `name`, with all its columns in order, then the shadows."""

    name: str
    relation: Relation
    # The columns that the engine works with, and so must hold exactly. To use any other is an error.
    computed: frozenset[str]
    # For each column that reaches the result untouched, the name of its shadow: the value as the source gave it.
    shadows: Mapping[str, str] = field(default_factory=dict)
    # Rows that fail it cannot affect the result.
    predicate: Predicate = ALWAYS
    # If set, any this many rows will do.
    limit: int | None = None

    @property
    def fetched(self) -> tuple[str, ...]:
        return tuple(name for name in self.relation.column_names if name in self.computed or name in self.shadows)


@dataclass(frozen=True)
class KeyLink:
    """A join condition: a row of `to` matters only if its `to_column` equals the `column` of a row of `scan`."""

    scan: Scan
    column: str
    to: Scan
    to_column: str


@dataclass(frozen=True)
class ShownColumn:
    """A column of the result that comes unchanged from a source. The SQL gives its shadow at the index `at`."""

    scan: Scan
    column: str
    at: int


@dataclass(frozen=True)
class FederatedPlan:
    """What the planner gives an engine."""

    # In DuckDB's dialect: the caller's own text, edited. Each parameter is `mark` and its index.
    sql: str
    mark: str
    parameters: Sequence[Parameter]
    scans: Sequence[Scan]
    links: Sequence[KeyLink] = ()
    # By index in the result. The shadows come last in the SQL's columns, and are no part of the result.
    shown: Mapping[int, ShownColumn] = field(default_factory=dict)
    functions: Sequence[Function] = ()
    # If set, the result is just these columns of the only scan's rows, each as its label and its name at the source.
    pass_through: Sequence[tuple[str, str]] | None = None
    # For those of them that the source computes, by name: the type that DuckDB would have given.
    result_types: Mapping[str, Column] = field(default_factory=dict)
    # Whether a source computes a part of the query. Its statement then fails if it cannot do that exactly.
    has_derived: bool = False
    # Why parts of the query are left to the engine, in whole sentences.
    reasons: Sequence[str] = ()

    def statement(self) -> tuple[Statement, list[Parameter]]:
        """The SQL cut at its parameters, and the value for each cut."""
        parts = re.split(rf"{re.escape(self.mark)}(\d+)", self.sql)
        return Statement(tuple(parts[::2])), [self.parameters[int(index)] for index in parts[1::2]]
