"""Stops what a connection is doing, from another thread, even if its server no longer answers."""

import ctypes
import os
import socket
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from psycopg2.extensions import TRANSACTION_STATUS_ACTIVE
from psycopg2.extensions import connection as Connection

from gds.core import threads
from gds.core.cancellation import Cancellation
from gds.resources.postgresql.libpq import libpq

_SECONDS_BETWEEN_ATTEMPTS = 0.25
_SECONDS_OF_GRACE = 2


class _Canceller:
    def __init__(self, connection: Connection) -> None:
        self._request = libpq.PQgetCancel(connection.pgconn_ptr)
        weakref.finalize(self, libpq.PQfreeCancel, self._request).atexit = False
        self._socket = socket.socket(fileno=os.dup(connection.fileno()))
        self._closing = threading.Lock()
        self._done = threading.Event()

    def start(self) -> None:
        for work in (self._cancel_until_done, self._cut_unless_done):
            threads.start(work, "cancel")

    def close(self) -> None:
        with self._closing:
            self._done.set()
            self._socket.close()

    def _cancel_until_done(self) -> None:
        # The server ignores a cancel that arrives between two statements, so it is sent until it works.
        while True:
            libpq.PQcancel(self._request, error := ctypes.create_string_buffer(256), len(error))
            if self._done.wait(_SECONDS_BETWEEN_ATTEMPTS):
                return

    def _cut_unless_done(self) -> None:
        if not self._done.wait(_SECONDS_OF_GRACE):
            with self._closing, suppress(OSError):
                self._socket.shutdown(socket.SHUT_RDWR)


@contextmanager
def cancellable(connection: Connection, cancellation: Cancellation) -> Iterator[None]:
    """After any exception from the block, a cancel may still be on its way: do not use the connection again."""
    canceller = _Canceller(connection)
    try:
        with cancellation.calling(canceller.start):
            yield
        cancellation.check()
    finally:
        # A COPY that we walked away from would go on until it next had a row to send.
        if connection.info.transaction_status == TRANSACTION_STATUS_ACTIVE:
            canceller.start()
        canceller.close()
