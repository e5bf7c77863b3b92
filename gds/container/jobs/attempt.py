"""One try at a job's run."""

import threading
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from gds.container.jobs.audit import AuditedTransfer
from gds.container.jobs.rules import JobRules
from gds.core.cancellation import Cancellation
from gds.errors import DiskFull, StateUnavailable

if TYPE_CHECKING:
    from gds.container.jobs.context import JobContext

_SECONDS_BETWEEN_REPORTS = 0.5


@dataclass
class JobAttempt:
    # The job's.
    path: str
    # The run's number, from 1. Its attempts all have the same one, even if the last died after doing all the work.
    run: int
    rules: JobRules
    # As the job's creator may use them now.
    means: "JobContext"
    # Writes the counts below to the job's row, with a new memo if one is given.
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
    _reported: float = 0
    _counting: threading.Lock = field(default_factory=threading.Lock)

    def moved(self, *, size: int = 0, rows: int = 0) -> None:
        with self._counting:
            self.bytes += size
            self.rows += rows

    def moving(
        self, operation: str, source: str, target: str, resource: str | None = None
    ) -> AbstractContextManager[AuditedTransfer]:
        """Put data that the block moves outside a session into the audit record. It does not count as `moved`."""
        return self.means.moving(operation, self.path, source, target, resource)

    def progress(self, done: int, total: int | None, unit: str) -> None:
        """It is cheap enough to call for every chunk. `unit` is `bytes` or `rows`."""
        self.done, self.total, self.unit = done, total, unit
        if (now := time.monotonic()) > self._reported + _SECONDS_BETWEEN_REPORTS:
            self._reported = now
            with suppress(StateUnavailable, DiskFull):
                self.save(self, None)

    def remember(self, memo: str) -> None:
        """Store what a later attempt or run must know. The job has it as `memo`."""
        self.save(self, memo)
