"""An external sort of rows by the bytes of their keys, in bounded memory."""

import os
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from typing import BinaryIO

import pyarrow as pa
import pyarrow.compute as pc

from gds.rows import Column, loose, text_and_strays

# UTF-8 has neither byte.
BOUNDARY, _NULL = b"\xff", b"\xfe"
_RUN_BYTES = 8 << 20
_PIECES_IN_A_RUN = 64


def encode_keys(columns: Sequence[Column], values: Sequence[pa.Array]) -> pa.Array:
    """Each row as bytes that no other row has. A loose value takes two fields: its text, and its own kind."""
    fields = []
    for column, array in zip(columns, values, strict=True):
        text, _ = text_and_strays(array)
        fields.append(text)
        if column.loose:
            fields.append(pc.if_else(text.is_valid(), array.field("stray").fill_null(column.kind.value), None))
    options = pc.JoinOptions("replace", _NULL)
    return pc.binary_join_element_wise(*(field.cast(pa.binary()) for field in fields), BOUNDARY, options=options)


def decode_keys(columns: Sequence[Column], rows: pa.Array) -> list[pa.Array]:
    """Undoes `encode_keys`, for rows with no NULL."""
    split = pc.split_pattern(rows, BOUNDARY)
    fields = (pc.list_element(split, index).cast(pa.string()) for index in range(2 * len(columns)))
    arrays = []
    for column in columns:
        array = next(fields)
        if column.loose:
            kinds = next(fields)
            strays = pc.if_else(pc.equal(kinds, column.kind.value), None, kinds)
            array = loose(array, strays)
        arrays.append(array)
    return arrays


def describe_key(columns: Sequence[Column], row: bytes) -> str:
    """A joined key, for a message."""
    texts = (text_and_strays(array)[0][0].as_py() for array in decode_keys(columns, pa.array([row], pa.binary())))
    return ", ".join(f"{column.name} = {text[:60]!r}" for column, text in zip(columns, texts, strict=True))


class SortedCursor:
    """A reader of sorted entries, whose first column is the key, up to one bound after another."""

    def __init__(self, schema: pa.Schema, pieces: Iterator[pa.RecordBatch], least_bytes: int) -> None:
        self._pieces, self._least_bytes = pieces, least_bytes
        self._buffered = pa.RecordBatch.from_pylist([], schema)
        self._fill()

    def take(self, bound: bytes) -> pa.RecordBatch:
        """Those that it holds with keys up to the bound."""
        count = bisect_right(self._buffered[0], bound, key=lambda key: key.as_py())
        taken, self._buffered = self._buffered[:count], self._buffered[count:]
        self._fill()
        return taken

    def _fill(self) -> None:
        parts, size = [self._buffered], self._buffered.nbytes if len(self._buffered) else 0
        while size < self._least_bytes and (piece := next(self._pieces, None)) is not None:
            parts.append(piece)
            size += piece.nbytes
        self._buffered = pa.concat_batches(parts) if len(parts) > 1 else self._buffered
        # The first and last keys that it holds. There are none at the end.
        self.span: list[bytes] = [self._buffered[0][index].as_py() for index in (0, -1) if len(self._buffered)]


class Sorter:
    """An external merge sort of entries whose first column is the key."""

    def __init__(self, schema: pa.Schema, scratch: BinaryIO) -> None:
        self._schema, self._scratch = schema, scratch
        self._unsorted: list[pa.RecordBatch] = []
        self._unsorted_bytes = 0
        # For each sorted run, where its pieces lie in the file.
        self._runs: list[list[range]] = []

    def add(self, *columns: pa.Array) -> None:
        self._unsorted.append(entries := pa.RecordBatch.from_arrays([*columns], schema=self._schema))
        self._unsorted_bytes += entries.nbytes
        if self._unsorted_bytes >= _RUN_BYTES:
            self._spill_run()

    def steps(self) -> Iterator[pa.RecordBatch]:
        """All the entries, in order."""
        return (entries for entries, _ in self.beside(SortedCursor(self._schema, iter(()), 1)))

    def beside(self, other: SortedCursor) -> Iterator[tuple[pa.RecordBatch, pa.RecordBatch]]:
        """All the entries in order, each time with those of `other` for the same stretch of keys."""
        if self._runs:
            self._spill_run()
            self._scratch.flush()
        sources: list[Iterator[pa.RecordBatch]] = [map(self._piece, run) for run in self._runs]
        sources = sources or [iter([self._sorted(self._unsorted)])]
        cursors = [SortedCursor(self._schema, source, _RUN_BYTES // _PIECES_IN_A_RUN) for source in sources]
        while ends := [cursor.span[1] for cursor in (*cursors, other) if cursor.span]:
            bound = min(ends)
            parts = [cursor.take(bound) for cursor in cursors if cursor.span and cursor.span[0] <= bound]
            yield self._sorted(parts), other.take(bound)

    def _sorted(self, parts: list[pa.RecordBatch]) -> pa.RecordBatch:
        entries = pa.concat_batches(parts) if parts else pa.RecordBatch.from_pylist([], self._schema)
        return entries.take(pc.sort_indices(entries[0]))

    def _spill_run(self) -> None:
        run, extents = self._sorted(self._unsorted), []
        self._unsorted, self._unsorted_bytes = [], 0
        for start in range(0, len(run), most := len(run) // _PIECES_IN_A_RUN + 1):
            extent = self._scratch.tell()
            self._scratch.write(run[start : start + most].serialize())
            extents.append(range(extent, self._scratch.tell()))
        self._runs.append(extents)

    def _piece(self, extent: range) -> pa.RecordBatch:
        data = os.pread(self._scratch.fileno(), len(extent), extent.start)
        return pa.ipc.read_record_batch(pa.py_buffer(data), self._schema)
