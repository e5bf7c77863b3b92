"""The work behind one call. It is done while the reply is sent, so that a caller who hangs up stops it."""

import threading
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager

from gds.container.access.caller import Caller
from gds.container.calls.link import Link
from gds.container.ogsi.container import Container
from gds.container.ogsi.service import StreamedReply
from gds.core import threads
from gds.core.cancellation import Cancellation
from gds.errors import CallerGone, GdsError
from gds.soap import addresses
from gds.soap.envelope import CONTENT_TYPE

Reply = Generator[bytes, None, None]


class DeferredReply:
    """One call's link and cancellation, and the streams that its reply reads."""

    def __init__(self, container: Container, caller: Caller) -> None:
        self.container = container
        self.caller = caller
        self.cancellation = Cancellation()
        self.link = Link(container, caller, door=addresses.WS_DAIR)
        self._sources: list[StreamedReply] = []

    @contextmanager
    def reading(self, source: StreamedReply) -> Iterator[Iterator[bytes]]:
        self._sources.append(source)
        try:
            with self.cancellation.calling(source.abandon):
                yield source.chunks
                # Only its end says that it was whole.
                for _ in source.chunks:
                    pass
        except BaseException:
            source.abandon()
            raise

    def streamed(self, produce: Callable[["DeferredReply"], Reply]) -> StreamedReply:
        reply, stepping = produce(self), threading.Lock()

        def step() -> bytes | None:
            with stepping:
                self.cancellation.check()
                try:
                    return next(reply, None)
                except GdsError as error:
                    # Its place is in a perform document that the caller never saw.
                    raise error.replace(activity=None, line=None) from None

        def close() -> None:
            with stepping:
                reply.close()

        def abandon() -> None:
            self.cancellation.cancel(CallerGone("The caller hung up."))
            # Nothing resumes the reply to clean up, and the edge must not wait for that.
            threads.start(close, "close")

        return StreamedReply(
            iter(step, None), CONTENT_TYPE, abandon, lambda: any(source.has_failed() for source in self._sources)
        )
