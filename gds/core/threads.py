"""The one place that starts threads.

`start` runs work that answers for itself, and `submit` work whose result is wanted. A `ThreadPool` does the same for
frequent work, and an `executor` for a batch. To run something repeatedly, see `gds.core.timer`.
"""

import threading
import time
from collections.abc import Callable, Generator
from functools import partial
from queue import Empty, SimpleQueue
from typing import TYPE_CHECKING, TypeVar

from gds.errors import to_public_error

# The command line starts sooner without this package, so it is imported where it is used.
if TYPE_CHECKING:
    from concurrent.futures import Executor, Future

T = TypeVar("T")
Work = Callable[[], object]
# Work that pauses between its steps, so that one thread can take several pieces of work forward together.
Steps = Generator[None, None, T]

# A thread keeps what libraries store in it, such as every name that lxml has parsed there.
_SECONDS_OF_LIFE = 2


def without_pauses(steps: Steps[T]) -> T:
    while True:
        try:
            next(steps)
        except StopIteration as end:
            result: T = end.value
            return result


class Task:
    """Work that was handed to a thread. If it raises anything but a GdsError, that is logged."""

    def __init__(self, work: Work, name: str) -> None:
        self._work = work
        self._name = name
        self._running = threading.Lock()
        self._running.acquire()

    def run(self) -> None:
        (thread := threading.current_thread()).name = self._name
        try:
            self._work()
        except Exception as error:
            to_public_error(error)
        finally:
            del self._work
            thread.name = "idle"
            self._running.release()

    def wait(self, seconds: float = -1) -> bool:
        """Wait for it to end, and return whether it has. Only one thread may wait at a time."""
        if is_over := self._running.acquire(timeout=seconds):
            self._running.release()
        return is_over


def start(work: Work, name: str, *, daemon: bool = True) -> Task:
    """Run the work on a new thread. The process waits for it at exit only if it is no `daemon`."""
    task = Task(work, name)
    threading.Thread(target=task.run, name=name, daemon=daemon).start()
    return task


def start_after(seconds: float, work: Work) -> Callable[[], None]:
    """Run the work on a new thread after a delay. Returns the function that calls it off."""
    (delayed := threading.Timer(seconds, work)).daemon = True
    delayed.start()
    return delayed.cancel


def submit(work: Callable[[], T], name: str, pool: "ThreadPool | None" = None) -> "Future[T]":
    """Run the work on a new thread, or on one of the pool's. The future gets its result or its error."""
    from concurrent.futures import Future

    future: Future[T] = Future()
    future.set_running_or_notify_cancel()
    (pool.start if pool else start)(partial(_resolve, future, work), name)
    return future


def _resolve(future: "Future[T]", work: Callable[[], T]) -> None:
    try:
        future.set_result(work())
    except BaseException as error:
        future.set_exception(error)
        # The error holds this frame, and a cycle would keep the work's data until the next collection.
        del future


def executor(limit: int, name: str, initializer: Work | None = None) -> "Executor":
    """An executor with at most `limit` threads, each of which first runs `initializer`. Its block waits for them."""
    from concurrent.futures import ThreadPoolExecutor

    return ThreadPoolExecutor(limit, name, initializer)


class ThreadPool:
    """Threads that are reused, because starting one costs as much as a small query.

    Their number has no bound, so no task waits for another. They end by themselves.
    """

    def __init__(self) -> None:
        self._idle: list[SimpleQueue[Task]] = []

    def start(self, work: Work, name: str) -> Task:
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
