"""A file of rows that may become a delivery."""

import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

import pyarrow as pa

from gds.core.settings import MEGABYTE
from gds.errors import QueueFull
from gds.rows import Column, schema_of
from gds.services.distribution.queue.entries import QueueEntry


class PendingFile:
    """A RowWriter, whose file is a `gds.rows.files.RowsFile`. `charge` is told each size before it is written."""

    def __init__(self, path: Path, megabytes: int, charge: Callable[[int], None]) -> None:
        path.touch(mode=0o600)
        self.path, self._file = path, path.open("r+b")
        self._megabytes, self._charge = megabytes, charge
        self._starts = [0]

    def begin(self, columns: Sequence[Column]) -> None:
        self._schema = schema_of(columns)
        self._writer = pa.ipc.new_file(self._file, self._schema)

    def write(self, batch: pa.RecordBatch) -> None:
        if not len(batch):
            return
        if self._file.tell() + (size := pa.ipc.get_record_batch_size(batch)) > self._megabytes * MEGABYTE:
            raise QueueFull(
                f"One delivery alone would take more than {self._megabytes} MB (limits.backlog_megabytes).",
                hint="Ask for fewer rows or columns, or ask the site's owner to raise the limit.",
            )
        self._charge(size)
        self._writer.write_batch(pa.RecordBatch.from_arrays(batch.columns, schema=self._schema))
        self._starts.append(self._starts[-1] + len(batch))

    def finish(self) -> QueueEntry:
        """The file now outlasts a power cut. The entry takes its rows for all that there are."""
        self._writer.close()
        self._file.flush()
        os.fsync(self._file)
        return QueueEntry(self.path.name, self._file.tell(), self._starts, self._starts[-1])

    def close(self) -> None:
        # On a full disk the buffer cannot be flushed, but then the file was not finished.
        with suppress(OSError):
            self._file.close()
