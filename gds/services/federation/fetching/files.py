"""The files that one query's fetches fill."""

import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import count
from pathlib import Path

import pyarrow as pa

from gds.core.settings import MEGABYTE
from gds.errors import LimitExceeded
from gds.rows import Column, schema_of


class StagingFolder:
    def __init__(self, path: Path, megabytes: int) -> None:
        self._path, self._megabytes = path, megabytes
        self._numbers = count()
        self._used = 0
        self._counting = threading.Lock()

    def new_path(self) -> Path:
        return self._path / f"fetch_{next(self._numbers)}.arrow"

    def take(self, size: int) -> None:
        with self._counting:
            if self._used + size > self._megabytes * MEGABYTE:
                raise LimitExceeded(
                    f"The query fetches more than {self._megabytes} MB from its sources (limits.spool_megabytes).",
                    hint="Ask for fewer columns, or add a condition that the sources can apply.",
                )
            self._used += size

    def give_back(self, size: int) -> None:
        with self._counting:
            self._used -= size


class StagingFile:
    def __init__(self, folder: StagingFolder, on_rows: Callable[[int], object]) -> None:
        """`on_rows` is told how many it has so far."""
        self._folder, self._on_rows = folder, on_rows
        self.path = folder.new_path()
        self.rows = self._size = 0
        self._writer: pa.ipc.RecordBatchFileWriter | None = None

    def begin(self, columns: Sequence[Column]) -> None:
        self._file = self.path.open("wb")
        self._writer = pa.ipc.new_file(self._file, schema_of(columns))

    def write(self, batch: pa.RecordBatch) -> None:
        assert self._writer
        self._folder.take(size := pa.ipc.get_record_batch_size(batch))
        self._size += size
        self._writer.write_batch(batch)
        self.rows += len(batch)
        self._on_rows(self.rows)

    def close(self) -> None:
        if self._writer:
            with self._file:
                self._writer.close()

    def discard(self) -> None:
        with suppress(OSError):
            self.close()
        self.path.unlink(missing_ok=True)
        self._folder.give_back(self._size)
