"""The budget for the memory of callers' work: messages that are arriving, queued or running documents, and charts."""

import threading
from collections import Counter
from dataclasses import dataclass

from gds.core.limits.quotas import UserQuotas
from gds.core.limits.semaphore import User
from gds.core.settings import MEGABYTE
from gds.errors import SiteBusy
from gds.markup import Element

# A message is held as it came, as a tree, and as what is taken from the tree.
COPIES = 3
# What libxml2 needs for a tag, an attribute or a reference, with the text beside it.
NODE_BYTES = 250
# This much is not counted, so that ordinary calls get through when others have taken all the memory.
FREE_BYTES = MEGABYTE // 4


class MemoryBudget:
    """A count of the bytes that each user's messages hold, which refuses more than the limits allow."""

    def __init__(self, quotas: UserQuotas) -> None:
        self.quotas = quotas
        self._held: Counter[User] = Counter()
        self._counting = threading.Lock()

    def take(self, user: User, size: int, *, is_checked: bool = True) -> None:
        quotas = self.quotas
        total, share = quotas.total("message_memory_megabytes"), quotas.share("message_memory_megabytes")
        if not user and not quotas.is_open():
            share = min(share, quotas.total("anonymous_memory_megabytes"), key=lambda limit: limit.most)
        with self._counting:
            for held, bound in ((self._held[user], share), (self._held.total(), total)):
                if is_checked and held + size > bound.most * MEGABYTE:
                    raise SiteBusy(
                        f"The messages in hand would take more than {bound.most} MB of memory ({bound.source}).",
                        hint="Queued and running requests count. Send fewer at once, or send data to an inputStream.",
                    )
            self._held[user] += size

    def release(self, user: User, size: int) -> None:
        with self._counting:
            self._held -= Counter({user: size})

    def reserve(self, user: User, sent: Element | None, stored: Element | None) -> "Reservation":
        """Count the trees of a request until it ends.

        The message that was `sent` passed the check as it arrived, so only a `stored` request can be refused here.
        """
        sent_root, stored_root = (node if node is None else node.getroottree().getroot() for node in (sent, stored))
        sent_size, stored_size = _weight(sent_root), 0 if stored_root is sent_root else _weight(stored_root)
        if size := sent_size + stored_size:
            self.take(user, size, is_checked=bool(stored_size))
        return Reservation(self, user, size)


@dataclass
class Reservation:
    """The part of a MemoryBudget that one request holds."""

    budget: MemoryBudget
    user: User
    size: int

    def cover(self, length: int) -> None:
        """Count a value of so many bytes as if it had come in a message, unless a longer one already counts."""
        self.grow_to(COPIES * length)

    def grow_to(self, size: int) -> None:
        if size > max(self.size, FREE_BYTES):
            self.budget.take(self.user, size - self.size)
            self.size = size

    def release(self) -> None:
        size, self.size = self.size, 0
        if size:
            self.budget.release(self.user, size)


def _weight(root: Element | None) -> int:
    weight = 0
    for node in () if root is None else root.iter():
        texts = (node.text or "", node.tail or "", *node.values())
        weight += COPIES * sum(map(len, texts)) + NODE_BYTES * (len(texts) - 1)
    return weight if weight > FREE_BYTES else 0
