"""The status of each file in a job's run. Each has its own row, so that a change costs the same in a long job."""

import json
import threading
from collections.abc import Iterable
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import Any, Self

from sqlalchemy import bindparam

from gds.container.jobs.attempt import JobAttempt
from gds.container.state.lease import FencingToken
from gds.services.transfer.endpoints import FileVersion
from gds.services.transfer.state_tables import copies
from gds.transport.gridftp.third_party import RestartMarker

_UPDATE = copies.update().where(copies.c.path == bindparam("job"), copies.c.target == bindparam("which"))


class FileStatus(StrEnum):
    """A file's status, as fileTransferStatus shows it."""

    PENDING = "PENDING"
    ACTIVE = "ACTIVE"
    RETRYING = "RETRYING"
    FINISHED = "FINISHED"
    FAILED = "FAILED"
    CANCELLED = "CANCELLED"


@dataclass(frozen=True)
class FileEntry:
    """The stored progress of one file. The names of its fields are keys in the state database."""

    source: str
    status: FileStatus = FileStatus.PENDING
    # Of the source, when its part was begun.
    stamp: FileVersion | None = None
    # What the target has said that it holds, and the Adler-32 of that if all of it passed through us.
    marker: RestartMarker = RestartMarker()  # noqa: RUF009
    adler: int | None = 1
    # The most that the marker has covered at the end of an attempt.
    furthest: int = 0
    # Empty until a part is begun.
    route: str = ""
    can_resume: bool = True
    # ALGORITHM:HEX. It is stored before the file is put in place.
    checksum: str = ""
    verified_by: str = ""
    failures: int = 0
    error: str = ""

    @property
    def size(self) -> int | None:
        return self.marker.size if self.status is FileStatus.FINISHED else self.stamp.size if self.stamp else None

    @classmethod
    def from_json(cls, text: str) -> Self:
        fields = json.loads(text)
        stamp, marker = fields["stamp"] and FileVersion(**fields["stamp"]), RestartMarker.read(fields["marker"])
        return cls(**fields | {"status": FileStatus(fields["status"]), "stamp": stamp, "marker": marker})

    def to_json(self) -> str:
        return json.dumps(vars(self) | {"stamp": self.stamp and vars(self.stamp), "marker": str(self.marker)})


def stored_entries(fence: FencingToken, path: str, run: int) -> dict[str, FileEntry]:
    """By target."""
    with fence.state.transaction() as state:
        rows = state.execute(copies.select().where(copies.c.path == path, copies.c.run == run)).all()
    return {row.target: FileEntry.from_json(row.entry) for row in rows}


class FileStatusStore:
    """The entries of a run's files, and their total progress. Several threads may use it, each for its own file."""

    def __init__(self, attempt: JobAttempt, fence: FencingToken) -> None:
        self.attempt, self._fence = attempt, fence
        self._lock = threading.Lock()
        with fence.transaction() as state:
            state.execute(copies.delete().where(copies.c.path == attempt.path, copies.c.run != attempt.run))
        self._entries = stored_entries(fence, attempt.path, attempt.run)
        self._stored = dict(self._entries)
        # It is ahead of the markers by what a relay has sent since.
        self.done = {target: entry.marker.size for target, entry in self._entries.items()}
        self._all_done = sum(self.done.values())
        self._total = sum(entry.size or 0 for entry in self._entries.values())
        # With no file under way, a replication keeps the progress of its tables.
        if self._entries:
            attempt.progress(self._all_done, max(self._total, self._all_done), "bytes")

    def entry(self, source: str, target: str) -> FileEntry:
        stored = self._entries.get(target)
        return stored if stored and stored.source == source else FileEntry(source)

    def change(self, source: str, target: str, /, **changes: Any) -> None:
        """It is only in memory until `save`."""
        entry, old = replace(self.entry(source, target), **changes), self._entries.get(target)
        with self._lock:
            self._entries[target] = entry
            self._total += (entry.size or 0) - ((old and old.size) or 0)
        self.report_progress(target, entry.marker.size)

    def save(self, targets: Iterable[str]) -> None:
        """Store what has changed of these files, in one transaction."""
        path, run, stored = self.attempt.path, self.attempt.run, self._stored
        entries = {target: self._entries[target] for target in targets if target in self._entries}
        changed = {target: entry for target, entry in entries.items() if entry is not stored.get(target)}
        texts = {target: entry.to_json() for target, entry in changed.items()}
        new = [{"path": path, "target": key, "run": run, "entry": texts[key]} for key in texts if key not in stored]
        old = [{"job": path, "which": key, "entry": texts[key]} for key in texts if key in stored]
        if changed:
            with self._fence.transaction() as state:
                for statement, rows in ((copies.insert(), new), (_UPDATE, old)):
                    if rows:
                        state.execute(statement, rows)
            stored.update(changed)

    def report_progress(self, target: str, done: int, moved: int = 0) -> None:
        with self._lock:
            self._all_done += done - self.done.get(target, 0)
            self.done[target] = done
            self.attempt.count(size=moved)
            self.attempt.progress(self._all_done, max(self._total, self._all_done), "bytes")
