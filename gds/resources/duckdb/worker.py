"""The child process that runs one query in DuckDB, whose own memory limit misses what expressions build.

Standard input is its pickled limits and then a DuckDbJob, and stays open while the server lives.
Standard output is a lossless Arrow stream.
A failure is a message on standard error and the exit status FAILED, OUT_OF_MEMORY or OUT_OF_DISK.
"""

import importlib
import json
import os
import pickle
import sys
from collections.abc import Iterator, Sequence
from operator import attrgetter
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

import pyarrow as pa

from gds.core.process import FAILED, OUT_OF_MEMORY, cap_own_memory, exit_now, exit_with_server
from gds.errors import GdsError
from gds.resources.duckdb import values
from gds.rows import BATCH_VALUES, Column, Kind, schema_of, split_large

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection, DuckDBPyRelation

OUT_OF_DISK = 5
_LONGEST_MESSAGE = 2000
# Each thread needs memory of its own.
_MEGABYTES_FOR_A_THREAD = 512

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


def main(*modules: str) -> None:
    """`modules` are those that its job will need."""
    from gds.resources.duckdb import restricted

    for module in modules:
        importlib.import_module(module)
    scratch, memory_megabytes, working_megabytes, scratch_megabytes = pickle.load(sys.stdin.buffer)
    os.chdir(scratch)
    cap_own_memory(memory_megabytes)
    try:
        connection = restricted.connect(
            Path(scratch),
            memory_megabytes=working_megabytes,
            scratch_megabytes=scratch_megabytes,
            threads=max(min(os.cpu_count() or 1, memory_megabytes // _MEGABYTES_FOR_A_THREAD), 1),
        )
        job: DuckDbJob = pickle.load(sys.stdin.buffer)
        exit_with_server()
        columns, batches = job.answer(connection)
        schema = schema_of(columns)
        with pa.ipc.new_stream(sys.stdout.buffer, schema) as writer:
            for batch in batches:
                writer.write_batch(pa.RecordBatch.from_arrays(batch.columns, schema=schema))
        sys.stdout.buffer.flush()
    except GdsError as error:
        exit_now(FAILED, json.dumps([error.code, error.message[:_LONGEST_MESSAGE], error.hint]))
    except MemoryError:
        exit_now(OUT_OF_MEMORY)
    # Once rows have begun to flow, DuckDB's errors come through Arrow.
    except (restricted.Error, pa.ArrowException, OSError) as error:
        said = str(error).partition("\n\nLINE ")[0].replace(scratch, "")[:_LONGEST_MESSAGE]
        if status := _exhaustion_status(said):
            exit_now(status)
        exit_now(FAILED, json.dumps(["sql-error", f"DuckDB says: {said}", None]))
    exit_now(0)


def _exhaustion_status(message: str) -> int | None:
    """The exit status if memory or disk ran out. An error that has come through Arrow has only its text left."""
    if "Out of Memory Error" in message or "bad_alloc" in message:
        return OUT_OF_DISK if "max_temp_directory_size" in message else OUT_OF_MEMORY
    return None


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
