"""Takes SOAP calls to threads, one after another for as long as they are quick.

Python runs one thread at a time, and hands over at each call into SQLite, lxml or Arrow. Among several busy threads,
those hand-overs cost more than the work.
"""

import asyncio
import threading
import time
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

import anyio

from gds.threads import Threads

T = TypeVar("T")

# Once a call has taken this long, all that wait get threads of their own.
_QUICK_SECONDS = 0.005


class Line:
    """Use it on the event loop."""

    def __init__(self, threads: Threads) -> None:
        self._threads = threads
        self._waiting: deque[tuple[Callable[[], Any], asyncio.Future[Any]]] = deque()
        # When the call at the front began, while a thread serves the line, and a mark of that thread.
        self._began = 0.0
        self._server: object = None
        self._changing = threading.Lock()
        self._is_watched = False

    async def call(self, work: Callable[[], T]) -> T:
        """Like any work on a thread, it cannot be cancelled."""
        outcome: asyncio.Future[T] = asyncio.get_running_loop().create_future()
        with self._changing:
            if self._server:
                self._waiting.append((work, outcome))
                self._watch()
            else:
                server, self._began = object(), time.monotonic()
                self._threads.start(lambda: self._serve(server, work, outcome), "call")
                self._server = server
        with anyio.CancelScope(shield=True):
            return await outcome

    def _serve(self, mark: object, work: Callable[[], Any], outcome: asyncio.Future[Any]) -> None:
        while True:
            _do(work, outcome)
            with self._changing:
                if self._server is not mark:
                    return
                if not self._waiting:
                    self._server = None
                    return
                (work, outcome), self._began = self._waiting.popleft(), time.monotonic()

    def _watch(self) -> None:
        if not self._is_watched:
            self._is_watched = True
            asyncio.get_running_loop().call_later(self._began + _QUICK_SECONDS - time.monotonic(), self._look)

    def _look(self) -> None:
        with self._changing:
            self._is_watched = False
            if time.monotonic() < self._began + _QUICK_SECONDS:
                if self._waiting:
                    self._watch()
                return
            self._server = None
            while self._waiting:
                work, outcome = self._waiting.popleft()
                self._threads.start(partial(_do, work, outcome), "call")


def _do(work: Callable[[], Any], outcome: asyncio.Future[Any]) -> None:
    try:
        outcome.get_loop().call_soon_threadsafe(outcome.set_result, work())
    except Exception as error:
        outcome.get_loop().call_soon_threadsafe(outcome.set_exception, error)
