"""A transaction on a tree. Its writes wait in a nameless file, so until the commit a crash leaves nothing."""

import hashlib
import heapq
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import replace
from os import SEEK_END
from typing import BinaryIO

from gds.core.cancellation import Cancellation
from gds.core.disk import Spool
from gds.core.settings import MEGABYTE
from gds.errors import BadInput, NotPermitted, TransactionError
from gds.resources.base import Origin
from gds.resources.tree.base import Place, TreeChange, TreeEntry, is_within, spell
from gds.resources.tree.view import TreeView, whole


class PendingContents:
    """Any number of contents, in one spool file."""

    def __init__(self, spool: Spool) -> None:
        self._spool = spool
        self._file: BinaryIO | None = None

    def keep(self, chunks: Iterable[bytes]) -> tuple[Callable[[], Iterator[bytes]], int]:
        """A way to read the chunks again, and their size."""
        file = self._file = self._file or self._spool.file()
        start = file.seek(0, SEEK_END)
        for chunk in chunks:
            file.write(chunk)
        end = file.tell()

        def again() -> Iterator[bytes]:
            for position in range(start, end, MEGABYTE):
                file.seek(position)
                yield file.read(min(MEGABYTE, end - position))

        return again, end - start

    def close(self) -> None:
        if self._file:
            self._file.close()


class TreeTransaction(TreeView):
    def __init__(
        self,
        base: TreeView,
        origin: Origin,
        locked: Callable[[Cancellation], AbstractContextManager[object]],
        apply: Callable[[Mapping[Place, TreeChange], Cancellation], None],
    ) -> None:
        self.words = base.words
        self.changes: dict[Place, TreeChange] = {}
        self._base = base
        self._limits = origin.limits
        self._locked = locked
        self._apply = apply
        self._scratch = PendingContents(origin.spool)
        self._lock: ExitStack | None = None

    def find(self, place: Place, cancellation: Cancellation) -> TreeEntry | None:
        if change := self.changes.get(place):
            return None if change.removes else change.entry
        return self._base.find(place, cancellation)

    def walk(self, folder: Place, deep: bool, cancellation: Cancellation) -> Iterator[TreeEntry]:
        kept = (entry for entry in self._base.walk(folder, deep, cancellation) if entry.place not in self.changes)
        own = [it.entry for at, it in sorted(self.changes.items()) if is_within(at, folder, deep) and not it.removes]
        return heapq.merge(kept, own, key=lambda entry: entry.place)

    def read(self, place: Place, cancellation: Cancellation) -> AbstractContextManager[Iterator[bytes]]:
        if (change := self.changes.get(place)) and change.content:
            return nullcontext(change.content())
        return self._base.read(place, cancellation)

    @contextmanager
    def scan(self, start: TreeEntry, cancellation: Cancellation) -> Iterator[Iterator[tuple[Place, bytes]]]:
        changes = {at: it for at, it in self.changes.items() if at[: len(start.place)] == start.place}
        own = ((at, whole(at, it.content(), self._limits)) for at, it in sorted(changes.items()) if it.content)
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

    def make_folder(self, place: Place, cancellation: Cancellation) -> None:
        self._check_free(place, cancellation, None)
        self._change(TreeChange(TreeEntry(place, True, None, time.time()), is_new=True))

    def make_folders_above(self, place: Place, cancellation: Cancellation) -> None:
        for depth in range(1, len(place)):
            if not self.find(place[:depth], cancellation):
                self._change(TreeChange(TreeEntry(place[:depth], True, None, time.time())))

    def write(self, place: Place, chunks: Iterable[bytes], replaces: bool, cancellation: Cancellation) -> int | None:
        """Returns the file's size."""
        if not (replaces and (entry := self.find(place, cancellation)) and not entry.is_folder):
            self._check_free(place, cancellation, f'To overwrite a {self.words.file}, set replace="true".')
        self._change(change := replace(self._written(place, chunks), is_new=not replaces))
        return change.entry.size

    def update(self, place: Place, old: bytes, new: bytes) -> None:
        """Write what was made from the file's `old` content, which was read under the lock."""
        self._change(replace(self._written(place, [new]), digest=hashlib.sha256(old).hexdigest()))

    def remove(self, entry: TreeEntry, cancellation: Cancellation) -> None:
        """A folder goes with all that it holds."""
        if not entry.place:
            raise NotPermitted(f"The root {self.words.folder} cannot be removed.")
        held = list(self.walk(entry.place, True, cancellation)) if entry.is_folder else []
        for removed in (entry, *held):
            self._change(TreeChange(removed, removes=True))

    def commit(self, cancellation: Cancellation) -> None:
        if self.changes:
            self.lock(cancellation)
            self._apply(self.changes, cancellation)
        self.abort()

    def abort(self) -> None:
        with self._lock or ExitStack():
            self._scratch.close()

    def _written(self, place: Place, chunks: Iterable[bytes]) -> TreeChange:
        content, size = self._scratch.keep(chunks)
        return TreeChange(TreeEntry(place, False, size, time.time()), content=content)

    def _check_free(self, place: Place, cancellation: Cancellation, hint: str | None) -> None:
        self.require(place[:-1], True, cancellation)
        if entry := self.find(place, cancellation):
            message = f"There is already a {self.words.of(entry.is_folder)} '{spell(place)}'."
            raise BadInput(message, hint=None if entry.is_folder else hint)

    def _change(self, change: TreeChange) -> None:
        place = change.entry.place
        if not (first := self.changes.get(place)):
            self.changes[place] = change
        elif first.entry.is_folder != change.entry.is_folder:
            raise TransactionError(
                f"'{spell(place)}' cannot be both a {self.words.file} and a {self.words.folder} in one transaction.",
                hint="Commit the removal first.",
            )
        elif first.is_new and change.removes:
            del self.changes[place]
        else:
            # Only the first change saw what others see.
            self.changes[place] = replace(change, is_new=first.is_new, digest=first.digest)
