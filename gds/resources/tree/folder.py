"""A folder on this machine as a resource: `files:FOLDER` and `xml:FOLDER`."""

import hashlib
import heapq
import os
import stat
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from dataclasses import replace
from functools import lru_cache, partial
from itertools import islice
from pathlib import Path

from lxml import etree

from gds.core.cancellation import Cancellation
from gds.core.file_names import folded
from gds.core.files import READ_FLAGS, FileChanged, FileInfo, FilePath, open_folder, read_file
from gds.errors import BadInput, BadSetting, DatabaseUnavailable, NotFound, NotPermitted
from gds.resources.base import Origin, Product, about_write_url
from gds.resources.sandbox.document import HEAD_BYTES, is_document
from gds.resources.tree import folder_commit
from gds.resources.tree.base import Contents, Opener, TreeChange, changed, conflict, format_path, is_hidden, spooled
from gds.resources.tree.folder_commit import ABSENT, CommitStep
from gds.resources.tree.folder_uploads import Upload, Uploads, check_room, remove_abandoned, try_lock
from gds.resources.tree.store import XmlResource
from gds.resources.tree.tables.catalog import FILE_FOLDER
from gds.resources.tree.tables.resource import QueriedFiles

# A larger folder is sorted in runs on disk.
NAMES_IN_MEMORY = 100_000


class FileFolder(QueriedFiles):
    """The resource `files:FOLDER`."""

    def __init__(self, origin: Origin) -> None:
        super().__init__(origin, Folder(origin, lambda name, parent: True), Product(FILE_FOLDER, "1", "os"))


class XmlFolder(XmlResource):
    """The resource `xml:FOLDER`, which publishes only the folder's XML documents."""

    def __init__(self, origin: Origin) -> None:
        version = ".".join(map(str, etree.LIBXML_VERSION))
        super().__init__(origin, Folder(origin, _is_xml), Product("XML folder", version, "lxml"))


def root_of(url: str, start: Path) -> Path:
    if not (path := url.partition(":")[2]):
        raise BadSetting("The URL names no folder.", hint="Write xml:FOLDER or files:FOLDER.")
    return (start / Path(path).expanduser()).resolve()


def _folded_below(root: Path, paths: frozenset[Path]) -> set[FilePath]:
    """The disk may ignore case and Unicode forms, so no other spelling of a private file is published either."""
    start, all_parts = folded(root.parts), (folded(path.parts) for path in paths)
    return {parts[len(start) :] for parts in all_parts if parts[: len(start)] == start}


def _is_xml(name: str, parent: int) -> bool:
    def head() -> bytes:
        with suppress(OSError), os.fdopen(os.open(name, READ_FLAGS, dir_fd=parent), "rb") as file:
            return file.read(HEAD_BYTES)
        return b""

    return is_document(name, head)


