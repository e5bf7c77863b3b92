"""Takes work from the event loop to the site's threads. The pool has no bound, so long queries hold up no destroy."""

import asyncio
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, Generic, TypeVar

import anyio
import anyio.lowlevel

from gds.core import threads
from gds.core.threads import Steps

T = TypeVar("T")

# A call whose step has taken this long is overdue: nothing waits behind it any more.
_PATIENCE_SECONDS = 0.005
_MOST_IN_A_BATCH = 16
# Calls that take longer than this on average mostly wait, as for a distant database, and do better side by side.
_QUICK_SECONDS = 0.002
# Once batches have run this far over that average, each call has a thread of its own for a while.
_MOST_EXCESS_SECONDS = 0.05
_SECONDS_WITHOUT_BATCHES = 1
_NO_THREAD = (RuntimeError, MemoryError)


async def call_on(pool: threads.ThreadPool, work: Callable[[], T]) -> T:
    """Run work on a thread of its own. Once it has begun, it cannot be cancelled."""
    await anyio.lowlevel.checkpoint_if_cancelled()
    outcome = asyncio.wrap_future(threads.submit(work, "call", pool))
    try:
        with anyio.CancelScope(shield=True):
            await outcome
        return outcome.result()
    finally:
        # An error holds this frame, and a cycle would keep the message until the next collection.
        del outcome


class Call(Generic[T]):
    """Work that a `CallScheduler` runs on threads, and the future that gets its result."""

    def __init__(self, work: "Callable[[Call[T]], Steps[T]]", loop: asyncio.AbstractEventLoop) -> None:
        self.future: asyncio.Future[T] = loop.create_future()
        self._steps, self._loop = work(self), loop
        # These two lists hold at most one item. Whichever thread pops it has it.
        self._outcome: list[Callable[[], None]] = []
        self._early: list[T] = []
        self._is_overdue = self._wakes_loop = False

    def attempt(self, steps: Steps[bool], early: T) -> Steps[bool]:
        """For the work: take steps that may turn out long. If the call becomes overdue, `early` is its result.

        True means that the steps said True in time, and that the result is still for the work to give.
        """
        self._early.append(early)
        if not self._is_overdue and (yield from steps):
            with suppress(IndexError):
                self._early.pop()
                return True
        return False

    def step(self) -> bool:
        """Take the next step, and say whether there are more."""
        try:
            next(self._steps)
            return True
        except StopIteration as end:
            self._outcome.append(partial(self.future.set_result, end.value))
        except BaseException as error:
            self._outcome.append(partial(self.future.set_exception, error))
        if self._wakes_loop:
            # The server may have stopped.
            with suppress(RuntimeError):
                self._loop.call_soon_threadsafe(self.deliver)
        return False

    def run(self) -> None:
        while self.step():
            pass

    def deliver(self) -> None:
        """On the loop: resolve the future now, or else when the work ends."""
        self._wakes_loop = True
        if self._outcome:
            resolve = self._outcome.pop()
            if not self.future.done():
                resolve()

    def give_up(self, error: BaseException) -> None:
        """On the loop, for a call that no thread has. Its work gets to clean up."""
        if not self.future.done():
            self.future.set_exception(error)
        self._steps.close()

    def become_overdue(self) -> None:
        self._is_overdue = True
        if not self.future.done():
            with suppress(IndexError):
                self.future.set_result(self._early.pop())


class CallScheduler:
    """Runs the calls that arrive together on one thread, a step of each in turn, while the event loop waits for them.

    Threads that run at once take the interpreter from each other at every system call, which doubles what a small
    request costs. Calls that are in step share their commits, and find their code in the processor's caches. A call
    whose step turns out long keeps the thread, and the loop and the other calls go on without it.
    """

    def __init__(self, pool: threads.ThreadPool) -> None:
        self._pool = pool
        self._waiting: deque[Call[Any]] = deque()
        self._is_busy = False
        self._excess = self._no_batches_until = 0.0

    def submit(self, work: Callable[[Call[T]], Steps[T]], *, is_quick: bool = True) -> asyncio.Future[T]:
        """Work that is sure not to be quick has a thread of its own at once."""
        call = Call(work, loop := asyncio.get_running_loop())
        if not is_quick:
            self._run_apart(call, loop)
            return call.future
        if not self._waiting:
            loop.call_soon(self._run_waiting, loop)
        self._waiting.append(call)
        return call.future

    def _run_waiting(self, loop: asyncio.AbstractEventLoop, seen: int = 0) -> None:
        if self._is_busy and seen < len(self._waiting) < _MOST_IN_A_BATCH:
            # The loop may have read more requests, whose calls are one turn away.
            loop.call_soon(self._run_waiting, loop, len(self._waiting))
            return
        calls = [self._waiting.popleft() for _ in range(min(len(self._waiting), _MOST_IN_A_BATCH))]
        self._is_busy = len(calls) > 1
        if self._waiting:
            loop.call_soon(self._run_waiting, loop)
        if time.monotonic() >= self._no_batches_until:
            calls = self._run_batch(calls)
        for call in calls:
            self._run_apart(call, loop)

    def _run_apart(self, call: Call[Any], loop: asyncio.AbstractEventLoop) -> None:
        call.deliver()
        try:
            self._pool.start(call.run, "call")
        except _NO_THREAD as error:
            call.give_up(error)
            return
        timer = loop.call_later(_PATIENCE_SECONDS, call.become_overdue)
        call.future.add_done_callback(lambda _: timer.cancel())

    def _run_batch(self, calls: list[Call[Any]]) -> list[Call[Any]]:
        """It returns the calls that it has left unfinished, and that have no thread."""
        began, batch = time.monotonic(), _Batch(deque(calls))
        try:
            task = self._pool.start(batch.run, "call")
        except _NO_THREAD:
            return calls
        steps = 0
        while not task.wait(_PATIENCE_SECONDS) and batch.steps > steps:
            steps = batch.steps
        left = list(batch.popped())
        for call in calls:
            if call not in left:
                call.deliver()
                call.become_overdue()
        now, allowed = time.monotonic(), (len(calls) - len(left)) * _QUICK_SECONDS
        self._excess = max(0, self._excess + now - began - allowed)
        if self._excess > _MOST_EXCESS_SECONDS:
            # If the calls are still slow after that, the next batch or two will show it.
            self._excess, self._no_batches_until = _MOST_EXCESS_SECONDS - _QUICK_SECONDS, now + _SECONDS_WITHOUT_BATCHES
        return left


@dataclass
class _Batch:
    waiting: deque[Call[Any]]
    steps: int = 0

    def run(self) -> None:
        for call in self.popped():
            if call.step():
                self.waiting.append(call)
            self.steps += 1

    def popped(self) -> Iterator[Call[Any]]:
        """Another thread may be popping too."""
        with suppress(IndexError):
            while self.waiting:
                yield self.waiting.popleft()
