"""Starts the attempts of this server's jobs when they are due, and watches their creators' rights.

A job has two times, both in its row of the state database: when its schedule next asks for a run, and when its next
attempt is due. They are dates by the site's clock, which need not keep pace with the timer's, so the scheduler polls.
"""

import threading
from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Literal, Protocol

from gds.container.jobs.state import JobState
from gds.container.ogsi.container import Container
from gds.core.timer import Periodic
from gds.errors import logging_errors

Time = Literal["scheduled", "attempt"]

_SECONDS_BETWEEN_POLLS = 0.25
_SECONDS_BETWEEN_CHECKS = 0.4


class ScheduledJob(Protocol):
    """What the scheduler needs of a job. `JobStateMachine` documents each member."""

    path: str
    kind: str
    owner: str | None

    @property
    def state(self) -> JobState: ...
    def advance(self, time: Time, due: float) -> None: ...
    def attempt(self) -> None: ...
    def abandon_attempt(self) -> None: ...
    def recheck_rights(self) -> None: ...
    def close(self) -> None: ...
    def release(self) -> None: ...


class Scheduler:
    """The jobs that this server holds, indexed by their times. It starts to poll with the first of them."""

    def __init__(self, container: Container) -> None:
        self._container = container
        self._jobs: dict[str, ScheduledJob] = {}
        # Only of live jobs. They are read often, so an idle job must cost next to nothing.
        self._times: dict[Time, dict[ScheduledJob, float]] = {"scheduled": {}, "attempt": {}}
        self._attempting: dict[str, ScheduledJob] = {}
        # The jobs whose creators' rights have not been checked since they last changed, and how they were then.
        self._unchecked: set[ScheduledJob] = set()
        self._rights: object = None
        self._is_open = False
        self._changing = threading.RLock()
        self._dispatcher = Periodic(container.timer, _SECONDS_BETWEEN_POLLS, self._dispatch, "scheduler")
        # Two callbacks, because the second waits for the state database just when the first matters.
        self._watches = (
            Periodic(container.timer, _SECONDS_BETWEEN_CHECKS, self._abandon_if_unsafe, "jobs"),
            Periodic(container.timer, _SECONDS_BETWEEN_CHECKS, self._recheck_rights, "review"),
        )

    def add(self, job: ScheduledJob) -> None:
        with self._changing:
            self._jobs[job.path] = job
            self._unchecked.add(job)
            self.update(job)
            self._start()

    def remove(self, job: ScheduledJob) -> None:
        with self._changing:
            if self._jobs.get(job.path) is job:
                del self._jobs[job.path]
            self._unchecked.discard(job)
            self.update(job)

    def update(self, job: ScheduledJob) -> None:
        """The job's state has changed."""
        with self._changing:
            state = job.state
            is_live = state.status.is_live and self._jobs.get(job.path) is job
            for time, times in self._times.items():
                if (due := getattr(state, time) if is_live else None) is None:
                    times.pop(job, None)
                elif times.get(job) != due:
                    times[job] = due
                    self.wake()

    def wake(self) -> None:
        """Something may be due."""
        self._dispatcher.wake()

    @contextmanager
    def running(self) -> Iterator[None]:
        """Enter it once every service is in place."""
        self._recheck_rights()
        with self._changing:
            self._is_open = True
            self._start()
        try:
            yield
        finally:
            with self._changing:
                self._is_open, jobs = False, list(self._jobs.values())
            for watch in self._watches:
                watch.stop(wait=False)
            for job in jobs:
                job.close()
            self._dispatcher.stop()
            for job in jobs:
                job.release()

    def _start(self) -> None:
        if self._is_open and self._jobs:
            self._dispatcher.start(0)
            for watch in self._watches:
                watch.start()

    def _dispatch(self) -> None:
        # In this order, a run that a schedule asks for begins at once. A time that cannot be advanced stays due.
        for job, due in self._due("scheduled").items():
            with logging_errors():
                job.advance("scheduled", due)
        # Read first, so that an attempt which ends meanwhile is not started again by its old time.
        attempting = self._attempting.copy()
        for job in self._choose(times := self._due("attempt"), attempting):
            with logging_errors():
                job.advance("attempt", times[job])
            self._attempting[job.path] = job
            try:
                self._container.threads.start(partial(self._attempt, job), "job")
            except BaseException:
                del self._attempting[job.path]
                raise
        # One that is still due waits for a slot, or could not be written, and then the state database needs a rest.
        now = self._container.clock()
        if coming := [due for times in self._times.values() for due in times.copy().values() if due > now]:
            self._dispatcher.wake(min(coming) - now)

    def _due(self, time: Time) -> dict[ScheduledJob, float]:
        """The jobs for which that time has come, the earliest first."""
        container, now = self._container, self._container.clock()
        times = {} if container.is_draining else self._times[time].copy()
        due = (job for job in times if times[job] <= now and container.find_local(job.path))
        return {job: times[job] for job in sorted(due, key=times.__getitem__)}

    def _choose(self, due: Iterable[ScheduledJob], attempting: dict[str, ScheduledJob]) -> Iterator[ScheduledJob]:
        """A free slot goes to the user who holds the fewest, and among equals to the one who has waited longest.

        Each kind of job has `running_jobs` slots of its own, because one kind waits for another: replications that had
        taken every slot would starve their subscriptions, here or at a site in the same plight.
        """
        quotas = self._container.quotas
        kinds: dict[str, dict[str | None, deque[ScheduledJob]]] = defaultdict(lambda: defaultdict(deque))
        for job in due:
            if job.path not in attempting:
                kinds[job.kind][job.owner].append(job)
        for kind, queues in kinds.items():
            total, share = quotas.total("running_jobs").most, quotas.share("running_jobs").most
            held = Counter(job.owner for job in attempting.values() if job.kind == kind)
            while held.total() < total and (users := [user for user in queues if queues[user] and held[user] < share]):
                held[user := min(users, key=held.__getitem__)] += 1
                yield queues[user].popleft()

    def _attempt(self, job: ScheduledJob) -> None:
        try:
            job.attempt()
        finally:
            del self._attempting[job.path]
            self.wake()

    def _abandon_if_unsafe(self) -> None:
        if self._container.is_draining or not self._container.lease.fence.is_fresh:
            for job in self._jobs.copy().values():
                job.abandon_attempt()

    def _recheck_rights(self) -> None:
        container = self._container
        if not self._jobs or container.is_draining or not container.lease.fence.is_fresh:
            return
        now = container.clock()
        users = {(user.name, user.status(now), user.revocations) for user in container.access.users.all()}
        with self._changing:
            if self._rights != (rights := (container.access.version, users)):
                self._rights, self._unchecked = rights, set(self._jobs.values())
            jobs, self._unchecked = self._unchecked, set()
        for job in jobs:
            with logging_errors():
                if container.find_local(job.path):
                    job.recheck_rights()
                    continue
            with self._changing:
                if self._jobs.get(job.path) is job:
                    self._unchecked.add(job)
