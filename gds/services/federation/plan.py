"""A query, cut into scans of the sources and the SQL that an engine runs over them."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from gds.resources.relational import Parameter
from gds.resources.sql.statement import Statement
from gds.services.federation.functions.base import Function
from gds.services.federation.predicates import ALWAYS, Predicate
from gds.services.federation.schema import Relation


@dataclass(frozen=True, eq=False)
class Scan:
    """One occurrence of a table. The engine offers it under `name`, with all its columns in order, then the twins."""

    name: str
    relation: Relation
    # The columns that the engine works with, and so must hold exactly. To use any other is an error.
    computed: frozenset[str]
    # For each column that reaches the result untouched, the name of its twin, which holds it as its source gave it.
    twins: Mapping[str, str] = field(default_factory=dict)
    # No row of which this does not hold can matter.
    predicate: Predicate = ALWAYS
    # If set, any this many rows will do.
    limit: int | None = None

    @property
    def fetched(self) -> tuple[str, ...]:
        names = (column.name for column in self.relation.table.columns)
        return tuple(name for name in names if name in self.computed or name in self.twins)


@dataclass(frozen=True)
class KeyLink:
    """A row of `to` can matter only if its `to_column` equals the `column` of some row of `scan`."""

    scan: Scan
    column: str
    to: Scan
    to_column: str


@dataclass(frozen=True)
class ShownColumn:
    """A column of the result that is a source's own. The SQL gives its twin at the index `at`."""

    scan: Scan
    column: str
    at: int


@dataclass(frozen=True)
class FederatedPlan:
    # In DuckDB's dialect: the caller's own text, edited. Each parameter is `mark` and its index.
    sql: str
    mark: str
    parameters: Sequence[Parameter]
    scans: Sequence[Scan]
    links: Sequence[KeyLink] = ()
    # By index in the result. The twins come last in the SQL's columns, and are no part of the result.
    shown: Mapping[int, ShownColumn] = field(default_factory=dict)
    functions: Sequence[Function] = ()
    # If set, the result is just these columns of the only scan's rows, each as its label and its name at the source.
    verbatim: Sequence[tuple[str, str]] | None = None

    def statement(self) -> tuple[Statement, list[Parameter]]:
        """The SQL cut at its parameters, and the value for each cut."""
        parts = re.split(rf"{re.escape(self.mark)}(\d+)", self.sql)
        return Statement(tuple(parts[::2])), [self.parameters[int(index)] for index in parts[1::2]]
