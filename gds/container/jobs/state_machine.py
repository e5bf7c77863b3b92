"""A job's way from one status to the next: asking for runs, attempting them, retrying, and stopping."""

import logging
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from gds import markup
from gds.container.jobs import quotas, rights
from gds.container.jobs.attempt import JobAttempt
from gds.container.jobs.record import JobRecord
from gds.container.jobs.rules import JobRules
from gds.container.jobs.state import JobState, JobStatus
from gds.errors import (
    BadSchedule,
    DiskFull,
    GdsError,
    JobCancelled,
    JobStopped,
    NotAuthenticated,
    NotPermitted,
    ServerRestarted,
    SessionBusy,
    StateUnavailable,
    Terminated,
    explained,
)
from gds.soap import faults

if TYPE_CHECKING:
    from gds.container.jobs.context import JobContext
    from gds.container.jobs.job import Job

# How long a call waits for a cancelled attempt to clean up, which may need a remote server.
CLEAN_UP_SECONDS = 30
# The same for a server that lets go of the job. What is left is dealt with as after a crash.
_PARTING_SECONDS = 3
_SECONDS_BETWEEN_WRITES = 0.5

log = logging.getLogger(__name__)


class JobStateMachine:
    def __init__(self, job: "Job", rules: JobRules) -> None:
        self._job, self.path, self.kind, self.owner = job, job.path, job.noun, job.creator.name
        self._clock, self._limits = job.container.clock, job.container.limits

        def first() -> JobState:
            scheduled = job.schedule_in(rules, self._clock()).first(self._clock())
            return JobState(scheduled=scheduled, revocations=rights.revocations(job), makes_way=job.makes_way)

        self.record = JobRecord(job.container.lease.term, job.path, rules, first)
        self.schedule = job.schedule_in(self.record.rules, self._clock())
        self._changed = threading.Condition()
        self._attempt: JobAttempt | None = None
        # By the monotonic clock.
        self._closed_at: float | None = None

    @property
    def is_attempting(self) -> bool:
        return self._attempt is not None

    def ask(self, *, at_once: bool = False, memo: Callable[[int], str] | None = None) -> int:
        """The number of a run that begins from now on. Only `at_once` cuts a pause between retries short.

        `memo` makes a new memo from that number, which is stored in the same write.
        """
        with self._changed:
            if self.schedule.is_on_demand and self.schedule.within(self._clock()) is None:
                raise BadSchedule(f"The {self.kind} runs only between its schedule's from and until.")
            asking = self._asking(at_once)
            self._change(memo=memo(asking["asked"]) if memo else None, **asking)
            return self.record.standing.asked

    def move(self, time: str, old: float, new: float | None) -> None:
        """The time `scheduled` or `attempt` has come, and moves on, unless the job has moved it meanwhile.

        One write moves the schedule and asks for its run, so a crash neither loses nor doubles that.
        """
        with self._changed:
            if (standing := self.record.standing).status.is_live and getattr(standing, time) == old:
                self._change(**{time: new}, **self._asking(False) if time == "scheduled" else {})

    def retry_after(self, now: float, failures: int | None = None) -> float:
        failures = self.record.standing.failures if failures is None else failures
        return now + min(self._limits.retry_seconds * 2.0 ** min(failures, 30), self._limits.longest_retry_seconds)

    def alter(self, rules: JobRules, *, memo: str | None = None, means: "JobContext | None" = None) -> None:
        """An attempt that is under way keeps its rules. `means` are those with which the new ones were checked."""
        quotas.make_for_rules(self._job.means, self._job.creator, rules, self.path)
        with self._changed:
            self.check_is_not_cancelled()
            schedule, standing = self._job.schedule_in(rules, self._clock()), self.record.standing
            change: dict[str, Any] = rights.used_by(means) if means else {}
            if _schedule_as_written(rules) != _schedule_as_written(self.record.rules):
                status = JobStatus.WAITING if standing.status is JobStatus.COMPLETED else standing.status
                change |= {"scheduled": schedule.first(self._clock()), "status": status}
            if standing.status is JobStatus.RETRYING:
                change["attempt"] = self._clock()
            self._change(rules=rules, memo=memo, **change)
            self.schedule = schedule

    def begin_anew(self, rules: JobRules, means: "JobContext | None" = None) -> None:
        """Give up any run that has failed or was cancelled, and ask for the next, under other rules."""
        quotas.make_for_rules(self._job.means, self._job.creator, rules, self.path)
        with self._changed:
            if self._attempt:
                raise SessionBusy(f"The {self.kind}'s last attempt is still ending.", hint="Try again shortly.")
            old = self.record.standing
            new = JobState(runs=old.asked, asked=old.asked + 1, attempt=self._clock(), makes_way=old.makes_way)
            kept = {"bytes": old.bytes, "rows": old.rows, "succeeded": old.succeeded}
            used = rights.used_by(means) if means else {}
            self._change(rules=rules, **vars(new) | kept | used | {"revocations": rights.revocations(self._job)})

    def count(self, *, size: int = 0, rows: int = 0, error: GdsError | None = None, **more: Any) -> None:
        """What has moved or failed outside an attempt. `more` is a memo, or other fields of the standing."""
        with self._changed:
            standing = self.record.standing
            self._change(bytes=standing.bytes + size, rows=standing.rows + rows, **self._fault(error), **more)

    def note_use(self, means: "JobContext") -> None:
        """The job fails, even in its sleep, when its creator may no longer use what these means have."""
        with self._changed:
            self._change(**rights.used_by(means, self.record.standing))

    def start(self) -> None:
        """Go on where it stopped or failed. Whoever now has the creator's name answers for it from here on."""
        with self._changed:
            if (standing := self.record.standing).status in (JobStatus.STOPPED, JobStatus.FAILED):
                rights.check(self._job, standing, revocations := rights.revocations(self._job))
                due = self._clock() if standing.asked > standing.runs else None
                # It was stopped just as its last run ended.
                is_over = standing.runs and due is None and self._has_no_more(standing.scheduled)
                status = JobStatus.COMPLETED if is_over else JobStatus.WAITING
                self._change(status=status, failures=0, repeats=0, attempt=due, revocations=revocations)

    def halt(self, status: JobStatus, error: GdsError | None = None) -> None:
        """Make it STOPPED, FAILED or CANCELLED. It does not wait for the attempt to end."""
        with self._changed:
            if self.record.standing.status not in (JobStatus.CANCELLED, JobStatus.COMPLETED):
                self._change(status=status, **self._fault(error))
                self._interrupt(error or Terminated(f"The {self.kind} was {status.lower()}."))

    def review(self) -> None:
        """Fail it if its creator has lost a right that it needs."""
        try:
            if (standing := self.record.standing).status.is_live:
                rights.check(self._job, standing)
        except (NotAuthenticated, NotPermitted) as refusal:
            with self._changed:
                if (now := self.record.standing).status.is_live and now.revocations == standing.revocations:
                    self.halt(JobStatus.FAILED, refusal)
                    self._log(JobStatus.FAILED, refusal)

    def step_aside(self) -> None:
        """End the attempt, because another server may be about to make one. That counts as no failure."""
        self._interrupt(_SteppedAside("The server is stopping, or is out of touch with the others."))

    def close(self, reason: GdsError | None = None) -> None:
        """This server makes no further attempt."""
        self._closed_at = self._closed_at or time.monotonic()
        self._job.means.agenda.drop(self)
        self._interrupt(reason or _SteppedAside("The server is stopping."))

    def let_go(self) -> None:
        """From its return on, this server changes nothing of the job."""
        self.close()
        self.await_rest(max((self._closed_at or 0) + _PARTING_SECONDS - time.monotonic(), 0))
        self.record.close()

    def await_rest(self, seconds: float | None = CLEAN_UP_SECONDS) -> None:
        with self._changed:
            attempt = self._attempt
            self._changed.wait_for(lambda: not attempt or self._attempt is not attempt, seconds)

    def check_is_live(self) -> None:
        """For what callers ask of a job outside its runs."""
        self.check_is_not_cancelled()
        if (status := self.record.standing.status) in (JobStatus.STOPPED, JobStatus.FAILED):
            raise JobStopped(f"The {self.kind} is {status}.", hint="See its last error, and start it.")

    def check_is_not_cancelled(self) -> None:
        if self.record.standing.status is JobStatus.CANCELLED:
            raise JobCancelled(f"The {self.kind} is {JobStatus.CANCELLED}.", hint="Create a new one.")

    def attempt(self) -> None:
        """It runs on one of the scheduler's threads, and keeps that while the state database is away or full."""
        try:
            self._insist(self._begin)
            if attempt := self._attempt:
                began, error = self._clock(), self._work(attempt)
                ended = self._clock()
                self._insist(lambda: self._conclude(attempt, error, began, ended))
        except ServerRestarted:
            # The lease is lost, so the job is another server's.
            self.close()
        finally:
            with self._changed:
                self._attempt = None
                self._changed.notify_all()

    def _insist(self, write: Callable[[], None]) -> None:
        while True:
            with suppress(StateUnavailable, DiskFull), self._changed:
                write()
                return
            if self._closed_at:
                return
            time.sleep(_SECONDS_BETWEEN_WRITES)

    def _begin(self) -> None:
        standing, job = self.record.standing, self._job
        means = job.means.of_job(job.path, job.creator)
        # It is set before we look, so that a drain or a close either sees it or is seen.
        self._attempt = JobAttempt(job.path, standing.runs + 1, self.record.rules, means, self._save)
        has_begun = False
        try:
            if standing.asked <= standing.runs:
                self._change(attempt=None)
            elif standing.status.is_live and not (self._closed_at or job.container.is_draining):
                self._change(status=JobStatus.RUNNING, has_begun=True)
                has_begun = True
        finally:
            self._attempt = self._attempt if has_begun else None

    def _work(self, attempt: JobAttempt) -> GdsError | None:
        def check() -> None:
            attempt.means.check_rights()
            rights.check(self._job, self.record.standing)

        try:
            check()
            with self._job.container.access.enforcing(check, attempt.cancellation.cancel):
                self._job.work(attempt)
        except Exception as raised:
            return attempt.cancellation.reason or explained(raised)
        return None

    def _conclude(self, attempt: JobAttempt, error: GdsError | None, began: float, ended: float) -> None:
        try:
            outcome = self._failure(attempt, error) if error else self._success(began, ended)
        except Exception as unforeseen:
            status = self.record.standing.status
            outcome = {"status": JobStatus.FAILED if status.is_live else status, **self._fault(explained(unforeseen))}
        if attempt.rules is self.record.rules:
            outcome |= rights.used_by(attempt.means, self.record.standing)
        self._save(attempt, None, **outcome)
        if error and "fault" in outcome:
            self._log(outcome["status"], error)

    def _success(self, began: float, now: float) -> dict[str, Any]:
        standing, schedule = self.record.standing, self.schedule
        scheduled, is_asked = standing.scheduled, standing.asked > standing.runs + 1
        if schedule.on_change:
            # However long a look takes, the database rests at least as long.
            pause = max(schedule.seconds or self._limits.change_seconds, now - began)
            scheduled = schedule.within(max(now + pause, schedule.since))
        is_over = not is_asked and self._has_no_more(scheduled)
        status = (JobStatus.COMPLETED if is_over else JobStatus.WAITING) if standing.status.is_live else standing.status
        times = {"succeeded": now, "scheduled": scheduled, "attempt": now if is_asked else None}
        return {"status": status, "runs": standing.runs + 1, "has_begun": False, "failures": 0, "repeats": 0, **times}

    def _failure(self, attempt: JobAttempt, error: GdsError) -> dict[str, Any]:
        standing = self.record.standing
        if standing.status is not JobStatus.RUNNING:
            # It was stopped, and may since have been started again.
            return {"attempt": self._clock()}
        if isinstance(error, _SteppedAside) or self._job.container.is_draining:
            return {"status": JobStatus.WAITING, "attempt": self._clock()}
        earlier = 0 if attempt.has_advanced else standing.failures
        is_spent = self._job.gives_up and earlier + 1 >= self._limits.job_attempts
        # Rules that were altered meanwhile deserve a try.
        may_pass = self._job.may_pass(error) or attempt.rules is not self.record.rules
        status = JobStatus.RETRYING if may_pass and not is_spent else JobStatus.FAILED
        counts = {"failures": earlier + 1, "repeats": standing.repeats_of(error) + 1 if earlier else 1}
        retry = self.retry_after(self._clock(), earlier)
        return {"status": status, "attempt": retry, "code": error.code, **counts, **self._fault(error)}

    def _asking(self, at_once: bool) -> dict[str, Any]:
        standing, now = self.record.standing, self._clock()
        status = JobStatus.WAITING if standing.status is JobStatus.COMPLETED else standing.status
        attempt = now if at_once else standing.attempt or now
        return {"asked": standing.runs + 1 + standing.has_begun, "status": status, "attempt": attempt}

    def _has_no_more(self, scheduled: float | None) -> bool:
        return scheduled is None and not self.schedule.is_on_demand

    def _save(self, attempt: JobAttempt, memo: str | None, /, **more: Any) -> None:
        with self._changed:
            standing, size, rows = self.record.standing, attempt.bytes, attempt.rows
            progress = {"done": attempt.done, "total": attempt.total, "unit": attempt.unit} if attempt.unit else {}
            # If the server died before the attempt's end, old failures would otherwise count as in a row with the next.
            more = {"failures": 0, "repeats": 0} | more if attempt.has_advanced else more
            self._change(memo=memo, bytes=standing.bytes + size, rows=standing.rows + rows, **progress, **more)
            attempt.moved(size=-size, rows=-rows)

    def _change(self, **changes: Any) -> None:
        self.record.change(**changes)
        self._job.means.agenda.note(self)

    def _interrupt(self, reason: GdsError) -> None:
        if (attempt := self._attempt) and not attempt.cancellation.reason:
            # On a thread, because what it wakes may be waiting for our lock.
            self._job.container.threads.start(lambda: attempt.cancellation.cancel(reason), "cancel")

    def _fault(self, error: GdsError | None) -> dict[str, str]:
        fault = faults.to_xml(error, self._job.handle, self._clock()) if error else None
        return {} if fault is None else {"fault": markup.serialise(fault).decode()}

    def _log(self, status: JobStatus, error: GdsError) -> None:
        """The message can quote a caller's values, so only the job has it."""
        log.warning("A %s of %s is %s: %s", self.kind, self.owner or "a caller without a token", status, error.code)


class _SteppedAside(ServerRestarted):
    pass


def _schedule_as_written(rules: JobRules) -> list[tuple[str, str | None]]:
    return [(it.tag, it.text) for schedule in rules.parts("schedule") for it in schedule.node]
