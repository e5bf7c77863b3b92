"""A transaction on a tree: its changes are laid over the published files until they commit."""

import hashlib
import heapq
import secrets
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from itertools import islice
from typing import BinaryIO

from gds.core.cancellation import Cancellation
from gds.core.disk import Spool
from gds.core.files import FileInfo, FilePath
from gds.core.settings import MEGABYTE
from gds.errors import BadInput, LimitExceeded, NotFound, NotPermitted, Subcode
from gds.resources.base import Origin
from gds.resources.tree.base import (
    Content,
    Tree,
    TreeChange,
    TreeView,
    check_length,
    format_path,
    is_within,
    read_document,
)

# Each change takes about a kilobyte of memory until the commit.
MOST_CHANGES = 500_000


class SpooledContents:
    """Any number of contents, in one spool file. It has no name, so a crash leaves nothing."""

    def __init__(self, spool: Spool) -> None:
        self._spool = spool
        self._file: BinaryIO | None = None
        self._size = 0

    def keep(self, chunks: Iterable[bytes], modified: float | None = None) -> tuple[Content, int]:
        file = self._file = self._file or self._spool.file()
        start = self._size
        for chunk in chunks:
            # The chunks of a copy may come from this same file.
            file.seek(self._size)
            self._size += file.write(chunk)
        end = self._size

        def again(offset: int) -> Iterator[bytes]:
            for position in range(start + offset, end, MEGABYTE):
                file.seek(position)
                yield file.read(min(MEGABYTE, end - position))

        return again, end - start

    def sync(self) -> None:
        """The commit copies them."""

    def close(self) -> None:
        if self._file:
            self._file.close()


