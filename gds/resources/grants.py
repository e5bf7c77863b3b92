"""The least that a database must grant to the logins of a new site."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

from sqlalchemy import URL

from gds.errors import BadSetting, nearest


@dataclass(frozen=True)
class GrantableTable:
    """A table or view that could be published."""

    schema: str
    name: str
    # Whether SQL finds it without its schema.
    in_search_path: bool = True
    # The statement that stops every login from reading it, if they can.
    public_revoke: str | None = None
    # Those that an insert draws on, as SQL names them.
    sequences: Sequence[str] = ()
    # By schema and name, the others whose rows a grant on this one shows. None for a view whose SQL is hidden.
    exposes: Collection[tuple[str, str]] | None = ()

    def __str__(self) -> str:
        return self.name if self.in_search_path else f"{self.schema}.{self.name}"


@dataclass(frozen=True)
class NewLogin:
    """A login that `gds init` proposes, with the tables that it may use."""

    name: str
    tables: Sequence[GrantableTable]
    writes: bool = False
    # Those of its tables that it only reads, even if it writes.
    read_only: Sequence[GrantableTable] = ()

    def privileges(self, table: GrantableTable) -> str:
        return "SELECT, INSERT, UPDATE, DELETE" if self.writes and table not in self.read_only else "SELECT"


class GrantPlanner(Protocol):
    """A writer of SQL that creates logins. It is made from a URL, whose login only reads, and may be an admin's."""

    @property
    def tables(self) -> Sequence[GrantableTable]: ...

    def readable_through(self, url: URL) -> list[GrantableTable]:
        """Those of the tables of which another login may read every column."""

    def statements(self, login: NewLogin) -> list[str]:
        """Those that make the login."""


def reachable(
    start: tuple[str, str], sources: Mapping[tuple[str, str], Collection[tuple[str, str]] | None]
) -> set[tuple[str, str]] | None:
    """All that a view selects from, also through other views. None if one of them hides its sources."""
    found: set[tuple[str, str]] = set()
    waiting = [start]
    while waiting:
        if (more := sources.get(waiting.pop(), ())) is None:
            return None
        waiting += set(more) - found
        found.update(more)
    return found - {start}


def named(name: str, tables: Sequence[GrantableTable]) -> GrantableTable:
    """By `NAME` or `SCHEMA.NAME`, without quotes. Case matters only where it tells two tables apart."""
    for fold in (str, str.casefold):
        found = [table for table in tables if fold(name) in (fold(str(table)), fold(f"{table.schema}.{table.name}"))]
        if len(found) == 1:
            return found[0]
        if found:
            choices = ", ".join(f"{table.schema}.{table.name}" for table in found)
            raise BadSetting(f"'{name}' could mean {len(found)} tables.", hint=f"Write one of: {choices}.")
    raise BadSetting(f"The URL's login sees no table '{name}'.", hint=nearest(name, map(str, tables)))
