"""A semaphore that shares its slots fairly between users."""

import threading
from collections import Counter, deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from gds.core.cancellation import Cancellation
from gds.core.settings import Limits
from gds.errors import LimitExceeded, SiteBusy

# Callers without a token count as one user.
User = str | None


@dataclass(frozen=True)
class SlotLimit:
    """An upper bound, and the setting that it comes from."""

    most: int
    # As a fault names it.
    source: str


@dataclass(eq=False)
class Ticket:
    """A claim on slots, held or awaited. Whoever has one must release it."""

    semaphore: "FairSemaphore"
    user: User
    count: int
    is_granted: bool = False
    # A slot of another kind, which it was given so that it need not wait.
    substitute: "Ticket | None" = None
    # Only one that has joined the queue has it.
    woken: threading.Event | None = None

    def wait(self, cancellation: Cancellation) -> None:
        if self.woken and not self.is_granted:
            with cancellation.calling(self.woken.set):
                self.woken.wait(self.semaphore.limits.queue_seconds)
            cancellation.check()
            self.semaphore.check_granted(self)

    def wake(self) -> None:
        if self.woken:
            self.woken.set()

    def release(self) -> None:
        self.semaphore.release(self)
        if self.substitute:
            self.substitute.release()


class FairSemaphore:
    """A semaphore whose free slot goes to the waiting user who holds the fewest, and among equals to each in turn."""

    def __init__(self, limits: Limits, what: str, total: SlotLimit, share: Callable[[], SlotLimit]) -> None:
        """`what` is in the plural. `share` gives how many one user may hold."""
        self.limits = limits
        self._what = what
        self._total = total
        self._share = share
        self._held: Counter[User] = Counter()
        self._waiting: dict[User, deque[Ticket]] = {}
        self._changing = threading.Lock()

    def take(self, user: User, count: int = 1) -> Ticket:
        """Take slots at once or not at all, for work that the holders of other slots may be waiting for."""
        ticket = self._ticket(user, count)
        with self._changing:
            if not self._fits(ticket):
                raise self._refusal(ticket)
            self._grant(ticket)
        return ticket

    def queue(self, user: User, count: int = 1) -> Ticket:
        """Join the queue, without blocking. The slots come together, so nobody holds some while waiting for more."""
        ticket, most = self._ticket(user, count), self.limits.queue_length
        with self._changing:
            if not self._waiting and self._fits(ticket):
                self._grant(ticket)
                return ticket
            if len(self._waiting.get(user, ())) >= most:
                raise self._refusal(ticket, f" {most} more of yours are waiting (limits.queue_length).")
            ticket.woken = threading.Event()
            self._waiting.setdefault(user, deque()).append(ticket)
            self._serve()
        return ticket

    @contextmanager
    def held(
        self, user: User, cancellation: Cancellation, count: int = 1, *, may_wait: bool = True
    ) -> Iterator[Ticket]:
        ticket = self.queue(user, count) if may_wait else self.take(user, count)
        try:
            ticket.wait(cancellation)
            yield ticket
        finally:
            ticket.release()

    def move(self, ticket: Ticket, to: "FairSemaphore") -> None:
        """If the ticket is still waiting, it takes one of those other slots now."""
        with self._changing:
            if ticket in self._waiting.get(ticket.user, ()):
                ticket.substitute = to.take(ticket.user, ticket.count)
                self._leave_queue(ticket)
                ticket.wake()

    def in_use(self) -> tuple[int, int]:
        """How many slots are held, and how many tickets wait."""
        with self._changing:
            return self._held.total(), sum(map(len, self._waiting.values()))

    def check_granted(self, ticket: Ticket) -> None:
        with self._changing:
            if not (ticket.is_granted or ticket.substitute):
                seconds = self.limits.queue_seconds
                raise self._refusal(ticket, f" No place came free in {seconds:g} s (limits.queue_seconds).")

    def release(self, ticket: Ticket) -> None:
        with self._changing:
            if ticket.is_granted:
                ticket.is_granted = False
                self._held[ticket.user] -= ticket.count
                if not self._held[ticket.user]:
                    del self._held[ticket.user]
            if self._waiting:
                self._leave_queue(ticket)
                self._serve()

    def _ticket(self, user: User, count: int) -> Ticket:
        if count > (share := self._share()).most:
            raise LimitExceeded(
                f"The request needs {count} {self._what} at once, and may have {share.most} ({share.source})."
            )
        return Ticket(self, user, count)

    def _leave_queue(self, ticket: Ticket) -> None:
        if ticket in (line := self._waiting.get(ticket.user, deque())):
            line.remove(ticket)
            if not line:
                del self._waiting[ticket.user]

    def _serve(self) -> None:
        while firsts := [line[0] for line in self._waiting.values() if self._is_within_share(line[0])]:
            ticket = min(firsts, key=lambda first: self._held[first.user])
            # Letting smaller tickets pass could starve a large one.
            if self._held.total() + ticket.count > self._total.most:
                return
            (line := self._waiting.pop(ticket.user)).popleft()
            if line:
                self._waiting[ticket.user] = line
            self._grant(ticket)

    def _grant(self, ticket: Ticket) -> None:
        self._held[ticket.user] += ticket.count
        ticket.is_granted = True
        ticket.wake()

    def _fits(self, ticket: Ticket) -> bool:
        return self._held.total() + ticket.count <= self._total.most and self._is_within_share(ticket)

    def _is_within_share(self, ticket: Ticket) -> bool:
        return self._held[ticket.user] + ticket.count <= self._share().most

    def _refusal(self, ticket: Ticket, more: str = "") -> LimitExceeded:
        bound = self._total if self._is_within_share(ticket) else self._share()
        whose = "" if bound == self._total else " for one user"
        return SiteBusy(
            f"The limit of {bound.most} {self._what}{whose} is reached ({bound.source}).{more}",
            hint="Try again shortly.",
        )
