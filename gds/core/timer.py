"""The timer, which runs callbacks later or repeatedly. A callback that is waiting for its time has no thread."""

import heapq
import itertools
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial

from gds.core import threads
from gds.core.cancellation import Cancellation
from gds.errors import ServerRestarted, logging_errors, to_public_error

Callback = Callable[[], object]

# A name look-up cannot be cancelled, and must not keep the server from stopping.
_SECONDS_TO_STOP = 2
_SECONDS_WITHOUT_THREADS = 1


@dataclass(eq=False)
class _Lane:
    """Callbacks that share a number of threads."""

    name: str
    most_threads: int
    is_open: bool
    threads: int = 0
    ready: deque[Callback] = field(default_factory=deque)


@dataclass(frozen=True, order=True)
class _Entry:
    due: float
    number: int
    callback: Callback = field(compare=False)
    lane: _Lane = field(compare=False)


class Timer:
    """A queue of callbacks, ordered by `time.monotonic`. No callback ever runs twice at once.

    One-off callbacks (`add`) run only inside the `running` block, on at most `most_threads` threads, of which those
    known to be slow share a quarter. Each `Periodic` has a lane of its own, so that no other callback can delay it.
    """

    def __init__(self, most_threads: int = 4) -> None:
        self.stopping = Cancellation()
        self._slow = _Lane("job", most_threads // 4, is_open=False)
        self._quick = _Lane("job", most_threads - most_threads // 4, is_open=False)
        self._pool = threads.ThreadPool()
        self._changed = threading.Condition()
        self._numbers = itertools.count()
        self._entries: dict[Callback, _Entry] = {}
        # It also holds entries that have been replaced or dropped.
        self._heap: list[_Entry] = []
        self._started: set[Callback] = set()
        self._has_thread = False
        # When the thread's latest wait ends by itself.
        self._wakes_at = 0.0

    def add(self, callback: Callback, due: float = 0, *, is_slow: bool = False) -> None:
        """Have the callback run once, unless it is already due sooner."""
        with self._changed:
            if not self.stopping.reason:
                self._add(callback, due, self._slow if is_slow else self._quick)

    def drop(self, callback: Callback) -> None:
        with self._changed:
            if self._entries.pop(callback, None):
                self._compact()

    @contextmanager
    def running(self) -> Iterator[None]:
        lanes = (self._slow, self._quick)
        with self._changed:
            self._slow.is_open = self._quick.is_open = True
            for entry in self._entries.values():
                if entry.lane in lanes:
                    self._queue(entry.callback)
        try:
            yield
        finally:
            self.stopping.cancel(ServerRestarted("The server is stopping."))
            with self._changed:
                self._slow.is_open = self._quick.is_open = False
                self._entries = {key: entry for key, entry in self._entries.items() if entry.lane.is_open}
                self._compact()
                self._changed.wait_for(lambda: not any(lane.threads for lane in lanes), _SECONDS_TO_STOP)

    def _add(self, callback: Callback, due: float, lane: _Lane) -> None:
        if callback not in self._entries or due < self._entries[callback].due:
            self._entries[callback] = _Entry(due, next(self._numbers), callback, lane)
            self._queue(callback)

    def _queue(self, callback: Callback) -> None:
        if (entry := self._entries.get(callback)) and entry.lane.is_open and callback not in self._started:
            heapq.heappush(self._heap, entry)
            self._compact()
            if not self._has_thread:
                threads.start(self._dispatch, "timer")
                self._has_thread = True

    def _compact(self) -> None:
        if len(self._heap) > 2 * len(self._entries):
            self._heap = sorted(entry for entry in self._heap if self._entries.get(entry.callback) is entry)
        # Waking the thread for nothing would add a quarter to the cost of a small request.
        if not self._heap or self._heap[0].due < self._wakes_at:
            self._changed.notify_all()

    def _dispatch(self) -> None:
        with self._changed:
            while self._heap:
                if (seconds := self._heap[0].due - time.monotonic()) > 0:
                    self._wakes_at = self._heap[0].due
                    self._changed.wait(min(seconds, threading.TIMEOUT_MAX))
                    continue
                try:
                    self._start(self._heap[0])
                    heapq.heappop(self._heap)
                except (RuntimeError, MemoryError) as error:
                    # The system has no thread to spare. Expiry and the withdrawal of access must outlast that.
                    to_public_error(error)
                    self._changed.wait(_SECONDS_WITHOUT_THREADS)
            self._has_thread = False

    def _start(self, entry: _Entry) -> None:
        if self._entries.get(entry.callback) is not entry:
            return
        if (lane := entry.lane).threads < lane.most_threads:
            self._pool.start(partial(self._work, lane), lane.name)
            lane.threads += 1
        del self._entries[entry.callback]
        self._started.add(entry.callback)
        lane.ready.append(entry.callback)

    def _work(self, lane: _Lane) -> None:
        while callback := self._take(lane):
            with logging_errors():
                callback()
            with self._changed:
                self._started.remove(callback)
                self._queue(callback)

    def _take(self, lane: _Lane) -> Callback | None:
        with self._changed:
            if lane.ready and lane.is_open:
                return lane.ready.popleft()
            lane.threads -= 1
            if not lane.is_open:
                self._started.difference_update(lane.ready)
                lane.ready.clear()
                self._changed.notify_all()
            return None


class Periodic:
    """A callback that a timer runs again `seconds` after each run ends, from `start` to `stop` or for a `with` block.

    A run that fails is logged, and the next one still follows.
    """

    def __init__(self, timer: Timer, seconds: float, callback: Callback, name: str) -> None:
        self.seconds = seconds
        self._timer, self._callback = timer, callback
        self._lane = _Lane(name, 1, is_open=False)

    def __enter__(self) -> None:
        self.start()

    def __exit__(self, *_: object) -> None:
        self.stop()

    def start(self, delay: float | None = None) -> None:
        """The first run comes after `delay`, or else after the usual pause."""
        self._lane.is_open = True
        self.wake(self.seconds if delay is None else delay)

    def wake(self, delay: float = 0) -> None:
        """If it has started, have the next run begin within `delay` seconds."""
        with self._timer._changed:
            if self._lane.is_open:
                self._timer._add(self._run, time.monotonic() + delay, self._lane)

    def stop(self, *, wait: bool = True) -> None:
        """Begin no further run. With `wait`, it returns once a run that is under way has ended."""
        with self._timer._changed:
            self._lane.is_open = False
            self._timer.drop(self._run)
            self._timer._changed.wait_for(lambda: not (wait and self._lane.threads))

    def _run(self) -> None:
        try:
            self._callback()
        finally:
            self.wake(self.seconds)
