"""What a client can load, as the chunks of a stream."""

import io
import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import IO, Any, Protocol, runtime_checkable

from gds.builder import suffixes
from gds.builder.values import if_imported
from gds.errors import BadInput

_COMPRESSED = (".gz", ".bz2", ".xz", ".zst", ".zip")
_CHUNK_BYTES = 1 << 20


@runtime_checkable
class ArrowData(Protocol):
    """An Arrow table or reader, or a pandas or Polars frame."""

    def __arrow_c_stream__(self, requested_schema: object = None) -> object: ...


Source = str | os.PathLike[str] | IO[bytes] | ArrowData


@contextmanager
def opened(source: Source, row_format: str | None) -> Iterator[tuple[Iterator[bytes], str]]:
    """The chunks, and their format."""
    if isinstance(source, ArrowData):
        yield _arrow_chunks(source), "arrow"
    elif isinstance(source, str | os.PathLike):
        with Path(source).open("rb") as file:
            yield chunks_of(file), row_format or format_of(Path(source))
    elif isinstance(source.read(0), bytes):
        name = Path(str(getattr(source, "name", "")))
        yield chunks_of(source), row_format or (format_of(name) if name.suffix else "csv")
    else:
        raise TypeError("Open the file in binary mode.")


def chunks_of(file: IO[bytes]) -> Iterator[bytes]:
    return iter(partial(file.read, _CHUNK_BYTES), b"")


def format_of(path: Path) -> str:
    suffix = path.suffix.lower()
    if suffix in _COMPRESSED:
        # Like standard input, `download.zip` is CSV unless its first bytes show another format.
        suffix = path.with_suffix("").suffix.lower() or ".csv"
    if suffix not in suffixes.READ:
        raise BadInput(
            f"The name {path.name} does not tell a format that can be loaded.",
            hint=f"Give the format (--format), or save the file as one of {', '.join(suffixes.READ)}.",
        )
    return suffixes.READ[suffix]


def _has_index_of_its_own(frame: Any) -> bool:
    """Not the row numbers that filtering leaves, nor a copy of its columns."""
    index = frame.index
    if index.names == [None]:
        return bool(len(index)) and index.dtype.kind not in "iu"
    levels = ((name, index.get_level_values(at)) for at, name in enumerate(index.names))
    return not all(name in frame and frame[name].tolist() == level.tolist() for name, level in levels)


def _arrow_chunks(data: ArrowData) -> Iterator[bytes]:
    import pyarrow as pa

    from gds.rows import BATCH_BYTES

    if (pandas := if_imported("pandas")) and isinstance(data, pandas.DataFrame):
        data = pa.Table.from_pandas(data, preserve_index=_has_index_of_its_own(data))
    reader, written = pa.RecordBatchReader.from_stream(data), io.BytesIO()
    with pa.ipc.new_stream(written, reader.schema) as writer:
        for batch in reader:
            step = max(1, batch.num_rows * BATCH_BYTES // max(batch.nbytes, 1))
            for start in range(0, batch.num_rows, step):
                writer.write_batch(batch.slice(start, step))
                yield written.getvalue()
                written.seek(0)
                written.truncate()
    yield written.getvalue()
