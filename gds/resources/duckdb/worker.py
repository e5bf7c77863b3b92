"""The child process that runs one query in DuckDB, whose own memory limit misses what expressions build.

Standard input is a pickled Job, and stays open while the server lives. Standard output is a lossless Arrow stream.
A failure is a message on standard error and the exit status FAILED, OUT_OF_MEMORY or OUT_OF_DISK.
"""

import json
import os
import pickle
import resource
import sys
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn, Protocol

import pyarrow as pa

from gds.errors import GdsError, LimitExceeded
from gds.resources.duckdb import values
from gds.rows import BATCH_BYTES, BATCH_VALUES, LARGEST_ROW_BYTES, Column, schema_of

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection, DuckDBPyRelation

FAILED, OUT_OF_MEMORY, OUT_OF_DISK = 3, 4, 5
_LONGEST_MESSAGE = 2000
# Each thread needs memory of its own.
_MEGABYTES_FOR_A_THREAD = 512

Answer = tuple[list[Column], Iterator[pa.RecordBatch]]


class Job(Protocol):
    def answer(self, connection: "DuckDBPyConnection") -> Answer: ...


class Scannable:
    """Gives a new stream each time: DuckDB would join one that it has used up to no rows."""

    def __init__(self, file: Path) -> None:
        self._reader = pa.ipc.open_file(pa.memory_map(str(file)))
        self.columns = [Column.from_field(field) for field in self._reader.schema]
        names = [f"c{index}" for index in range(len(self.columns))]
        # The batches only point into the file.
        self._table = self._reader.read_all().rename_columns(names)

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return self._table.__arrow_c_stream__(requested_schema)


def main(scratch: str, memory_megabytes: int, scratch_megabytes: int) -> None:
    from gds.resources.duckdb import contained

    for limit, most in ((resource.RLIMIT_DATA, memory_megabytes << 20), (resource.RLIMIT_CORE, 0)):
        hard = resource.getrlimit(limit)[1]
        resource.setrlimit(limit, (most if hard == resource.RLIM_INFINITY else min(most, hard), hard))
    try:
        connection = contained.connect(
            Path(scratch),
            # The rest is for the interpreter, and for what DuckDB does not count.
            memory_megabytes=memory_megabytes // 3,
            scratch_megabytes=scratch_megabytes,
            threads=max(min(os.cpu_count() or 1, memory_megabytes // _MEGABYTES_FOR_A_THREAD), 1),
        )
        job: Job = pickle.load(sys.stdin.buffer)
        threading.Thread(target=_end_with_the_server, daemon=True).start()
        columns, batches = job.answer(connection)
        schema = schema_of(columns)
        with pa.ipc.new_stream(sys.stdout.buffer, schema) as writer:
            for batch in batches:
                writer.write_batch(pa.RecordBatch.from_arrays(batch.columns, schema=schema))
        sys.stdout.buffer.flush()
    except GdsError as error:
        _end(FAILED, json.dumps([error.code, error.message[:_LONGEST_MESSAGE], error.hint]))
    except MemoryError:
        _end(OUT_OF_MEMORY)
    # Once rows have begun to flow, DuckDB's errors come through Arrow.
    except (contained.Error, pa.ArrowException, OSError) as error:
        said = str(error).partition("\n\nLINE ")[0].replace(scratch, "")[:_LONGEST_MESSAGE]
        if "Out of Memory Error" in said or "bad_alloc" in said:
            _end(OUT_OF_DISK if "max_temp_directory_size" in said else OUT_OF_MEMORY)
        _end(FAILED, json.dumps(["sql-error", f"DuckDB says: {said}", None]))
    _end(0)


def _end(status: int, message: str = "") -> NoReturn:
    os.write(2, message.encode())
    os._exit(status)


def _end_with_the_server() -> None:
    os.read(0, 1)
    os._exit(1)


def as_text(answer: "DuckDBPyRelation", likely_rows: int) -> Answer:
    columns = list(map(values.column_of, answer.columns, answer.types))
    spelled = (f"{values.spelled(f'#{n}', it.kind)} as c{n}" for n, it in enumerate(columns, 1))
    rows = max(min(likely_rows, BATCH_VALUES // len(columns)), 1)
    reader = answer.project(", ".join(spelled)).to_arrow_reader(rows)
    return columns, (part for batch in reader for part in _small(batch))


def _small(batch: pa.RecordBatch) -> Iterator[pa.RecordBatch]:
    if batch.nbytes > 2 * BATCH_BYTES and len(batch) > 1:
        yield from _small(batch[: len(batch) // 2])
        yield from _small(batch[len(batch) // 2 :])
    elif batch.nbytes > LARGEST_ROW_BYTES:
        raise LimitExceeded(f"A row is larger than the limit of {LARGEST_ROW_BYTES >> 20} MB.")
    else:
        yield batch
