"""Named contents in nested folders: what a folder of files, a folder of XML and a BaseX database have in common."""

import os
import pickle
from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from typing import Protocol, TypeAlias, TypeVar

from gds.core.cancellation import Cancellation
from gds.core.disk import Spool
from gds.core.files import FileInfo, FilePath, FileSystem
from gds.core.settings import MEGABYTE, Limits
from gds.errors import BadDocument, DatabaseUnavailable, LimitExceeded, NotFound, Subcode, TransactionError

# Opens a file at once, and gives its chunks from an offset. It raises NotFound.
Opener: TypeAlias = Callable[[FilePath, int], AbstractContextManager[Iterator[bytes]]]
# Reads a pending file from an offset.
Content: TypeAlias = Callable[[int], Iterator[bytes]]
Item = TypeVar("Item")

_LONGEST_NAME = 255
_DEEPEST = 100


@dataclass(frozen=True)
class TreeChange:
    """A pending change to one path: a file to write, a folder to make, or either to remove."""

    entry: FileInfo
    removes: bool = False
    content: Content | None = None
    # In place of content: the published file that moves here. Its own path has a change too.
    source: FilePath | None = None
    # What it is a copy of, and so must be no more open than.
    original: FilePath | None = None
    # What must still hold at the commit: that nothing is there, or that the file has this SHA-256, or this tag.
    is_new: bool = False
    digest: str | None = None
    tag: str | None = None
    # Whether a file takes the place of a folder, or the reverse.
    changes_kind: bool = False


class Contents(Protocol):
    """Where the contents of one transaction's files wait for its commit."""

    def keep(self, chunks: Iterable[bytes], modified: float | None = None) -> tuple[Content, int]:
        """A way to read the chunks again, and their size."""

    def sync(self) -> None:
        """Do the slow part of making them durable, before the commit locks anything."""

    def close(self) -> None: ...


class Tree(Protocol):
    """The storage behind a resource: a folder or a BaseX database. It shows only what is published."""

    def find(self, path: FilePath, cancellation: Cancellation) -> FileInfo | None:
        """A file has its size, and a tag of letters, digits and hyphens that changes whenever its content does."""

    def walk(
        self, folder: FilePath, deep: bool, cancellation: Cancellation, *, detailed: bool = False
    ) -> Iterator[FileInfo]:
        """What the folder holds, in sorted order; nothing if it is not there. Sizes and tags may need `detailed`."""

    def contents(self) -> Contents: ...

    def reading(self, cancellation: Cancellation) -> AbstractContextManager[Opener]: ...

    def locked(self, cancellation: Cancellation) -> AbstractContextManager[object]:
        """Keeps other writers out. Any thread may end it."""

    def apply(
        self,
        changes: Mapping[FilePath, TreeChange],
        switching: AbstractContextManager[object],
        cancellation: Cancellation,
    ) -> None:
        """Make every change or none. It is called under `locked`, and alters what readers see within `switching`."""


@dataclass(frozen=True)
class TreeNouns:
    """The words that messages use for a folder and a file."""

    folder: str
    file: str

    def of(self, is_folder: bool) -> str:
        return self.folder if is_folder else self.file


class TreeView(FileSystem[FilePath]):
    """The files of a resource, as published or as one transaction sees them."""

    nouns: TreeNouns

    @abstractmethod
    def find(self, path: FilePath, cancellation: Cancellation) -> FileInfo | None: ...

    @abstractmethod
    def walk(
        self, folder: FilePath, deep: bool, cancellation: Cancellation, *, detailed: bool = False
    ) -> Iterator[FileInfo]:
        """What the folder holds, in sorted order. Sizes and tags may need `detailed`."""

    @abstractmethod
    def scan(
        self, start: FileInfo, cancellation: Cancellation
    ) -> AbstractContextManager[Iterator[tuple[FilePath, bytes]]]:
        """The file, or each file below the folder, whole and as it was when the scan began."""

    def list(self, folder: FilePath, cancellation: Cancellation) -> Iterator[FileInfo]:
        return self.walk(self.stat(folder, cancellation, is_folder=True).path, False, cancellation)

    def stat(self, path: FilePath, cancellation: Cancellation, *, is_folder: bool | None = None) -> FileInfo:
        """With `is_folder`, an entry of the other kind is not found either."""
        entry = self.find(path, cancellation)
        if entry and is_folder in (None, entry.is_folder):
            return entry
        wanted = f"{self.nouns.file} or {self.nouns.folder}" if is_folder is None else self.nouns.of(is_folder)
        hint, subcode = (f"That is a {self.nouns.of(entry.is_folder)}.", Subcode.WRONG_KIND) if entry else (None, None)
        raise NotFound(f"There is no {wanted} '{format_path(path)}'.", hint=hint, subcode=subcode)

    def read_version(self, file: FileInfo, cancellation: Cancellation, offset: int = 0) -> Iterator[bytes]:
        """The bytes of the file that was found, and of none that has taken its place."""
        chunks = self.read(file.path, cancellation, offset)
        first = next(chunks, b"")
        # The file is open by now, so a later commit does not affect it.
        if not (now := self.find(file.path, cancellation)) or now.tag != file.tag:
            raise changed(format_path(file.path))
        yield first
        yield from chunks


def parse_path(text: str) -> FilePath:
    """A caller's path. It starts at the resource's root, with or without a slash."""
    path = tuple(name for name in text.split("/") if name not in ("", "."))
    if any(map(is_hidden, path)):
        raise BadDocument(
            f"The path '{text}' has a name that starts with a dot.",
            hint="Hidden files and whatever is outside the resource are not published.",
        )
    check_length(path)
    return path


def check_length(path: FilePath) -> None:
    if len(path) > _DEEPEST or any("\0" in name or len(os.fsencode(name)) > _LONGEST_NAME for name in path):
        raise BadDocument(f"A path has at most {_DEEPEST} names, each of at most {_LONGEST_NAME} bytes and no NUL.")


def format_path(path: FilePath) -> str:
    return "/".join(path)


def is_hidden(name: str) -> bool:
    return name.startswith(".")


def is_within(path: FilePath, folder: FilePath, deep: bool) -> bool:
    return path[:-1][: len(folder) if deep else None] == folder and bool(path)


def read_document(path: FilePath, chunks: Iterable[bytes], limits: Limits) -> bytes:
    """A document that is to be parsed."""
    parts, size = [], 0
    for chunk in chunks:
        parts.append(chunk)
        if (size := size + len(chunk)) > limits.xslt_input_megabytes * MEGABYTE:
            raise LimitExceeded(
                f"'{format_path(path)}' is larger than {limits.xslt_input_megabytes} MB (limits.xslt_input_megabytes)."
            )
    return b"".join(parts)


@contextmanager
def spooled(items: Iterable[Item], spool: Spool) -> Iterator[Iterator[Item]]:
    """Take all the items before the block, and give them again from disk."""

    def load(end: int) -> Iterator[Item]:
        file.seek(0)
        while file.tell() < end:
            yield pickle.load(file)

    with spool.file() as file:
        for item in items:
            pickle.dump(item, file)
        # A list would otherwise stay in memory for the whole block.
        del items
        yield load(file.tell())


def conflict(path: str) -> TransactionError:
    return TransactionError(
        f"Somebody else made, changed or removed '{path}' meanwhile, so nothing was written.",
        hint="Send the request again.",
        subcode=Subcode.CHANGED,
    )


def changed(path: str) -> DatabaseUnavailable:
    return DatabaseUnavailable(f"'{path}' changed while it was being read.", hint="Try again.", subcode=Subcode.CHANGED)
