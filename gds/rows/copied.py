"""Rows as the CSV that PostgreSQL's COPY wrote. If they leave as CSV, they are never parsed."""

from dataclasses import dataclass
from functools import cached_property

import pyarrow as pa
import pyarrow.csv

from gds.rows import BATCH_VALUES

_PARSING = pyarrow.csv.ParseOptions(newlines_in_values=True, ignore_empty_lines=False)
_NEITHER_QUOTE_NOR_LINE_END = bytes(set(range(256)) - set(b'"\n'))


@dataclass(frozen=True)
class Copied:
    """Whole rows, in UTF-8."""

    data: bytes
    schema: pa.Schema

    @cached_property
    def num_rows(self) -> int:
        outside_quotes = self.data.translate(None, _NEITHER_QUOTE_NOR_LINE_END).split(b'"')[::2]
        return sum(map(len, outside_quotes))

    @property
    def nbytes(self) -> int:
        return len(self.data)

    def batches(self) -> list[pa.RecordBatch]:
        names = list(map(str, range(len(self.schema))))
        conversion = pyarrow.csv.ConvertOptions(
            column_types=dict.fromkeys(names, pa.string()),
            null_values=[""],
            strings_can_be_null=True,
            quoted_strings_can_be_null=False,
            check_utf8=False,
        )
        # Arrow would drop a U+FEFF that starts its input, so a skipped line comes first.
        data = b"\n" + self.data
        reading = pyarrow.csv.ReadOptions(column_names=names, skip_rows=1, block_size=len(data) + 1, use_threads=False)
        table = pyarrow.csv.read_csv(pa.BufferReader(data), reading, _PARSING, conversion)
        batches = table.to_batches(max_chunksize=BATCH_VALUES // len(names))
        return [pa.RecordBatch.from_arrays(batch.columns, schema=self.schema) for batch in batches]
