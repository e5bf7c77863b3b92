"""A federation's tables, and where their rows are."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Protocol

from gds.cancellation import Cancellation
from gds.catalog import Table
from gds.errors import SqlError, nearest
from gds.federation.predicates import ALWAYS, Predicate
from gds.rows import RowWriter


@dataclass(frozen=True)
class Selection:
    """What is asked of a source. It may give more rows than these, because the engine checks them again."""

    table: Table
    # With none, any one column will do.
    columns: tuple[str, ...]
    predicate: Predicate = ALWAYS
    # Only without a predicate.
    limit: int | None = None


class Source(Protocol):
    """A database that is read for one caller. Several threads may read at once. Each of its failures names it."""

    # What messages call it: its factory's address.
    address: str

    def statement(self, selection: Selection) -> tuple[str, Sequence[object]]:
        """The SQL that `read` sends, and its parameters."""

    def read(self, selection: Selection, to: RowWriter, cancellation: Cancellation) -> None:
        """Write all the rows, or raise. It raises SourceFailed where a replica might do better."""


@dataclass(frozen=True)
class Replica:
    source: Source
    # As the source names it.
    table: Table


@dataclass(frozen=True)
class Fragment:
    """Some of a table's rows, of which `predicate` holds. Any one of the replicas has them all."""

    replicas: Sequence[Replica]
    name: str = ""
    predicate: Predicate = ALWAYS


@dataclass(frozen=True)
class Relation:
    """A table of the federation: the union of its fragments."""

    # As a query names it: `bio.protein`, or `bio.archive.protein`.
    path: tuple[str, ...]
    table: Table
    fragments: Sequence[Fragment]


class Member(Protocol):
    """What stands under one of a federation's names."""

    def relations(self, cancellation: Cancellation, *, fresh: bool) -> Sequence[Relation]:
        """Those that the caller may read. Unless `fresh`, they may be as they were a short while ago."""


@dataclass(frozen=True)
class Schema:
    members: Mapping[str, Member]
    # The caller's own tables, whose paths are one name.
    uploads: Sequence[Relation] = field(default_factory=tuple)

    def find(self, path: Sequence[str], cancellation: Cancellation) -> Relation:
        """Only the member that is named is asked, so a source that is down fails only the queries that need it."""
        known = self.uploads
        names = [it for it in self.members if it.lower() == path[0].lower()] if len(path) > 1 else []
        for fresh in (False, True):
            if names:
                known = self.members[names[0]].relations(cancellation, fresh=fresh)
            alike = [it for it in known if _folded(it.path) == _folded(path)]
            exact = [it for it in alike if it.path[1:] == tuple(path[1:])]
            if len(found := exact or alike) == 1:
                return found[0]
        hint = nearest(".".join(path), [".".join(it.path) for it in known]) if names else None
        raise SqlError(
            f"There is no table '{'.'.join(path)}'.",
            hint=hint or f"Write SOURCE.TABLE. The sources are: {', '.join(self.members) or '(none)'}.",
        )

    def tables(self, cancellation: Cancellation) -> list[Table]:
        """The merged schema."""
        relations = [it for member in self.members.values() for it in member.relations(cancellation, fresh=True)]
        return [
            replace(it.table, schema=".".join(it.path[:-1]) or None, name=it.path[-1], foreign_keys=())
            for it in [*relations, *self.uploads]
        ]


def _folded(path: Sequence[str]) -> list[str]:
    return [name.lower() for name in path]
