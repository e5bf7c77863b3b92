"""One attempt at one file: resume its part or begin it, compare it with the source, and put it in place."""

import hashlib
import posixpath
from contextlib import closing, suppress
from dataclasses import replace

from gds.container.jobs.context import AuditedTransfer
from gds.container.staging import StagedDelivery
from gds.errors import CallerError, GdsError, NotFound, TransferFailed
from gds.services.transfer.endpoints import Endpoint, compare
from gds.services.transfer.file_status import FileStatus, FileStatusStore
from gds.services.transfer.sending import FileSender
from gds.transport.file_session import CannotResume, FileStat, WritableFileSession
from gds.transport.restart_marker import RestartMarker

_NOTHING = {"marker": RestartMarker(), "adler": 1, "checksum": "", "verified_by": ""}


class FileCopy:
    def __init__(
        self,
        ledger: FileStatusStore,
        names: tuple[str, str],
        source: Endpoint,
        target: Endpoint,
        movement: AuditedTransfer,
    ) -> None:
        self._attempt, self._source, self._target = ledger.attempt, source, target
        self._staging = ledger.attempt.context.staging
        self._file = FileSender(ledger, names, source, movement)
        # The same at every attempt. It does not give away the job's handle.
        name = hashlib.sha256(f"{self._attempt.path} {self._attempt.run} {target.address}".encode()).hexdigest()[:24]
        path = posixpath.join(posixpath.dirname(target.address.path), f".gds-{name}.part")
        self._part = replace(target, address=replace(target.address, path=path))

    def make(self, streams: int) -> None:
        writer = self._target.visit
        if not self._is_in_place():
            if isinstance(writer, WritableFileSession):
                self._through_part(writer, streams)
            else:
                self._in_one_piece()
        self._staging.note(str(self._part.address), None)
        self._file.change(status=FileStatus.FINISHED, error="")

    def _is_in_place(self) -> bool:
        """Whether an earlier attempt did everything but say so."""
        if not (checksum := self._file.entry.checksum):
            return False
        if isinstance(self._target.visit, WritableFileSession) and self._part.size() is not None:
            return False
        try:
            return self._target.has(checksum)
        except CallerError:
            self._target.visit.close()
            return False

    def _through_part(self, writer: WritableFileSession, streams: int) -> None:
        try:
            stamp = self._begin(writer)
            try:
                passed = self._file.fill(writer, self._part.address, streams)
            except CannotResume:
                self._source.visit.close()
                self._file.change(**_NOTHING, can_resume=False)
                stamp = self._begin(writer)
                passed = self._file.fill(writer, self._part.address, streams)
            self._check_source(stamp, self._file.entry.marker.size)
            self._verify(passed if stamp.is_settled else None)
            writer.rename(self._part.address, self._target.address)
        except CallerError as refusal:
            self._attempt.cancellation.check()
            writer.close()
            if self._file.entry.marker.spans and isinstance(refusal, NotFound) and self._part.size() is None:
                raise self._start_over(f"The part of {self._target.address} has vanished") from refusal
            self._give_up(writer)
            raise

    def _begin(self, writer: WritableFileSession) -> FileStat:
        entry, stamp = self._file.entry, self._source.stamp()
        is_same = stamp.version and stamp == entry.stamp and entry.can_resume
        if entry.stamp and is_same and entry.marker.spans and (self._part.size() or 0) >= entry.marker.end:
            self._file.change(status=FileStatus.ACTIVE, checksum="")
            return entry.stamp
        self._staging.keep(self._part.address, self._attempt.path)
        self._file.change(**_NOTHING, status=FileStatus.ACTIVE, stamp=stamp)
        if entry.route:
            writer.remove(self._part.address)
        return stamp

    def _check_source(self, stamp: FileStat, size: int) -> None:
        if self._source.stamp() != stamp:
            raise self._start_over(f"{self._source.address} changed while it was being read")
        if stamp.size is not None and size < stamp.size:
            raise TransferFailed(f"{self._source.address} has {stamp.size} bytes, but its server sent {size}.")

    def _verify(self, passed: tuple[str, str] | None) -> None:
        size = self._file.entry.marker.size
        if (stored := self._part.size()) != size:
            # Some servers agree to a restart, and then ignore it.
            self._file.change(can_resume=self._file.entry.route == "direct")
            raise self._start_over(f"The part of {self._target.address} has {stored or 0} bytes, but {size} were sent")
        found = compare(self._source, self._part, size, passed)
        if found.of_source != found.of_target:
            raise self._start_over(
                f"The {found.algorithm} checksum of {self._source.address} is {found.of_source}, "
                f"but that of its copy for {self._target.address} was {found.of_target}"
            )
        self._file.change(checksum=f"{found.algorithm}:{found.of_source}", verified_by=found.means)

    def _in_one_piece(self) -> None:
        """For a target that has no parts to resume. Its transport sends checksums along."""
        file, attempt, address, stamp = self._file, self._attempt, self._target.address, self._source.stamp()
        file.change(**_NOTHING, status=FileStatus.ACTIVE, stamp=stamp, route="relayed")
        delivery = StagedDelivery(self._staging, attempt.context.spool, address, attempt.cancellation)
        try:
            with closing(file.passing()) as chunks:
                delivery.stage(attempt.context.remotes.target(address), chunks)
            self._check_source(stamp, file.offset)
            if self._source.own_checksum("SHA256") not in (None, sha256 := file.sha256.hexdigest()):
                raise self._start_over(f"What came from {self._source.address} did not have its SHA256 checksum")
            marker = RestartMarker().plus([(0, file.offset)])
            file.change(marker=marker, checksum=f"SHA256:{sha256}", verified_by="a checksum sent with the content")
            delivery.commit()
        except BaseException:
            delivery.abort()
            raise

    def _start_over(self, reason: str) -> TransferFailed:
        self._file.change(**_NOTHING)
        return TransferFailed(f"{reason}, so the file starts over.")

    def _give_up(self, writer: WritableFileSession) -> None:
        """A part with something in it stays, for `start` to resume."""
        if not (entry := self._file.entry).marker.spans and entry.route:
            with suppress(GdsError):
                writer.remove(self._part.address)
                self._staging.note(str(self._part.address), None)
