"""The Arrow IPC stream format: typed, or lossless for our own readers."""

from collections.abc import Iterator

from gds.rows import Rows, schema_of
from gds.rows.formats.base import Content, Format, WriteOptions
from gds.rows.formats.reading.columnar import decode_arrow, is_arrow
from gds.rows.formats.to_arrow import typed

_END_OF_STREAM = b"\xff\xff\xff\xff\x00\x00\x00\x00"


def encode(rows: Rows, options: WriteOptions) -> Iterator[bytes]:
    schema, batches = (schema_of(rows.columns), rows.batches) if options.lossless else typed(rows, options)
    yield schema.serialize().to_pybytes()
    for batch in batches:
        yield batch.serialize().to_pybytes()
    yield _END_OF_STREAM


ARROW = Format("arrowStream", "application/vnd.apache.arrow.stream", Content.BINARY, encode, decode_arrow, is_arrow)
