"""A stream on its way to another session, held open until its own request has succeeded."""

import threading
from collections.abc import Iterator

from gds.container.calls.remote_stream import SessionStream
from gds.core import threads
from gds.core.cancellation import Cancellation
from gds.errors import GdsError, TimeLimitExceeded, TransferFailed, to_public_error
from gds.perform.activity import Activity, await_event

_POLL_SECONDS = 1.0


class Push:
    """A sink whose commit is the stream's end. The transfer outlasts its activity, so it has its own thread."""

    def __init__(self, receiver: SessionStream, activity: Activity, cancellation: Cancellation) -> None:
        self._receiver = receiver
        self._activity = activity
        self._request = cancellation
        # Cuts the transfer, but only after the receiver has been told why.
        self._transfer = Cancellation()
        self._sent = threading.Event()
        self._decided = threading.Event()
        self._tasks: list[threads.Task] = []
        self._error: GdsError | None = None

    def send(self, chunks: Iterator[bytes]) -> None:
        """Returns when all but the end has been sent."""
        self._tasks.append(threads.start(lambda: self._write(chunks), "push"))
        self._tasks.append(threads.start(self._watch, "push-watch"))
        await_event(self._sent, self._request)

    def commit(self) -> None:
        seconds = self._activity.scope.limits.query_seconds
        too_slow = TimeLimitExceeded(f"The receiver took more than {seconds:g} s to finish (limits.query_seconds).")
        with (
            self._request.or_after(seconds, too_slow) as in_time,
            in_time.calling(lambda: self._transfer.cancel(in_time.reason or too_slow)),
        ):
            self._decided.set()
            self._tasks[0].wait()
        if self._error:
            raise self._error.at()
        self._close(TransferFailed("The transfer is over."))

    def abort(self) -> None:
        reason = self._request.reason or self._error or TransferFailed("The sender's request could not commit.")
        self._receiver.abort(reason)
        self._close(reason)

    def _close(self, reason: GdsError) -> None:
        self._transfer.cancel(reason)
        self._decided.set()
        for task in self._tasks:
            task.wait()

    def _write(self, chunks: Iterator[bytes]) -> None:
        try:
            self._receiver.write(self._held_open(chunks), self._transfer)
        except Exception as error:
            self._error = to_public_error(error)
            if not self._decided.is_set():
                self._fail(self._error)

    def _held_open(self, chunks: Iterator[bytes]) -> Iterator[bytes]:
        try:
            yield from filter(None, chunks)
        except Exception as error:
            self._fail(error)
        else:
            yield b""
            self._sent.set()
        self._decided.wait()
        self._transfer.check()

    def _watch(self) -> None:
        """While we have nothing to send, nothing else would tell us that the receiver has failed."""
        try:
            while not self._decided.wait(_POLL_SECONDS):
                self._receiver.wants_rows(self._transfer)
        except Exception as error:
            if not self._decided.is_set():
                self._fail(error)

    def _fail(self, error: Exception) -> None:
        self._request.cancel(to_public_error(error).at(self._activity.name, self._activity.line))
