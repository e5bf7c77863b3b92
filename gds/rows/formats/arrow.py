"""The Arrow IPC stream format: typed, or lossless for our own readers."""

import io
from collections.abc import Iterator
from typing import TYPE_CHECKING

import pyarrow as pa

from gds.rows import Column, Rows, schema_of
from gds.rows.formats.base import Content, Format, WriteOptions
from gds.rows.formats.reading.columnar import decode_arrow, is_arrow
from gds.rows.formats.to_arrow import typed

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer

_END_OF_STREAM = b"\xff\xff\xff\xff\x00\x00\x00\x00"


def encode(rows: Rows, options: WriteOptions) -> Iterator[bytes]:
    schema, batches = (schema_of(rows.columns), rows.batches) if options.lossless else typed(rows, options)
    yield schema.serialize().to_pybytes()
    for batch in batches:
        yield batch.serialize().to_pybytes()
    yield _END_OF_STREAM


def decode_lossless(chunks: Iterator[bytes]) -> Rows:
    """The rows of a lossless stream. They end only when `chunks` has ended without an error."""
    reader = pa.ipc.open_stream(io.BufferedReader(_Chunks(chunks)))

    def batches() -> Iterator[pa.RecordBatch]:
        yield from reader
        for _ in chunks:
            pass

    return Rows([Column.from_field(field) for field in reader.schema], batches())


class _Chunks(io.RawIOBase):
    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks = filter(None, chunks)
        self._rest = memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: "WriteableBuffer") -> int:
        room = memoryview(buffer)
        rest = self._rest or memoryview(next(self._chunks, b""))
        size = min(len(room), len(rest))
        room[:size], self._rest = rest[:size], rest[size:]
        return size


ARROW = Format("arrowStream", "application/vnd.apache.arrow.stream", Content.BINARY, encode, decode_arrow, is_arrow)
