"""The sessions behind one connection. A session runs one request at a time, so each streaming cursor has its own."""

import os
import tempfile
import weakref
from collections.abc import Callable, Iterator
from functools import partial
from typing import IO, TypeVar

from gds.client.http import Credentials
from gds.client.session import Session
from gds.errors import GdsError, IncompleteResult, NoSuchService, ServiceHasTerminated, ServiceUnreachable

T = TypeVar("T")

_CHUNK_BYTES = 1 << 20


def scratch_file() -> IO[bytes]:
    return tempfile.SpooledTemporaryFile(4 * _CHUNK_BYTES)


class _Download(Iterator[bytes]):
    """A result's bytes. Dropping the last reference to it hangs up, which ends the query."""

    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks = chunks
        self._error: GdsError | None = None

    def __next__(self) -> bytes:
        if self._error:
            raise self._error
        return next(self._chunks)

    def spool(self) -> None:
        """Move the rest to a file. If the result fails, that is for its reader to hear."""
        weakref.finalize(self, (file := scratch_file()).close)
        chunks, self._chunks = self._chunks, iter(partial(file.read, _CHUNK_BYTES), b"")
        self._error = IncompleteResult("The result was interrupted while it was being moved to a temporary file.")
        try:
            for chunk in chunks:
                file.write(chunk)
        except GdsError as error:
            self._error = error
        else:
            file.seek(0)
            self._error = None


class PooledSession(Session):
    """A session that knows whether somebody is still reading its result."""

    in_transaction = False
    _latest: "weakref.ref[_Download] | None" = None

    @property
    def _streaming(self) -> _Download | None:
        return self._latest() if self._latest and self._may_be_busy else None

    @property
    def is_free(self) -> bool:
        return not (self.in_transaction or self._streaming)

    def spool(self) -> None:
        if download := self._streaming:
            self._latest = None
            download.spool()

    def _begin_request(self) -> int:
        self._latest = None
        return super()._begin_request()

    def _download(self, document: bytes) -> Iterator[bytes]:
        download = _Download(super()._download(document))
        self._latest = weakref.ref(download)
        if self.in_transaction:
            # Hanging up on it, or terminating it, would lose the transaction.
            self.spool()
        return download


class Sessions:
    """A connection's sessions. One that has ended is replaced."""

    def __init__(self, factory: str, lifetime: float, credentials: Credentials) -> None:
        self._open = partial(PooledSession, factory, lifetime, credentials)
        self._sessions = [self._open()]
        self._process = os.getpid()

    def call(self, action: Callable[[PooledSession], T]) -> T:
        """Call it with a free session. It must be safe to repeat."""
        for session in [session for session in self._sessions if session.is_free]:
            try:
                return action(session)
            except (ServiceHasTerminated, NoSuchService, ServiceUnreachable):
                self.discard(session)
        self._sessions.append(session := self._open())
        return action(session)

    def spool(self) -> None:
        """Have every query end, and keep its rows for its reader."""
        for session in self._sessions:
            session.spool()

    def discard(self, session: PooledSession) -> None:
        self._sessions.remove(session)
        session.close()

    def close(self) -> None:
        """A forked process leaves its parent's sessions alone."""
        while self._sessions and os.getpid() == self._process:
            self._sessions.pop().close()
