"""A tree as a resource. A reader sees all of a commit or none of it, and a slow one holds up nobody."""

import pickle
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager

from gds.core.cancellation import Cancellation
from gds.errors import GdsError, NotFound
from gds.resources.base import Origin, Product
from gds.resources.tree.base import Opener, Place, Tree, TreeChange, TreeEntry
from gds.resources.tree.transaction import PendingContents, TreeTransaction
from gds.resources.tree.view import TreeNouns, TreeView, whole


class TreeResource(TreeView):
    def __init__(self, origin: Origin, tree: Tree, product: Product) -> None:
        self.product = product
        self.origin = origin
        self._tree = tree
        self._gate = _Gate()
        self._scans: set[_Scan] = set()

    def begin(self, cancellation: Cancellation) -> TreeTransaction:
        return TreeTransaction(self, self.origin, self._tree.locked, self._commit)

    def close(self) -> None:
        """Nothing stays open between requests."""

    def find(self, place: Place, cancellation: Cancellation) -> TreeEntry | None:
        with self._gate.shared(cancellation):
            return self._tree.find(place, cancellation)

    def walk(self, folder: Place, deep: bool, cancellation: Cancellation) -> Iterator[TreeEntry]:
        with self.origin.spool.file() as listing:
            with self._gate.shared(cancellation):
                for entry in self._tree.walk(folder, deep, cancellation):
                    pickle.dump(entry, listing)
            end = listing.tell()
            listing.seek(0)
            while listing.tell() < end:
                yield pickle.load(listing)

    @contextmanager
    def read(self, place: Place, cancellation: Cancellation) -> Iterator[Iterator[bytes]]:
        with self._tree.reading(cancellation) as opener, ExitStack() as stack:
            with self._gate.shared(cancellation):
                chunks = stack.enter_context(opener(place))
            yield chunks

    @contextmanager
    def scan(self, start: TreeEntry, cancellation: Cancellation) -> Iterator[Iterator[tuple[Place, bytes]]]:
        with self._tree.reading(cancellation) as opener, ExitStack() as stack:
            with self._gate.shared(cancellation):
                entries = self._tree.walk(start.place, True, cancellation) if start.is_folder else [start]
                places = [entry.place for entry in entries if not entry.is_folder]
                self._scans.add(scan := _Scan(places, self.origin))
                stack.callback(scan.close)
                stack.callback(self._scans.remove, scan)
            yield ((place, scan.read(place, opener)) for place in places)

    def _commit(self, changes: Mapping[Place, TreeChange], cancellation: Cancellation) -> None:
        self._tree.apply(changes, self._switching(changes, cancellation), cancellation)

    @contextmanager
    def _switching(self, changes: Mapping[Place, TreeChange], cancellation: Cancellation) -> Iterator[None]:
        with self._gate.alone(cancellation):
            with self._tree.reading(cancellation) as opener:
                for scan in self._scans.copy():
                    for place in changes:
                        scan.save(place, opener)
            cancellation.check()
            yield


class FileResource(TreeResource):
    words = TreeNouns("directory", "file")


class XmlResource(TreeResource):
    words = TreeNouns("collection", "document")


class _Scan:
    """A commit hands a scan the old content of each file that it has yet to read."""

    def __init__(self, places: list[Place], origin: Origin) -> None:
        self._limits = origin.limits
        self._unread = set(places)
        self._scratch = PendingContents(origin.spool)
        self._saved: dict[Place, Callable[[], Iterator[bytes]] | GdsError] = {}
        self._saving = threading.Lock()

    def save(self, place: Place, opener: Opener) -> None:
        with self._saving:
            if place in self._unread and place not in self._saved:
                try:
                    with opener(place) as chunks:
                        self._saved[place] = self._scratch.keep(chunks)[0]
                except GdsError as error:
                    self._saved[place] = error

    def read(self, place: Place, opener: Opener) -> bytes:
        # A commit saves before it switches, so whatever was read stands unless there is a saved copy afterwards.
        found: bytes | GdsError
        try:
            with opener(place) as chunks:
                found = whole(place, chunks, self._limits)
        except NotFound as error:
            found = error
        with self._saving:
            self._unread.remove(place)
            if saved := self._saved.pop(place, None):
                found = saved if isinstance(saved, GdsError) else whole(place, saved(), self._limits)
        if isinstance(found, GdsError):
            raise found
        return found

    def close(self) -> None:
        with self._saving:
            self._unread.clear()
            self._scratch.close()


class _Gate:
    """Shared by readers while they list or open, and held alone by the one commit while it switches."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._readers = 0
        self._is_shut = False

    @contextmanager
    def shared(self, cancellation: Cancellation) -> Iterator[None]:
        with self._when(lambda: not self._is_shut, cancellation):
            self._readers += 1
        try:
            yield
        finally:
            with self._changed:
                self._readers -= 1
                self._changed.notify_all()

    @contextmanager
    def alone(self, cancellation: Cancellation) -> Iterator[None]:
        self._is_shut = True
        try:
            with self._when(lambda: not self._readers, cancellation):
                pass
            yield
        finally:
            self._is_shut = False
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
