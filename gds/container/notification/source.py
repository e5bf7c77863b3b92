"""The NotificationSource port type, and its subscriptions, which are instances below their source."""

import logging
import math
import time
from collections.abc import Hashable
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import partial
from typing import ClassVar

from sqlalchemy import func, select

from gds import markup
from gds.container.access.caller import Caller
from gds.container.access.control import AccessControl
from gds.container.notification.request import MARK, SubscribeRequest
from gds.container.ogsi import service_data
from gds.container.ogsi.container import Container
from gds.container.ogsi.instance import Instance, Parent
from gds.container.ogsi.service import argument, operation, response
from gds.container.ogsi.service_data import ServiceData
from gds.container.state.instances import MARK_BYTES
from gds.container.state.tables import instances
from gds.core.cancellation import Cancellation
from gds.errors import (
    AddressRefused,
    BadMessage,
    GdsError,
    LimitExceeded,
    NotAuthenticated,
    NotPermitted,
    Terminated,
    TransferFailed,
    to_public_error,
)
from gds.markup import OGSI, TYPES, Element, element
from gds.soap import envelope, faults, lifetime
from gds.soap.lifetime import TerminationWindow
from gds.soap.locator import Locator
from gds.soap.queries import BY_NAMES
from gds.transport.base import Address
from gds.transport.guard import Remotes
from gds.transport.http import Http

SOURCE = OGSI("NotificationSource")

Versions = list[Hashable] | None

_SECONDS_BETWEEN_POLLS = 0.5
_FIRST_PAUSE, _LONGEST_PAUSE = 0.25, 15
_SLOW_SECONDS = 2
# How long the last state of a source that has ended is still offered.
_FINAL_MESSAGE_SECONDS = 30
_HEADERS = {"Content-Type": envelope.CONTENT_TYPE, "SOAPAction": f'"{OGSI}#deliverNotification"'}
_SECONDS_TO_ANSWER = 10

log = logging.getLogger(__name__)


def is_subscription(content: bytes) -> bool:
    """Whether that is the stored content of a subscription."""
    return content.startswith(MARK)


class NotificationSource(Parent):
    """A service whose service data can be subscribed to.

    A subclass sets `notifiable` and `remotes`. It then calls `changed`, or says while it `is_changing`.
    """

    container: Container
    notifiable: ClassVar[tuple[str, ...]]
    remotes: Remotes

    def __init__(self, container: Container, path: str) -> None:
        super().__init__(container, path)
        self.subscriptions: set[NotificationSubscription] = set()

    def changed(self) -> None:
        """Have each subscription poll soon. It sends nothing unless a `version` differs. This never waits."""
        for subscription in self.subscriptions.copy():
            subscription.poll_soon()

    def is_changing(self) -> bool:
        """Whether values may change without a call of `changed`, so that subscriptions must keep polling."""
        return False

    def version(self, name: str, caller: Caller) -> Hashable:
        """Something that differs whenever that caller should hear of the element again, and only then."""
        return tuple(map(markup.serialise, self.service_data(caller)[name](name)))

    def frozen(self) -> AbstractContextManager[object]:
        """Held while versions and values are read."""
        return nullcontext()

    def instance(self, path: str, content: bytes) -> Instance:
        subscription = NotificationSubscription(self, path, SubscribeRequest.from_stored(content))
        self.subscriptions.add(subscription)
        subscription.poll_soon()
        return subscription

    def service_data(self, caller: Caller) -> ServiceData:
        return super().service_data(caller) | {
            OGSI("notifiableServiceDataName"): lambda tag: service_data.qnames(tag, self.notifiable),
            OGSI("subscribeExtensibility"): lambda tag: service_data.inputs(tag, [BY_NAMES]),
        }

    @operation("subscribe")
    def subscribe(self, request: Element, caller: Caller) -> Element:
        asked = SubscribeRequest.parse(request, caller, self.notifiable, self.host.limits.notification_seconds)
        window = self._window_until(lifetime.parse_time(argument(request, "expirationTime").text or ""))
        NotificationSink(asked.sink, caller, self.remotes, self.host.access)
        with self.container.subscribing:
            self._check_room_for(caller)
            created = self.container.create_within(self, caller, window, asked.to_store())
        locator = created.locator.to_xml(OGSI("subscriptionInstanceLocator"))
        return response(request, locator, created.termination_time())

    def _window_until(self, asked: float) -> TerminationWindow:
        if asked <= (now := self.host.clock()):
            raise BadMessage(
                "expirationTime must be later than now.",
                hint=f"The service's clock says {lifetime.format_time(now)}. A time without a zone is taken as UTC.",
            )
        end = min(asked, now + self.container.policy.longest_seconds)
        return TerminationWindow(end, end)

    def _check_room_for(self, caller: Caller) -> None:
        theirs = select(func.count()).where(
            instances.c.owner == caller.name,
            instances.c.after > self.host.clock(),
            instances.c.mark == MARK[:MARK_BYTES],
        )
        with self.container.state.transaction() as state:
            count = state.execute(theirs).scalar_one()
        if count >= (most := self.host.limits.subscriptions):
            raise LimitExceeded(
                f"{caller} already has {most} subscriptions (limits.subscriptions).",
                hint="Destroy those that you no longer use.",
            )


