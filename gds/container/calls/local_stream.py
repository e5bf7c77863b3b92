"""The stream of another session, and how it is reached when that session is this site's."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager, suppress
from functools import cache

from gds.core.cancellation import Cancellation
from gds.errors import GdsError, TransferFailed
from gds.perform.streams import Streams


class SessionStream(ABC):
    def __init__(self, handle: str, stream_id: str) -> None:
        self._stream_id = stream_id
        self._name = f"The stream '{stream_id}' of {handle}"
        # What the other end has answered, if that was a fault.
        self.fault: GdsError | None = None

    @abstractmethod
    def read(self, lossless: bool, cancellation: Cancellation) -> Generator[bytes, None, None]:
        """The whole of an output stream, or an error."""

    @abstractmethod
    def wants_rows(self, cancellation: Cancellation) -> bool:
        """Whether an input stream takes lossless Arrow. It raises once the stream's request has failed."""

    @abstractmethod
    def write(self, chunks: Iterator[bytes], cancellation: Cancellation) -> None:
        """Feed an input stream. Only if the chunks end without an error, end it and await the outcome."""

    def abort(self, reason: GdsError) -> None:
        """Fail the other request, unless it refused us: then it has failed, or the stream is somebody else's."""
        if not self.fault:
            with suppress(GdsError):
                self._abort(str(reason))

    @abstractmethod
    def _abort(self, reason: str) -> None: ...

    def _refusal(self, fault: GdsError) -> TransferFailed:
        self.fault = fault
        place = f" in its activity '{fault.activity}'" if fault.activity else ""
        return TransferFailed(f"{self._name} failed{place} ({fault.code}): {fault.message}", hint=fault.hint)


class LocalStream(SessionStream):
    def __init__(self, handle: str, stream_id: str, find: Callable[[], Streams]) -> None:
        super().__init__(handle, stream_id)
        self._streams = cache(find)

    def read(self, lossless: bool, cancellation: Cancellation) -> Generator[bytes, None, None]:
        with self._visit(cancellation) as streams:
            yield from streams.read(self._stream_id, lossless)[0]

    def wants_rows(self, cancellation: Cancellation) -> bool:
        with self._visit(cancellation) as streams:
            intake = streams.intake(self._stream_id)
            intake.check()
            return intake.wants_rows

    def write(self, chunks: Iterator[bytes], cancellation: Cancellation) -> None:
        with self._visit(cancellation) as streams:
            intake = streams.intake(self._stream_id)
            intake.claim()
            for chunk in chunks:
                intake.write(chunk)
            intake.end()
            intake.check()

    def _abort(self, reason: str) -> None:
        self._streams().abort(self._stream_id, reason)

    @contextmanager
    def _visit(self, cancellation: Cancellation) -> Iterator[Streams]:
        """We wait in the other request's pipes, which only its own cancellation interrupts."""

        def leave() -> None:
            # On a thread, or two requests that cancel each other could each hold the lock that the other needs.
            threading.Thread(target=self.abort, args=[cancellation.reason], name="abort", daemon=True).start()

        with cancellation.calling(leave):
            try:
                yield self._streams()
            except GdsError as fault:
                cancellation.check()
                raise self._refusal(fault) from None
