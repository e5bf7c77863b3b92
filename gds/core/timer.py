"""Runs a site's short callbacks when they are due, on a bounded number of threads. One that waits has no thread."""

import heapq
import itertools
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from gds.core.cancellation import Cancellation
from gds.errors import ServerRestarted, explained

Callback = Callable[[], None]

# A name look-up cannot be cancelled, and must not keep the server from stopping.
_SECONDS_TO_STOP = 2


@dataclass(frozen=True, order=True)
class _Slot:
    due: float
    number: int
    callback: Callback = field(compare=False)
    is_slow: bool = field(compare=False)


@dataclass
class _Lane:
    most_threads: int
    threads: int = 0
    ready: deque[Callback] = field(default_factory=deque)


class Timer:
    """Times are those of `time.monotonic`. Callbacks that are known to be slow share a quarter of the threads."""

    def __init__(self, threads: int) -> None:
        self.stopping = Cancellation()
        self._lanes = {True: _Lane(threads // 4), False: _Lane(threads - threads // 4)}
        self._changed = threading.Condition()
        self._numbers = itertools.count()
        self._slots: dict[Callback, _Slot] = {}
        # It also holds slots that have been replaced or dropped.
        self._heap: list[_Slot] = []
        self._started: set[Callback] = set()

    def add(self, callback: Callback, due: float = 0, *, is_slow: bool = False) -> None:
        """Have the callback run once, unless it is already due sooner. It never runs beside itself."""
        with self._changed:
            if callback not in self._slots or due < self._slots[callback].due:
                self._slots[callback] = _Slot(due, next(self._numbers), callback, is_slow)
                self._queue(callback)

    def drop(self, callback: Callback) -> None:
        with self._changed:
            self._slots.pop(callback, None)
            self._tidy()

    @contextmanager
    def running(self) -> Iterator[None]:
        starter = threading.Thread(target=self._start_those_due, name="timetable", daemon=True)
        starter.start()
        try:
            yield
        finally:
            self.stopping.cancel(ServerRestarted("The server is stopping."))
            with self._changed:
                self._changed.notify_all()
                self._changed.wait_for(lambda: not any(it.threads for it in self._lanes.values()), _SECONDS_TO_STOP)
            starter.join()

    def _queue(self, callback: Callback) -> None:
        if callback in self._slots and callback not in self._started:
            heapq.heappush(self._heap, self._slots[callback])
            self._tidy()
        self._changed.notify_all()

    def _tidy(self) -> None:
        if len(self._heap) > 2 * len(self._slots):
            self._heap = sorted(it for it in self._heap if self._slots.get(it.callback) is it)

    def _start_those_due(self) -> None:
        with self._changed:
            while not self.stopping.reason:
                if not self._heap:
                    self._changed.wait()
                elif (seconds := self._heap[0].due - time.monotonic()) > 0:
                    self._changed.wait(min(seconds, threading.TIMEOUT_MAX))
                else:
                    self._start(heapq.heappop(self._heap))

    def _start(self, slot: _Slot) -> None:
        if self._slots.get(slot.callback) is not slot:
            return
        del self._slots[slot.callback]
        self._started.add(slot.callback)
        (lane := self._lanes[slot.is_slow]).ready.append(slot.callback)
        if lane.threads < lane.most_threads:
            lane.threads += 1
            threading.Thread(target=self._work, args=[lane], name="job", daemon=True).start()

    def _work(self, lane: _Lane) -> None:
        while callback := self._take(lane):
            try:
                callback()
            except Exception as error:
                explained(error)
            with self._changed:
                self._started.remove(callback)
                self._queue(callback)

    def _take(self, lane: _Lane) -> Callback | None:
        with self._changed:
            if lane.ready and not self.stopping.reason:
                return lane.ready.popleft()
            lane.threads -= 1
            self._changed.notify_all()
            return None
