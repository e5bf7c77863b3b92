"""A folder on this machine as a resource: `files:FOLDER` and `xml:FOLDER`."""

import fcntl
import hashlib
import os
import stat
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from functools import partial
from pathlib import Path

from lxml import etree

from gds.core.cancellation import Cancellation
from gds.core.settings import MEGABYTE
from gds.errors import BadSetting, DatabaseUnavailable, NotFound, NotPermitted
from gds.resources.base import Origin, Product
from gds.resources.sandbox.document import HEAD_BYTES, is_document
from gds.resources.tree import folder_commit
from gds.resources.tree.base import Opener, Place, TreeChange, TreeEntry, conflict, is_hidden, spell
from gds.resources.tree.folder_commit import CommitStep, opened_folder
from gds.resources.tree.store import FileResource, XmlResource

_ABSENT = (FileNotFoundError, NotADirectoryError)
# Without O_NONBLOCK, a file that has just become a named pipe would never open.
_READ = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK


class FileFolder(FileResource):
    def __init__(self, origin: Origin) -> None:
        super().__init__(origin, Folder(origin, lambda name, parent: True), Product("File folder", "1", "os"))


class XmlFolder(XmlResource):
    def __init__(self, origin: Origin) -> None:
        version = ".".join(map(str, etree.LIBXML_VERSION))
        super().__init__(origin, Folder(origin, _is_xml), Product("XML folder", version, "lxml"))


def root_of(url: str, start: Path) -> Path:
    if not (path := url.partition(":")[2]):
        raise BadSetting("The URL names no folder.", hint="Write xml:FOLDER or files:FOLDER.")
    return (start / Path(path).expanduser()).resolve()


def _is_xml(name: str, parent: int) -> bool:
    def head() -> bytes:
        with suppress(OSError), os.fdopen(os.open(name, _READ, dir_fd=parent), "rb") as file:
            return file.read(HEAD_BYTES)
        return b""

    return is_document(name, head)


