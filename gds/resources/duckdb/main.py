"""The child process that runs one query in DuckDB, whose own memory limit misses what expressions build.

Standard input is its pickled limits and then a DuckDbJob. Standard output is a lossless Arrow stream.
A failure is a message on standard error and the exit status FAILED, OUT_OF_MEMORY or OUT_OF_DISK.
"""

import json
import os
import pickle
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

import pyarrow as pa
from duckdb import DuckDBPyConnection

from gds.core.template import FAILED, OUT_OF_MEMORY, cap_memory, exit_now, finish_job
from gds.errors import GdsError

# Each job imports some of these when it runs, so the template has them ready.
from gds.resources.duckdb import checks, one_table, restricted, results, worker  # noqa: F401
from gds.rows import schema_of

_LONGEST_MESSAGE = 2000
# Each thread needs memory of its own.
_MEGABYTES_FOR_A_THREAD = 512


def prepare() -> Callable[[], None]:
    """Opening a database takes longer than a small query, so each child gets a copy of an empty one."""
    connection = restricted.open_database()
    # DuckDB makes its system views, and imports modules, when they are first used.
    restricted.check(connection, "select 1", ())
    list(connection.from_arrow(pa.table({"value": pa.array(["1"]).cast(pa.int64())})).to_arrow_reader())
    return partial(_answer, connection)


def _answer(connection: DuckDBPyConnection) -> None:
    scratch, memory_megabytes, working_megabytes, scratch_megabytes = pickle.load(sys.stdin.buffer)
    os.chdir(scratch)
    cap_memory(memory_megabytes)
    try:
        restricted.restrict(
            connection,
            Path(scratch),
            memory_megabytes=working_megabytes,
            scratch_megabytes=scratch_megabytes,
            threads=max(min(os.cpu_count() or 1, memory_megabytes // _MEGABYTES_FOR_A_THREAD), 1),
        )
        job: worker.DuckDbJob = pickle.load(sys.stdin.buffer)
        columns, batches = job.answer(connection)
        schema = schema_of(columns)
        with pa.ipc.new_stream(sys.stdout.buffer, schema) as writer:
            for batch in batches:
                writer.write_batch(pa.RecordBatch.from_arrays(batch.columns, schema=schema))
        finish_job()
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


def _exhaustion_status(message: str) -> int | None:
    """The exit status if memory or disk ran out. An error that has come through Arrow has only its text left."""
    if "Out of Memory Error" in message or "bad_alloc" in message:
        return worker.OUT_OF_DISK if "max_temp_directory_size" in message else OUT_OF_MEMORY
    return None
