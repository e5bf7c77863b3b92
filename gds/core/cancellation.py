"""The one signal that stops a request, whoever raises it."""

import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING, TypeVar

from gds.core import threads
from gds.errors import GdsError, Terminated

if TYPE_CHECKING:
    from concurrent.futures import Future

T = TypeVar("T")


class Cancellation:
    """A signal that tells work to stop, and why. It is raised at most once: the first reason stands."""

    def __init__(self) -> None:
        self.reason: GdsError | None = None
        self._lock = threading.RLock()
        self._callbacks: list[Callable[[], object]] = []

    def cancel(self, reason: GdsError) -> None:
        with self._lock:
            if self.reason is None:
                self.reason = reason
                for callback in list(self._callbacks):
                    callback()

    def check(self) -> None:
        if self.reason is not None:
            raise self.reason.at()

    def pause(self, seconds: float) -> None:
        """Sleep, but raise the reason as soon as there is one."""
        with self.calling((woken := threading.Event()).set):
            woken.wait(seconds)
        self.check()

    def result_of(self, future: "Future[T]") -> T:
        """Wait for work that cannot be cancelled, but raise the reason as soon as there is one."""
        with self.calling((woken := threading.Event()).set):
            future.add_done_callback(lambda _: woken.set())
            woken.wait()
        self.check()
        return future.result()

    @contextmanager
    def branch(self, *others: "Cancellation", ending: str = "") -> Iterator["Cancellation"]:
        """A signal for the block that is raised with this one or another, and raises none of them.

        With `ending`, it is also raised when the block ends, for that reason.
        """
        own, sources = Cancellation(), (self, *others)

        def pass_on() -> None:
            own.cancel(next(source.reason for source in sources if source.reason))

        with ExitStack() as stack:
            for source in sources:
                stack.enter_context(source.calling(pass_on))
            if ending:
                stack.callback(own.cancel, Terminated(ending))
            yield own

    @contextmanager
    def or_after(self, seconds: float, reason: GdsError) -> Iterator["Cancellation"]:
        """A signal for the block that is raised with this one, or when the time is up."""
        with self.branch() as sooner:
            call_off = threads.start_after(seconds, lambda: sooner.cancel(reason))
            try:
                yield sooner
            finally:
                call_off()

    @contextmanager
    def calling(self, callback: Callable[[], object]) -> Iterator[None]:
        """Have `callback` interrupt the block, or refuse to enter if the signal is already raised.

        It runs on the canceller's thread, so it must not block or raise. It never runs after the block ends.
        """
        with self._lock:
            self.check()
            self._callbacks.append(callback)
        try:
            yield
        finally:
            with self._lock:
                self._callbacks.remove(callback)
