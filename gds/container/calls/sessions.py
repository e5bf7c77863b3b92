"""The pool of sessions that one piece of work keeps on one factory."""

import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress

from gds.container.calls.link import Link
from gds.core import threads
from gds.core.cancellation import Cancellation
from gds.errors import CallerError, GdsError, ServerRestarted
from gds.soap.proxies import Lease, ServiceProxy, reply_deadline

# How long a session outlives our crash.
LIFETIME_SECONDS = 60
# How long we wait to hear that a session is destroyed.
_DESTROY_SECONDS = 1
_MAX_IDLE = 8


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

    @contextmanager
    def performing(self, document: bytes, link: Link, cancellation: Cancellation) -> Iterator[tuple[str, Cancellation]]:
        """The handle of a session that has begun the document, and a signal that is also raised if that lapses.

        If the block fails, the session is destroyed, which stops its request.
        """
        session, is_reusable = self._take(), False
        try:
            if session:
                try:
                    ServiceProxy(link, session.handle, cancellation).perform(document)
                    session.link = link
                except (CallerError, ServerRestarted):
                    # It has died since its last use. Any other fault will come again.
                    _destroy([session])()
                    session = None
            if not session:
                # By our own clock, which will do if we are stopped before we have heard the source's.
                ends = time.time() + 2 * LIFETIME_SECONDS
                created = ServiceProxy(link, self._factory, cancellation).create(ends=ends)
                session = _PooledSession(created, LIFETIME_SECONDS)
                session.renew(cancellation)
                session.schedule_renewal()
                created.perform(document)
            with cancellation.branch(session.ended) as while_alive:
                yield session.handle, while_alive
            is_reusable = True
        finally:
            if session and not (is_reusable and self._put_back(session)):
                _destroy([session])()

    def close(self) -> Callable[[], None]:
        """From now on a session ends with its request. It does not wait, but what it returns does, briefly."""
        with self._lock:
            idle, self._idle, self._max_idle = self._idle, [], 0
        return _destroy(idle)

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
