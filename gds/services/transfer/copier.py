"""Copies files reliably, for any kind of job.

    check_files(context, files_in(rules))     # in Job.validate
    with Copier.of(job, attempt) as copier:   # in Job.work
        if copier.has_changed(source, stamp):
            stamp = copier.copy(source, target).stamp
    discard_parts(job)                        # in Job.clean_up, and after a cancel

Markers are stored by job, run and target, so the job's next attempt resumes, and does not send a finished file again.
"""

import json
import posixpath
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Self

from gds.container.jobs.attempt import JobAttempt
from gds.container.jobs.context import JobContext
from gds.container.jobs.job import Job
from gds.container.jobs.rules import JobRules
from gds.core.cancellation import Cancellation
from gds.core.files import FileSystem
from gds.errors import AddressRefused, BadMessage, CallerError, GdsError, LimitExceeded, NotFound
from gds.services.transfer.copy import FileCopy
from gds.services.transfer.endpoints import Endpoint, FileVersion
from gds.services.transfer.file_status import FileStatus, FileStatusStore
from gds.services.transfer.settings import TransferLimits
from gds.transport.base import Address, Source

STREAMS = 4
# How long a caller waits for parts to be removed.
_CLEAN_UP_SECONDS = 30


@dataclass(frozen=True)
class CopiedFile:
    """A file that has arrived and been verified."""

    size: int
    # The source's version, for `has_changed`.
    stamp: str


class Copier:
    """A copier of files, for one thread. It keeps its connections between files, and reports progress.

    A CallerError, such as NotFound or TransferRefused, will not pass. Another attempt may mend any other error.
    """

    def __init__(self, statuses: FileStatusStore, streams: int | None = None) -> None:
        self._statuses, self._attempt, self._remotes = statuses, statuses.attempt, statuses.attempt.context.remotes
        limits = TransferLimits.of(self._attempt.context.container.limits)
        self._streams = streams or min(STREAMS, limits.transfer_streams)
        self._connected_remotes: list[str] = []
        self._file_systems: list[FileSystem[Address] | None] = []

    @classmethod
    def of(cls, job: Job, attempt: JobAttempt) -> Self:
        return cls(FileStatusStore(attempt, job.state_machine.record.fence))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._disconnect()

    def measure(self, source: str, target: str) -> None:
        """Count the file in the attempt's total before it is copied."""
        if not self._statuses.entry(source, target).stamp:
            with self._recording_failure(source, target) as (reading, _):
                self._statuses.change(source, target, stamp=reading.version())

    def copy(self, source: str, target: str) -> CopiedFile:
        if self._statuses.entry(source, target).status is not FileStatus.FINISHED:
            with (
                self._recording_failure(source, target) as ends,
                self._attempt.audited_transfer("transfer", source, target) as audited,
            ):
                FileCopy(self._statuses, (source, target), *ends, audited).run(self._streams)
                entry = self._statuses.entry(source, target)
                audited.size, (algorithm, _, value) = entry.marker.size, entry.checksum.partition(":")
                if algorithm == "SHA256":
                    audited.sha256 = value
                else:
                    audited.checksum = entry.checksum.lower()
                self._attempt.has_advanced = True
        entry = self._statuses.entry(source, target)
        return CopiedFile(entry.marker.size, json.dumps([vars(entry.stamp), entry.checksum]))

    def has_changed(self, source: str, stamp: str) -> bool:
        """Since the copy that gave this stamp, if any. Where its size and time cannot tell, its checksum does."""
        if not stamp:
            return True
        fields, checksum = json.loads(stamp)
        with self._endpoints(self._remotes.locate(source)) as [end]:
            if end.version() != (then := FileVersion(**fields)):
                return True
            if then.version and then.is_settled:
                return False
            return checksum.startswith("SIZE") or not end.has(checksum)

    def verify(self, target: str, stamp: str, verified: str) -> str | None:
        """None if the copy that gave this stamp is gone or has been edited.

        Otherwise it gives the next call's `verified`, which saves a checksum while the copy keeps its size and time.
        """
        _, checksum = json.loads(stamp)
        try:
            with self._endpoints(self._remotes.locate(target)) as [end]:
                now = end.version()
                version = json.dumps(vars(now)) if now.version and now.is_settled else ""
                return version if (version and version == verified) or end.has(checksum) else None
        except NotFound:
            return None

    @contextmanager
    def _recording_failure(self, source: str, target: str) -> Iterator[tuple[Endpoint, Endpoint]]:
        statuses = self._statuses
        try:
            with self._endpoints(*_located(self._attempt.context, source, target)) as (reading, writing):
                yield reading, writing
        except GdsError as error:
            self._attempt.cancellation.check()
            entry = statuses.entry(source, target)
            if entry.marker.size > entry.furthest:
                self._attempt.has_advanced = True
            status = FileStatus.FAILED if isinstance(error, CallerError) else FileStatus.RETRYING
            counts = {"furthest": max(entry.furthest, entry.marker.size), "failures": entry.failures + 1}
            statuses.change(source, target, status=status, error=error.message, **counts)
            raise

    @contextmanager
    def _endpoints(self, *addresses: Address) -> Iterator[list[Endpoint]]:
        (cancellation := self._attempt.cancellation).check()
        if (remotes := [address.remote for address in addresses]) != self._connected_remotes[: len(remotes)]:
            self._disconnect()
            self._connected_remotes = remotes
            self._file_systems = [self._remotes.file_system(address) for address in addresses]
        try:
            yield [
                Endpoint(self._remotes, files, address, cancellation)
                for files, address in zip(self._file_systems, addresses, strict=False)
            ]
        except BaseException:
            self._disconnect()
            raise

    def _disconnect(self) -> None:
        for files in filter(None, self._file_systems):
            files.close()


def files_in(rules: JobRules) -> list[tuple[str, str]]:
    """The source and the target of each."""
    return [(file.required("source"), file.required("target")) for file in rules.children("file")]


def check_files(context: JobContext, files: Sequence[tuple[str, str]]) -> None:
    """Refuse, without connecting, the sources and targets that no attempt could copy."""
    if len(files) > (most := context.container.limits.job_items):
        raise LimitExceeded(f"A job has at most {most} files (limits.job_items), and this has {len(files)}.")
    located = [_located(context, *file) for file in files]
    sources, targets = {_identity(source) for source, _ in located}, set()
    for source, target in located:
        if (identity := _identity(target)) == _identity(source):
            raise BadMessage(f"{target} is both the source and the target of a file.")
        if identity in targets:
            raise BadMessage(f"Two files have the target {target}.")
        if identity in sources:
            raise BadMessage(f"{target} is one file's target and another's source.", hint="Use two jobs.")
        targets.add(identity)


def discard_parts(job: Job) -> None:
    """Call it when no attempt is under way. What cannot be removed now is left to the site's sweep."""
    staging = job.context.staging

    def remove() -> None:
        for url in parts:
            staging.remove(url, Cancellation())

    if parts := staging.release(job.path):
        job.container.threads.start(remove, "clean-up").wait(_CLEAN_UP_SECONDS)


def _located(context: JobContext, source: str, target: str) -> tuple[Address, Address]:
    remotes = context.remotes
    remotes.source(reading := remotes.locate(source))
    if not isinstance(remotes.target(writing := remotes.locate(target, write=True)), Source):
        raise AddressRefused(f"{writing.scheme} addresses hold no files, so {target} cannot be a copy's target.")
    return reading, writing


def _identity(address: Address) -> tuple[object, ...]:
    return address.scheme, address.host, address.port, posixpath.normpath(address.path).lstrip("/"), address.query
