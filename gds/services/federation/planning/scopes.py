"""Which table's column a name means, where that is certain."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from enum import IntEnum
from functools import cached_property

from sqlglot import exp

from gds.resources.duckdb.names import folded
from gds.services.federation.predicates import Predicate
from gds.services.federation.schema import Relation
from gds.services.federation.type_families import TypeFamily, family_of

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


@dataclass(frozen=True)
class FieldOrigin:
    need: TableNeeds
    column: str
    sql_type: str

    @property
    def family(self) -> TypeFamily | None:
        return family_of(self.sql_type)


class FilterScope(IntEnum):
    """Which conditions on a field may also remove rows of its origin."""

    # Other rows would take their place, as under a LIMIT.
    NONE = 0
    # Those that NULL fails: an outer join puts NULLs in the place of what is removed.
    STRICT = 1
    ANY = 2


@dataclass(eq=False)
class Field:
    """A column of something in a FROM. If it has an origin, each of its values is one of the origin's, or NULL."""

    # Folded. None if we do not know what the engine calls it.
    name: str | None
    origin: FieldOrigin | None = None
    reach: FilterScope = FilterScope.NONE
    # Whether it is the scan's own column, beside which a twin can stand.
    is_scanned: bool = False

    def use(self) -> None:
        if self.origin:
            self.origin.need.computed.add(self.origin.column)


@dataclass
class Columns:
    fields: list[Field] = field(default_factory=list)
    # If not, there may be others, anywhere among them.
    is_whole: bool = True

    def __post_init__(self) -> None:
        if len(self.fields) > _MOST_FIELDS:
            raise CannotAnalyse

    def use(self) -> None:
        for it in self.fields:
            it.use()

    def narrow(self, reach: FilterScope) -> None:
        for it in self.fields:
            it.reach = min(it.reach, reach)

    def named(self, name: str) -> list[Field]:
        return self._by_name.get(name, [])

    @cached_property
    def has_unknown_names(self) -> bool:
        return not self.is_whole or None in self._by_name

    @cached_property
    def _by_name(self) -> dict[str | None, list[Field]]:
        found: dict[str | None, list[Field]] = {}
        for it in self.fields:
            found.setdefault(it.name, []).append(it)
        return found

    def renamed(self, names: Sequence[str]) -> "Columns":
        """As a table, under an alias that may list names. The engine numbers those that repeat."""
        if names and not self.is_whole:
            self.use()
            return Columns([Field(folded(it)) for it in names], is_whole=False)
        wanted = [*map(folded, names), *(it.name for it in self.fields[len(names) :])]
        known = [it for it in wanted if it]
        has_repeats, seen, fields = len(set(known)) < len(known), set(), []
        for name, it in zip(wanted, self.fields, strict=False):
            is_sure = name and name not in seen and not (has_repeats and re.search(r"_\d+$", name))
            seen.add(name)
            fields.append(replace(it, name=name if is_sure else None))
        return Columns(fields, self.is_whole)


def joined(parts: Iterable[Columns]) -> Columns:
    parts = list(parts)
    return Columns([it for part in parts for it in part.fields], all(part.is_whole for part in parts))


@dataclass(frozen=True)
class JoinSide:
    """One or more things of a FROM, joined."""

    # Each under its folded alias.
    tables: Sequence[tuple[str, Columns]] = ()
    # What `*` gives.
    columns: Columns = field(default_factory=Columns)

    def __add__(self, other: "JoinSide") -> "JoinSide":
        return JoinSide([*self.tables, *other.tables], joined([self.columns, other.columns]))

    @cached_property
    def fields(self) -> set[Field]:
        return {it for _, columns in self.tables for it in columns.fields}

    def narrow(self, reach: FilterScope) -> None:
        for _, columns in self.tables:
            columns.narrow(reach)

    def called(self, alias: str) -> list[Columns]:
        return [columns for name, columns in self.tables if name == alias]


@dataclass(frozen=True)
class NameScope:
    side: JoinSide
    outer: "NameScope | None"
    # Of the select list. A column of the same name comes first in WHERE, but not in ORDER BY or HAVING.
    labels: frozenset[str] = frozenset()
    labels_come_first: bool = False

    def resolve(self, column: exp.Column) -> Field | None:
        *before, name = (folded(part.name) for part in column.parts)
        first = before[0] if before else name
        if len(before) > 1 or (self.labels_come_first and not before and name in self.labels):
            return None
        side, tables = self.side, self.side.called(first)
        matches = [it for table in tables for it in table.named(name)] if before else side.columns.named(name)
        if matches:
            return matches[0] if len(matches) == 1 else None
        # It could be a whole row, a field of a struct, or a label.
        if tables or side.columns.named(first) or first in self.labels or side.columns.has_unknown_names:
            return None
        return self.outer.resolve(column) if self.outer else None
