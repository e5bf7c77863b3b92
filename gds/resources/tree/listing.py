"""A listing of files as rows."""

from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from itertools import islice

import pyarrow as pa

from gds import markup
from gds.core.files import FileInfo, FilePath
from gds.errors import ValueDoesNotFit
from gds.resources.tree.base import format_path
from gds.rows import Column, Kind, Rows, schema_of

COLUMNS = (
    Column("path", Kind.TEXT, "text"),
    Column("kind", Kind.TEXT, "text"),
    Column("bytes", Kind.BIGINT, "bigint"),
    Column("modified", Kind.INSTANT, "timestamptz"),
)
TAGGED_COLUMNS = (*COLUMNS, Column("tag", Kind.TEXT, "text"))
# For a listing that has no folders.
FILE_COLUMNS = tuple(column for column in COLUMNS if column.name != "kind")
_BATCH_ROWS = 2000


def rows_of(entries: Iterator[FileInfo], columns: Sequence[Column] = COLUMNS) -> Rows:
    def batches() -> Iterator[pa.RecordBatch]:
        while rows := list(map(_row, islice(entries, _BATCH_ROWS))):
            batch = pa.record_batch(list(zip(*rows, strict=True)), schema=schema_of(TAGGED_COLUMNS))
            yield batch.select([column.name for column in columns])

    return Rows(columns, batches())


def exact_path(path: FilePath) -> str:
    try:
        (text := format_path(path)).encode()
    except UnicodeEncodeError:
        raise ValueDoesNotFit(
            f"The name '{markup.visible(text)}' is not UTF-8.", hint="The resource's owner can rename it."
        ) from None
    return text


def _row(entry: FileInfo) -> tuple[str | None, ...]:
    path, modified = exact_path(entry.path), None
    if entry.modified is not None:
        timestamp = datetime.fromtimestamp(entry.modified, UTC).replace(tzinfo=None).isoformat(" ", "microseconds")
        modified = f"{timestamp.rstrip('0').rstrip('.')}+00"
    if entry.is_folder:
        return path, "directory", None, modified, None
    return path, "file", str(entry.size), modified, entry.tag
