"""A federation's tables, and where their rows are."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Protocol, runtime_checkable

from gds.core.cancellation import Cancellation
from gds.errors import AddressRefused, GdsError, NotPermitted, ServerRestarted, SourceFailed, SqlError, nearest
from gds.rows import RowWriter
from gds.services.federation.predicates import ALWAYS, Predicate
from gds.soap.catalog import Table

_LONGEST_HINT = 1000


class SourceUnavailable(SourceFailed):
    """A failure of a source that is down, busy or at a limit. A statement that asks for more rows would fail too."""


@dataclass(frozen=True)
class Selection:
    """What is asked of a source. It may give more rows than these, because the engine checks them again."""

    table: Table
    # With none, any one column will do.
    columns: tuple[str, ...]
    predicate: Predicate = ALWAYS
    # Only without a predicate, unless it is `counted`.
    limit: int | None = None
    # Whether the answer is one value: how many rows the source would send. An upload is never asked that.
    counted: bool = False


class FederatedSource(Protocol):
    """A database that is read for one caller. Several threads may read at once. Each of its failures names it."""

    @property
    def address(self) -> str:
        """What messages call it: its factory's address."""

    @property
    def dbms(self) -> str:
        """Its `dataResourceManagementSystem`, or empty if it takes no SQL of ours."""

    def statement(self, selection: Selection) -> tuple[str, Sequence[object]]:
        """The SQL that `read` sends, and its parameters."""

    def read(self, selection: Selection, to: RowWriter, cancellation: Cancellation) -> None:
        """Write all the rows, or raise. It raises SourceFailed where a replica might do better."""


@dataclass(frozen=True)
class Replica:
    """A table at one source that has all of a fragment's rows."""

    source: FederatedSource
    # As the source names it.
    table: Table
    # Asks how busy the source is now. Less is better.
    load: Callable[[Cancellation], float] | None = None
    # Of a copy, in seconds. An original has none.
    age: float | None = None


@dataclass(frozen=True)
class Fragment:
    """The rows of a table that meet `predicate`. Any one of the replicas has them all."""

    replicas: Sequence[Replica]
    name: str = ""
    predicate: Predicate = ALWAYS
    # Why each of its other replicas cannot be used.
    unusable: Sequence[str] = ()
    # Whether its replicas give only its own rows, so that those need no check on arrival.
    is_exact: bool = False


@dataclass(frozen=True)
class Relation:
    """A table of the federation: the union of its fragments."""

    # As a query names it: `bio.protein`, or `bio.archive.protein`.
    path: tuple[str, ...]
    table: Table
    fragments: Sequence[Fragment]

    @property
    def name(self) -> str:
        return ".".join(self.path)

    @property
    def column_names(self) -> list[str]:
        return [column.name for column in self.table.columns]


class Member(Protocol):
    """The tables under one of a federation's names: a service's, or a registry's global ones."""

    def relations(self, cancellation: Cancellation, *, fresh: bool) -> Sequence[Relation]:
        """Those that the caller may read. Unless `fresh`, they may be as they were some time ago."""


@runtime_checkable
class FindsUnlisted(Protocol):
    """A `Member` that can have more tables than it lists, as a folder has."""

    def unlisted(self, name: str, cancellation: Cancellation) -> Relation | None:
        """The table of exactly that name, unless `relations` is the place to look for it."""


