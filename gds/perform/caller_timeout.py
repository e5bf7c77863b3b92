"""Notices when a request waits for callers who have stopped reading and sending."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from gds.errors import TimeLimitExceeded


class IdleWatchdog:
    """The timer that fails a request whose caller has stopped reading and sending."""

    def __init__(self, seconds: float) -> None:
        self.poll_seconds = min(seconds / 4, 5)
        self._seconds = seconds
        # An item for each caller who is waiting. Unlike a number, it needs no lock.
        self._present: list[None] = []
        self._last_seen = time.monotonic()

    def note(self) -> None:
        self._last_seen = time.monotonic()

    @contextmanager
    def present(self) -> Iterator[None]:
        """In the block, it is the caller who waits for the request."""
        self._present.append(None)
        try:
            yield
        finally:
            self.note()
            self._present.pop()

    def reading(self, chunks: Iterator[bytes]) -> Iterator[bytes]:
        while True:
            self._present.append(None)
            try:
                chunk = next(chunks, None)
            finally:
                self.note()
                self._present.pop()
            if chunk is None:
                return
            yield chunk

    def check(self, awaited: list[str]) -> None:
        """`awaited` names the results and inputs that only a caller can move on."""
        if self._present or not awaited:
            self.note()
        elif time.monotonic() - self._last_seen > self._seconds:
            raise TimeLimitExceeded(
                f"Nobody has read or sent '{awaited[0]}' for {self._seconds:g} s (limits.idle_seconds).",
                hint="Run the request again. A result that is wanted later can be kept, by deliverToResource.",
            )
