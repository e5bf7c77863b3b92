"""The jobs that this server holds. Their scheduler starts with the first of them."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from gds.ogsi.container import Container

if TYPE_CHECKING:
    from gds.jobs.course import Course
    from gds.jobs.scheduler import Scheduler


class Agenda:
    def __init__(self, container: Container) -> None:
        self._container = container
        self._held: dict[str, Course] = {}
        self._scheduler: Scheduler | None = None
        self._is_open = False
        self._starting = threading.Lock()

    def add(self, course: "Course") -> None:
        self._held[course.path] = course
        self.wake()

    def drop(self, course: "Course") -> None:
        if self._held.get(course.path) is course:
            self._held.pop(course.path, None)

    def wake(self) -> None:
        """Something may be due."""
        with self._starting:
            if self._is_open and self._held and not self._scheduler:
                # Only a site that has jobs loads APScheduler.
                from gds.jobs.scheduler import Scheduler

                self._scheduler = Scheduler(self._ready, self._container.clock, self._container.limits.running_jobs)
            if self._scheduler:
                self._scheduler.wake()

    @contextmanager
    def running(self) -> Iterator[None]:
        """Enter it once every service is in place."""
        self._is_open = True
        self.wake()
        try:
            yield
        finally:
            with self._starting:
                self._is_open, scheduler, self._scheduler = False, self._scheduler, None
            if scheduler:
                scheduler.stop()
            held = list(self._held.copy().values())
            for course in held:
                course.close()
            for course in held:
                course.await_rest()

    def _ready(self) -> list["Course"]:
        container = self._container
        held = [] if container.is_draining else self._held.copy().values()
        return [it for it in held if it.record.standing.status.is_live and container.at_hand(it.path)]
