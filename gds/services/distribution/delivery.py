"""What a subscription has published, on its way to one recipient."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Protocol

from gds.container.jobs.attempt import JobAttempt
from gds.rows import Rows


@dataclass(frozen=True)
class Delivery:
    """Users call it a delivery."""

    # The same at every attempt, and that of no other content anywhere. It has only letters, digits and hyphens.
    id: str
    # Its place in its subscription, from 1.
    number: int
    # The subscription's name, or else its publication's or table's. It may be empty.
    name: str
    published: float
    # Whether its first column is `gds.rows.CHANGE`.
    has_changes: bool
    # Whether it stands for all of the query's rows, as any without changes does, and a reader's first with them.
    is_whole: bool
    key: tuple[str, ...]
    inserts: int
    updates: int
    deletes: int
    # It can be read any number of times.
    rows: Callable[[], AbstractContextManager[Rows]]


class Recipient(Protocol):
    def deliver(self, parcel: Delivery, attempt: JobAttempt) -> None:
        """Return only once the recipient has it, and count it as `moved`. It may have had it before."""
