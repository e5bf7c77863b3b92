"""Lets a server's work come to its end before the server stops."""

import time
from collections.abc import Callable
from contextlib import suppress

from gds.container.ogsi.container import Container
from gds.errors import GdsError

_SECONDS_BETWEEN_LOOKS = 0.05
# After its last byte a client asks how the request ended, and only this server knows the details.
_LINGERING_SECONDS = 1.0


def drain(container: Container, seconds: float, is_interrupted: Callable[[float], bool]) -> None:
    """Returns when nothing is busy, or the time is up. `is_interrupted` waits for at most the seconds that it gets.

    Where other servers share the state, each instance goes to them as soon as it is idle.
    """
    container.drain()
    deadline = time.monotonic() + seconds
    in_use = {it.root: it.last_called for it in sorted(container.held(), key=lambda it: it.last_called)}
    while (now := time.monotonic()) < deadline:
        held = container.held()
        in_use |= {it.root: now for it in held if it.is_busy}
        # Calls alone do not prolong the lingering, or a client that polls would keep the server up.
        staying = {it.root for it in held if it.calls or in_use.get(it.root, 0) > now - _LINGERING_SECONDS}
        if not staying:
            container.drains_until = deadline if container.state.is_shared else 0
            return
        with suppress(GdsError):
            for root in {it for it in held if it.root is it and it.held_by == "any server"} - staying:
                if not container.state.is_shared or time.monotonic() > now + _LINGERING_SECONDS:
                    break
                container.sharing.hand_over(root)
        if is_interrupted(_SECONDS_BETWEEN_LOOKS):
            return
