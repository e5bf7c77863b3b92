"""Copies files reliably, for any kind of job.

    check_files(context, files_in(rules))       # in Job.validate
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
from gds.errors import AddressRefused, BadMessage, CallerError, GdsError, LimitExceeded, NotFound
from gds.services.transfer.copy import FileCopy
from gds.services.transfer.endpoints import Endpoint, visit_to
from gds.services.transfer.file_status import FileStatus, FileStatusStore
from gds.transport.base import Address, Source
from gds.transport.file_session import FileSession, FileStat

STREAMS = 4
# How long a caller waits for parts to be removed.
_CLEAN_UP_SECONDS = 30


@dataclass(frozen=True)
class CopiedFile:
    size: int
    # ALGORITHM:HEX
    checksum: str
    # The source's version, for `has_changed`.
    stamp: str


class Copier:
    """For one thread. It keeps its connections from one file to the next, and gives the attempt its progress.

    A CallerError, such as NotFound or TransferRefused, will not pass. Another attempt may mend any other error.
    """

    def __init__(self, ledger: FileStatusStore, streams: int | None = None) -> None:
        self._ledger, self._attempt, self._remotes = ledger, ledger.attempt, ledger.attempt.context.remotes
        self._streams = streams or min(STREAMS, self._attempt.context.container.limits.transfer_streams)
        self._visited: list[str] = []
        self._visits: list[FileSession] = []

    @classmethod
    def of(cls, job: Job, attempt: JobAttempt) -> Self:
        return cls(FileStatusStore(attempt, job.state_machine.record.term))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._hang_up()

    def measure(self, source: str, target: str) -> None:
        """Count the file in the attempt's total before it is copied."""
        if not self._ledger.entry(source, target).stamp:
            with self._trying(source, target) as (reading, _):
                self._ledger.change(source, target, stamp=reading.stamp())

    def copy(self, source: str, target: str) -> CopiedFile:
        if self._ledger.entry(source, target).status is not FileStatus.FINISHED:
            with (
                self._trying(source, target) as ends,
                self._attempt.audited_transfer("transfer", source, target) as movement,
            ):
                FileCopy(self._ledger, (source, target), *ends, movement).make(self._streams)
                entry = self._ledger.entry(source, target)
                movement.size, (algorithm, _, value) = entry.marker.size, entry.checksum.partition(":")
                if algorithm == "SHA256":
                    movement.sha256 = value
                else:
                    movement.checksum = entry.checksum.lower()
                self._attempt.has_advanced = True
        entry = self._ledger.entry(source, target)
        return CopiedFile(entry.marker.size, entry.checksum, json.dumps([vars(entry.stamp), entry.checksum]))

    def has_changed(self, source: str, stamp: str) -> bool:
        """Since the copy that gave this stamp, if any. Where its size and time cannot tell, its checksum does."""
        if not stamp:
            return True
        fields, checksum = json.loads(stamp)
        with self._ends(self._remotes.locate(source)) as [end]:
            if end.stamp() != (then := FileStat(**fields)):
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
            with self._ends(self._remotes.locate(target)) as [end]:
                now = end.stamp()
                version = json.dumps(vars(now)) if now.version and now.is_settled else ""
                return version if (version and version == verified) or end.has(checksum) else None
        except NotFound:
            return None

    @contextmanager
    def _trying(self, source: str, target: str) -> Iterator[tuple[Endpoint, Endpoint]]:
        ledger = self._ledger
        try:
            with self._ends(*_located(self._attempt.context, source, target)) as (reading, writing):
                yield reading, writing
        except GdsError as error:
            self._attempt.cancellation.check()
            entry = ledger.entry(source, target)
            if entry.marker.size > entry.furthest:
                self._attempt.has_advanced = True
            status = FileStatus.FAILED if isinstance(error, CallerError) else FileStatus.RETRYING
            counts = {"furthest": max(entry.furthest, entry.marker.size), "failures": entry.failures + 1}
            ledger.change(source, target, status=status, error=error.message, **counts)
            raise

    @contextmanager
    def _ends(self, *addresses: Address) -> Iterator[list[Endpoint]]:
        self._attempt.cancellation.check()
        if (remotes := [it.remote for it in addresses]) != self._visited[: len(remotes)]:
            self._hang_up()
            self._visited = remotes
            self._visits = [visit_to(self._remotes, it, self._attempt.cancellation) for it in addresses]
        try:
            yield [Endpoint(self._remotes, *it) for it in zip(self._visits, addresses, strict=False)]
        except BaseException:
            self._hang_up()
            raise

    def _hang_up(self) -> None:
        for visit in self._visits:
            visit.close()


def files_in(rules: JobRules) -> list[tuple[str, str]]:
    """The source and the target of each."""
    return [(it.required("source"), it.required("target")) for it in rules.children("file")]


def check_files(context: JobContext, files: Sequence[tuple[str, str]]) -> None:
    """Refuse, without connecting, the sources and targets that no attempt could copy."""
    if len(files) > (most := context.container.limits.job_items):
        raise LimitExceeded(f"A job has at most {most} files (limits.job_items), and this has {len(files)}.")
    located = [_located(context, *it) for it in files]
    sources, targets = {_place(source) for source, _ in located}, set()
    for source, target in located:
        if (place := _place(target)) == _place(source):
            raise BadMessage(f"{target} is both the source and the target of a file.")
        if place in targets:
            raise BadMessage(f"Two files have the target {target}.")
        if place in sources:
            raise BadMessage(f"{target} is one file's target and another's source.", hint="Use two jobs.")
        targets.add(place)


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


def _place(address: Address) -> tuple[object, ...]:
    return address.scheme, address.host, address.port, posixpath.normpath(address.path).lstrip("/"), address.query