class NotificationSink:
    """The address that gets a subscription's messages. Making one raises unless the subscriber may write there."""

    def __init__(self, url: str, subscriber: Caller, remotes: Remotes, access: AccessControl) -> None:
        remotes = remotes.for_user(subscriber.name, partial(access.may_use, subscriber))
        self._address = _locate(remotes, url)
        if not isinstance(transport := remotes.transport(self._address), Http):
            raise AddressRefused(f"{url} is not an HTTP address.")
        self._http = transport

    def deliver(self, values: Element, cancellation: Cancellation) -> None:
        """The operation is one-way, so only the status of the answer is read."""
        request = element(OGSI("deliverNotification"), element(OGSI("message"), values))
        message = envelope.around(markup.serialise(request))
        too_slow = TransferFailed(f"{self._address} did not answer in {_SECONDS_TO_ANSWER} s.")
        with (
            cancellation.or_after(_SECONDS_TO_ANSWER, too_slow) as in_time,
            self._http.converse("POST", self._address, in_time, message, _HEADERS) as answer,
        ):
            if not answer.is_success:
                raise TransferFailed(f"{self._address} answered {answer.status_code} {answer.reason_phrase}.")


def _locate(remotes: Remotes, url: str) -> Address:
    try:
        return remotes.locate(url, write=True)
    except AddressRefused:
        # Unlike a file, a sink may end in a slash, or be the very address of its remote.
        with suppress(AddressRefused):
            address = remotes.locate(url)
            if "//" not in address.path and address.remote in {root.remote for root in remotes.writable()}:
                return address
        raise


