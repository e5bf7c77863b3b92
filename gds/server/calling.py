"""Takes a SOAP call from the event loop to one of the site's threads, at a fraction of what anyio's way costs."""

import asyncio
import math
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from typing import TypeVar

import anyio
import anyio.to_thread

from gds.core.threads import ThreadPool

T = TypeVar("T")


async def on_a_thread(work: Callable[..., T], *arguments: object) -> T:
    """With no pool to fill, long queries cannot hold up a destroy or a renewal. The engine bounds them."""
    return await anyio.to_thread.run_sync(work, *arguments, limiter=anyio.CapacityLimiter(math.inf))


async def call_on(threads: ThreadPool, work: Callable[[], T]) -> T:
    """Like any work on a thread, it cannot be cancelled."""
    outcome = _started(threads, work)
    try:
        with anyio.CancelScope(shield=True):
            await outcome
        return outcome.result()
    finally:
        del outcome


def _started(threads: ThreadPool, work: Callable[[], T]) -> asyncio.Future[T]:
    outcome: Future[T] = Future()
    outcome.set_running_or_notify_cancel()
    awaited = asyncio.wrap_future(outcome)
    threads.start(partial(_do, work, outcome), "call")
    return awaited


def _do(work: Callable[[], T], outcome: Future[T]) -> None:
    try:
        outcome.set_result(work())
    except Exception as error:
        outcome.set_exception(error)
        # The error holds this frame, and a cycle would keep the message until the next collection.
        del outcome
