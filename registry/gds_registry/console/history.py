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
from gds_registry.console.drafts import Draft
from gds_registry.console.outputs import OutputReader

_MOST_ENTRIES = 1000
_MOST_BYTES = 128 * MEGABYTE


@dataclass
class SavedDraft:
    """What was typed to make a service. It outlasts the service, so that its page can give the text back."""

    owner: str | None
    draft: Draft

    @property
    def size(self) -> int:
        return sum(map(len, self.draft.fields.values()))


@dataclass
class SavedQuery(SavedDraft):
    """The query or published request that made a kept result."""

    # Its first page, while the rest is still being kept.
    first: Grid | None = None

    @property
    def size(self) -> int:
        return super().size + (self.first.size if self.first else 0)


@dataclass
class SavedRun(SavedDraft):
    """A session's latest request, and its results."""

    outputs: OutputReader
    # Tells it from the session's other runs.
    name: str = field(default_factory=lambda: secrets.token_hex(8))

    @property
    def size(self) -> int:
        return super().size + self.outputs.size


Saved = TypeVar("Saved", bound=SavedDraft)


class History:
    """The latest queries and runs, by the path of their service."""

    def __init__(self) -> None:
        self._by_path: dict[str, SavedDraft] = {}
        self._changing = threading.Lock()

    def of(self, path: str, kind: type[Saved]) -> Saved | None:
        return saved if isinstance(saved := self._by_path.get(path), kind) else None

    def put(self, path: str, saved: SavedDraft) -> None:
        with self._changing:
            self._by_path.pop(path, None)
            size = saved.size + sum(other.size for other in self._by_path.values())
            while self._by_path and (size > _MOST_BYTES or len(self._by_path) >= _MOST_ENTRIES):
                size -= self._by_path.pop(next(iter(self._by_path))).size
            self._by_path[path] = saved

    def forget_results(self, path: str) -> None:
        with self._changing:
            if saved := self._by_path.get(path):
                self._by_path[path] = SavedDraft(saved.owner, saved.draft)

    def forget(self, path: str) -> None:
        with self._changing:
            self._by_path.pop(path, None)
