"""One attempt at a job's run, and which failures deserve another."""

import threading
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, field

from gds import errors
from gds.container.jobs.context import AuditedTransfer, JobContext
from gds.container.jobs.rules import JobRules
from gds.core.cancellation import Cancellation
from gds.errors import DiskFull, GdsError, StateUnavailable
from gds.markup import Element

_SECONDS_BETWEEN_REPORTS = 0.5
# A session that has died with its server gives these, and the next attempt has a new one. So does a service that is
# gone for good, and that gives the same again.
_DOUBTFUL = (errors.NoSuchService, errors.ServiceHasTerminated, errors.NoSuchStream, errors.TransactionLost)
_TRIES_IN_DOUBT = 4


@dataclass
class JobAttempt:
    """One call of `Job.work`: what it may use, and where it reports progress."""

    # The job's path.
    path: str
    # The run's number, from 1. Its attempts all have the same one, even if the last died after doing all the work.
    run: int
    rules: JobRules
    # As the job's creator may use them now.
    context: JobContext
    # Writes the counts below to the job's row, with a new checkpoint if one is given.
    save: Callable[["JobAttempt", str | None], None]
    cancellation: Cancellation = field(default_factory=Cancellation)
    # What has been moved since the last save.
    bytes: int = 0
    rows: int = 0
    done: int = 0
    total: int | None = None
    unit: str = ""
    # Set it if the work has come further than any earlier attempt's. A failure then counts as the first.
    has_advanced: bool = False
    # For the audit record: the resource whose data it moves, and the rules that select that data.
    resource: str | None = None
    selection: Element | None = None
    _reported: float = 0
    _counting: threading.Lock = field(default_factory=threading.Lock)

    def count(self, *, size: int = 0, rows: int = 0) -> None:
        """Add to the bytes and rows that the job has moved."""
        with self._counting:
            self.bytes += size
            self.rows += rows

    def audited_transfer(self, operation: str, source: str, target: str) -> AbstractContextManager[AuditedTransfer]:
        """Put data that the block moves outside a session into the audit record. It does not `count` them."""
        return self.context.audited_transfer(operation, self.path, source, target, self.resource, self.selection)

    def progress(self, done: int, total: int | None, unit: str) -> None:
        """It is cheap enough to call for every chunk. `unit` is `bytes` or `rows`."""
        self.done, self.total, self.unit = done, total, unit
        if (now := time.monotonic()) > self._reported + _SECONDS_BETWEEN_REPORTS:
            self._reported = now
            with suppress(StateUnavailable, DiskFull):
                self.save(self, None)

    def save_checkpoint(self, checkpoint: str) -> None:
        """Store what a later attempt or run must know. The job has it as `checkpoint`."""
        self.save(self, checkpoint)


def is_transient(error: GdsError, repeats: int) -> bool:
    """Whether the error can pass by itself. It may come from another site, so only its code and message are known.

    `repeats` is how many attempts in a row have had an error of this code before.
    """
    match error:
        case errors.JobCancelled():
            return False
        case errors.TimeLimitExceeded() | errors.SiteBusy() | errors.SessionBusy() | errors.JobStopped():
            return True
        case errors.SqlError():
            return error.subcode == errors.Subcode.CONFLICT
    if isinstance(error, _DOUBTFUL):
        return repeats + 1 < _TRIES_IN_DOUBT
    return not isinstance(error, errors.CallerError)