@dataclass(frozen=True)
class FederatedSchema:
    """All the tables that a query can name, each looked up only when it is needed."""

    members: Mapping[str, Member]
    # The caller's own tables, whose paths are one name.
    uploads: Sequence[Relation] = field(default_factory=tuple)
    # The first names of the paths that a restart has lost, and whether each was an upload's.
    lost: Sequence[tuple[str, bool]] = ()

    def find(self, path: Sequence[str], cancellation: Cancellation) -> Relation:
        """Only the member that is named is asked. A bare name is an upload's, or else that of just one member."""
        qualifier, known = ".".join(path[:-1]), self.uploads
        for name, is_upload in self.lost:
            if (not qualifier and name.lower() == path[0].lower()) if is_upload else _is_under(qualifier, name):
                raise _lost_in_restart(name)
        names = [member for member in self.members if _is_under(qualifier, member)]
        member = max(names, key=lambda name: (len(name), qualifier.startswith(name)), default=None)
        named = self.members[member] if member and len(member) == len(qualifier) else None
        if isinstance(named, FindsUnlisted) and (found := named.unlisted(path[-1], cancellation)):
            return found
        for fresh in (False, True):
            if member:
                known = self.members[member].relations(cancellation, fresh=fresh)
            if found := _find_among(known, qualifier, path[-1]):
                return found
            if not qualifier and (found := self._find_unqualified(path[0], cancellation, fresh=fresh)):
                return found
        hint = nearest(".".join(path), [relation.name for relation in known]) if member else None
        if hint and len(hint) > _LONGEST_HINT:
            hint = "The databaseSchema service data lists the tables, as does `gds schema`."
        raise SqlError(
            f"There is no table '{'.'.join(path)}'.",
            hint=hint or f"Write SOURCE.TABLE. The sources are: {', '.join(self.members) or '(none)'}.",
        )

    def _find_unqualified(self, name: str, cancellation: Cancellation, *, fresh: bool) -> Relation | None:
        """Look in each member's default schema. One that cannot be asked might have it too, so nothing is guessed."""
        for lost, is_upload in self.lost:
            if not is_upload:
                raise _lost_in_restart(lost)
        found: list[Relation] = []
        for source, member in self.members.items():
            try:
                relations = member.relations(cancellation, fresh=fresh)
            except GdsError as error:
                cancellation.check()
                hint = f"The table '{name}' could be there. If it is elsewhere, write SOURCE.{name}."
                raise type(error)(error.message, hint=hint) from None
            found += filter(None, [_find_among(relations, source, name)])
        if len(found) > 1:
            choices = " or ".join(relation.name for relation in found)
            raise SqlError(f"The table '{name}' could be {choices}.", hint="Write its source before it.")
        return found[0] if found else None

    def tables(self, cancellation: Cancellation) -> list[Table]:
        """The merged schema, without the sources that the caller may not use."""
        if self.lost:
            raise _lost_in_restart(self.lost[0][0])
        tables = []
        for member in self.members.values():
            with suppress(NotPermitted, AddressRefused):
                tables += _federated_tables(member.relations(cancellation, fresh=True))
            # The request itself may have been stopped for such a reason.
            cancellation.check()
        return tables + _federated_tables(self.uploads)


def _is_under(qualifier: str, member: str) -> bool:
    return f"{qualifier}.".lower().startswith(f"{member}.".lower())


def _find_among(relations: Sequence[Relation], qualifier: str, name: str) -> Relation | None:
    """Case is ignored, unless that leaves a choice. A default schema may be written out."""
    folded, alike = name.lower(), []
    for relation in relations:
        if relation.path[-1].lower() == folded:
            usual, schema = _qualifier(relation), relation.table.schema
            forms = {usual, f"{relation.path[0]}.{schema}" if schema else usual}
            alike += [(relation, form) for form in forms if form.lower() == qualifier.lower()]
    same_name = [(relation, form) for relation, form in alike if relation.path[-1] == name]
    exact = [(relation, form) for relation, form in same_name if form.partition(".")[2] == qualifier.partition(".")[2]]
    found = exact or same_name or alike
    if len(found) > 1:
        choices = " or ".join(relation.name for relation, _ in found)
        raise SqlError(f"The table '{name}' could be {choices}.", hint="Write its name in the exact case.")
    return found[0][0] if found else None


def _qualifier(relation: Relation) -> str:
    return ".".join(relation.path[:-1])


def _federated_tables(relations: Sequence[Relation]) -> list[Table]:
    """One member's tables under the federation's names, with the foreign keys that stay among them."""
    by_own_name = {(relation.table.schema, relation.table.name): relation for relation in relations}
    return [
        replace(
            relation.table,
            schema=_qualifier(relation) or None,
            name=relation.path[-1],
            foreign_keys=tuple(
                replace(key, schema=_qualifier(target), table=target.path[-1])
                for key in relation.table.foreign_keys
                if (target := by_own_name.get((key.schema, key.table)))
            ),
            in_default_schema=False,
        )
        for relation in relations
    ]


def _lost_in_restart(name: str) -> ServerRestarted:
    return ServerRestarted(
        f"The session lost '{name}' when its server stopped: tokens and uploaded tables are not stored.",
        hint="Import or load it again, or create a new session.",
    )
