"""The jobs that this server holds, and their times. Their scheduler and their watch start with the first of them."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Literal

from gds.container.ogsi.container import Container
from gds.core.threads import Task
from gds.errors import explained

if TYPE_CHECKING:
    from gds.container.jobs.scheduler import Scheduler
    from gds.container.jobs.state_machine import JobStateMachine

Time = Literal["scheduled", "attempt"]

_SECONDS_BETWEEN_ROUNDS = 0.4


class ScheduleIndex:
    def __init__(self, container: Container) -> None:
        self.container = container
        self._held: dict[str, JobStateMachine] = {}
        # Only of live jobs. The scheduler reads these often, so an idle job must cost it next to nothing.
        self._times: dict[Time, dict[JobStateMachine, float]] = {"scheduled": {}, "attempt": {}}
        # Those whose creators' rights have not been checked since they last changed, and how they were then.
        self._unreviewed: set[JobStateMachine] = set()
        self._rights: object = None
        self._scheduler: Scheduler | None = None
        self._is_open = False
        self._closing = threading.Event()
        self._changing = threading.RLock()

    def add(self, course: "JobStateMachine") -> None:
        with self._changing:
            self._held[course.path] = course
            self._unreviewed.add(course)
            self.note(course)
        self.wake()

    def drop(self, course: "JobStateMachine") -> None:
        with self._changing:
            if self._held.get(course.path) is course:
                del self._held[course.path]
            self._unreviewed.discard(course)
            self.note(course)

    def note(self, course: "JobStateMachine") -> None:
        """Its standing has changed."""
        with self._changing:
            standing = course.record.standing
            is_live = standing.status.is_live and self._held.get(course.path) is course
            for time, times in self._times.items():
                if (due := getattr(standing, time) if is_live else None) is None:
                    times.pop(course, None)
                elif times.get(course) != due:
                    times[course] = due
                    self.wake()

    def times(self, time: Time) -> dict["JobStateMachine", float]:
        return {} if self.container.is_draining else self._times[time].copy()

    def wake(self) -> None:
        """Something may be due."""
        with self._changing:
            if self._is_open and self._held and not self._scheduler:
                # Only a site that has jobs loads APScheduler.
                from gds.container.jobs.scheduler import Scheduler

                self._scheduler = Scheduler(self)
                threading.Thread(target=self._watch, name="jobs", daemon=True).start()
            if self._scheduler:
                self._scheduler.wake()

    @contextmanager
    def running(self) -> Iterator[None]:
        """Enter it once every service is in place."""
        self._review()
        self._is_open = True
        self.wake()
        try:
            yield
        finally:
            with self._changing:
                self._is_open, scheduler, self._scheduler = False, self._scheduler, None
                held = list(self._held.values())
            self._closing.set()
            for course in held:
                course.close()
            if scheduler:
                scheduler.stop()
            for course in held:
                course.let_go()

    def _watch(self) -> None:
        container = self.container
        reviewing: Task | None = None
        while not self._closing.wait(_SECONDS_BETWEEN_ROUNDS):
            if container.is_draining or not container.lease.term.is_fresh:
                for course in self._held.copy().values():
                    course.step_aside()
            # Aside, because it waits for the state database just when the above matters.
            elif not reviewing or reviewing.wait(0):
                reviewing = container.threads.start(self._review, "review")

    def _review(self) -> None:
        if not self._held:
            return
        access, now = self.container.access, self.container.clock()
        users = {(it.name, it.status(now), it.revocations) for it in access.users.all()}
        with self._changing:
            if self._rights != (rights := (access.version, users)):
                self._rights, self._unreviewed = rights, set(self._held.values())
            courses, self._unreviewed = self._unreviewed, set()
        for course in courses:
            try:
                if self.container.at_hand(course.path):
                    course.review()
                    continue
            except Exception as error:
                explained(error)
            with self._changing:
                if self._held.get(course.path) is course:
                    self._unreviewed.add(course)
