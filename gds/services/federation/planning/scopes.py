"""Name resolution: which table's column a name in a query means, where that is certain."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from functools import cached_property

from sqlglot import exp

from gds.resources.duckdb.names import folded
from gds.services.federation.predicates import Predicate
from gds.services.federation.predicates.type_families import TypeFamily, family_of
from gds.services.federation.schema import Relation
from gds.soap.catalog import INFERRED_TYPE

_MOST_FIELDS = 20_000


class CannotAnalyse(Exception):
    """The query does something that the analysis cannot follow."""


@dataclass(eq=False)
class TableNeeds:
    """What the query needs of one occurrence of a table."""

    name: str
    relation: Relation
    computed: set[str] = field(default_factory=set)
    predicates: list[Predicate] = field(default_factory=list)
    limit: int | None = None

    @property
    def needs_every_row(self) -> bool:
        """With fewer rows, a JSON object could have other keys, in another order and of other types."""
        columns = self.relation.table.columns_by_name
        return any(columns[name].sql_type == INFERRED_TYPE for name in self.computed)


@dataclass(frozen=True)
class FieldOrigin:
    """The scanned column that a field's values come from."""

    needs: TableNeeds
    column: str
    sql_type: str

    @property
    def family(self) -> TypeFamily | None:
        return family_of(self.sql_type)


class FilterScope(IntEnum):
    """How far a condition on a field can be pushed: which conditions may also remove rows of its origin."""

    # Other rows would take their place, as under a LIMIT.
    NONE = 0
    # Those that NULL fails: an outer join puts NULLs in the place of what is removed.
    STRICT = 1
    ANY = 2


@dataclass(eq=False)
class Field:
    """A column of a table or subquery in a FROM. With an origin, each value is one of the origin's, or NULL."""

    # Folded. None if we do not know what the engine calls it.
    name: str | None
    origin: FieldOrigin | None = None
    filter_scope: FilterScope = FilterScope.NONE
    # Whether it is the scan's own column, which can have a shadow column.
    is_scanned: bool = False

    def mark_computed(self) -> None:
        """Record that the engine works with its values, and so needs them typed."""
        if self.origin:
            self.origin.needs.computed.add(self.origin.column)


@dataclass
class Columns:
    """The fields of a table, a join or a query's result, in order."""

    fields: list[Field] = field(default_factory=list)
    # If not, there may be others, anywhere among them.
    is_complete: bool = True

    def __post_init__(self) -> None:
        if len(self.fields) > _MOST_FIELDS:
            raise CannotAnalyse

    def mark_computed(self) -> None:
        for column in self.fields:
            column.mark_computed()

    def restrict(self, filter_scope: FilterScope) -> None:
        for column in self.fields:
            column.filter_scope = min(column.filter_scope, filter_scope)

    def named(self, name: str) -> list[Field]:
        return self._by_name.get(name, [])

    @cached_property
    def has_unknown_names(self) -> bool:
        return not self.is_complete or None in self._by_name

    @cached_property
    def _by_name(self) -> dict[str | None, list[Field]]:
        found: dict[str | None, list[Field]] = {}
        for column in self.fields:
            found.setdefault(column.name, []).append(column)
        return found

    def renamed(self, names: Sequence[str]) -> "Columns":
        """As a table, under an alias that may list names. The engine numbers those that repeat."""
        if names and not self.is_complete:
            self.mark_computed()
            return Columns([Field(folded(name)) for name in names], is_complete=False)
        wanted = [*map(folded, names), *(column.name for column in self.fields[len(names) :])]
        known = [name for name in wanted if name]
        has_repeats, seen, fields = len(set(known)) < len(known), set(), []
        for name, column in zip(wanted, self.fields, strict=False):
            is_certain = name and name not in seen and not (has_repeats and re.search(r"_\d+$", name))
            seen.add(name)
            fields.append(Field(name if is_certain else None, column.origin, column.filter_scope, column.is_scanned))
        return Columns(fields, self.is_complete)


def concatenate(parts: Iterable[Columns]) -> Columns:
    parts = list(parts)
    return Columns([column for part in parts for column in part.fields], all(part.is_complete for part in parts))


@dataclass(frozen=True)
class JoinSide:
    """One or more tables of a FROM clause, joined."""

    # Each under its folded alias.
    tables: Sequence[tuple[str, Columns]] = ()
    # What `*` gives.
    columns: Columns = field(default_factory=Columns)

    def __add__(self, other: "JoinSide") -> "JoinSide":
        return JoinSide([*self.tables, *other.tables], concatenate([self.columns, other.columns]))

    @cached_property
    def fields(self) -> set[Field]:
        return {column for _, columns in self.tables for column in columns.fields}

    def restrict(self, filter_scope: FilterScope) -> None:
        for _, columns in self.tables:
            columns.restrict(filter_scope)

    def with_alias(self, alias: str) -> list[Columns]:
        return [columns for name, columns in self.tables if name == alias]


@dataclass(frozen=True)
class NameScope:
    """The names that an expression can see: those of its own FROM clause, then those of outer queries."""

    side: JoinSide
    outer: "NameScope | None"
    # Of the select list. A column of the same name comes first in WHERE, but not in ORDER BY or HAVING.
    labels: frozenset[str] = frozenset()
    labels_come_first: bool = False

    def resolve(self, column: exp.Expr) -> Field | None:
        if not isinstance(column, exp.Column):
            return None
        *before, name = (folded(part.name) for part in column.parts)
        first = before[0] if before else name
        if len(before) > 1 or (self.labels_come_first and not before and name in self.labels):
            return None
        side, tables = self.side, self.side.with_alias(first)
        matches = [field for table in tables for field in table.named(name)] if before else side.columns.named(name)
        if matches:
            return matches[0] if len(matches) == 1 else None
        # It could be a whole row, a field of a struct, or a label.
        if tables or side.columns.named(first) or first in self.labels or side.columns.has_unknown_names:
            return None
        return self.outer.resolve(column) if self.outer else None
