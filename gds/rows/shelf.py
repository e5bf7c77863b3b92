"""Batches that wait on disk."""

from collections.abc import Iterator
from typing import BinaryIO

import pyarrow as pa


class Shelf:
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
