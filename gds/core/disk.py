"""Disk space: limits, the budget that files share, scratch files, and syncing."""

import io
import os
import sys
import threading
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryFile
from typing import TYPE_CHECKING, BinaryIO

from gds.errors import GdsError, LimitExceeded

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer

_WRITE_BEHIND_BYTES = 8 << 20


def sync(path: Path) -> None:
    """Make a file's content, or a folder's names, outlast a power cut."""
    if sys.platform == "win32":
        # It can sync no folder, and a file only if that is open for writing. Text mode would cut off a final Ctrl-Z.
        if path.is_dir():
            return
        descriptor = os.open(path, os.O_RDWR | os.O_BINARY)
    else:
        descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def begin_sync(file: BinaryIO) -> None:
    """Start writing a small file to disk without waiting. Syncing many such files then costs about one wait."""
    file.flush()
    # A large file would lose its place in the cache.
    if sys.platform == "linux" and file.tell() <= 1 << 20:
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def write_chunks(file: BinaryIO, chunks: Iterable[bytes]) -> int:
    """Write, and have the disk follow closely, so that a later sync has little to wait for. Returns the count."""
    start = begun = end = file.tell()
    for chunk in chunks:
        end += file.write(chunk)
        if sys.platform == "linux" and end - begun >= _WRITE_BEHIND_BYTES:
            # Pages that have yet to reach the disk stay in the cache.
            os.posix_fadvise(file.fileno(), begun, end - begun, os.POSIX_FADV_DONTNEED)
            begun = end
    begin_sync(file)
    return end - start


@dataclass(frozen=True)
class DiskLimit:
    """A largest size, and the error for anything larger."""

    megabytes: int
    error: GdsError

    def check(self, size: int) -> None:
        if size > self.megabytes << 20:
            raise self.error.at()


class DiskBudget:
    """A count of the bytes that some files or folders take, in total and for each owner."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._sizes: dict[Path, tuple[str | None, int]] = {}
        self._used: Counter[str | None] = Counter()

    def charge(
        self, path: Path, size: int, total: DiskLimit, owner: str | None = None, share: DiskLimit | None = None
    ) -> None:
        """Count bytes that are about to be written, or refuse them. `share` limits all that the owner has."""
        with self._lock:
            total.check(self._used.total() + size)
            if share:
                share.check(self._used[owner] + size)
            self._put(path, owner, self._pop(path) + size)

    def record(self, path: Path, size: int, owner: str | None = None) -> None:
        """Replace what is counted for the path, whatever the limits."""
        with self._lock:
            self._pop(path)
            self._put(path, owner, size)

    def release(self, path: Path) -> None:
        self.record(path, 0)

    def _pop(self, path: Path) -> int:
        owner, size = self._sizes.pop(path, (None, 0))
        self._used[owner] -= size
        return size

    def _put(self, path: Path, owner: str | None, size: int) -> None:
        if size:
            self._sizes[path] = owner, size
            self._used[owner] += size


@dataclass(frozen=True)
class Spool:
    """A folder for scratch files, and the largest size of each."""

    folder: Path
    megabytes: int

    def file(self) -> BinaryIO:
        """An empty file that cannot outgrow the limit. It has no name, so not even a crash leaves it behind."""
        too_large = LimitExceeded(
            f"More than {self.megabytes} MB would have to wait on disk (limits.spool_megabytes).",
            hint="Send or ask for the data in several requests.",
        )
        return _LimitedFile(TemporaryFile(dir=self.folder, buffering=0), DiskLimit(self.megabytes, too_large))

    @contextmanager
    def holding(self, chunks: Iterable[bytes]) -> Iterator[BinaryIO]:
        """All the chunks, in a file that is at its start."""
        with self.file() as file:
            for chunk in chunks:
                file.write(chunk)
            file.seek(0)
            yield file


class _LimitedFile(io.BufferedRandom):
    def __init__(self, raw: io.RawIOBase, limit: DiskLimit) -> None:
        super().__init__(raw)
        self._limit = limit

    def write(self, data: "ReadableBuffer") -> int:
        self._limit.check(self.tell() + memoryview(data).nbytes)
        return super().write(data)

    def close(self) -> None:
        # On a full disk the buffer cannot be flushed, but nobody can read it afterwards either.
        with suppress(OSError):
            super().close()
