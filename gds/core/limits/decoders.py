"""The slots that the decoders of one request take, as they find that they need them."""

import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

from gds.core.cancellation import Cancellation
from gds.core.limits.quotas import UserQuotas
from gds.core.limits.semaphore import Ticket, User


class DecoderSlots:
    """One request's slots for decoder processes and for inputs that need much memory."""

    def __init__(self, quotas: UserQuotas, user: User, cancellation: Cancellation) -> None:
        self._quotas, self._user, self._cancellation = quotas, user, cancellation
        # For each slot among `large_inputs`, the `unpacks` of those that use it.
        self._uses: dict[Ticket, set[bool]] = {}
        self._changing = threading.Lock()

    def process(self) -> AbstractContextManager[object]:
        return self._quotas.semaphore("decoder_processes").held(self._user, self._cancellation)

    @contextmanager
    def memory(self, unpacks: bool = False) -> Iterator[None]:
        """An activity that `unpacks` shares its slot with one that reads rows, or each could wait for the other."""
        with self._changing:
            shared = next((ticket for ticket, uses in self._uses.items() if unpacks not in uses), None)
            ticket = shared or self._quotas.semaphore("large_inputs").queue(self._user)
            (uses := self._uses.setdefault(ticket, set())).add(unpacks)
        try:
            ticket.wait(self._cancellation)
            yield
        finally:
            with self._changing:
                uses.remove(unpacks)
                if not uses:
                    del self._uses[ticket]
                    ticket.release()
