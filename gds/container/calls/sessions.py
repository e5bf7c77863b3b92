"""The sessions that one piece of work keeps on one factory."""

import math
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field

from gds.container.calls.link import Link
from gds.core.cancellation import Cancellation
from gds.errors import CallerError, GdsError, ServerRestarted, Terminated, TransferFailed
from gds.markup import GDS, OGSI, Element, element
from gds.soap import addresses, lifetime

# Runs a job after so many seconds.
Later = Callable[[Callable[[], None], float], object]

# How long a session outlives our crash.
LIFETIME_SECONDS = 60
_RENEWAL_SECONDS = 5
# How long we wait to hear that a session is destroyed.
_PARTING_SECONDS = 1
_MOST_IDLE = 8


def on_a_timer(job: Callable[[], None], seconds: float) -> None:
    (timer := threading.Timer(seconds, job)).daemon = True
    timer.start()


@dataclass(eq=False)
class _Lease:
    handle: str
    # The one that last reached it.
    link: Link
    # How far the source's clock is ahead of our monotonic one.
    offset: float = 0
    granted: float = 0
    # By our monotonic clock.
    lapses: float = 0
    ending: Cancellation = field(default_factory=Cancellation)

    def note(self, reply: Element) -> None:
        window = reply.find("{*}currentTerminationTime")
        now, end = lifetime.time_in(window, "timestamp"), lifetime.time_in(window, "after")
        if now is None or end is None or now == math.inf:
            raise TransferFailed("It did not say when its session ends.")
        self.offset, self.granted = now - time.monotonic(), min(end - now, LIFETIME_SECONDS)
        self.lapses = time.monotonic() + self.granted

    def renew(self, cancellation: Cancellation) -> None:
        end = element(OGSI("terminationTime"), lifetime.spell(time.monotonic() + self.offset + LIFETIME_SECONDS))
        self.note(self.link.call(self.handle, element(OGSI("requestTerminationAfter"), end), cancellation))

    def destroy(self) -> None:
        with suppress(GdsError), _briefly() as in_time:
            self.link.call(self.handle, element(OGSI("destroy")), in_time)


class Sessions:
    """Each runs one request at a time, so there are as many as have been needed at once."""

    def __init__(self, factory: str, later: Later = on_a_timer) -> None:
        self._factory = factory
        self._later = later
        self._idle: list[_Lease] = []
        self._most_idle = _MOST_IDLE
        self._changing = threading.Lock()

    @contextmanager
    def performing(
        self, document: Callable[[], Element], link: Link, cancellation: Cancellation
    ) -> Iterator[tuple[str, Cancellation]]:
        """The handle of a session that has begun the document, and a signal that is also raised if that lapses.

        If the block fails, the session is destroyed, which stops its request.
        """
        lease, is_reusable = self._take(), False
        try:
            if lease:
                try:
                    link.call(lease.handle, element(GDS("perform"), document()), cancellation)
                    lease.link = link
                except (CallerError, ServerRestarted):
                    # It has died since its last use. Any other fault will come again.
                    _end([lease])
                    lease = None
            if not lease:
                lease = self._create(link, cancellation)
                lease.renew(cancellation)
                self._keep(lease)
                link.call(lease.handle, element(GDS("perform"), document()), cancellation)
            with cancellation.branch(lease.ending) as while_alive:
                yield lease.handle, while_alive
            is_reusable = True
        finally:
            if lease and not (is_reusable and self._put_back(lease)):
                _end([lease])

    def close(self) -> Callable[[], None]:
        """From now on a session ends with its request. It does not wait, but what it returns does, briefly."""
        with self._changing:
            idle, self._idle, self._most_idle = self._idle, [], 0
        return _begin_ending(idle)

    def _take(self) -> _Lease | None:
        with self._changing:
            self._idle = [it for it in self._idle if not it.ending.reason]
            return self._idle.pop() if self._idle else None

    def _put_back(self, lease: _Lease) -> bool:
        with self._changing:
            if has_room := len(self._idle) < self._most_idle:
                self._idle.append(lease)
            return has_room

    def _create(self, link: Link, cancellation: Cancellation) -> _Lease:
        # By our own clock, which will do if we are stopped before we have heard the source's.
        soon = {OGSI("after"): lifetime.spell(time.time() + 2 * LIFETIME_SECONDS)}
        request = element(OGSI("createService"), element(OGSI("terminationTime"), attributes=soon))
        created = link.call(self._factory, request, cancellation)
        if not (handle := addresses.below(self._factory, created.findtext("{*}locator/{*}handle"))):
            raise TransferFailed("It did not name the new session.")
        (lease := _Lease(handle, link)).note(created)
        return lease

    def _keep(self, lease: _Lease) -> None:
        def renew() -> None:
            if lease.ending.reason:
                return
            try:
                with _briefly() as in_time:
                    lease.renew(in_time)
            except CallerError as refusal:
                lease.ending.cancel(refusal)
                lease.destroy()
            except GdsError as error:
                # A machine that is frozen, or cut off, closes no connection, so only this ends a read from it.
                if time.monotonic() > lease.lapses:
                    lease.ending.cancel(error)
            self._keep(lease)

        self._later(renew, max(lease.granted / 4, 0.1))


@contextmanager
def _briefly() -> Iterator[Cancellation]:
    with Cancellation().or_after(_RENEWAL_SECONDS, TransferFailed("It does not answer.")) as in_time:
        yield in_time


def _end(leases: Iterable[_Lease]) -> None:
    _begin_ending(leases)()


def _begin_ending(leases: Iterable[_Lease]) -> Callable[[], None]:
    """On threads, because a source that does not answer must hold up neither a fault nor a server that stops."""
    threads, deadline = [], time.monotonic() + _PARTING_SECONDS
    for lease in leases:
        lease.ending.cancel(Terminated("We have ended the session."))
        threads.append(threading.Thread(target=lease.destroy, name="destroy", daemon=True))
        threads[-1].start()

    def wait() -> None:
        for thread in threads:
            thread.join(max(deadline - time.monotonic(), 0))

    return wait
