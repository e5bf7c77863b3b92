"""The baseline: an Arrow file of each row's key and digest, in the order of the keys' bytes."""

import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import pyarrow as pa

from gds.core.disk import sync
from gds.rows import Column
from gds.rows.files import RowsFileWriter
from gds.rows.sort import SortedCursor
from gds.services.distribution.changes.digests import DIGEST, shape

_VERSION = "1"
_HELD_BYTES = 2 << 20


def schema_for(columns: Sequence[Column], key: Sequence[Column]) -> pa.Schema:
    said = {"gds.baseline": _VERSION, "columns": shape(columns), "key": json.dumps([it.name for it in key])}
    return pa.schema([("key", pa.binary()), ("digest", DIGEST)], said)


@contextmanager
def reading(path: Path | None, schema: pa.Schema) -> Iterator[SortedCursor | None]:
    """None if there is no baseline, or it is of other columns, another key or another version."""
    if not path:
        yield None
        return
    with path.open("rb") as file:
        reader = pa.ipc.open_file(file, options=pa.ipc.IpcReadOptions(use_threads=False))
        pieces = map(reader.get_batch, range(reader.num_record_batches))
        yield SortedCursor(schema, pieces, _HELD_BYTES) if reader.schema.equals(schema, check_metadata=True) else None


@contextmanager
def writing(path: Path, schema: pa.Schema) -> Iterator[Callable[[pa.RecordBatch], None]]:
    """After the block the file and its name are on disk. If the block fails, there is no file."""
    writer = RowsFileWriter(path)
    try:
        writer.begin(schema)
        yield writer.write
        writer.finish(durable=True)
        sync(path.parent)
    except BaseException:
        writer.discard()
        raise
