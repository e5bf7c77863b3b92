"""A tree as a resource. A reader sees all of a commit or none of it, and a slow one holds up nobody."""

import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager

from gds.core.cancellation import Cancellation
from gds.core.files import FileInfo, FilePath
from gds.errors import GdsError, NotFound
from gds.resources.base import Origin, Product
from gds.resources.tree.base import Content, Opener, Tree, TreeChange, TreeNouns, TreeView, read_document, spooled
from gds.resources.tree.transaction import SpooledContents, TreeTransaction


class TreeResource(TreeView):
    """A resource whose data is a tree of files."""

    def __init__(self, origin: Origin, tree: Tree, product: Product) -> None:
        self.product = product
        self.origin = origin
        self._tree = tree
        self._lock = _ReadWriteLock()
        self._scans: set[_Scan] = set()

    def begin(self, cancellation: Cancellation) -> TreeTransaction:
        return TreeTransaction(self, self.origin, self._tree, self._commit)

    def find(self, path: FilePath, cancellation: Cancellation) -> FileInfo | None:
        with self._lock.shared(cancellation):
            return self._tree.find(path, cancellation)

    def walk(
        self, folder: FilePath, deep: bool, cancellation: Cancellation, *, detailed: bool = False
    ) -> Iterator[FileInfo]:
        with ExitStack() as stack:
            with self._lock.shared(cancellation):
                found = self._tree.walk(folder, deep, cancellation, detailed=detailed)
                entries = stack.enter_context(spooled(found, self.origin.spool))
            for entry in entries:
                cancellation.check()
                yield entry

    def read(self, path: FilePath, cancellation: Cancellation, offset: int = 0) -> Iterator[bytes]:
        with self._tree.reading(cancellation) as opener, ExitStack() as stack:
            with self._lock.shared(cancellation):
                chunks = stack.enter_context(opener(path, offset))
            yield from chunks

    @contextmanager
    def scan(self, start: FileInfo, cancellation: Cancellation) -> Iterator[Iterator[tuple[FilePath, bytes]]]:
        with self._tree.reading(cancellation) as opener, ExitStack() as stack:
            with self._lock.shared(cancellation):
                entries = self._tree.walk(start.path, True, cancellation) if start.is_folder else [start]
                paths = [entry.path for entry in entries if not entry.is_folder]
                self._scans.add(scan := _Scan(paths, self.origin))
                stack.callback(scan.close)
                stack.callback(self._scans.remove, scan)
            yield ((path, scan.read(path, opener)) for path in paths)

    def _commit(self, changes: Mapping[FilePath, TreeChange], cancellation: Cancellation) -> None:
        self._tree.apply(changes, self._switching(changes, cancellation), cancellation)

    @contextmanager
    def _switching(self, changes: Mapping[FilePath, TreeChange], cancellation: Cancellation) -> Iterator[None]:
        with self._lock.exclusive(cancellation):
            with self._tree.reading(cancellation) as opener:
                for scan in self._scans.copy():
                    for path in changes:
                        scan.save(path, opener)
            cancellation.check()
            yield


class FileResource(TreeResource):
    """A resource of arbitrary files."""

    nouns = TreeNouns("directory", "file")


class XmlResource(TreeResource):
    """A resource of XML documents."""

    nouns = TreeNouns("collection", "document")


class _Scan:
    """A snapshot of some files. A commit hands it the old content of each that it has yet to read."""

    def __init__(self, paths: list[FilePath], origin: Origin) -> None:
        self._limits = origin.limits
        self._unread = set(paths)
        self._contents = SpooledContents(origin.spool)
        self._saved: dict[FilePath, Content | GdsError] = {}
        self._saving = threading.Lock()

    def save(self, path: FilePath, opener: Opener) -> None:
        with self._saving:
            if path in self._unread and path not in self._saved:
                try:
                    with opener(path, 0) as chunks:
                        self._saved[path] = self._contents.keep(chunks)[0]
                except GdsError as error:
                    self._saved[path] = error

    def read(self, path: FilePath, opener: Opener) -> bytes:
        # A commit saves before it switches, so whatever was read stands unless there is a saved copy afterwards.
        found: bytes | GdsError
        try:
            with opener(path, 0) as chunks:
                found = read_document(path, chunks, self._limits)
        except NotFound as error:
            found = error
        with self._saving:
            self._unread.remove(path)
            if saved := self._saved.pop(path, None):
                found = saved if isinstance(saved, GdsError) else read_document(path, saved(0), self._limits)
        if isinstance(found, GdsError):
            raise found
        return found

    def close(self) -> None:
        with self._saving:
            self._unread.clear()
            self._contents.close()


class _ReadWriteLock:
    """A lock that readers share while they list or open, and that the one commit holds alone while it switches."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._readers = 0
        self._has_writer = False

    @contextmanager
    def shared(self, cancellation: Cancellation) -> Iterator[None]:
        with self._when(lambda: not self._has_writer, cancellation):
            self._readers += 1
        try:
            yield
        finally:
            with self._changed:
                self._readers -= 1
                self._changed.notify_all()

    @contextmanager
    def exclusive(self, cancellation: Cancellation) -> Iterator[None]:
        self._has_writer = True
        try:
            with self._when(lambda: not self._readers, cancellation):
                pass
            yield
        finally:
            self._has_writer = False
            self._wake()

    @contextmanager
    def _when(self, condition: Callable[[], bool], cancellation: Cancellation) -> Iterator[None]:
        with cancellation.calling(self._wake), self._changed:
            self._changed.wait_for(lambda: condition() or cancellation.reason)
            cancellation.check()
            yield

    def _wake(self) -> None:
        with self._changed:
            self._changed.notify_all()
