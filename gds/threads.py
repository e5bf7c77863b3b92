"""Threads that are used again, because starting one costs as much as a small query."""

import threading
import time
from collections.abc import Callable
from queue import Empty, SimpleQueue

from gds.errors import explained

# A thread keeps what libraries store in it, such as every name that lxml has parsed there.
_SECONDS_OF_LIFE = 2


class Job:
    def __init__(self, work: Callable[[], object], name: str) -> None:
        self.work: Callable[[], object] | None = work
        self.name = name
        self.running = threading.Lock()
        self.running.acquire()

    def wait(self, seconds: float = -1) -> bool:
        """Whether it is over. Only one thread may ask at a time."""
        if is_over := self.running.acquire(timeout=seconds):
            self.running.release()
        return is_over


class Threads:
    """Their number has no bound, so no job waits for another. They end by themselves."""

    def __init__(self) -> None:
        self._idle: list[SimpleQueue[Job]] = []

    def start(self, work: Callable[[], object], name: str) -> Job:
        job = Job(work, name)
        try:
            inbox = self._idle.pop()
        except IndexError:
            threading.Thread(target=self._serve, args=[inbox := SimpleQueue()], name=name, daemon=True).start()
        inbox.put(job)
        return job

    def _serve(self, inbox: SimpleQueue[Job]) -> None:
        thread, end = threading.current_thread(), time.monotonic() + _SECONDS_OF_LIFE
        job: Job | None = inbox.get()
        while job and job.work:
            thread.name = job.name
            try:
                job.work()
            except BaseException as error:
                explained(error)
            job.work, thread.name = None, "idle"
            if (seconds := end - time.monotonic()) > 0:
                self._idle.append(inbox)
            job.running.release()
            job = self._next(inbox, seconds) if seconds > 0 else None

    def _next(self, inbox: SimpleQueue[Job], seconds: float) -> Job | None:
        try:
            return inbox.get(timeout=seconds)
        except Empty:
            try:
                self._idle.remove(inbox)
            except ValueError:
                # Somebody has just taken this thread.
                return inbox.get()
            return None
