"""Runs a job in a DuckDB process that can be capped and killed."""

import json
import pickle
import subprocess
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa

from gds import errors
from gds.core import process
from gds.core.cancellation import Cancellation
from gds.core.process import Child
from gds.errors import LimitExceeded
from gds.resources.duckdb import worker
from gds.rows import Column, Rows


@dataclass(frozen=True)
class DuckDbLimits:
    memory_megabytes: int
    # What a message calls that limit.
    memory_setting: str
    scratch_megabytes: int
    # DuckDB spills beyond this share of the memory. The rest is for the interpreter, and for what it does not count.
    working_share: float = 1 / 3


class SpareProcess:
    """Keeps one process ready for the next query, from the end of the first. None serves two."""

    def __init__(self, *ahead: str) -> None:
        self._ahead, self._lock = ahead, threading.Lock()
        self._child: Child | None = None
        self._is_closed = False

    def take(self) -> Child:
        with self._lock:
            child, self._child = self._child, None
        if child and child.poll() is not None:
            process.end(child)
            child = None
        return child or _start(self._ahead)

    def replace(self) -> None:
        # Without one, the next query starts its own, and reports why it cannot.
        with self._lock, suppress(OSError):
            if not self._child and not self._is_closed:
                self._child = _start(self._ahead)

    def close(self) -> None:
        with self._lock:
            child, self._child, self._is_closed = self._child, None, True
        if child:
            process.end(child)


@contextmanager
def started(
    scratch: Path, bounds: DuckDbLimits, cancellation: Cancellation, spare: SpareProcess | None = None
) -> Iterator["DuckDbProcess"]:
    """It gets ready while the block prepares its job. Its SQL can reach `scratch`, and nothing else."""
    scratch.mkdir(exist_ok=True)
    child = spare.take() if spare else _start(())
    try:
        with cancellation.calling(child.kill):
            working = int(bounds.memory_megabytes * bounds.working_share)
            _send(child, worker.WorkerLimits(str(scratch), bounds.memory_megabytes, working, bounds.scratch_megabytes))
            yield DuckDbProcess(child, bounds, cancellation)
    finally:
        process.end(child)
        # Any sooner, its start would compete with this query.
        if spare:
            spare.replace()


def _start(ahead: Sequence[str]) -> Child:
    return process.start(worker.__name__, ahead, stderr=subprocess.PIPE, cwd="/")


def _send(child: Child, message: object) -> None:
    assert child.stdin
    # A worker that breaks off has failed, and its status says why.
    with suppress(BrokenPipeError):
        pickle.dump(message, child.stdin)
        child.stdin.flush()


@dataclass(frozen=True)
class DuckDbProcess:
    child: Child
    bounds: DuckDbLimits
    cancellation: Cancellation

    @contextmanager
    def answer(self, job: worker.DuckDbJob) -> Iterator[Rows]:
        """The rows are whole only if the block, having read them all, ends without an error."""
        assert self.child.stdout
        _send(self.child, job)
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
