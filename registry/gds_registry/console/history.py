"""What the console remembers of the results and sessions that it made: their text, and their first output.

It is in the memory of the server that holds the service, where the edge brings every page about it. A page does
without an entry that a restart, or the limit on memory, has removed.
"""

import secrets
import threading
from dataclasses import dataclass, field
from typing import TypeVar

from gds.core.settings import MEGABYTE
from gds_registry.console.cells import Grid
from gds_registry.console.outputs import OutputReader

_MOST_ENTRIES = 1000
_MOST_BYTES = 128 * MEGABYTE


@dataclass
class SavedQuery:
    """The query that made a kept result."""

    sql: str = ""
    parameters: list[str] = field(default_factory=list)
    # Its first page, while the rest is still being kept.
    first: Grid | None = None

    @property
    def size(self) -> int:
        return len(self.sql) + sum(map(len, self.parameters)) + (self.first.size if self.first else 0)


@dataclass
class SavedRun:
    """A session's latest perform document, and its results."""

    document: str
    outputs: OutputReader
    # Tells it from the session's other runs.
    name: str = field(default_factory=lambda: secrets.token_hex(8))

    @property
    def size(self) -> int:
        return len(self.document) + self.outputs.size


Saved = TypeVar("Saved", SavedQuery, SavedRun)


class History:
    """The latest queries and runs, by the path of their service."""

    def __init__(self) -> None:
        self._by_path: dict[str, SavedQuery | SavedRun] = {}
        self._changing = threading.Lock()

    def of(self, path: str, kind: type[Saved]) -> Saved | None:
        return saved if isinstance(saved := self._by_path.get(path), kind) else None

    def put(self, path: str, saved: SavedQuery | SavedRun) -> None:
        with self._changing:
            self._by_path.pop(path, None)
            size = saved.size + sum(other.size for other in self._by_path.values())
            while self._by_path and (size > _MOST_BYTES or len(self._by_path) >= _MOST_ENTRIES):
                size -= self._by_path.pop(next(iter(self._by_path))).size
            self._by_path[path] = saved

    def forget(self, path: str) -> None:
        with self._changing:
            self._by_path.pop(path, None)
