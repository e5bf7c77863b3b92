"""Copies files reliably, for any kind of job.

    check_files(context, files_in(rules))     # in Job.validate
    with Copier.of(job, attempt) as copier:   # in Job.work
        if copier.has_changed(source, stamp):
            stamp = copier.copy(source, target).stamp
    Batch(copier.statuses, files).run()       # for many files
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
from gds.errors import AddressRefused, BadMessage, GdsError, LimitExceeded, NotFound
from gds.services.transfer.copy import FileCopy
from gds.services.transfer.endpoints import Endpoint, FileVersion
from gds.services.transfer.file_status import FileStatus, FileStatusStore
from gds.services.transfer.group import File, FileGroup
from gds.services.transfer.settings import TransferLimits
from gds.soap import addresses
from gds.transport.base import Address
from gds.transport.guard import Remotes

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
        self.statuses, self._attempt, self._remotes = statuses, statuses.attempt, statuses.attempt.context.remotes
        limits = TransferLimits.of(self._attempt.context.container.limits)
        self._streams = streams or min(STREAMS, limits.transfer_streams)
        self._connected: list[Endpoint] = []

    @classmethod
    def of(cls, job: Job, attempt: JobAttempt) -> Self:
        return cls(FileStatusStore(attempt, job.state_machine.record.fence))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._disconnect()

    def measure_group(self, files: list[File]) -> dict[File, GdsError]:
        """Count the files in the attempt's total before they are copied. Returns the errors of those that failed."""
        group, remotes = FileGroup(self.statuses, files, self._disconnect), self._remotes.for_batch()

        def measure(file: File) -> None:
            with self._endpoints(remotes.locate(file[0])) as [source]:
                remotes.source(source.address)
                self.statuses.change(*file, stamp=source.version())

        group.each(measure)
        group.save()
        return group.errors

    def copy_group(self, files: list[File]) -> dict[File, GdsError]:
        """Copy small files with one set of commits. Returns the errors of those that failed."""
        group, remotes = FileGroup(self.statuses, files, self._disconnect), self._remotes.for_batch()
        by_remotes: dict[tuple[str, str], dict[File, tuple[Address, Address]]] = {}

        def locate(file: File) -> None:
            source, target = ends = _located(remotes, *file)
            by_remotes.setdefault((source.remote, target.remote), {})[file] = ends

        group.each(locate)
        group.save()
        for located in by_remotes.values():
            group.errors |= self._copy_between_two_remotes(located)
        return group.errors

    def copy(self, source: str, target: str) -> CopiedFile:
        is_finished = self.statuses.entry(source, target).status is FileStatus.FINISHED
        if not is_finished and (errors := self.copy_group([(source, target)])):
            raise errors[source, target]
        entry = self.statuses.entry(source, target)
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

    def _copy_between_two_remotes(self, located: dict[File, tuple[Address, Address]]) -> dict[File, GdsError]:
        attempt, files, copies = self._attempt, list(located), {}
        group = FileGroup(self.statuses, files, self._disconnect)
        with (
            self._endpoints(*located[files[0]]) as (reading, writing),
            attempt.context.audited_transfers("transfer", attempt.path, files) as transfers,
        ):
            for (file, (source, target)), audited in zip(located.items(), transfers, strict=True):
                ends = reading.at(source), writing.at(target)
                copies[file] = FileCopy(self.statuses, file, *ends, audited, self._streams)
            group.copy(copies, writing.writer)
            for file, audited in zip(files, transfers, strict=True):
                audited.error = group.errors.get(file)
        return group.errors

    @contextmanager
    def _endpoints(self, *addresses: Address) -> Iterator[list[Endpoint]]:
        (cancellation := self._attempt.cancellation).check()
        if [address.remote for address in addresses] != [
            end.address.remote for end in self._connected[: len(addresses)]
        ]:
            self._disconnect()
            self._connected = [Endpoint.of(self._remotes, address, cancellation) for address in addresses]
        try:
            yield [end.at(address) for end, address in zip(self._connected, addresses, strict=False)]
        except BaseException:
            self._disconnect()
            raise

    def _disconnect(self) -> None:
        for end in self._connected:
            end.disconnect()


def files_in(rules: JobRules) -> list[File]:
    """The source and the target of each."""
    return [(file.required("source"), file.required("target")) for file in rules.children("file")]


def check_files(context: JobContext, files: Sequence[File]) -> None:
    """Refuse, without connecting, the sources and targets that no attempt could copy."""
    if len(files) > (most := context.container.limits.job_items):
        raise LimitExceeded(f"A job has at most {most} files (limits.job_items), and this has {len(files)}.")
    remotes = context.remotes.for_batch()
    located = [_located(remotes, *file) for file in files]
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


def _located(remotes: Remotes, source: str, target: str) -> tuple[Address, Address]:
    for url in (source, target):
        if addresses.resource_at(addresses.SERVICES + url.rstrip("/").partition(addresses.SERVICES)[2]):
            raise AddressRefused(f"{url} is a service, not a file.", hint="To copy between databases, name tables.")
    remotes.source(reading := remotes.locate(source))
    remotes.target(writing := remotes.locate(target, write=True))
    if not remotes.holds_files(writing):
        raise AddressRefused(f"{writing.scheme} addresses hold no files, so {target} cannot be a copy's target.")
    return reading, writing


def _identity(address: Address) -> tuple[object, ...]:
    return address.scheme, address.host, address.port, posixpath.normpath(address.path).lstrip("/"), address.query
