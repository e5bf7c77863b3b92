"""The server's end of a DuckDB process. It takes only Arrow and JSON from the child, never a pickle."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa

from gds import errors
from gds.core.cancellation import Cancellation
from gds.core.process import ChildProcess, ExitStatus, Template
from gds.core.template import FAILED
from gds.errors import LimitExceeded
from gds.resources.duckdb import worker
from gds.rows import Column, Rows


@dataclass(frozen=True)
class DuckDbLimits:
    """The memory and disk that one DuckDB process may use."""

    memory_megabytes: int
    # What a message calls that limit.
    memory_setting: str
    scratch_megabytes: int
    # DuckDB spills beyond this share of the memory. The rest is for the interpreter, and for what it does not count.
    working_share: float = 1 / 3


def new_template() -> Template:
    """The source of a site's DuckDB processes. Its owner closes it."""
    return Template(f"{__package__}.main")


@contextmanager
def started(
    template: Template, scratch: Path, limits: DuckDbLimits, cancellation: Cancellation, imports: Sequence[str] = ()
) -> Iterator["DuckDbProcess"]:
    """A process that gets ready while the block prepares its job. Its SQL can reach `scratch`, and nothing else.

    `imports` are the modules that the job needs from outside this package.
    """
    scratch.mkdir(exist_ok=True)
    with template.child(cancellation, imports) as child:
        working_megabytes = int(limits.memory_megabytes * limits.working_share)
        child.send((str(scratch), limits.memory_megabytes, working_megabytes, limits.scratch_megabytes))
        yield DuckDbProcess(child, limits, cancellation)


@dataclass(frozen=True)
class DuckDbProcess:
    """A DuckDB process that waits for its one job."""

    child: ChildProcess
    limits: DuckDbLimits
    cancellation: Cancellation

    @contextmanager
    def answer(self, job: worker.DuckDbJob) -> Iterator[Rows]:
        """The rows are whole only if the block, having read them all, ends without an error."""
        self.child.send(job)
        try:
            reader = pa.ipc.open_stream(self.child.stdout)
            yield Rows([Column.from_field(field) for field in reader.schema], iter(reader))
        except (pa.ArrowInvalid, OSError):
            self._check(self.child.wait(self.cancellation))
            raise
        self._check(self.child.finish(self.cancellation))

    def json_answer(self, job: worker.DuckDbJob) -> Any:
        """The value of a job that answers with `worker.as_json`."""
        with self.answer(job) as rows:
            batches = list(rows.batches)
        return json.loads(batches[0][0][0].as_py())

    def _check(self, status: ExitStatus) -> None:
        limits = self.limits
        if status.code == FAILED:
            code, message, hint = json.loads(status.stderr.splitlines()[-1])
            raise errors.class_of(code)(message, hint=hint)
        if status.code == worker.OUT_OF_DISK:
            megabytes = limits.scratch_megabytes
            raise LimitExceeded(f"The query needs more than {megabytes} MB of disk (limits.spool_megabytes).")
        if status.code:
            raise status.to_error("The query", f"{limits.memory_megabytes} MB of memory ({limits.memory_setting})")
