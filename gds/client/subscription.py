"""A client's subscription to service data, renewed until it is closed."""

import math
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, suppress
from typing import Generic, Self, TypeVar

from gds.client.http import Ca, Credentials
from gds.client.link import HttpLink, service_address
from gds.client.sink import Sink
from gds.errors import CallerError, GdsError
from gds.markup import OGSI, Element, element
from gds.soap import faults, lifetime
from gds.soap.proxies import Lease, ServiceProxy
from gds.soap.queries import subscribe_by_names

Message = TypeVar("Message")

# Each message holds the whole state, so a reader that falls further behind loses only the oldest.
_MAX_UNREAD = 100
_SECONDS_BETWEEN_CHECKS = 2
# How long the service may be unable to reach us, or we to reach it, before the reader is told.
_PATIENCE_SECONDS = 60


def subscribe(
    handle: str,
    *names: str,
    min_interval: float = 0,
    max_interval: float = math.inf,
    sink: Sink | None = None,
    lifetime: float = 600,
    token: str | None = None,
    ca: Ca = None,
) -> AbstractContextManager["Messages[list[Element]]"]:
    """Messages with the values of that service data: at once, and then after each change. Intervals are seconds."""
    expression = expression_for(names, min_interval, max_interval)
    return subscribed(handle, expression, sink, lifetime, Credentials(token, ca), list)


def expression_for(names: Sequence[str], min_interval: float, max_interval: float) -> Element:
    return subscribe_by_names([element(OGSI("name"), name) for name in names], min_interval, max_interval)


@contextmanager
def subscribed(
    handle: str,
    expression: Element,
    sink: Sink | None,
    seconds: float,
    credentials: Credentials,
    convert: Callable[[list[Element]], Message],
) -> Iterator["Messages[Message]"]:
    """The block starts once the first message is in, which therefore shows the state before it."""
    with ExitStack() as stack:
        link, inbox = stack.enter_context(closing(HttpLink(credentials.http(), keeps_connections=True))), _Inbox()
        address = stack.enter_context((sink or stack.enter_context(Sink())).address_for(inbox.put))
        handle = service_address(handle)
        # Every source has the same subscribe operation.
        created = link.call_typed(
            "GDS",
            handle,
            "subscribe",
            subscriptionExpression={"_value_1": expression},
            sink={"handle": [address]},
            expirationTime=lifetime.format_time(ServiceProxy(link, handle).now() + seconds),
        )
        handle, now = created.subscriptionInstanceLocator.handle[0], created.currentTerminationTime.timestamp
        subscription = ServiceProxy(link, service_address(handle), created=now.timestamp())
        stack.callback(_destroy, subscription)
        stack.callback(Lease(subscription, seconds).keep().release)
        stack.callback(inbox.close)
        messages = Messages(subscription, inbox, convert)
        messages.wait(patience=0)
        yield messages


def _destroy(subscription: ServiceProxy) -> None:
    # One that we cannot reach lapses by itself.
    with suppress(GdsError):
        subscription.destroy()


def _delivery_error(fault: Element) -> GdsError:
    error = faults.from_xml(fault)
    return type(error)(
        f"The site cannot send its messages. {error.message}",
        hint=error.hint or "It must be able to reach the sink: check the sink's host, port and public URL.",
    )


class _Inbox:
    def __init__(self) -> None:
        self.unread: deque[list[Element]] = deque(maxlen=_MAX_UNREAD)
        self.is_closed = False
        self._changed = threading.Condition()

    def put(self, values: list[Element]) -> None:
        with self._changed:
            self.unread.append(values)
            self._changed.notify_all()

    def close(self) -> None:
        with self._changed:
            self.is_closed = True
            self._changed.notify_all()

    def wait(self, seconds: float) -> bool:
        with self._changed:
            return self._changed.wait_for(lambda: bool(self.unread) or self.is_closed, seconds)


class Messages(Generic[Message]):
    """An iterator over a subscription's messages. It raises if the subscription has ended or cannot reach us."""

    def __init__(self, subscription: ServiceProxy, inbox: _Inbox, convert: Callable[[list[Element]], Message]) -> None:
        self.handle = subscription.handle
        self._subscription = subscription
        self._inbox = inbox
        self._convert = convert
        self._failing_since: float | None = None

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Message:
        self.wait()
        if not self._inbox.unread:
            raise StopIteration
        return self._convert(self._inbox.unread.popleft())

    def wait(self, seconds: float = math.inf, *, patience: float = _PATIENCE_SECONDS) -> bool:
        """Whether `next` will now return at once. `patience` is how long either side may be out of reach."""
        deadline = time.monotonic() + seconds
        while not self._inbox.wait(min(_SECONDS_BETWEEN_CHECKS, deadline - time.monotonic())):
            if time.monotonic() >= deadline:
                return False
            try:
                self._check(patience)
            except GdsError:
                # The last state of a source that has ended may still be on its way.
                if not self._inbox.wait(_SECONDS_BETWEEN_CHECKS):
                    raise
        self._failing_since = None
        return True

    def _check(self, patience: float) -> None:
        try:
            failures = [_delivery_error(fault[0]) for fault in self._subscription.service_data("lastFault")]
        except CallerError:
            raise
        except GdsError as error:
            failures = [error]
        self._failing_since = (self._failing_since or time.monotonic()) if failures else None
        if self._failing_since and time.monotonic() - self._failing_since >= patience:
            raise failures[0]
