"""Runs a job in a DuckDB process that can be capped and killed."""

import json
import os
import pickle
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa

from gds import errors
from gds.cancellation import Cancellation
from gds.errors import LimitExceeded
from gds.resources.duckdb import worker
from gds.rows import Column, Rows


@dataclass(frozen=True)
class Bounds:
    memory_megabytes: int
    # What a message calls that limit.
    memory_setting: str
    scratch_megabytes: int


@contextmanager
def started(scratch: Path, bounds: Bounds, cancellation: Cancellation) -> Iterator["Process"]:
    """It gets ready while the block prepares its job. Its SQL can reach `scratch`, and nothing else."""
    scratch.mkdir(exist_ok=True)
    arguments = (str(scratch), bounds.memory_megabytes, bounds.scratch_megabytes)
    command = [sys.executable, "-P", "-B", "-c", f"import {worker.__name__} as it; it.main{arguments!r}"]
    environment = {
        "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path)),
        # Otherwise Arrow and NumPy reserve memory that they never use, and that counts against the cap.
        "ARROW_DEFAULT_MEMORY_POOL": "system",
        "OPENBLAS_NUM_THREADS": "1",
    }
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe, env=environment, cwd=scratch) as child:
        try:
            with cancellation.calling(child.kill):
                yield Process(child, bounds, cancellation)
        finally:
            child.kill()
            with suppress(BrokenPipeError):
                assert child.stdin
                child.stdin.close()


@dataclass(frozen=True)
class Process:
    child: "subprocess.Popen[bytes]"
    bounds: Bounds
    cancellation: Cancellation

    @contextmanager
    def answer(self, job: worker.Job) -> Iterator[Rows]:
        """The rows are whole only if the block, having read them all, ends without an error."""
        assert self.child.stdin and self.child.stdout
        # A worker that breaks off has failed, and its status says why.
        with suppress(BrokenPipeError):
            pickle.dump(job, self.child.stdin)
            self.child.stdin.flush()
        try:
            reader = pa.ipc.open_stream(self.child.stdout)
            yield Rows([Column.from_field(field) for field in reader.schema], iter(reader))
        except (pa.ArrowInvalid, OSError):
            self.child.stdout.close()
            self._check_outcome()
            raise
        self._check_outcome()

    def _check_outcome(self) -> None:
        assert self.child.stderr
        said, status, bounds = self.child.stderr.read().decode(errors="replace"), self.child.wait(), self.bounds
        self.cancellation.check()
        if status == worker.FAILED:
            code, message, hint = json.loads(said.splitlines()[-1])
            raise errors.class_of(code)(message, hint=hint)
        if status == worker.OUT_OF_DISK:
            megabytes = bounds.scratch_megabytes
            raise LimitExceeded(f"The query needs more than {megabytes} MB of disk (limits.spool_megabytes).")
        if status == worker.OUT_OF_MEMORY or status < 0:
            needs = "needs" if status > 0 else "crashed, perhaps because it needs"
            most = f"{bounds.memory_megabytes} MB of memory ({bounds.memory_setting})"
            raise LimitExceeded(f"The query {needs} more than {most}.")
        if status:
            raise RuntimeError(f"The query's process ended with status {status}: {said}")
