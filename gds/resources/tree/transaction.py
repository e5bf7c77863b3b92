"""A transaction on a tree. Its writes wait in a nameless file, so until the commit a crash leaves nothing."""

import hashlib
import heapq
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import replace
from os import SEEK_END
from typing import BinaryIO

from gds.core.cancellation import Cancellation
from gds.core.disk import Spool
from gds.core.files import FileInfo, FilePath
from gds.core.settings import MEGABYTE
from gds.errors import BadInput, NotPermitted, TransactionError
from gds.resources.base import Origin
from gds.resources.tree.base import Content, TreeChange, TreeView, format_path, is_within, read_document


class PendingContents:
    """Any number of contents, in one spool file."""

    def __init__(self, spool: Spool) -> None:
        self._spool = spool
        self._file: BinaryIO | None = None

    def keep(self, chunks: Iterable[bytes]) -> tuple[Content, int]:
        """A way to read the chunks again, and their size."""
        file = self._file = self._file or self._spool.file()
        start = file.seek(0, SEEK_END)
        for chunk in chunks:
            file.write(chunk)
        end = file.tell()

        def again(offset: int) -> Iterator[bytes]:
            for position in range(start + offset, end, MEGABYTE):
                file.seek(position)
                yield file.read(min(MEGABYTE, end - position))

        return again, end - start

    def close(self) -> None:
        if self._file:
            self._file.close()


class TreeTransaction(TreeView):
    """A transaction's view of a tree: the published files, with its own changes laid over them."""

    def __init__(
        self,
        base: TreeView,
        origin: Origin,
        locked: Callable[[Cancellation], AbstractContextManager[object]],
        apply: Callable[[Mapping[FilePath, TreeChange], Cancellation], None],
    ) -> None:
        self.nouns = base.nouns
        self.changes: dict[FilePath, TreeChange] = {}
        self._base = base
        self._limits = origin.limits
        self._locked = locked
        self._apply = apply
        self._contents = PendingContents(origin.spool)
        self._lock: ExitStack | None = None

    def find(self, path: FilePath, cancellation: Cancellation) -> FileInfo | None:
        if change := self.changes.get(path):
            return None if change.removes else change.entry
        return self._base.find(path, cancellation)

    def walk(self, folder: FilePath, deep: bool, cancellation: Cancellation) -> Iterator[FileInfo]:
        kept = (entry for entry in self._base.walk(folder, deep, cancellation) if entry.path not in self.changes)
        own = [
            change.entry
            for path, change in sorted(self.changes.items())
            if is_within(path, folder, deep) and not change.removes
        ]
        return heapq.merge(kept, own, key=lambda entry: entry.path)

    def read(self, path: FilePath, cancellation: Cancellation, offset: int = 0) -> Iterator[bytes]:
        if (change := self.changes.get(path)) and change.content:
            return change.content(offset)
        return self._base.read(path, cancellation, offset)

    @contextmanager
    def scan(self, start: FileInfo, cancellation: Cancellation) -> Iterator[Iterator[tuple[FilePath, bytes]]]:
        changes = {path: change for path, change in self.changes.items() if path[: len(start.path)] == start.path}
        own = (
            (path, read_document(path, change.content(0), self._limits))
            for path, change in sorted(changes.items())
            if change.content
        )
        if not start.is_folder and changes:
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
                self._change(TreeChange(FileInfo(path[:depth], True, None, time.time())))

    def write(self, path: FilePath, chunks: Iterable[bytes], replaces: bool, cancellation: Cancellation) -> int | None:
        """Returns the file's size."""
        if not (replaces and (entry := self.find(path, cancellation)) and not entry.is_folder):
            self._check_free(path, cancellation, f'To overwrite a {self.nouns.file}, set replace="true".')
        self._change(change := replace(self._written(path, chunks), is_new=not replaces))
        return change.entry.size

    def update(self, path: FilePath, old: bytes, new: bytes) -> None:
        """Write what was made from the file's `old` content, which was read under the lock."""
        self._change(replace(self._written(path, [new]), digest=hashlib.sha256(old).hexdigest()))

    def remove(self, entry: FileInfo, cancellation: Cancellation) -> None:
        """A folder goes with all that it holds."""
        if not entry.path:
            raise NotPermitted(f"The root {self.nouns.folder} cannot be removed.")
        held = list(self.walk(entry.path, True, cancellation)) if entry.is_folder else []
        for removed in (entry, *held):
            self._change(TreeChange(removed, removes=True))

    def commit(self, cancellation: Cancellation) -> None:
        if self.changes:
            self.lock(cancellation)
            self._apply(self.changes, cancellation)
        self.abort()

    def abort(self) -> None:
        with self._lock or ExitStack():
            self._contents.close()

    def _written(self, path: FilePath, chunks: Iterable[bytes]) -> TreeChange:
        content, size = self._contents.keep(chunks)
        return TreeChange(FileInfo(path, False, size, time.time()), content=content)

    def _check_free(self, path: FilePath, cancellation: Cancellation, hint: str | None) -> None:
        self.stat(path[:-1], cancellation, is_folder=True)
        if entry := self.find(path, cancellation):
            message = f"There is already a {self.nouns.of(entry.is_folder)} '{format_path(path)}'."
            raise BadInput(message, hint=None if entry.is_folder else hint)

    def _change(self, change: TreeChange) -> None:
        path = change.entry.path
        if not (first := self.changes.get(path)):
            self.changes[path] = change
        elif first.entry.is_folder != change.entry.is_folder:
            raise TransactionError(
                f"'{format_path(path)}' cannot be both a {self.nouns.file} and a {self.nouns.folder} "
                "in one transaction.",
                hint="Commit the removal first.",
            )
        elif first.is_new and change.removes:
            del self.changes[path]
        else:
            # Only the first change saw what others see.
            self.changes[path] = replace(change, is_new=first.is_new, digest=first.digest)
