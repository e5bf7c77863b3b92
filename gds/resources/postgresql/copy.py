"""The fast row path: COPY's CSV, a megabyte at a time."""

import io
from collections.abc import Sequence
from typing import TYPE_CHECKING

from psycopg2.errors import CharacterNotInRepertoire, UntranslatableCharacter
from psycopg2.extensions import cursor as Cursor

from gds.errors import ValueDoesNotFit
from gds.rows import BATCH_BYTES, LARGEST_ROW_BYTES, Column, RowWriter, schema_of, too_large, write_unbatched
from gds.rows.batches import CsvBlock

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer


def copy(cursor: Cursor, query: str, columns: Sequence[Column], to: RowWriter) -> None:
    to.begin(columns)
    # The driver writes one row a call, and the buffer passes on only whole writes, so a chunk ends with a row.
    with _Chunks(columns, to) as chunks:
        buffer = io.BufferedWriter(chunks, BATCH_BYTES)
        try:
            cursor.copy_expert(f"copy {query} to stdout (format csv, encoding 'UTF8')", buffer)
        except (CharacterNotInRepertoire, UntranslatableCharacter) as error:
            buffer.flush()
            raise ValueDoesNotFit(
                f"Row {chunks.rows + 1} holds text with no form in Unicode: {error.diag.message_primary}.",
                hint="Select that column as bytes: convert_to(COLUMN, getdatabaseencoding()).",
            ) from None
        buffer.flush()


class _Chunks(io.RawIOBase):
    def __init__(self, columns: Sequence[Column], to: RowWriter) -> None:
        self.rows = 0
        self._to = to
        self._schema = schema_of(columns)

    def writable(self) -> bool:
        return True

    def write(self, chunk: "ReadableBuffer") -> int:
        size = len(memoryview(chunk))
        if size > LARGEST_ROW_BYTES:
            raise too_large()
        self.rows += write_unbatched(self._to, CsvBlock(bytes(chunk), self._schema))
        return size
