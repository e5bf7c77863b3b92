"""One attempt at one file: resume its part or begin it, compare it with the source, and put it in place."""

import hashlib
import time
from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager, suppress
from itertools import chain
from typing import Any

from isal import isal_zlib

from gds.container.jobs.context import AuditedTransfer
from gds.container.staging import StagedDelivery
from gds.core.files import CannotResume, WritableFileSystem
from gds.core.settings import MEGABYTE
from gds.errors import CallerError, GdsError, NotFound, TransferFailed
from gds.services.transfer.endpoints import Endpoint, FileVersion, as_caller_errors, compare
from gds.services.transfer.file_status import FileEntry, FileStatus, FileStatusStore
from gds.services.transfer.settings import TransferLimits
from gds.transport.base import Address, Target
from gds.transport.gridftp.file_system import FtpFileSystem
from gds.transport.gridftp.third_party import NotDirect, RestartMarker, ThirdParty
from gds.transport.renaming import part_beside

# A file below this size is copied in a group with others, and has no markers of its own.
SMALL_BYTES = MEGABYTE
_SECONDS_BETWEEN_MARKERS = 10
_NO_PROGRESS = {"marker": RestartMarker(), "adler": 1, "checksum": "", "verified_by": ""}


class FileCopy:
    """A copy in four steps: `begin`, `fill`, `publish` and `finish`. The caller stores its entry after each.

    A large file is filled in segments. The target confirms each, and that is stored before the next begins.
    """

    def __init__(
        self,
        statuses: FileStatusStore,
        names: tuple[str, str],
        source: Endpoint,
        target: Endpoint,
        audited: AuditedTransfer,
        streams: int,
    ) -> None:
        self._attempt, self._source, self._target = statuses.attempt, source, target
        self._staging = statuses.attempt.context.staging
        self._statuses, self._names, self._audited, self._streams = statuses, names, audited, streams
        self._segment_bytes = TransferLimits.of(statuses.attempt.context.container.limits).marker_megabytes * MEGABYTE
        # Of what has been relayed.
        self._offset, self._sha256 = 0, hashlib.sha256()
        self._adler: int | None = 1
        # The same at every attempt. It does not give away the job's handle.
        name = hashlib.sha256(f"{self._attempt.path} {self._attempt.run} {target.address}".encode()).hexdigest()[:24]
        self._part = target.at(part_beside(target.address, name))
        self._writer = target.writer
        self._is_in_place = self._has_old_part = False
        self._stamp = FileVersion()

    @property
    def part(self) -> Address:
        return self._part.address

    def begin(self) -> None:
        """Decide where to start. It writes nothing to the target."""
        self._is_in_place = self._was_put_in_place()
        if not self._is_in_place:
            with self._handling_refusal():
                self._resume_or_restart()

    def fill(self) -> None:
        """Write and verify the part."""
        if self._is_in_place:
            return
        if not (writer := self._writer):
            self._in_one_piece()
            return
        with self._handling_refusal():
            try:
                relayed = self._fill(writer)
            except CannotResume:
                self._source.disconnect()
                self._change(**_NO_PROGRESS, can_resume=False)
                self._resume_or_restart()
                self._save()
                relayed = self._fill(writer)
            self._check_source(self._entry.marker.size)
            self._verify(relayed if self._stamp.is_settled else None)

    def publish(self) -> None:
        if self._writer and not self._is_in_place:
            with self._handling_refusal():
                self._writer.rename(self.part, self._target.address, self._target.cancellation)

    def finish(self) -> None:
        self._change(status=FileStatus.FINISHED, error="")
        entry, audited = self._entry, self._audited
        audited.size, (algorithm, _, value) = entry.marker.size, entry.checksum.partition(":")
        if algorithm == "SHA256":
            audited.sha256 = value
        else:
            audited.checksum = entry.checksum.lower()

    def discard_progress(self) -> None:
        self._change(**_NO_PROGRESS)

    @property
    def _entry(self) -> FileEntry:
        return self._statuses.entry(*self._names)

    def _change(self, **changes: Any) -> None:
        self._statuses.change(*self._names, **changes)

    def _save(self) -> None:
        if self._writer:
            self._writer.sync_contents([self.part])
        self._statuses.save([self._names[1]])

    def _was_put_in_place(self) -> bool:
        """Whether an earlier attempt did everything but say so."""
        if not (checksum := self._entry.checksum):
            return False
        if self._writer and self._part.size() is not None:
            return False
        try:
            return self._target.has(checksum)
        except CallerError:
            self._target.disconnect()
            return False

    @contextmanager
    def _handling_refusal(self) -> Iterator[None]:
        try:
            with as_caller_errors():
                yield
        except CallerError as refusal:
            self._attempt.cancellation.check()
            if writer := self._writer:
                writer.close()
                if self._entry.marker.spans and isinstance(refusal, NotFound) and self._part.size() is None:
                    raise self._start_over(f"The part of {self._target.address} has vanished") from refusal
                self._give_up(writer)
            raise

    def _resume_or_restart(self) -> None:
        entry, stamp = self._entry, self._source.version()
        is_same = self._writer and stamp.version and stamp == entry.stamp and entry.can_resume
        if entry.stamp and is_same and entry.marker.spans and (self._part.size() or 0) >= entry.marker.end:
            self._change(status=FileStatus.ACTIVE, checksum="")
            self._stamp = entry.stamp
        else:
            # A stored route tells the next attempt that there may be a part.
            self._change(**_NO_PROGRESS, status=FileStatus.ACTIVE, stamp=stamp, route=entry.route or "relayed")
            self._stamp, self._has_old_part = stamp, bool(entry.route)

    def _check_source(self, size: int) -> None:
        if self._source.version() != (stamp := self._stamp):
            raise self._start_over(f"{self._source.address} changed while it was being read")
        if stamp.size is not None and size < stamp.size:
            raise TransferFailed(f"{self._source.address} has {stamp.size} bytes, but its server sent {size}.")

    def _verify(self, relayed: tuple[str, str] | None) -> None:
        size = self._entry.marker.size
        if (stored := self._part.size()) != size:
            # Some servers agree to a restart, and then ignore it.
            self._change(can_resume=self._entry.route == "direct")
            raise self._start_over(f"The part of {self._target.address} has {stored or 0} bytes, but {size} were sent")
        found = compare(self._source, self._part, size, relayed)
        if found.of_source != found.of_target:
            raise self._start_over(
                f"The {found.algorithm} checksum of {self._source.address} is {found.of_source}, "
                f"but that of its copy for {self._target.address} was {found.of_target}"
            )
        self._change(checksum=f"{found.algorithm}:{found.of_source}", verified_by=found.verified_by)

    def _in_one_piece(self) -> None:
        """For a target that has no parts to resume. Its transport sends checksums along."""
        attempt, address = self._attempt, self._target.address
        delivery = StagedDelivery(self._staging, attempt.context.spool, address, attempt.cancellation)
        target = files if isinstance(files := self._target.files, Target) else attempt.context.remotes.target(address)
        try:
            with closing(self._read_source()) as chunks:
                delivery.stage(target, chunks)
            self._check_source(self._offset)
            if self._source.own_checksum("SHA256") not in (None, sha256 := self._sha256.hexdigest()):
                raise self._start_over(f"What came from {self._source.address} did not have its SHA256 checksum")
            marker = RestartMarker().plus([(0, self._offset)])
            self._change(marker=marker, checksum=f"SHA256:{sha256}", verified_by="a checksum sent with the content")
            self._save()
            delivery.commit()
        except BaseException:
            delivery.abort()
            raise

    def _start_over(self, reason: str) -> TransferFailed:
        self.discard_progress()
        return TransferFailed(f"{reason}, so the file starts over.")

    def _give_up(self, writer: WritableFileSystem[Address]) -> None:
        """A part with something in it stays, for `start` to resume."""
        if not (entry := self._entry).marker.spans and entry.route:
            with suppress(GdsError):
                writer.remove(self.part, self._target.cancellation)
                self._staging.forget(str(self.part))

    def _fill(self, writer: WritableFileSystem[Address]) -> tuple[str, str] | None:
        """Bring what the marker lacks into the part. Give the algorithm and value of a checksum, if we relayed it."""
        if self._has_old_part:
            writer.remove(self.part, self._target.cancellation)
        reader, size, route = self._source.files, self._entry.size, "relayed"
        if size and isinstance(reader, FtpFileSystem) and isinstance(writer, FtpFileSystem):
            try:
                part, streams, cancellation = self.part, self._streams, self._attempt.cancellation
                writer.make_folders(part, cancellation)
                self._send_directly(ThirdParty(reader, self._source.address, writer, part, streams, cancellation), size)
                return None
            except NotDirect as reason:
                route += f", because {reason}" if str(reason) else ""
        if size and size == self._entry.marker.unbroken:
            return self._adler_so_far()
        is_resumed = self._entry.marker.unbroken > 0
        self._change(route=route, marker=RestartMarker().plus([(0, self._entry.marker.unbroken)]))
        self._relay(writer)
        return self._adler_so_far() if is_resumed else ("SHA256", self._sha256.hexdigest())

    def _read_source(self) -> Generator[bytes, None, None]:
        """The source's content from the marker on."""
        self._offset, self._adler = self._entry.marker.unbroken, self._entry.adler
        self._sha256 = hashlib.sha256()
        with closing(self._source.read(self._offset)) as chunks:
            for chunk in filter(None, chunks):
                self._offset += len(chunk)
                self._sha256.update(chunk)
                self._adler = None if self._adler is None else isal_zlib.adler32(chunk, self._adler)
                self._count(self._offset, len(chunk))
                yield chunk

    def _relay(self, writer: WritableFileSystem[Address]) -> None:
        with closing(self._read_source()) as chunks:
            # Even an empty file has one segment.
            first: bytes | None = next(chunks, b"")
            while first is not None:
                segment = chain([first], self._rest_of_segment(chunks))
                writer.write(self.part, segment, self._attempt.cancellation, self._entry.marker.unbroken)
                self._change(marker=RestartMarker().plus([(0, self._offset)]), adler=self._adler)
                if self._offset >= SMALL_BYTES:
                    self._save()
                first = next(chunks, None)

    def _rest_of_segment(self, chunks: Iterator[bytes]) -> Iterator[bytes]:
        entry, deadline = self._entry, time.monotonic() + _SECONDS_BETWEEN_MARKERS
        end = entry.marker.unbroken + self._segment_bytes
        while not entry.can_resume or (self._offset < end and time.monotonic() < deadline):
            if (chunk := next(chunks, None)) is None:
                return
            yield chunk

    def _send_directly(self, servers: ThirdParty, size: int) -> None:
        def arrived(more: RestartMarker) -> bool:
            old = self._entry.marker
            if (new := old.plus((start, min(end, size)) for start, end in more.spans)) != old:
                self._change(marker=new, adler=None)
                if size >= SMALL_BYTES:
                    self._save()
                self._count(new.size, new.size - old.size)
            return new != old

        is_resumed = bool(self._entry.marker.spans)
        self._change(route="direct")
        if size >= SMALL_BYTES:
            self._save()
        while (marker := self._entry.marker).unbroken < size:
            end = min(marker.unbroken + self._segment_bytes, size)
            servers.send(marker.plus([(end, size)]), arrived)
            if self._entry.marker == marker:
                # A server that sends no marker is taken at its word.
                arrived(RestartMarker(((0, end),)))
        if is_resumed:
            self._count(size, servers.repair_head(size))

    def _adler_so_far(self) -> tuple[str, str] | None:
        """Unlike SHA-256, it can be carried on from a stored value."""
        adler = self._entry.adler
        return None if adler is None or self._source.has_checksums else ("ADLER32", f"{adler:08x}")

    def _count(self, done: int, moved: int) -> None:
        self._audited.size += moved
        self._statuses.report_progress(self._names[1], done, moved)
