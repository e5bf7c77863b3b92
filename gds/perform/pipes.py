"""Bounded pipes between a request's threads, which spool to disk rather than wait for each other forever."""

import os
import pickle
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, BinaryIO

from gds.core.cancellation import Cancellation
from gds.core.disk import Spool
from gds.core.settings import MEGABYTE

_CAPACITY = 4 * MEGABYTE
# What an item takes beside its data. A statement that runs for each of a million keys gives as many tiny ones.
_ITEM_BYTES = 4096
# How long a reader that has begun may pause before others stop waiting for it.
_PATIENCE_SECONDS = 1.0
# A reader that is stuck this long may be waiting for a lock that its own source holds, in another request.
_STUCK_SECONDS = 30.0


@dataclass(frozen=True)
class _Spooled:
    offset: int
    length: int


class PipeGroup:
    """What the pipes of one request share: one lock, one cancellation, and one spool file."""

    def __init__(self, cancellation: Cancellation, spool: Spool) -> None:
        self.cancellation = cancellation
        self.lock = threading.RLock()
        self._changed: threading.Condition | None = None
        self._woken: threading.Condition | None = None
        # The pipes whose readers are waiting.
        self.starved: list[Pipe] = []
        self._new_file = spool.file
        self._spool: BinaryIO | None = None
        self._waiting = 0

    @property
    def changed(self) -> threading.Condition:
        """Use it with `lock` held. A request that runs inline never waits, and so makes none."""
        self._changed = self._changed or threading.Condition(self.lock)
        return self._changed

    @property
    def woken(self) -> threading.Condition:
        """Like `changed`, but for the supervisor, who need not hear of every item that moves."""
        self._woken = self._woken or threading.Condition(self.lock)
        return self._woken

    def wake(self) -> None:
        with self.lock:
            self.wake_pipes()
            if self._woken:
                self._woken.notify_all()

    def wake_pipes(self) -> None:
        """Call with `lock` held."""
        if self._changed:
            self._changed.notify_all()

    def wait_until(self, condition: Callable[[], object]) -> None:
        with self.lock:
            while not (self.cancellation.reason or condition()):
                self.changed.wait()
            self.cancellation.check()

    def spool(self, item: object) -> _Spooled:
        """Call with `lock` held, as for `unspool`."""
        data = pickle.dumps(item)
        self._spool = self._spool or self._new_file()
        offset = self._spool.tell()
        self._spool.write(data)
        self._spool.flush()
        self._waiting += 1
        return _Spooled(offset, len(data))

    def unspool(self, spooled: _Spooled) -> Any:
        assert self._spool
        data = os.pread(self._spool.fileno(), spooled.length, spooled.offset)
        self._waiting -= 1
        if not self._waiting:
            self._spool.truncate(self._spool.seek(0))
        return pickle.loads(data)

    def close(self) -> None:
        with self.lock:
            if self._spool:
                self._spool.close()


class Pipe:
    """A bounded queue from one writer to one reader.

    A full pipe makes its writer wait, so a slow reader slows the query. But if its reader is not reading while another
    reader of the request is starved, the two cannot run in step, and the pipe spools instead. A reader in `downstream`
    only waits for this pipe's reader, so it counts only once that one is stuck.
    """

    def __init__(self, group: PipeGroup) -> None:
        self._group = group
        self.downstream: set[Pipe] = set()
        # Oldest first: what has come back from disk, the pipefuls on disk, and what has come since.
        self._unspooled: deque[tuple[object, int]] = deque()
        self._spooled: deque[_Spooled] = deque()
        self._items: deque[tuple[object, int]] = deque()
        self._size = 0
        self._ended = False
        self._abandoned = False
        self._last_read = time.monotonic()
        self._has_begun = False
        # Set while the reader awaits its turn at the resource, which may come only after the writer's.
        self.postponed = False

    @property
    def awaits_reader(self) -> bool:
        return self._ended or self._size >= _CAPACITY

    def put(self, item: object, size: int) -> None:
        group, size = self._group, size + _ITEM_BYTES
        with group.lock:
            while self._size >= _CAPACITY and not group.cancellation.reason:
                if self.postponed or self._starves_others:
                    self._spooled.append(group.spool(self._items))
                    self._items.clear()
                    self._size = 0
                else:
                    group.changed.wait(_PATIENCE_SECONDS)
            group.cancellation.check()
            if not self._abandoned:
                self._items.append((item, size))
                self._size += size
                group.wake_pipes()

    def end(self) -> None:
        """The writer has succeeded. Nothing else ends the reader's items without an error."""
        with self._group.lock:
            self._ended = True
            self._group.wake()

    def abandon(self) -> None:
        """The reader is done; drop what is here and what is still to come."""
        with self._group.lock:
            self._abandoned = True
            for held in (self._unspooled, self._spooled, self._items):
                held.clear()
            self._size = 0
            self._group.wake()

    def wait(self) -> None:
        """Until there is an item, or the end."""
        group = self._group
        with group.lock:
            if not (self._has_items or self._ended):
                group.starved.append(self)
                group.wake_pipes()
                try:
                    group.wait_until(lambda: self._has_items or self._ended)
                finally:
                    group.starved.remove(self)
            group.cancellation.check()

    def __iter__(self) -> Iterator[Any]:
        group = self._group
        while True:
            with group.lock:
                self.wait()
                if not self._has_items:
                    return
                if self._spooled and not self._unspooled:
                    self._unspooled = group.unspool(self._spooled.popleft())
                if self._unspooled:
                    item, _ = self._unspooled.popleft()
                else:
                    item, size = self._items.popleft()
                    self._size -= size
                self._last_read, self._has_begun = time.monotonic(), True
                group.wake_pipes()
            yield item

    @property
    def _starves_others(self) -> bool:
        pause = time.monotonic() - self._last_read
        # A reader that has been served may not have woken yet.
        starving = [pipe for pipe in self._group.starved if not (pipe._has_items or pipe._ended)]
        if self.downstream.issuperset(starving):
            return bool(starving) and pause >= _STUCK_SECONDS
        return not self._has_begun or pause >= _PATIENCE_SECONDS

    @property
    def _has_items(self) -> bool:
        return bool(self._unspooled or self._spooled or self._items)
