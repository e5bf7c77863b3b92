"""Feeds the body of a PUT to work that reads it as chunks, at that work's pace."""

import threading
from collections.abc import Callable, Iterator

from gds.container.ogsi.service import StreamedBody
from gds.core.cancellation import Cancellation
from gds.core.threads import ThreadPool
from gds.errors import CallerGone, GdsError, to_public_error
from gds.markup import Element

# It gives the reply.
Work = Callable[[Iterator[bytes], Cancellation], Element]


def feed_body(work: Work, threads: ThreadPool) -> StreamedBody:
    feed = _Feed(work)
    threads.start(feed.run, "upload")
    return StreamedBody(feed.write, feed.finish, feed.abandon, feed.check)


class _Feed:
    def __init__(self, work: Work) -> None:
        self._work, self._cancellation = work, Cancellation()
        self._changed = threading.Condition()
        self._chunk = b""
        self._is_whole = False
        self._outcome: Element | GdsError | None = None

    def run(self) -> None:
        outcome: Element | GdsError
        try:
            with self._cancellation.calling(self._wake):
                outcome = self._work(self._chunks(), self._cancellation)
        except Exception as error:
            outcome = to_public_error(error)
        with self._changed:
            self._outcome = outcome
            self._changed.notify_all()

    def write(self, chunk: bytes) -> None:
        """Work that has succeeded without the rest has had this delivery before."""
        with self._changed:
            self._changed.wait_for(lambda: not self._chunk or self._outcome is not None)
            self.check()
            self._chunk = chunk
            self._changed.notify_all()

    def finish(self) -> Element:
        with self._changed:
            self._is_whole = True
            self._changed.notify_all()
            while self._outcome is None:
                self._changed.wait()
        if isinstance(self._outcome, GdsError):
            raise self._outcome.at()
        return self._outcome

    def abandon(self) -> None:
        self._cancellation.cancel(CallerGone("The sender hung up before the end of the delivery."))

    def check(self) -> None:
        if isinstance(self._outcome, GdsError):
            raise self._outcome.at()

    def _chunks(self) -> Iterator[bytes]:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._chunk or self._is_whole or self._cancellation.reason)
                self._cancellation.check()
                chunk, self._chunk = self._chunk, b""
                self._changed.notify_all()
            if not chunk:
                return
            yield chunk

    def _wake(self) -> None:
        with self._changed:
            self._changed.notify_all()
