"""A job's way from one status to the next: asking for runs, attempting them, retrying, and stopping."""

import logging
import threading
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from gds import markup
from gds.errors import GdsError, JobStopped, ServerRestarted, SessionBusy, Terminated, explained
from gds.jobs.attempt import Attempt
from gds.jobs.record import Record
from gds.jobs.rules import Rules
from gds.jobs.standing import Standing, Status
from gds.ogsi import faults

if TYPE_CHECKING:
    from gds.jobs.job import Job

# How long a call waits for a cancelled attempt to clean up, which may need a remote server.
_CLEAN_UP_SECONDS = 30

log = logging.getLogger(__name__)


class Course:
    def __init__(self, job: "Job", rules: Rules) -> None:
        self._job, self.path = job, job.path
        self._clock, self._limits = job.container.clock, job.container.limits
        first = Standing(scheduled=job.schedule_in(rules, self._clock()).first(self._clock()))
        self.record = Record(job.container.lease.term, job.path, rules, first)
        self.schedule = job.schedule_in(self.record.rules, self._clock())
        self._changed = threading.Condition()
        self._attempt: Attempt | None = None
        self._is_closed = False

    def ask(self, *, at_once: bool = False) -> int:
        """The number of a run that begins from now on. Only `at_once` cuts a pause between retries short."""
        with self._changed:
            standing, now = self.record.standing, self._clock()
            asked = standing.runs + 1 + standing.has_begun
            status = Status.WAITING if standing.status is Status.COMPLETED else standing.status
            self._change(asked=asked, status=status, attempt=now if at_once else standing.attempt or now)
        return asked

    def tick(self) -> None:
        """The schedule's time has come."""
        with suppress(GdsError):
            self.ask()

    def move(self, time: str, old: float, new: float | None) -> None:
        """Move the time `scheduled` or `attempt`, unless the job has moved it meanwhile."""
        with self._changed:
            standing = self.record.standing
            if getattr(standing, time) == old and standing.asked > standing.runs:
                self.record.change(**{time: new})  # type: ignore[arg-type]

    def retry_after(self, now: float, failures: int | None = None) -> float:
        failures = self.record.standing.failures if failures is None else failures
        return now + min(self._limits.retry_seconds * 2.0 ** min(failures, 30), self._limits.longest_retry_seconds)

    def alter(self, rules: Rules, *, memo: str | None = None) -> None:
        """An attempt that is under way keeps its rules."""
        with self._changed:
            schedule, standing, change = self._job.schedule_in(rules, self._clock()), self.record.standing, {}
            if _schedule_as_written(rules) != _schedule_as_written(self.record.rules):
                status = Status.WAITING if standing.status is Status.COMPLETED else standing.status
                change = {"scheduled": schedule.first(self._clock()), "status": status}
            self._change(rules=rules, memo=memo, **change)
            self.schedule = schedule

    def begin_anew(self, rules: Rules) -> None:
        """Give up any run that has failed or was cancelled, and ask for the next, under other rules."""
        with self._changed:
            if self._attempt:
                raise SessionBusy(f"The {self._job.noun}'s last attempt is still ending.", hint="Try again shortly.")
            old = self.record.standing
            new = Standing(runs=old.asked, asked=old.asked + 1, attempt=self._clock(), bytes=old.bytes, rows=old.rows)
            self._change(rules=rules, **vars(new) | {"succeeded": old.succeeded})

    def start(self) -> None:
        """Go on where it stopped or failed."""
        with self._changed:
            if (standing := self.record.standing).status in (Status.STOPPED, Status.FAILED):
                due = self._clock() if standing.asked > standing.runs else None
                self._change(status=Status.WAITING, failures=0, attempt=due)

    def halt(self, status: Status, error: GdsError | None = None) -> None:
        """Make it STOPPED, FAILED or CANCELLED. It does not wait for the attempt to end."""
        with self._changed:
            if self.record.standing.status not in (Status.CANCELLED, Status.COMPLETED):
                self._change(status=status, **self._fault(error))
                self._interrupt(error or Terminated(f"The {self._job.noun} was {status.lower()}."))

    def close(self, reason: GdsError | None = None) -> None:
        """This server makes no further attempt."""
        with self._changed:
            self._is_closed = True
            self._interrupt(reason or ServerRestarted("The server is stopping."))
        self._job.means.agenda.drop(self)

    def await_rest(self, seconds: float | None = _CLEAN_UP_SECONDS) -> None:
        with self._changed:
            attempt = self._attempt
            self._changed.wait_for(lambda: not attempt or self._attempt is not attempt, seconds)

    def check_is_live(self) -> None:
        """For what callers ask of a job outside its runs."""
        if not (status := self.record.standing.status).is_live and status is not Status.COMPLETED:
            hint = "Create a new one." if status is Status.CANCELLED else "See its last error, and start it."
            raise JobStopped(f"The {self._job.noun} is {status}.", hint=hint)

    def attempt(self) -> None:
        """It runs on one of the scheduler's threads. If its outcome cannot be written, it stays due."""
        with suppress(GdsError):
            if not (attempt := self._begin()):
                return
            began, job, error = self._clock(), self._job, None

            def check() -> None:
                attempt.means.check_rights()
                job.check_rights()

            try:
                check()
                with job.container.access.enforcing(check, attempt.cancellation.cancel):
                    job.work(attempt)
            except Exception as raised:
                error = attempt.cancellation.reason or explained(raised)
            with self._changed:
                self._attempt = None
                self._changed.notify_all()
                if not self._is_closed:
                    self._save(attempt, None, **(self._failure(attempt, error) if error else self._success(began)))

    def _begin(self) -> Attempt | None:
        with self._changed:
            standing, job = self.record.standing, self._job
            if self._is_closed or not standing.status.is_live or standing.asked <= standing.runs:
                return None
            self._change(status=Status.RUNNING, has_begun=True)
            means = job.means.of_job(job.path, job.creator)
            self._attempt = Attempt(job.path, standing.runs + 1, self.record.rules, means, self._save)
            return self._attempt

    def _success(self, began: float) -> dict[str, Any]:
        standing, now, schedule = self.record.standing, self._clock(), self.schedule
        scheduled, is_asked = standing.scheduled, standing.asked > standing.runs + 1
        if schedule.on_change:
            # However long a look takes, the database rests at least as long.
            pause = max(schedule.seconds or self._limits.change_seconds, now - began)
            scheduled = schedule.within(max(now + pause, schedule.since))
        is_over = scheduled is None and not is_asked and not schedule.is_on_demand
        status = (Status.COMPLETED if is_over else Status.WAITING) if standing.status.is_live else standing.status
        times = {"succeeded": now, "scheduled": scheduled, "attempt": now if is_asked else None}
        return {"status": status, "runs": standing.runs + 1, "has_begun": False, "failures": 0, **times}

    def _failure(self, attempt: Attempt, error: GdsError) -> dict[str, Any]:
        standing = self.record.standing
        if standing.status is not Status.RUNNING:
            # It was stopped, and may since have been started again.
            return {"attempt": self._clock()}
        earlier = 0 if attempt.has_advanced else standing.failures
        is_spent = self._job.gives_up and earlier + 1 >= self._limits.job_attempts
        status = Status.RETRYING if self._job.may_pass(error) and not is_spent else Status.FAILED
        log.warning("A %s is %s: %s", self._job.noun, status, error.message)
        retry = self.retry_after(self._clock(), earlier)
        return {"status": status, "failures": earlier + 1, "attempt": retry, **self._fault(error)}

    def _save(self, attempt: Attempt, memo: str | None, /, **more: Any) -> None:
        with self._changed:
            standing, size, rows = self.record.standing, attempt.bytes, attempt.rows
            progress = {"done": attempt.done, "total": attempt.total, "unit": attempt.unit}
            self._change(memo=memo, bytes=standing.bytes + size, rows=standing.rows + rows, **progress, **more)
            attempt.moved(size=-size, rows=-rows)

    def _change(self, **changes: Any) -> None:
        self.record.change(**changes)
        self._job.means.agenda.wake()

    def _interrupt(self, reason: GdsError) -> None:
        if attempt := self._attempt:
            # On a thread, because what it wakes may be waiting for our lock.
            self._job.container.threads.start(lambda: attempt.cancellation.cancel(reason), "cancel")

    def _fault(self, error: GdsError | None) -> dict[str, str]:
        fault = faults.to_xml(error, self._job.handle, self._clock()) if error else None
        return {} if fault is None else {"fault": markup.serialise(fault).decode()}


def _schedule_as_written(rules: Rules) -> list[tuple[str, str | None]]:
    return [(it.tag, it.text) for schedule in rules.parts("schedule") for it in schedule.node]
