"""Takes work from the event loop to one of the site's threads, at a fraction of what anyio's way costs."""

import asyncio
from collections.abc import Callable
from typing import TypeVar

import anyio
import anyio.lowlevel

from gds.core import threads

T = TypeVar("T")


async def call_on(pool: threads.ThreadPool, work: Callable[[], T]) -> T:
    """Once it has begun, it cannot be cancelled. The pool has no bound, so long queries cannot hold up a destroy."""
    await anyio.lowlevel.checkpoint_if_cancelled()
    outcome = asyncio.wrap_future(threads.submit(work, "call", pool))
    try:
        with anyio.CancelScope(shield=True):
            await outcome
        return outcome.result()
    finally:
        # An error holds this frame, and a cycle would keep the message until the next collection.
        del outcome
