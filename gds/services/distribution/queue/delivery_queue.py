"""One job's queue. Every change is one transaction, and is on the disk before anybody acts on it."""

import secrets
import shutil
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from gds.container.jobs.job import Job
from gds.core.cancellation import Cancellation
from gds.core.disk import DiskLimit, sync
from gds.core.settings import MEGABYTE
from gds.errors import GdsError, NotFound, QueueFull, ServerRestarted
from gds.rows import Rows, copy
from gds.rows.files import RowsFile, RowsFileWriter
from gds.services.distribution.delivery import Delivery
from gds.services.distribution.queue.disk import QueueDisk
from gds.services.distribution.queue.entries import QueueContents, QueueEntry, QueueHead, ReaderPosition
from gds.services.distribution.settings import DistributionLimits


class DeliveryQueue:
    """A reader goes by the path of its job."""

    def __init__(self, job: Job, disk: QueueDisk) -> None:
        self._job, self._disk, self._container = job, disk, job.container
        self._term = job.state_machine.record.term
        self.folder = disk.folder(job.path)
        self._changing = threading.RLock()
        self._known: QueueContents | None = None
        self._drafts: set[str] = set()
        self._closed: GdsError | None = None

    @property
    def contents(self) -> QueueContents:
        with self._changing:
            self._check_is_open()
            if not self._known:
                with self._term.transaction() as state:
                    contents = QueueContents.read(state, self._job.path)
                self._settle(contents)
            assert self._known
            return self._known

    def recover(self) -> None:
        """Remove what a crash has left half written, and count the rest."""
        if self.folder.exists():
            self._sweep(self.contents)

    def owed(self, reader: str) -> list[QueueEntry]:
        place = (contents := self.contents).places.get(reader)
        return place.owed(contents.entries) if place else []

    @property
    def has_newcomers(self) -> bool:
        """Whether a reader has yet to get all the rows, and no waiting delivery has them."""
        contents = self.contents
        reading = (it for it in contents.places.values() if it.role == "reading")
        return any(it.is_newcomer and not it.owed(contents.entries) for it in reading)

    def join(self, reader: str, aim: str = "") -> None:
        """It changes nothing for a reader that has a place."""
        with self._changing:
            if reader not in self.contents.places:
                self._place(reader, ReaderPosition(self._container.clock(), aim=aim))

    def leave(self, reader: str) -> None:
        with self._changing:
            if not self._closed:
                self._place(reader, None)

    def advance(self, reader: str, number: int, aim: str = "") -> None:
        """The reader has had what it is owed up to that number. What went to an earlier aim does not count."""
        with self._changing:
            passed = [it.number for it in self.owed(reader) if it.number <= number]
            if passed and self.contents.places[reader].aim == aim:
                self._place(reader, replace(self.contents.places[reader], number=passed[-1], is_newcomer=False))

    def take_aim(self, reader: str, aim: str, *, skips: bool = False) -> None:
        """With another aim, the reader goes on from a whole delivery. If it `skips`, that is a new one."""
        with self._changing:
            if (place := self.contents.places.get(reader)) and place.aim != aim:
                number = self.contents.head.number if skips else place.number
                self._place(reader, replace(place, number=number, is_newcomer=True, aim=aim))

    def release(self, reader: str, *, has_lapsed: bool) -> None:
        """Keep nothing for the reader until it comes back. One that has lapsed gives up what it is owed."""
        with self._changing:
            contents = self.contents
            if (place := contents.places.get(reader)) and place.role == "reading":
                lapsed = replace(place, number=contents.head.number, is_newcomer=True, role="lapsed")
                self._place(reader, lapsed if has_lapsed else replace(place, role="resting"))

    def come_back(self, reader: str) -> None:
        """If it has missed any delivery, it goes on from a whole one."""
        with self._changing:
            contents = self.contents
            if (place := contents.places.get(reader)) and place.role != "reading":
                has_missed = (
                    sum(it.number > place.number for it in contents.entries) < contents.head.number - place.number
                )
                is_newcomer = place.is_newcomer or has_missed
                self._place(reader, ReaderPosition(self._container.clock(), place.number, is_newcomer, aim=place.aim))

    @contextmanager
    def drafting(self, *, is_charged: bool = True) -> Iterator[RowsFileWriter]:
        """A new, empty file. Unless the block has published it, it goes at the end."""
        with self._changing:
            self._check_is_open()
            self._disk.make(self.folder)
            self._drafts.add(name := secrets.token_hex(8))
        megabytes = DistributionLimits.of(self._container.limits).backlog_megabytes
        too_large = QueueFull(
            f"One delivery alone would take more than {megabytes} MB (limits.backlog_megabytes).",
            hint="Ask for fewer rows or columns, or ask the site's owner to raise the limit.",
        )
        limit, charge = DiskLimit(megabytes, too_large), self.charge if is_charged else None
        try:
            with RowsFileWriter(self.folder / name, limit=limit, charge=charge) as draft:
                yield draft
        finally:
            with self._changing:
                self._drafts.discard(name)
                try:
                    self._sweep(self.contents)
                except GdsError:
                    # Only the database knows whether it is published, so it stays until a later sweep.
                    self._disk.recount(self.folder, self._job.creator.name)

    def keep_beside(self, name: str, rows: Rows, cancellation: Cancellation) -> Sequence[int]:
        """Store rows that are made from a delivery, and give the `starts` of their file. See `_sweep` for its name."""
        # A full disk must not keep a reader from emptying it.
        with self.drafting(is_charged=False) as draft:
            copy(rows, draft, cancellation.check)
            starts = draft.finish(durable=True).starts
            draft.path.replace(self.folder / name)
            return starts

    def charge(self, size: int) -> None:
        """Count bytes of a draft against the server's disk."""
        try:
            self._disk.charge(self.folder, self._job.creator.name, size)
        except QueueFull as error:
            raise self._full(error.message, self.contents) from None

    def publish(self, entries: Sequence[QueueEntry], **head: object) -> None:
        """Number the entries, and commit them together with these facts of the head. Their files are finished."""
        sync(self.folder)
        limits, now = DistributionLimits.of(self._container.limits), self._container.clock()
        with self._changing:
            old = self.contents
            new = [replace(it, number=at, published=now) for at, it in enumerate(entries, old.head.number + 1)]
            moved: QueueHead = replace(old.head, number=old.head.number + len(new), **head)  # type: ignore[arg-type]
            contents = QueueContents(moved, [*old.entries, *new], old.places).trimmed()
            # What one run publishes always fits an empty queue, or nothing could mend a full one.
            if new and any(it.number <= old.head.number for it in contents.entries):
                if len(contents.entries) > (most := limits.backlog_deliveries):
                    raise self._full(f"More than {most} deliveries would wait (limits.backlog_deliveries).", old)
                if sum(it.size for it in contents.entries) > (most := limits.backlog_megabytes) * MEGABYTE:
                    raise self._full(f"More than {most} MB of deliveries would wait (limits.backlog_megabytes).", old)
            self._commit(contents)

    def file(self, entry: QueueEntry) -> RowsFile:
        if not (path := self.folder / entry.file).exists():
            self._check_is_open()
            raise NotFound(
                f"The file of delivery {entry.number} is no longer on the server.",
                hint="Unless you have had it, drop this reader and create another, which starts from a whole delivery.",
            )
        return RowsFile(path, entry.starts)

    def parcel(self, entry: QueueEntry) -> Delivery:
        @contextmanager
        def rows() -> Iterator[Rows]:
            file = self.file(entry)
            yield Rows(file.columns, file.batches())

        facts = (entry.number, entry.name, entry.published, entry.has_changes, entry.is_whole, tuple(entry.key))
        counts = (entry.inserts, entry.updates, entry.deletes)
        return Delivery(f"{self.contents.head.identity}-{entry.number}", *facts, *counts, rows)

    def close(self, reason: GdsError | None = None) -> None:
        with self._changing:
            self._closed = self._closed or reason or ServerRestarted("The server is stopping.")

    def remove(self) -> None:
        """Call it once the queue is closed."""
        shutil.rmtree(self.folder, ignore_errors=True)
        self._disk.recount(self.folder, self._job.creator.name)

    def _check_is_open(self) -> None:
        if self._closed:
            raise self._closed.at()

    def _place(self, reader: str, place: ReaderPosition | None) -> None:
        contents = self.contents
        places = {path: it for path, it in (contents.places | {reader: place}).items() if it}
        self._commit(replace(contents, places=places).trimmed())

    def _commit(self, contents: QueueContents) -> None:
        # A commit that raises may yet have happened, and then only the database knows.
        old, self._known = self.contents, None
        with self._term.transaction() as state:
            contents.write(state, self._job.path, old)
        self._settle(contents)

    def _settle(self, contents: QueueContents) -> None:
        """Until this, a power cut could take back a delivery, or bring back one whose file we had removed."""
        if contents.head.number:
            self._container.state.sync()
        self._known = contents
        self._sweep(contents)

    def _sweep(self, contents: QueueContents) -> None:
        """A file that is made from a delivery has that one's name before its dot, and goes with it."""
        wanted = {contents.head.baseline, *self._drafts, *(it.file for it in contents.entries)}
        for path in self.folder.glob("*"):
            if path.name.partition(".")[0] not in wanted:
                path.unlink(missing_ok=True)
        self._disk.recount(self.folder, self._job.creator.name)

    def _full(self, message: str, contents: QueueContents) -> QueueFull:
        behind = {reader: len(place.owed(contents.entries)) for reader, place in contents.places.items()}
        again = "start the subscription" if self._job.noun == "subscription" else "publish them again"
        if not contents.entries:
            return QueueFull(message, hint=f"Drop or empty other subscriptions, and {again}.")
        if not any(behind.values()):
            return QueueFull(f"{message} Nothing reads them.", hint=f"Give the {self._job.noun} a reader, and {again}.")
        slowest = max(behind, key=behind.__getitem__)
        return QueueFull(
            f"{message} The reader {self._container.public_url}{slowest} holds up {behind[slowest]}.",
            hint=f"Let it catch up, or drop it, and {again}.",
        )