class NotificationSubscription(Instance):
    """A subscription that polls its source when there may be news, and sends its sink the state of that moment.

    Nothing is queued. It remembers only what the sink last took, so a late message is never a stale one.
    """

    container: Container
    port = "NotificationSubscription"
    interfaces = (*Instance.interfaces, OGSI("NotificationSubscription"))
    noun = "subscription"

    def __init__(self, source: NotificationSource, path: str, request: SubscribeRequest) -> None:
        super().__init__(source, path)
        self._source = source
        self._request = request
        self._timer = self.container.timer
        self._cancellation = Cancellation()
        self._fault: GdsError | None = None
        self._is_slow = False
        # The versions that the sink is known to hold.
        self._sent_versions: Versions = None
        self._pause = _FIRST_PAUSE
        # These three are times of the monotonic clock.
        self._not_before = 0.0
        self._repeat_at = self._give_up_at = math.inf

    def service_data(self, caller: Caller) -> ServiceData:
        fault, now = self._fault, self.host.clock()
        return super().service_data(caller) | {
            OGSI("subscriptionExpression"): lambda tag: [element(tag, self._request.expression())],
            OGSI("sinkLocator"): lambda tag: [Locator((self._request.sink,)).to_xml(tag)],
            TYPES("lastFault"): lambda tag: [element(tag, faults.to_xml(fault, self.handle, now))] if fault else [],
        }

    def poll_soon(self, due: float = 0) -> None:
        if due < math.inf and not self._cancellation.reason:
            self._timer.add(self._poll, max(due, self._not_before), is_slow=self._is_slow)

    def destroy(self, request: Element, caller: Caller) -> Element:
        self.stop()
        return super().destroy(request, caller)

    def end(self, how: str) -> None:
        if self.window.after <= self.host.clock():
            self.stop()
        elif not self._cancellation.reason:
            # It has neither expired nor been stopped, so it ends with its source.
            self._give_up_at, self._not_before = time.monotonic() + _FINAL_MESSAGE_SECONDS, 0
            self.poll_soon()

    def stop(self) -> None:
        self._cancellation.cancel(Terminated("The subscription has ended."))
        self._timer.drop(self._poll)
        self._source.subscriptions.discard(self)

    @property
    def _has_source_ended(self) -> bool:
        return self._give_up_at < math.inf

    def _poll(self) -> None:
        started = time.monotonic()
        if self._cancellation.reason or started > self._give_up_at:
            return self.stop()
        if started < self._not_before and not self._has_source_ended:
            return self.poll_soon()
        # Asked first, so that the last poll comes after the last change.
        with self._source.frozen():
            is_changing = self._source.is_changing()
        try:
            if (news := self._news(started)) and (sink := self._sink()):
                self._send(sink, *news)
        except Exception as error:
            self._note_failure(to_public_error(error))
            return self.poll_soon()
        if is_changing or self._sent_versions is None:
            return self.poll_soon(min(started + _SECONDS_BETWEEN_POLLS, self._repeat_at))
        return None if self._has_source_ended else self.poll_soon(self._repeat_at)

    def _news(self, now: float) -> tuple[Versions, Element] | None:
        source, subscriber, names = self._source, self._request.subscriber, self._request.names
        with source.frozen():
            versions = self._versions()
            if versions == self._sent_versions and now < self._repeat_at:
                return None
            data = source.service_data(subscriber)
            values = service_data.values(value for name in names for value in data[name](name))
            # If the source changed meanwhile, we cannot say which versions these are.
            return versions if versions == self._versions() else None, values

    def _versions(self) -> Versions:
        return [self._source.version(name, self._request.subscriber) for name in self._request.names]

    def _sink(self) -> NotificationSink | None:
        """None if the subscriber may no longer be told, which ends the subscription."""
        subscriber, access = self._request.subscriber, self.host.access
        try:
            access.check_is_current(subscriber)
            self._source.admit(subscriber, "subscribe")
            return NotificationSink(self._request.sink, subscriber, self._source.remotes, access)
        except (NotAuthenticated, NotPermitted, AddressRefused):
            self.stop()
            self.container.end(self, "ended because its subscriber's rights were withdrawn")
            return None

    def _send(self, sink: NotificationSink, versions: Versions, values: Element) -> None:
        started = time.monotonic()
        with self._timer.stopping.calling(self.stop):
            sink.deliver(values, self._cancellation)
        now = time.monotonic()
        self._sent_versions, self._fault, self._pause = versions, None, _FIRST_PAUSE
        self._is_slow = now - started > _SLOW_SECONDS
        self._not_before, self._repeat_at = now + self._min_interval(), started + self._request.most

    def _note_failure(self, error: GdsError) -> None:
        if not (self._fault or self._cancellation.reason or self._timer.stopping.reason):
            # The message would show the sink's address, which may be its only secret.
            log.info("%s has a sink that takes no messages (%s).", self._request.subscriber, error.code)
        # The sink may have taken the message and lost only its answer.
        self._sent_versions, self._fault, self._is_slow = None, error.at(), True
        self._not_before = time.monotonic() + max(self._pause, self._min_interval())
        self._pause = min(self._pause * 2, _LONGEST_PAUSE)

    def _min_interval(self) -> float:
        return max(0 if self._has_source_ended else self._request.least, self.host.limits.notification_seconds)
