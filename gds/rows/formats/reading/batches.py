"""What the decoders share: their limits, and blocks of columns in memory or spilled to disk."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, BinaryIO, TypeAlias

import numpy as np
import pyarrow as pa

from gds.core.cancellation import Cancellation
from gds.errors import BadInput, LimitExceeded
from gds.rows import Kind, loose
from gds.rows.formats.base import ReadContext
from gds.rows.formats.vectorized import strings

# As many as a sheet has.
MOST_COLUMNS = 16_384

# A value with its own kind, which is None for text and for NULL.
Cell: TypeAlias = tuple[str | None, Kind | None]
# The columns of some rows.
Block: TypeAlias = list[pa.Array]
# The columns first, then the batches. Having started, it closes its files even if no batch is ever asked for.
Items: TypeAlias = Iterator[Any]


def check_width(count: int) -> None:
    if not count:
        raise BadInput("The input has no columns.")
    if count > MOST_COLUMNS:
        raise LimitExceeded(f"The input has more than {MOST_COLUMNS} columns.")


def empty_input() -> BadInput:
    """A program that fails often writes nothing, so nothing cannot stand for a table with no rows."""
    return BadInput(
        "The input is empty.",
        hint="Check the program that wrote it. To load no rows, send CSV with only its header, or the JSON array [].",
    )


def plural(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"


def note_empty_rows(count: int, context: ReadContext) -> None:
    if count and "emptyRows" not in context.options:
        context.notes.append(f"Skipped {plural(count, 'empty row')}.")


def cells_to_array(cells: Sequence[Cell]) -> pa.Array:
    return loose(strings([text for text, _ in cells]), strings([kind for _, kind in cells]))


def cut_at(data: bytes, offsets: Sequence[int] | np.ndarray) -> pa.Array:
    """The parts of the data between each offset and the next, with no copy and no check."""
    buffers = [None, pa.py_buffer(np.asarray(offsets, np.int32)), pa.py_buffer(data)]
    return pa.Array.from_buffers(pa.string(), len(offsets) - 1, buffers)


class SpilledBlocks:
    """Blocks that wait on disk, and can be read any number of times."""

    def __init__(self, file: BinaryIO, cancellation: Cancellation) -> None:
        # Blocks with fewer columns than this get loose ones of NULLs.
        self.width = 0
        # If set, the indexes of the only columns that are read back.
        self.selected: Sequence[int] | None = None
        self._file = file
        self._cancellation = cancellation
        self._sizes: list[int] = []

    def add(self, blocks: Iterable[Block]) -> None:
        for block in blocks:
            batch = pa.record_batch(block, names=[""] * len(block))
            self._sizes.append(self._file.write(batch.schema.serialize()) + self._file.write(batch.serialize()))

    def __iter__(self) -> Iterator[Block]:
        self._file.seek(0)
        for size in self._sizes:
            self._cancellation.check()
            batch = pa.ipc.open_stream(self._file.read(size)).read_next_batch()
            block = batch.columns + [loose(pa.nulls(len(batch), pa.string()))] * (self.width - batch.num_columns)
            yield block if self.selected is None else [block[index] for index in self.selected]
