"""Where bytes from outside enter a request."""

import threading

from gds.core.cancellation import Cancellation
from gds.markup import Element
from gds.perform.activity import Activity, Context, Scope


class InputActivity(Activity):
    """An activity whose output a sender writes, on the sender's thread, so that a full pipe slows the sender."""

    in_background = True

    _context: Context

    def __init__(self, node: Element, scope: Scope) -> None:
        super().__init__(node, scope)
        self._open, self._ended = threading.Event(), threading.Event()

    def run(self, context: Context) -> None:
        self._context = context
        self._open.set()
        await_event(self._ended, context.cancellation)

    def write(self, chunk: bytes, cancellation: Cancellation) -> None:
        await_event(self._open, cancellation)
        self._context.write(self.outputs[0], chunk)

    def release_content(self) -> None:
        """It has none, and a sender may still ask how it ended."""

    def end(self) -> None:
        self._ended.set()

    @property
    def has_ended(self) -> bool:
        return self._ended.is_set()


def await_event(event: threading.Event, cancellation: Cancellation) -> None:
    """Cancellation also sets the event, which must therefore serve one request only."""
    with cancellation.calling(event.set):
        event.wait()
    cancellation.check()
