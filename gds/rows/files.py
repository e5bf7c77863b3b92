"""Rows on disk: spill files for batches that wait, and indexed Arrow files."""

import os
from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import BinaryIO

import pyarrow as pa

from gds.rows import Column, Rows, schema_of

# An Arrow file's bytes for a batch beyond its message: its entry in the footer.
_FOOTER_ENTRY_BYTES = 24


class SpillFile:
    """They can be read any number of times after the last is put."""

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


def write(path: Path, rows: Rows, before_writing: Callable[[int, int], None]) -> RowsFile:
    """Fill an existing file, so that it would survive a power cut. The callback gets each part's rows and bytes."""
    schema, starts = schema_of(rows.columns), [0]
    before_writing(0, 2 * schema.serialize().size)
    with path.open("r+b") as file:
        with pa.ipc.new_file(file, schema) as writer:
            for batch in filter(len, rows.batches):
                before_writing(batch.num_rows, pa.ipc.get_record_batch_size(batch) + _FOOTER_ENTRY_BYTES)
                writer.write_batch(pa.RecordBatch.from_arrays(batch.columns, schema=schema))
                starts.append(starts[-1] + batch.num_rows)
        file.flush()
        os.fsync(file.fileno())
    return RowsFile(path, starts)
