"""Named contents in nested folders: what a folder of files, a folder of XML and a BaseX database have in common."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Protocol, TypeAlias

from gds.core.cancellation import Cancellation
from gds.errors import BadDocument, TransactionError

# The names from the root down. In sorted order, a folder comes just before what it holds.
Place: TypeAlias = tuple[str, ...]
# Opens a file at once, and gives its chunks. It raises NotFound.
Opener: TypeAlias = Callable[[Place], AbstractContextManager[Iterator[bytes]]]

_LONGEST_NAME = 255
_DEEPEST = 100


@dataclass(frozen=True)
class TreeEntry:
    place: Place
    is_folder: bool
    size: int | None = None
    modified: float | None = None


@dataclass(frozen=True)
class TreeChange:
    """What a transaction makes of one place: it writes a file, makes a folder, or removes either."""

    entry: TreeEntry
    removes: bool = False
    content: Callable[[], Iterator[bytes]] | None = None
    # What must still hold at the commit: that nothing is there, or that the file has this SHA-256.
    is_new: bool = False
    digest: str | None = None


class Tree(Protocol):
    """Where the contents are kept. It shows only what is published."""

    def find(self, place: Place, cancellation: Cancellation) -> TreeEntry | None: ...

    def walk(self, folder: Place, deep: bool, cancellation: Cancellation) -> Iterator[TreeEntry]:
        """What the folder holds, in sorted order; nothing if it is not there."""

    def reading(self, cancellation: Cancellation) -> AbstractContextManager[Opener]: ...

    def locked(self, cancellation: Cancellation) -> AbstractContextManager[object]:
        """Keeps other writers out. Any thread may end it."""

    def apply(
        self, changes: Mapping[Place, TreeChange], switching: AbstractContextManager[object], cancellation: Cancellation
    ) -> None:
        """Make every change or none. It is called under `locked`, and alters what readers see within `switching`."""


def place_of(path: str) -> Place:
    """A caller's path. It starts at the resource's root, with or without a slash."""
    place = tuple(name for name in path.split("/") if name not in ("", "."))
    if any(map(is_hidden, place)):
        raise BadDocument(
            f"The path '{path}' has a name that starts with a dot.",
            hint="Hidden files and whatever is outside the resource are not published.",
        )
    if "\0" in path or len(place) > _DEEPEST or any(len(name.encode()) > _LONGEST_NAME for name in place):
        raise BadDocument(f"A path has at most {_DEEPEST} names, each of at most {_LONGEST_NAME} bytes and no NUL.")
    return place


def spell(place: Place) -> str:
    return "/".join(place)


def is_hidden(name: str) -> bool:
    return name.startswith(".")


def is_within(place: Place, folder: Place, deep: bool) -> bool:
    return place[:-1][: len(folder) if deep else None] == folder and bool(place)


def conflict(path: str) -> TransactionError:
    return TransactionError(
        f"Somebody else made, changed or removed '{path}' meanwhile, so nothing was written.",
        hint="Send the request again.",
    )
