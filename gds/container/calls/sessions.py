"""The pool of sessions that one piece of work keeps on one factory."""

import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from typing import TypeVar

from gds.container.calls.link import Link
from gds.core import threads
from gds.core.cancellation import Cancellation
from gds.errors import (
    CallerError,
    GdsError,
    NoSuchService,
    NotPermitted,
    ServerRestarted,
    ServiceHasTerminated,
    SessionBusy,
    TransactionError,
)
from gds.soap.proxies import Lease, ServiceProxy, reply_deadline

# How long a session outlives our crash.
LIFETIME_SECONDS = 60
# How long we wait to hear that a session is destroyed.
_DESTROY_SECONDS = 1
_MAX_IDLE = 8
# Those which may mean that a session has become useless since its last request. Any other would come again.
_SESSION_FAULTS = (NoSuchService, ServiceHasTerminated, ServerRestarted, SessionBusy, NotPermitted, TransactionError)

T = TypeVar("T")
# Starts a request on the session with that handle. The signal is also raised if the session lapses.
Start = Callable[[str, Cancellation], AbstractContextManager[T]]


class _PooledSession(Lease):
    # The one that last reached it.
    link: Link

    def schedule_renewal(self) -> None:
        if container := self.link.container:
            container.timer.add(self._renew_on_time, time.monotonic() + self.seconds_between_renewals)
        else:
            threads.start_after(self.seconds_between_renewals, self._renew_on_time)

    def destroy(self) -> None:
        with suppress(GdsError), reply_deadline() as in_time:
            self.link.clean_up(self.handle, in_time)

    def _renew_on_time(self) -> None:
        if not self.ended.reason:
            self.try_to_renew()
            if isinstance(self.ended.reason, CallerError):
                self.destroy()
            self.schedule_renewal()


class SessionPool:
    """Sessions that are reused. Each runs one request at a time, so there are as many as have been needed at once."""

    def __init__(self, factory: str) -> None:
        self._factory = factory
        self._idle: list[_PooledSession] = []
        self._max_idle = _MAX_IDLE
        self._lock = threading.Lock()

    def performing(
        self, document: bytes, link: Link, cancellation: Cancellation
    ) -> AbstractContextManager[tuple[str, Cancellation]]:
        """The handle of a session that has begun the document, and a signal that is also raised if that lapses."""

        def start(handle: str, alive: Cancellation) -> AbstractContextManager[tuple[str, Cancellation]]:
            ServiceProxy(link, handle, alive).perform(document)
            return nullcontext((handle, alive))

        return self.using(start, link, cancellation)

    @contextmanager
    def using(self, start: Start[T], link: Link, cancellation: Cancellation) -> Iterator[T]:
        """What `start` gives on a session. If the block fails, the session is destroyed, which stops its request."""
        with ExitStack() as stack:
            if session := self._take():
                try:
                    started = stack.enter_context(self._holding(session, start, link, cancellation))
                except _SESSION_FAULTS:
                    cancellation.check()
                    session = None
            if not session:
                factory = ServiceProxy(link, self._factory, cancellation)
                session = _PooledSession.of_new_session(factory, LIFETIME_SECONDS)
                session.schedule_renewal()
                started = stack.enter_context(self._holding(session, start, link, cancellation))
            yield started

    def close(self) -> Callable[[], None]:
        """From now on a session ends with its request. It does not wait, but what it returns does, briefly."""
        with self._lock:
            idle, self._idle, self._max_idle = self._idle, [], 0
        return _destroy(idle)

    @contextmanager
    def _holding(self, session: _PooledSession, start: Start[T], link: Link, cancellation: Cancellation) -> Iterator[T]:
        is_reusable = False
        try:
            with cancellation.branch(session.ended) as alive, start(session.handle, alive) as started:
                session.link = link
                yield started
            is_reusable = True
        finally:
            if not (is_reusable and self._put_back(session)):
                _destroy([session])()

    def _take(self) -> _PooledSession | None:
        with self._lock:
            self._idle = [session for session in self._idle if not session.ended.reason]
            return self._idle.pop() if self._idle else None

    def _put_back(self, session: _PooledSession) -> bool:
        with self._lock:
            if has_room := len(self._idle) < self._max_idle:
                self._idle.append(session)
            return has_room


def _destroy(sessions: Iterable[_PooledSession]) -> Callable[[], None]:
    """On threads, because a source that does not answer must hold up neither a fault nor a server that stops."""
    tasks, deadline = [], time.monotonic() + _DESTROY_SECONDS
    for session in sessions:
        session.release()
        tasks.append(threads.start(session.destroy, "destroy"))

    def wait() -> None:
        for task in tasks:
            task.wait(max(deadline - time.monotonic(), 0))

    return wait
