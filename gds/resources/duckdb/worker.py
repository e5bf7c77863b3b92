"""What the jobs in DuckDB's child process share: how they read files of rows, and how they answer."""

import json
from collections.abc import Iterator, Sequence
from operator import attrgetter
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

import pyarrow as pa

from gds.resources.duckdb import values
from gds.rows import BATCH_VALUES, Column, Kind, split_large

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection, DuckDBPyRelation

OUT_OF_DISK = 5

Answer = tuple[list[Column], Iterator[pa.RecordBatch]]


class DuckDbJob(Protocol):
    """A piece of work that is pickled to DuckDB's process, and answers with rows."""

    def answer(self, connection: "DuckDBPyConnection") -> Answer: ...


class FileScan:
    """A file of rows that DuckDB can scan: its columns, or those at `only`, as c0, c1 and so on.

    It is read in batches, since a mapped file would count as the process's memory.
    """

    def __init__(self, file: Path, only: Sequence[int] = ()) -> None:
        self._file, self._options = str(file), pa.ipc.IpcReadOptions(included_fields=list(only), use_threads=False)
        with pa.OSFile(self._file) as opened:
            schema = pa.ipc.open_file(opened, options=self._options).schema
        self.columns = [Column.from_field(field) for field in schema]
        self.schema = pa.schema((f"c{index}", field.type) for index, field in enumerate(schema))

    def batches(self) -> Iterator[pa.RecordBatch]:
        with pa.OSFile(self._file) as opened:
            reader = pa.ipc.open_file(opened, options=self._options)
            for index in range(reader.num_record_batches):
                yield pa.RecordBatch.from_arrays(list(self.arrays(reader.get_batch(index))), schema=self.schema)

    def arrays(self, batch: pa.RecordBatch) -> Iterator[pa.Array]:
        yield from batch.columns

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        """A new stream each time: DuckDB would join one that it has used up to no rows."""
        return pa.RecordBatchReader.from_batches(self.schema, self.batches()).__arrow_c_stream__(requested_schema)


def as_json(value: object) -> Answer:
    return [Column("json", Kind.TEXT, values.TEXT)], iter([pa.record_batch([[json.dumps(value)]], ["json"])])


def as_text(answer: "DuckDBPyRelation", likely_rows: int) -> Answer:
    columns = list(map(values.column_of, answer.columns, answer.types))
    spelled = [values.to_text(f"#{n}", column.kind) for n, column in enumerate(columns, 1)]
    return columns, batches_of(answer, spelled, likely_rows)


def batches_of(answer: "DuckDBPyRelation", texts: Sequence[str], likely_rows: int) -> Iterator[pa.RecordBatch]:
    """`texts` are SQL over the answer's columns. `likely_rows` would make a batch of the usual size."""
    rows = max(min(likely_rows, BATCH_VALUES // len(texts)), 1)
    reader = answer.project(", ".join(f"{text} as c{n}" for n, text in enumerate(texts))).to_arrow_reader(rows)
    return (part for batch in reader for part in split_large(batch, attrgetter("nbytes")))
