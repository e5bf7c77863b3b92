"""A transaction that one piece of work holds on a session of a data service."""

import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from dataclasses import dataclass
from functools import partial

from gds import markup
from gds.builder import templates
from gds.container.calls.data_service import DataService
from gds.core.cancellation import Cancellation
from gds.core.settings import Limits
from gds.errors import GdsError
from gds.markup import GDS, Element, element
from gds.rows import Rows

# Another site's limit on idle transactions may be shorter than ours.
_LONGEST_SILENCE_SECONDS = 5


@dataclass(frozen=True)
class Transaction:
    """It keeps to one session. On another, a load would commit by itself."""

    service: DataService
    session: str
    alive: Cancellation

    def perform(self, document: bytes) -> None:
        self.service.link.call(self.session, element(GDS("perform"), markup.parse(document)), self.alive)

    def send(self, document: bytes, chunks: Iterator[bytes]) -> None:
        self.perform(document)
        self.service.link.put(self.session, templates.SOURCE, chunks, self.alive)

    def receipt(self, document: bytes) -> Element:
        self.perform(document)
        return receipt_in(self.service, self.session, self.alive)

    def rows(self, sql: str, cancellation: Cancellation) -> AbstractContextManager[Rows]:
        return self.service.rows(sql, (), cancellation, session=self.session)


def receipt_in(service: DataService, session: str, cancellation: Cancellation) -> Element:
    """The short XML that waits in the session's stream called STREAM."""
    with closing(service.link.rows(session, templates.STREAM, cancellation)) as chunks:
        return markup.parse(b"".join(chunks))


@contextmanager
def transaction(
    service: DataService, limits: Limits, cancellation: Cancellation, *, read_only: bool = False
) -> Iterator[Transaction]:
    """The block ends one that writes, or fails and so rolls it back. A read-only one ends with the block.

    It stays open while the block is busy elsewhere, however long that takes.
    """
    begin = partial(markup.parse, templates.begin_read_only() if read_only else templates.control("beginTransaction"))
    with service.sessions.performing(begin, service.link, cancellation) as (session, alive):
        begun, is_over = Transaction(service, session, alive), threading.Event()

        def keep_alive() -> None:
            while not is_over.wait(min(limits.transaction_idle_seconds / 4, _LONGEST_SILENCE_SECONDS)):
                # If the transaction is lost, the block's next request says so.
                with suppress(GdsError):
                    begun.perform(templates.keep_alive())

        threading.Thread(target=keep_alive, name="keep-alive", daemon=True).start()
        try:
            yield begun
        finally:
            is_over.set()
        if read_only:
            begun.perform(templates.control("rollbackTransaction"))