class Folder:
    """Every name is opened from its parent's descriptor and no link is followed, so no race leads outside."""

    def __init__(self, origin: Origin, publishes: Callable[[str, int], bool]) -> None:
        self._root = root = root_of(origin.url, origin.folder)
        self._publishes = publishes
        self._private = {path.relative_to(root).parts for path in origin.private if path.is_relative_to(root)}
        self._state = origin.spool.folder.stat()
        if not root.is_dir():
            raise BadSetting(f"{root} is not a folder.")
        if root.is_relative_to(origin.spool.folder.resolve()):
            raise BadSetting(f"{root} is in the site's state folder, which is never published.")
        if origin.write_url and root_of(origin.write_url, origin.folder) != root:
            raise BadSetting("write_url names another folder than url.", hint="For a folder, they are the same.")
        if origin.write_url and not os.access(root, os.W_OK):
            raise BadSetting(f"write_url: the server's account may not write in {root}.")
        # Whoever holds the lock is alive, and sees to its own commit.
        with _explained(()), opened_folder(root, ()) as held:
            if origin.recovers and _try_lock(held):
                folder_commit.recover(root)

    def find(self, place: Place, cancellation: Cancellation) -> TreeEntry | None:
        with _explained(place), suppress(*_ABSENT), self._opened(place[:-1]) as parent:
            return self._entry(place, parent) if place else TreeEntry((), True)
        if not place:
            raise DatabaseUnavailable("The resource's folder is gone.")
        return None

    def walk(self, folder: Place, deep: bool, cancellation: Cancellation) -> Iterator[TreeEntry]:
        with _explained(folder), suppress(*_ABSENT), self._opened(folder) as parent:
            for name in sorted(os.listdir(parent)):  # noqa: PTH208
                cancellation.check()
                if entry := self._entry((*folder, name), parent):
                    yield entry
                    if deep and entry.is_folder:
                        yield from self.walk(entry.place, deep, cancellation)

    def reading(self, cancellation: Cancellation) -> AbstractContextManager[Opener]:
        return nullcontext(partial(self._open, cancellation))

    @contextmanager
    def locked(self, cancellation: Cancellation) -> Iterator[None]:
        """The lock is on the folder itself, so it also holds between sites, and dies with its process."""
        with _explained(()), opened_folder(self._root, ()) as held:
            while not _try_lock(held):
                cancellation.check()
                time.sleep(0.01)
            folder_commit.recover(self._root)
            yield

    def apply(
        self, changes: Mapping[Place, TreeChange], switching: AbstractContextManager[object], cancellation: Cancellation
    ) -> None:
        with _explained(()), folder_commit.workspace(self._root) as workspace:
            for number, change in enumerate(ordered := _in_order(changes)):
                if not change.removes:
                    workspace.prepare(number, change, cancellation)
            steps = [self._step(number, change, changes, cancellation) for number, change in enumerate(ordered)]
            with switching:
                workspace.switch([step for step in steps if step])

    def _step(
        self, number: int, change: TreeChange, changes: Mapping[Place, TreeChange], cancellation: Cancellation
    ) -> CommitStep | None:
        """Check that the change still makes sense."""
        place, is_folder = change.entry.place, change.entry.is_folder
        now, held = self.find(place, cancellation), []
        if not (change.removes or place[:-1] in changes or self.find(place[:-1], cancellation)):
            raise conflict(spell(place[:-1]))
        if not now:
            with suppress(*_ABSENT), self._opened(place[:-1]) as parent:
                os.stat(place[-1], dir_fd=parent, follow_symlinks=False)
                raise NotPermitted(f"The name '{spell(place)}' is taken by something that is not published.")
        if now and (change.is_new or now.is_folder != is_folder):
            raise conflict(spell(place))
        if change.digest and not (now and self._digest(place, cancellation) == change.digest):
            raise conflict(spell(place))
        if now and is_folder and change.removes:
            with self._opened(place) as folder:
                held = [name for name in os.listdir(folder) if (*place, name) not in changes]  # noqa: PTH208
        if held:
            raise NotPermitted(
                f"'{spell(place)}' holds files that are not published or have just come, so nothing was removed."
            )
        is_needed = bool(now) if change.removes else not (now and is_folder)
        return CommitStep(number, place, moves_out=bool(now), moves_in=not change.removes) if is_needed else None

    def _digest(self, place: Place, cancellation: Cancellation) -> str:
        digest = hashlib.sha256()
        with self._open(cancellation, place) as chunks:
            for chunk in chunks:
                digest.update(chunk)
        return digest.hexdigest()

    def _opened(self, folder: Place) -> AbstractContextManager[int]:
        return opened_folder(self._root, folder, self._state)

    def _entry(self, place: Place, parent: int) -> TreeEntry | None:
        if is_hidden(name := place[-1]) or place in self._private:
            return None
        with suppress(FileNotFoundError):
            facts = os.stat(name, dir_fd=parent, follow_symlinks=False)
            if stat.S_ISDIR(facts.st_mode) and not os.path.samestat(facts, self._state):
                return TreeEntry(place, True, None, facts.st_mtime)
            if stat.S_ISREG(facts.st_mode) and self._publishes(name, parent):
                return TreeEntry(place, False, facts.st_size, facts.st_mtime)
        return None

    @contextmanager
    def _open(self, cancellation: Cancellation, place: Place) -> Iterator[Iterator[bytes]]:
        def chunks(descriptor: int) -> Iterator[bytes]:
            with _explained(place):
                before = os.fstat(descriptor)
                while chunk := os.read(descriptor, MEGABYTE):
                    cancellation.check()
                    yield chunk
                after = os.fstat(descriptor)
            # Our own commits replace a file. Another program may write into it.
            if (before.st_size, before.st_mtime_ns) != (after.st_size, after.st_mtime_ns):
                raise DatabaseUnavailable(f"'{spell(place)}' changed while it was being read.", hint="Try again.")

        with ExitStack() as stack:
            descriptor = None
            with _explained(place), suppress(*_ABSENT), self._opened(place[:-1]) as parent:
                if (entry := self._entry(place, parent)) and not entry.is_folder:
                    stack.callback(os.close, descriptor := os.open(place[-1], _READ, dir_fd=parent))
            if descriptor is None:
                raise NotFound(f"'{spell(place)}' has just been removed.")
            yield chunks(descriptor)


def _in_order(changes: Mapping[Place, TreeChange]) -> list[TreeChange]:
    """A folder is emptied before it goes, and made before it is filled."""
    ordered = [changes[place] for place in sorted(changes)]
    return [it for it in reversed(ordered) if it.removes] + [it for it in ordered if not it.removes]


def _try_lock(descriptor: int) -> bool:
    with suppress(BlockingIOError):
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        return True
    return False


@contextmanager
def _explained(place: Place) -> Iterator[None]:
    """The system's reason, without the server's own paths."""
    try:
        yield
    except OSError as error:
        where = f"'{spell(place)}'" if place else "The resource's folder"
        raise DatabaseUnavailable(f"{where} cannot be used: {error.strerror}.") from None