class TreeTransaction(TreeView):
    """A transaction's view of a tree: the published files, with its own changes laid over them."""

    def __init__(
        self,
        base: TreeView,
        origin: Origin,
        tree: Tree,
        apply: Callable[[Mapping[FilePath, TreeChange], Cancellation], None],
    ) -> None:
        self.nouns = base.nouns
        self.changes: dict[FilePath, TreeChange] = {}
        self._base = base
        self._limits = origin.limits
        self._locked = tree.locked
        self._apply = apply
        self._contents = tree.contents()
        self._lock: ExitStack | None = None

    def find(self, path: FilePath, cancellation: Cancellation) -> FileInfo | None:
        if change := self.changes.get(path):
            return None if change.removes else change.entry
        # Below a path that has changed, all that there is has a change of its own.
        return None if path[:-1] in self.changes else self._base.find(path, cancellation)

    def walk(
        self, folder: FilePath, deep: bool, cancellation: Cancellation, *, detailed: bool = False
    ) -> Iterator[FileInfo]:
        published = self._base.walk(folder, deep, cancellation, detailed=detailed)
        kept = (entry for entry in published if entry.path not in self.changes)
        own = sorted(
            path for path, change in self.changes.items() if is_within(path, folder, deep) and not change.removes
        )
        return heapq.merge(kept, [self.changes[path].entry for path in own], key=lambda entry: entry.path)

    def read(self, path: FilePath, cancellation: Cancellation, offset: int = 0) -> Iterator[bytes]:
        change = self.changes.get(path)
        if change and change.source:
            return self._base.read_version(replace(change.entry, path=change.source), cancellation, offset)
        return change.content(offset) if change and change.content else self._base.read(path, cancellation, offset)

    @contextmanager
    def scan(self, start: FileInfo, cancellation: Cancellation) -> Iterator[Iterator[tuple[FilePath, bytes]]]:
        changes = {path: change for path, change in self.changes.items() if path[: len(start.path)] == start.path}
        own = (
            (path, read_document(path, self.read(path, cancellation), self._limits))
            for path, change in sorted(changes.items())
            if change.content or change.source
        )
        if (first := changes.get(start.path)) and (first.changes_kind or not start.is_folder):
            yield own
            return
        with self._base.scan(start, cancellation) as files:
            yield heapq.merge((file for file in files if file[0] not in changes), own)

    def lock(self, cancellation: Cancellation) -> None:
        """Keep other writers out until the end. Only an update needs that early: uploads run side by side."""
        if not self._lock:
            lock = ExitStack()
            lock.enter_context(self._locked(cancellation))
            self._lock = lock

    def make_folder(self, path: FilePath, cancellation: Cancellation) -> None:
        self._check_free(path, cancellation, None)
        self._change(TreeChange(FileInfo(path, True, None, time.time()), is_new=True))

    def make_folders_above(self, path: FilePath, cancellation: Cancellation) -> None:
        for depth in range(1, len(path)):
            if not self.find(path[:depth], cancellation):
                self._check_parent(path[:depth], cancellation)
                self._change(TreeChange(FileInfo(path[:depth], True, None, time.time())))

    def ensure_folder(self, path: FilePath, cancellation: Cancellation) -> None:
        """Make the folder, and those above it, unless it is there."""
        if not ((entry := self.find(path, cancellation)) and entry.is_folder):
            self.make_folders_above(path, cancellation)
            self._check_free(path, cancellation, None)
            self._change(TreeChange(FileInfo(path, True, None, time.time())))

    def write(
        self,
        path: FilePath,
        chunks: Iterable[bytes],
        replaces: bool,
        cancellation: Cancellation,
        *,
        modified: float | None = None,
        tag: str | None = None,
    ) -> int | None:
        """Returns the file's size. With a `tag`, the commit fails unless the file that it replaces still has it."""
        if not (replaces and (entry := self.find(path, cancellation)) and not entry.is_folder):
            self._check_free(path, cancellation, f'To overwrite a {self.nouns.file}, set replace="true".')
        self._change(change := replace(self._written(path, chunks, modified), is_new=not replaces, tag=tag))
        return change.entry.size

    def update(self, path: FilePath, old: bytes, new: bytes) -> None:
        """Write what was made from the file's `old` content, which was read under the lock."""
        self._change(replace(self._written(path, [new], None), digest=hashlib.sha256(old).hexdigest()))

    def remove(self, entry: FileInfo, cancellation: Cancellation, *, tag: str | None = None) -> None:
        """A folder goes with all that it holds. With a `tag`, the commit fails unless the file still has it."""
        for removed in self._with_all_below(entry, cancellation, detailed=False):
            self._change(TreeChange(removed, removes=True, tag=tag))

    def move(self, entry: FileInfo, to: FilePath, replaces: bool, cancellation: Cancellation) -> None:
        """No content is copied, so the commit fails if someone changes any of the files meanwhile."""
        for old, path in self._make_room(entry, to, replaces, cancellation):
            if not old.is_folder:
                made = self.changes.get(old.path) or TreeChange(old, source=old.path)
                moved = TreeChange(replace(old, path=path), content=made.content, source=made.source, is_new=True)
                self._change(replace(moved, original=self._original_of(old.path)))
            self._change(TreeChange(old, removes=True, tag=old.tag))

    def copy(self, entry: FileInfo, to: FilePath, replaces: bool, cancellation: Cancellation) -> None:
        for old, path in self._make_room(entry, to, replaces, cancellation):
            if not old.is_folder:
                written = self._written(path, self.read_version(old, cancellation), old.modified)
                self._change(replace(written, original=self._original_of(old.path), is_new=True))

    def commit(self, cancellation: Cancellation) -> None:
        if self.changes:
            self._contents.sync()
            self.lock(cancellation)
            self._apply(self.changes, cancellation)
        self.abort()

    def abort(self) -> None:
        with self._lock or ExitStack():
            self._contents.close()

    def _with_all_below(self, entry: FileInfo, cancellation: Cancellation, *, detailed: bool) -> list[FileInfo]:
        if not entry.path:
            raise NotPermitted(f"The root {self.nouns.folder} cannot be removed, moved, copied or replaced.")
        below = self.walk(entry.path, True, cancellation, detailed=detailed) if entry.is_folder else ()
        if len(entries := [entry, *islice(below, MOST_CHANGES)]) > MOST_CHANGES:
            raise _too_many()
        return entries

    def _make_room(
        self, entry: FileInfo, to: FilePath, replaces: bool, cancellation: Cancellation
    ) -> list[tuple[FileInfo, FilePath]]:
        """Clear the way for a move or copy, and make its folders. Returns each entry with its new path."""
        entries = self._with_all_below(entry, cancellation, detailed=True)
        if to[: len(entry.path)] == entry.path[: len(to)]:
            raise BadInput(f"'{format_path(entry.path)}' and '{format_path(to)}' are the same, or one is in the other.")
        if replaces and (taken := self.find(to, cancellation)):
            self.remove(taken, cancellation)
        self._check_free(to, cancellation, "To overwrite it, ask for `replace`.")
        pairs = [(old, to + old.path[len(entry.path) :]) for old in entries]
        for old, path in pairs:
            check_length(path)
            if old.is_folder:
                self._change(TreeChange(replace(old, path=path), original=self._original_of(old.path), is_new=True))
        return pairs

    def _original_of(self, path: FilePath) -> FilePath:
        """Where it was before this transaction moved or copied it."""
        change = self.changes.get(path)
        return (change and change.original) or path

    def _written(self, path: FilePath, chunks: Iterable[bytes], modified: float | None) -> TreeChange:
        content, size = self._contents.keep(chunks, modified)
        entry = FileInfo(path, False, size, time.time() if modified is None else modified, secrets.token_hex(8))
        return TreeChange(entry, content=content)

    def _check_parent(self, path: FilePath, cancellation: Cancellation) -> None:
        try:
            self.stat(path[:-1], cancellation, is_folder=True)
        except NotFound as error:
            raise error.replace(subcode=Subcode.NO_PARENT) from None

    def _check_free(self, path: FilePath, cancellation: Cancellation, hint: str | None) -> None:
        self._check_parent(path, cancellation)
        if entry := self.find(path, cancellation):
            message = f"There is already a {self.nouns.of(entry.is_folder)} '{format_path(path)}'."
            raise BadInput(message, hint=None if entry.is_folder else hint, subcode=Subcode.EXISTS)

    def _change(self, change: TreeChange) -> None:
        path = change.entry.path
        if not (first := self.changes.get(path)):
            if len(self.changes) >= MOST_CHANGES:
                raise _too_many()
            self.changes[path] = change
        elif first.is_new and change.removes:
            del self.changes[path]
        else:
            # Only the first change saw what others see.
            changes_kind = first.changes_kind ^ (first.entry.is_folder != change.entry.is_folder)
            self.changes[path] = replace(
                change, is_new=first.is_new, digest=first.digest, tag=first.tag, changes_kind=changes_kind
            )


def _too_many() -> LimitExceeded:
    return LimitExceeded(f"A transaction changes at most {MOST_CHANGES:,} paths.", hint="Do the work in parts.")
