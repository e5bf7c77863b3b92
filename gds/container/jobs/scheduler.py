"""APScheduler, with job stores whose times are those in the jobs' rows of the state database.

A job is in two stores. One has the time at which its schedule next asks for a run. The other has the time of its next
attempt, and keeps it until an attempt succeeds, so a server that dies in the middle leaves that attempt due.
"""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from apscheduler.executors.base import BaseExecutor
from apscheduler.job import Job
from apscheduler.jobstores.base import BaseJobStore
from apscheduler.schedulers.background import BackgroundScheduler
from apscheduler.triggers.base import BaseTrigger

from gds.container.jobs.schedule_index import ScheduleIndex, Time
from gds.container.jobs.slots import JobSlots
from gds.container.jobs.state_machine import JobStateMachine
from gds.core.threads import Threads
from gds.errors import explained
from gds.soap.lifetime import Clock

# The site's clock need not be the scheduler's, and a job may come from another server, so it looks this often.
_LONGEST_SLEEP_SECONDS = 0.25


class Scheduler:
    def __init__(self, agenda: ScheduleIndex) -> None:
        turns = JobSlots(agenda.container.shares)

        def attempt(course: JobStateMachine) -> None:
            try:
                course.attempt()
            finally:
                turns.give_back(course)
                self.wake()

        self._scheduler = BackgroundScheduler(
            timezone=UTC,
            # It reads them in this order, so a run that the schedule asks for begins at once.
            jobstores={
                "scheduled": _Store("scheduled", agenda, list, lambda _: None),
                "attempt": _Store("attempt", agenda, turns.take, attempt),
            },
            executors={"default": _Executor(agenda.container.threads)},
        )
        logging.getLogger("apscheduler").setLevel(logging.WARNING)
        self._scheduler.start()

    def wake(self) -> None:
        self._scheduler.wakeup()

    def stop(self) -> None:
        self._scheduler.shutdown(wait=False)


class _Executor(BaseExecutor):  # type: ignore[misc]
    """`JobSlots` bounds its threads. The library's pool would hold up the process's exit for work that hangs."""

    def __init__(self, threads: Threads) -> None:
        super().__init__()
        self._threads = threads

    def submit_job(self, job: Job, run_times: list[datetime]) -> None:
        self._do_submit_job(job, run_times)

    def _do_submit_job(self, job: Job, run_times: list[datetime]) -> None:
        self._threads.start(job.func, "job")


@dataclass
class _Next(BaseTrigger):  # type: ignore[misc]
    following: Callable[[float], float | None]
    clock: Clock

    def get_next_fire_time(self, previous_fire_time: datetime | None, now: datetime) -> datetime | None:
        time = self.following(max(self.clock(), now.timestamp()))
        return None if time is None else datetime.fromtimestamp(time, UTC)


class _Store(BaseJobStore):  # type: ignore[misc]
    def __init__(
        self,
        time: Time,
        agenda: ScheduleIndex,
        choose: Callable[[list[JobStateMachine]], list[JobStateMachine]],
        work: Callable[[JobStateMachine], None],
    ) -> None:
        """`choose` picks from the jobs that are due, which it gets with the earliest first."""
        self._time, self._agenda, self._choose, self._work = time, agenda, choose, work
        self._clock = agenda.container.clock
        # What was last given out as due, with the time that it had then.
        self._given: dict[str, tuple[JobStateMachine, float]] = {}

    def get_due_jobs(self, now: datetime) -> list[Job]:
        times, time, at_hand = self._agenda.times(self._time), self._clock(), self._agenda.container.at_hand
        due = sorted((it for it, due in times.items() if due <= time and at_hand(it.path)), key=times.__getitem__)
        self._given = {it.path: (it, times[it]) for it in self._choose(due)}
        return [self._entry(course, now) for course, _ in self._given.values()]

    def get_next_run_time(self) -> datetime:
        # One that is still due awaits its turn, or could not be written, and then the state database needs a rest.
        now, times = self._clock(), self._agenda.times(self._time).values()
        soonest = min((it for it in times if it > now), default=now + _LONGEST_SLEEP_SECONDS)
        return datetime.now(UTC) + timedelta(seconds=min(soonest - now, _LONGEST_SLEEP_SECONDS))

    def get_all_jobs(self) -> list[Job]:
        return [self._entry(it, datetime.fromtimestamp(due, UTC)) for it, due in self._agenda.times(self._time).items()]

    def lookup_job(self, job_id: str) -> Job | None:
        return next((it for it in self.get_all_jobs() if it.id == job_id), None)

    def update_job(self, job: Job) -> None:
        self._move(job.id, job.next_run_time.timestamp())

    add_job = update_job

    def remove_job(self, job_id: str) -> None:
        self._move(job_id, None)

    def remove_all_jobs(self) -> None:
        for path in self._given:
            self.remove_job(path)

    def _move(self, path: str, to: float | None) -> None:
        course, due = self._given[path]
        try:
            course.move(self._time, due, to)
        except Exception as error:
            # It would end the scheduler's thread. The time stays due instead.
            explained(error)

    def _entry(self, course: JobStateMachine, due: datetime) -> Job:
        following = course.schedule.following if self._time == "scheduled" else course.retry_after
        return Job(
            self._scheduler,
            id=course.path,
            name=self._time,
            func=lambda: self._work(course),
            args=(),
            kwargs={},
            trigger=_Next(following, self._clock),
            executor="default",
            next_run_time=due,
            misfire_grace_time=None,
            coalesce=True,
            max_instances=1,
        )
