"""Threads that are used again, because starting one costs as much as a small query."""

import threading
import time
from collections.abc import Callable
from queue import Empty, SimpleQueue

from gds.errors import explained

# A thread keeps what libraries store in it, such as every name that lxml has parsed there.
_SECONDS_OF_LIFE = 2


class Task:
    def __init__(self, work: Callable[[], object], name: str) -> None:
        self._work = work
        self._name = name
        self._running = threading.Lock()
        self._running.acquire()

    def run(self) -> None:
        (thread := threading.current_thread()).name = self._name
        try:
            self._work()
        except Exception as error:
            explained(error)
        finally:
            del self._work
            thread.name = "idle"
            self._running.release()

    def wait(self, seconds: float = -1) -> bool:
        """Whether it is over. Only one thread may ask at a time."""
        if is_over := self._running.acquire(timeout=seconds):
            self._running.release()
        return is_over


class Threads:
    """Their number has no bound, so no task waits for another. They end by themselves."""

    def __init__(self) -> None:
        self._idle: list[SimpleQueue[Task]] = []

    def start(self, work: Callable[[], object], name: str) -> Task:
        task = Task(work, name)
        try:
            inbox = self._idle.pop()
        except IndexError:
            inbox = SimpleQueue()
            threading.Thread(target=self._serve, args=[inbox], name=name, daemon=True).start()
        inbox.put(task)
        return task

    def _serve(self, inbox: SimpleQueue[Task]) -> None:
        end = time.monotonic() + _SECONDS_OF_LIFE
        inbox.get().run()
        while (seconds := end - time.monotonic()) > 0 and (task := self._next(inbox, seconds)):
            task.run()

    def _next(self, inbox: SimpleQueue[Task], seconds: float) -> Task | None:
        self._idle.append(inbox)
        try:
            return inbox.get(timeout=seconds)
        except Empty:
            try:
                self._idle.remove(inbox)
            except ValueError:
                # Somebody has just taken this thread.
                return inbox.get()
            return None
