"""Rows on disk: spill files for batches that wait, and indexed Arrow files."""

import os
from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO, Self

import pyarrow as pa

from gds.rows import Column, schema_of

if TYPE_CHECKING:
    from gds.core.disk import DiskLimit

# An Arrow file's bytes for a batch beyond its message: its entry in the footer.
_FOOTER_ENTRY_BYTES = 24


class SpillFile:
    """Batches that wait in a scratch file. They can be read any number of times after the last is put."""

    def __init__(self, schema: pa.Schema, scratch: BinaryIO) -> None:
        self._scratch = scratch
        options = pa.ipc.IpcWriteOptions(compression="lz4", use_threads=False)
        self._writer = pa.ipc.new_stream(scratch, schema, options=options)
        self.rows = 0

    def put(self, batch: pa.RecordBatch) -> None:
        if len(batch):
            self._writer.write_batch(batch)
            self.rows += len(batch)

    def __iter__(self) -> Iterator[pa.RecordBatch]:
        if self.rows:
            self._scratch.seek(0)
            yield from pa.ipc.open_stream(self._scratch, options=pa.ipc.IpcReadOptions(use_threads=False))


@dataclass(frozen=True)
class RowsFile:
    """An Arrow file with an index of its batches, so that any range of rows can be read alone."""

    path: Path
    # The row at which each batch starts, and last the count of all rows.
    starts: Sequence[int]

    @property
    def row_count(self) -> int:
        return self.starts[-1]

    @cached_property
    def columns(self) -> list[Column]:
        with pa.OSFile(str(self.path)) as file:
            return [Column.from_field(field) for field in pa.ipc.open_file(file).schema]

    def batches(self, offset: int = 0, count: int | None = None) -> Iterator[pa.RecordBatch]:
        end = self.row_count if count is None else min(offset + count, self.row_count)
        with pa.OSFile(str(self.path)) as file:
            reader = pa.ipc.open_file(file)
            while offset < end:
                index = bisect_right(self.starts, offset) - 1
                batch = reader.get_batch(index).slice(offset - self.starts[index], end - offset)
                offset += batch.num_rows
                yield batch


class RowsFileWriter:
    """A RowWriter that fills a RowsFile. Until `finish`, the file has no footer, so it cannot be read as whole.

    `limit` is for this file alone. `charge` is told the size of each batch before it is written, and can refuse it.
    With `must_exist`, a file that has just been removed is not made again.
    """

    def __init__(
        self,
        path: Path,
        *,
        limit: "DiskLimit | None" = None,
        charge: Callable[[int], None] | None = None,
        must_exist: bool = False,
    ) -> None:
        self.path, self._limit, self._charge = path, limit, charge
        self._file = open(path, "r+b" if must_exist else "wb", opener=partial(os.open, mode=0o600))  # noqa: SIM115
        self._starts = [0]
        # Set by `finish`. Asking the path instead would fail if the file has just been removed.
        self.size = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        # On a full disk the buffer cannot be flushed, but then the file was not finished.
        with suppress(OSError):
            self._file.close()

    @property
    def row_count(self) -> int:
        return self._starts[-1]

    def begin(self, columns: Sequence[Column] | pa.Schema) -> None:
        self._schema = columns if isinstance(columns, pa.Schema) else schema_of(columns)
        self._writer = pa.ipc.new_file(self._file, self._schema)

    def write(self, batch: pa.RecordBatch) -> None:
        if not len(batch):
            return
        size = pa.ipc.get_record_batch_size(batch) + _FOOTER_ENTRY_BYTES
        if self._limit:
            self._limit.check(self._file.tell() + size)
        if self._charge:
            self._charge(size)
        if not batch.schema.equals(self._schema):
            batch = pa.RecordBatch.from_arrays(batch.columns, schema=self._schema)
        self._writer.write_batch(batch)
        self._starts.append(self.row_count + len(batch))

    def finish(self, *, durable: bool) -> RowsFile:
        """Complete and close the file. If it is `durable`, its content now outlasts a power cut."""
        with self._file:
            self._writer.close()
            self.size = self._file.tell()
            if durable:
                self._file.flush()
                os.fsync(self._file)
        return RowsFile(self.path, self._starts)

    def discard(self) -> None:
        self.__exit__()
        self.path.unlink(missing_ok=True)