class Folder:
    """A local folder as a `Tree`. It follows no link, and hides the site's own files."""

    def __init__(self, origin: Origin, publishes: Callable[[str, int], bool]) -> None:
        self._root = root = root_of(origin.url, origin.folder)
        self._publishes, self._spool, self._limits = publishes, origin.spool, origin.limits
        below_root = lru_cache(1)(partial(_folded_below, root))
        self._private: Callable[[], set[FilePath]] = lambda: below_root(origin.private())
        self._state = origin.spool.folder.stat()
        if not root.is_dir():
            raise BadSetting(f"{root} is not a folder.")
        if root.is_relative_to(origin.spool.folder.resolve()):
            raise BadSetting(f"{root} is in the site's state folder, which is never published.")
        if origin.write_url and root_of(origin.write_url, origin.folder) != root:
            hint = "For a folder, they are the same."
            raise BadSetting("write_url names another folder than url.", hint=hint, subject="write_url")
        if origin.write_url and not os.access(root, os.W_OK):
            raise about_write_url(BadSetting(f"the server's account may not write in {root}."))
        # Whoever holds the lock is alive, and sees to its own commit.
        with _reporting(()), open_folder(root, ()) as held:
            if origin.recovers and try_lock(held):
                folder_commit.recover(root)
        if origin.recovers:
            remove_abandoned(root)

    def find(self, path: FilePath, cancellation: Cancellation) -> FileInfo | None:
        with _reporting(path), suppress(*ABSENT), self._opened(path[:-1]) as parent:
            return self._entry(path, parent) if path else FileInfo((), True)
        if not path:
            raise DatabaseUnavailable("The resource's folder is gone.")
        return None

    def walk(
        self, folder: FilePath, deep: bool, cancellation: Cancellation, *, detailed: bool = False
    ) -> Iterator[FileInfo]:
        with _reporting(folder), suppress(*ABSENT), self._opened(folder) as parent:
            for name in self._sorted_names(parent, cancellation):
                cancellation.check()
                if entry := self._entry((*folder, name), parent):
                    yield entry
                    if deep and entry.is_folder:
                        yield from self.walk(entry.path, deep, cancellation)

    def contents(self) -> Contents:
        return Uploads(self._root, self._limits)

    def reading(self, cancellation: Cancellation) -> AbstractContextManager[Opener]:
        return nullcontext(partial(self._open, cancellation))

    @contextmanager
    def locked(self, cancellation: Cancellation) -> Iterator[None]:
        """The lock is on the folder itself, so it also holds between sites, and dies with its process."""
        with _reporting(()), open_folder(self._root, ()) as held:
            pause = 0.0002
            while not try_lock(held):
                cancellation.check()
                time.sleep(pause := min(pause * 1.3, 0.01))
            folder_commit.recover(self._root)
            yield

    def apply(
        self,
        changes: Mapping[FilePath, TreeChange],
        switching: AbstractContextManager[object],
        cancellation: Cancellation,
    ) -> None:
        with _reporting(()):
            steps, first = self._steps(changes, cancellation), next(iter(changes.values()))
            if len(changes) == len(steps) == 1 and isinstance(first.content, Upload) and not first.original:
                with switching:
                    folder_commit.put_in_place(self._root, steps[0], first.content.path)
                return
            # Moving and removing must work on a full disk.
            adds_folders = sum(-1 if it.removes else 1 for it in changes.values() if it.entry.is_folder) > 0
            with folder_commit.workspace(self._root) as workspace:
                for step in steps:
                    if step.moves_in and step.source is None:
                        change = changes[step.path]
                        file = change.content.path if isinstance(change.content, Upload) else None
                        if adds_folders and not file:
                            check_room(self._root, self._limits)
                        workspace.prepare(step.number, file, self._status_of_original(change))
                with switching:
                    workspace.switch(steps)

    def _steps(self, changes: Mapping[FilePath, TreeChange], cancellation: Cancellation) -> list[CommitStep]:
        """First what leaves its path, with each folder after its files. Then what comes, with each folder before."""
        found = {path: self._check(change, changes, cancellation) for path, change in sorted(changes.items())}
        spellings: dict[FileInfo, FilePath] = {}
        for path, now in found.items():
            if now and (first := spellings.setdefault(replace(now, path=folded(path)), path)) != path and now.tag:
                raise BadInput(f"'{format_path(first)}' and '{format_path(path)}' are one file on the server's disk.")
        sources = {change.source for change in changes.values()}
        steps: list[CommitStep] = []
        leaving: dict[FilePath, int] = {}
        for path, now in reversed(found.items()):
            if now and (changes[path].removes or changes[path].changes_kind or path in sources):
                leaving[path] = len(steps)
                steps.append(CommitStep(len(steps), path, moves_out=True, moves_in=False))
        for path, now in found.items():
            change, is_taken = changes[path], bool(now) and path not in leaving
            if not (change.removes or (is_taken and change.entry.is_folder)):
                step = CommitStep(len(steps), path, moves_out=is_taken, moves_in=True)
                if change.source and (status := self._status(change.source)):
                    step = replace(step, source=leaving[change.source], inode=status.st_ino)
                elif change.source:
                    raise conflict(format_path(change.source))
                steps.append(step)
        return steps

    def _check(
        self, change: TreeChange, changes: Mapping[FilePath, TreeChange], cancellation: Cancellation
    ) -> FileInfo | None:
        """Check that the change still makes sense, and return what is at its path."""
        cancellation.check()
        path, was_folder = change.entry.path, change.entry.is_folder ^ change.changes_kind
        now, held = self.find(path, cancellation), []
        if not (change.removes or path[:-1] in changes or self.find(path[:-1], cancellation)):
            raise conflict(format_path(path[:-1]))
        if not now and (folded(path) in self._private() or self._status(path)):
            raise NotPermitted(f"The name '{format_path(path)}' is taken by something that is not published.")
        if now and (change.is_new or now.is_folder != was_folder):
            raise conflict(format_path(path))
        if change.tag and not (now and now.tag == change.tag):
            raise conflict(format_path(path))
        if change.digest and not (now and self._digest(path, cancellation) == change.digest):
            raise conflict(format_path(path))
        if now and was_folder and (change.removes or change.changes_kind):
            with self._opened(path) as folder:
                held = [name for name in os.listdir(folder) if (*path, name) not in changes]  # noqa: PTH208
        if held:
            raise NotPermitted(
                f"'{format_path(path)}' holds files that are not published or have just come, so nothing was changed."
            )
        return now

    def _status_of_original(self, change: TreeChange) -> os.stat_result | None:
        status = self._status(change.original) if change.original else None
        return status if status and stat.S_ISDIR(status.st_mode) == change.entry.is_folder else None

    def _status(self, path: FilePath) -> os.stat_result | None:
        with suppress(*ABSENT), self._opened(path[:-1]) as parent:
            return os.lstat(path[-1], dir_fd=parent)
        return None

    def _digest(self, path: FilePath, cancellation: Cancellation) -> str:
        digest = hashlib.sha256()
        with self._open(cancellation, path, 0) as chunks:
            for chunk in chunks:
                digest.update(chunk)
        return digest.hexdigest()

    def _sorted_names(self, folder: int, cancellation: Cancellation) -> Iterator[str]:
        with ExitStack() as stack:
            runs = []
            with os.scandir(folder) as entries:
                while len(run := sorted(entry.name for entry in islice(entries, NAMES_IN_MEMORY))) == NAMES_IN_MEMORY:
                    cancellation.check()
                    runs.append(stack.enter_context(spooled(run, self._spool)))
            yield from heapq.merge(run, *runs)

    def _opened(self, folder: FilePath) -> AbstractContextManager[int]:
        return open_folder(self._root, folder, barred=self._state)

    def _entry(self, path: FilePath, parent: int) -> FileInfo | None:
        if is_hidden(name := path[-1]) or ((private := self._private()) and folded(path) in private):
            return None
        with suppress(FileNotFoundError):
            status = os.stat(name, dir_fd=parent, follow_symlinks=False)
            if stat.S_ISDIR(status.st_mode) and not os.path.samestat(status, self._state):
                return FileInfo(path, True, None, status.st_mtime)
            if stat.S_ISREG(status.st_mode) and self._publishes(name, parent):
                tag = f"{status.st_ino:x}-{status.st_ctime_ns:x}-{status.st_size:x}"
                return FileInfo(path, False, status.st_size, status.st_mtime, tag)
        return None

    @contextmanager
    def _open(self, cancellation: Cancellation, path: FilePath, offset: int) -> Iterator[Iterator[bytes]]:
        def chunks(descriptor: int) -> Iterator[bytes]:
            with _reporting(path):
                yield from read_file(descriptor, cancellation, offset)

        with ExitStack() as stack:
            descriptor = None
            with _reporting(path), suppress(*ABSENT), self._opened(path[:-1]) as parent:
                if (entry := self._entry(path, parent)) and not entry.is_folder:
                    stack.callback(os.close, descriptor := os.open(path[-1], READ_FLAGS, dir_fd=parent))
            if descriptor is None:
                raise NotFound(f"'{format_path(path)}' has just been removed.")
            yield chunks(descriptor)


@contextmanager
def _reporting(path: FilePath) -> Iterator[None]:
    """The system's reason, without the server's own paths."""
    try:
        yield
    except FileChanged:
        # Our own commits replace a file. Another program may write into it.
        raise changed(format_path(path)) from None
    except OSError as error:
        where = f"'{format_path(path)}'" if path else "The resource's folder"
        raise DatabaseUnavailable(f"{where} cannot be used: {error.strerror}.") from None
