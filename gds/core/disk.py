"""Scratch space on disk, and files that outlast a power cut."""

import io
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryFile
from typing import TYPE_CHECKING, BinaryIO

from gds.core.settings import MEGABYTE
from gds.errors import LimitExceeded

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer

import os


def sync(path: Path) -> None:
    """A file's content, or a folder's names."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@dataclass(frozen=True)
class Spool:
    folder: Path
    megabytes: int

    def file(self) -> BinaryIO:
        """An empty file that cannot outgrow the limit. It has no name, so not even a crash leaves it behind."""
        return _Bounded(TemporaryFile(dir=self.folder, buffering=0), self.megabytes)

    @contextmanager
    def holding(self, chunks: Iterable[bytes]) -> Iterator[BinaryIO]:
        """All the chunks, in a file that is at its start."""
        with self.file() as file:
            for chunk in chunks:
                file.write(chunk)
            file.seek(0)
            yield file


class _Bounded(io.BufferedRandom):
    def __init__(self, raw: io.RawIOBase, megabytes: int) -> None:
        super().__init__(raw)
        self._megabytes = megabytes

    def write(self, data: "ReadableBuffer") -> int:
        if self.tell() + memoryview(data).nbytes > self._megabytes * MEGABYTE:
            raise LimitExceeded(
                f"More than {self._megabytes} MB would have to wait on disk (limits.spool_megabytes).",
                hint="Send or ask for the data in several requests.",
            )
        return super().write(data)

    def close(self) -> None:
        # On a full disk the buffer cannot be flushed, but nobody can read it afterwards either.
        with suppress(OSError):
            super().close()
