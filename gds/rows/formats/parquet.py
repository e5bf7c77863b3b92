"""Parquet, written a row group at a time."""

import io
from collections.abc import Iterator
from functools import partial
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from gds.rows import BATCH_BYTES, Rows
from gds.rows.formats.base import Content, Format, WriteOptions
from gds.rows.formats.reading.columnar import decode_parquet, is_parquet
from gds.rows.formats.to_arrow import distinctly_typed

_ROW_GROUP_BYTES = 4 << 20
# A column with more distinct values than fit here gains little from a dictionary, and building one takes much memory.
_DICTIONARY_BYTES = 64 << 10
_SAMPLE_ROWS = 2048


def encode(rows: Rows, options: WriteOptions) -> Iterator[bytes]:
    # It brings the libraries of three cloud stores, which take 15 MB.
    import pyarrow.parquet as pq

    schema, batches = distinctly_typed(rows, options)
    groups, written = _row_groups(batches), io.BytesIO()
    group = next(groups, None)
    with pq.ParquetWriter(written, schema, **_options_for(group or schema.empty_table())) as writer:
        while group is not None:
            writer.write_table(group)
            # It would otherwise be held while the next is gathered.
            del group
            # Pipes count their chunks, so these must be no larger than any other format's.
            written.seek(0)
            yield from iter(partial(written.read, BATCH_BYTES), b"")
            written.seek(0)
            written.truncate()
            group = next(groups, None)
    # After a failure this is never reached, so the footer that makes the file readable is never sent.
    yield written.getvalue()


def _options_for(group: pa.Table) -> dict[str, Any]:
    """A column whose first values repeat gets a dictionary, and any other is plain.

    The delta encodings are smaller, but fastparquet reads wrong values from them, with no error.
    """
    sample = (
        (f"{name}.list.element", pc.list_flatten(values)) if pa.types.is_list(values.type) else (name, values)
        for name, values in zip(group.column_names, group[:_SAMPLE_ROWS].columns, strict=True)
    )
    repeating = [name for name, values in sample if 2 * pc.count_distinct(values).as_py() <= len(values)]
    return {
        "compression": "zstd",
        "use_dictionary": repeating,
        "dictionary_pagesize_limit": _DICTIONARY_BYTES,
        "store_decimal_as_integer": True,
    }


def _row_groups(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.Table]:
    group, size = [], 0
    for batch in batches:
        group.append(batch)
        size += batch.nbytes
        if size >= _ROW_GROUP_BYTES:
            yield pa.Table.from_batches(group)
            group, size = [], 0
    if group:
        yield pa.Table.from_batches(group)


PARQUET = Format("parquetStream", "application/vnd.apache.parquet", Content.BINARY, encode, decode_parquet, is_parquet)
