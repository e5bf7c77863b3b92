"""What a command queries: one factory, or several joined with the user's own files."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import typer

from gds.cli import terminal
from gds.client.connect import by_name, connect
from gds.client.session import Session

_FACTORY = re.compile(r"\s*(?:([\w.-]+)=)?(https?://.*)", re.IGNORECASE | re.DOTALL)
_OPTION = re.compile(r"(--?[a-z][\w-]*)(=.*)?", re.IGNORECASE)


@dataclass(frozen=True)
class QueryTarget:
    # As typed: `FACTORY` or `NAME=FACTORY`, and `NAME=FILE` or `FILE`.
    factories: Sequence[str]
    tables: Sequence[str] = ()
    functions: Sequence[str] = ()
    via: str | None = None

    @property
    def is_one_factory(self) -> bool:
        if len(self.factories) != 1 or self.tables or self.functions or self.via:
            return False
        return not ((named := _FACTORY.fullmatch(self.factories[0])) and named[1])

    @contextmanager
    def session(self) -> Iterator[Session]:
        if self.is_one_factory:
            session = connect(self.factories[0])
        else:
            session = connect(by_name(map(_factory, self.factories)), via=self.via, functions=self.functions)
        with session:
            for table in self.tables:
                name, _, file = ("", "", table) if Path(table).exists() or "=" not in table else table.partition("=")
                session.load(name or Path(file).name.partition(".")[0], Path(file).expanduser(), create=True)
                for note in session.notes:
                    terminal.say(f"{file}: {note}")
            yield session


def check_words(factories: Sequence[str], sql: str) -> None:
    """The parser takes every word that it does not know for a factory, and the last for the SQL."""
    check_options([*factories, sql])
    if _FACTORY.fullmatch(sql):
        raise typer.BadParameter("the SQL is missing: it comes after the factories")


def check_options(words: Sequence[str]) -> None:
    for option in filter(None, map(_OPTION.fullmatch, words)):
        raise typer.BadParameter(f"there is no option {option[1]}")


def _factory(typed: str) -> tuple[str | None, str]:
    if not (found := _FACTORY.fullmatch(typed)):
        raise typer.BadParameter(f"{typed!r} is not a factory's address. Is the SQL in quotes?")
    return found[1], found[2]
