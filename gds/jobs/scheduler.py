"""APScheduler, with job stores whose times are those in the jobs' rows of the state database.

A job is in two stores. One has the time at which its schedule next asks for a run. The other has the time of its next
attempt, and keeps it until an attempt succeeds, so a server that dies in the middle leaves that attempt due.
"""

import logging
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Literal

from apscheduler import events
from apscheduler.executors.debug import DebugExecutor
from apscheduler.executors.pool import ThreadPoolExecutor
from apscheduler.job import Job
from apscheduler.jobstores.base import BaseJobStore
from apscheduler.schedulers.background import BackgroundScheduler
from apscheduler.triggers.base import BaseTrigger

from gds.errors import GdsError
from gds.jobs.course import Course
from gds.ogsi.lifetime import Clock

Time = Literal["scheduled", "attempt"]

# The site's clock need not be the scheduler's, and a job may come from another server, so it looks this often.
_LONGEST_SLEEP_SECONDS = 0.25


class Scheduler:
    def __init__(self, ready: Callable[[], list[Course]], clock: Clock, threads: int) -> None:
        self._attempts = _Store("attempt", ready, clock)
        self._scheduler = BackgroundScheduler(
            timezone=UTC,
            # It reads them in this order, so a run that the schedule asks for begins at once.
            jobstores={"scheduled": _Store("scheduled", ready, clock), "attempt": self._attempts},
            # The run is recorded as asked for before the schedule moves on, so a crash between the two loses none.
            executors={"scheduled": DebugExecutor(), "attempt": ThreadPoolExecutor(threads)},
        )
        self._scheduler.add_listener(self._note_end, events.EVENT_JOB_EXECUTED | events.EVENT_JOB_ERROR)
        logging.getLogger("apscheduler").setLevel(logging.WARNING)
        self._scheduler.start()

    def wake(self) -> None:
        self._scheduler.wakeup()

    def stop(self) -> None:
        self._scheduler.shutdown(wait=False)

    def _note_end(self, event: events.JobExecutionEvent) -> None:
        if event.jobstore == "attempt":
            self._attempts.under_way.discard(event.job_id)
            self.wake()


@dataclass
class _Next(BaseTrigger):  # type: ignore[misc]
    following: Callable[[float], float | None]
    clock: Clock

    def get_next_fire_time(self, previous_fire_time: datetime | None, now: datetime) -> datetime | None:
        time = self.following(max(self.clock(), now.timestamp()))
        return None if time is None else datetime.fromtimestamp(time, UTC)


class _Store(BaseJobStore):  # type: ignore[misc]
    def __init__(self, time: Time, ready: Callable[[], list[Course]], clock: Clock) -> None:
        self._time, self._ready, self._clock = time, ready, clock
        self.under_way: set[str] = set()
        # What was last given out as due, with the time that it had then.
        self._given: dict[str, tuple[Course, float]] = {}

    def get_due_jobs(self, now: datetime) -> list[Job]:
        self._given = {path: it for path, it in self._waiting().items() if it[1] <= self._clock()}
        if self._time == "attempt":
            self.under_way.update(self._given)
        return [self._entry(course, now) for course, _ in sorted(self._given.values(), key=lambda it: it[1])]

    def get_next_run_time(self) -> datetime:
        # One that is still due could not be written, and the state database needs a rest.
        ahead = (due - self._clock() for _, due in self._waiting().values())
        return datetime.now(UTC) + timedelta(seconds=min([_LONGEST_SLEEP_SECONDS, *(it for it in ahead if it > 0)]))

    def get_all_jobs(self) -> list[Job]:
        return [self._entry(course, datetime.fromtimestamp(due, UTC)) for course, due in self._waiting().values()]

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
        # An error would end the scheduler's thread. The time stays due instead.
        with suppress(GdsError):
            course.move(self._time, due, to)

    def _waiting(self) -> dict[str, tuple[Course, float]]:
        times = ((it, getattr(it.record.standing, self._time)) for it in self._ready() if it.path not in self.under_way)
        return {course.path: (course, due) for course, due in times if due is not None}

    def _entry(self, course: Course, due: datetime) -> Job:
        work: Callable[[], object] = course.tick if self._time == "scheduled" else course.attempt
        following = course.schedule.following if self._time == "scheduled" else course.retry_after
        entry = Job(
            self._scheduler,
            id=course.path,
            name=self._time,
            func=work,
            args=(),
            kwargs={},
            trigger=_Next(following, self._clock),
            executor=self._time,
            next_run_time=due,
            misfire_grace_time=None,
            coalesce=True,
            max_instances=1,
        )
        # As the library's own stores do. Its events name the store by this.
        entry._jobstore_alias = self._time
        return entry
