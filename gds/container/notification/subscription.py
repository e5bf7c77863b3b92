"""A subscription: looks at its source when there may be news, and sends its sink the state of that moment.

Nothing is queued. It remembers only what the sink last took, so a late message is never a stale one.
"""

import logging
import math
import time
from collections.abc import Hashable
from typing import TYPE_CHECKING

from gds.container.access.caller import Caller
from gds.container.notification.request import SubscribeRequest
from gds.container.notification.sink import NotificationSink
from gds.container.ogsi import service_data
from gds.container.ogsi.instance import Instance
from gds.container.ogsi.service_data import ServiceData
from gds.core.cancellation import Cancellation
from gds.errors import AddressRefused, GdsError, NotAuthenticated, NotPermitted, Terminated, explained
from gds.markup import OGSI, TYPES, Element, element
from gds.soap import faults
from gds.soap.locator import Locator

if TYPE_CHECKING:
    from gds.container.notification.source import NotificationSource

Versions = list[Hashable] | None

_SECONDS_BETWEEN_LOOKS = 0.5
_FIRST_PAUSE, _LONGEST_PAUSE = 0.25, 15
_SLOW_SECONDS = 2
# How long the last state of a source that has ended is still offered.
_PARTING_SECONDS = 30

log = logging.getLogger(__name__)


class NotificationSubscription(Instance):
    port = "NotificationSubscription"
    interfaces = (*Instance.interfaces, OGSI("NotificationSubscription"))
    noun = "subscription"

    def __init__(self, source: "NotificationSource", path: str, terms: SubscribeRequest) -> None:
        super().__init__(source, path)
        self._source = source
        self._terms = terms
        self._timetable = self.container.timetable
        self._ending = Cancellation()
        self._fault: GdsError | None = None
        self._is_slow = False
        # The versions that the sink is known to hold.
        self._told: Versions = None
        self._pause = _FIRST_PAUSE
        # These three are times of the timetable.
        self._not_before = 0.0
        self._repeat_at = self._give_up_at = math.inf

    def service_data(self, caller: Caller) -> ServiceData:
        fault, now = self._fault, self.host.clock()
        return super().service_data(caller) | {
            OGSI("subscriptionExpression"): lambda tag: [element(tag, self._terms.expression())],
            OGSI("sinkLocator"): lambda tag: [Locator((self._terms.sink,)).to_xml(tag)],
            TYPES("lastFault"): lambda tag: [element(tag, faults.to_xml(fault, self.handle, now))] if fault else [],
        }

    def look_soon(self, due: float = 0) -> None:
        if due < math.inf and not self._ending.reason:
            self._timetable.add(self._look, max(due, self._not_before), is_slow=self._is_slow)

    def destroy(self, request: Element, caller: Caller) -> Element:
        self.stop()
        return super().destroy(request, caller)

    def end(self, how: str) -> None:
        if self.window.after <= self.host.clock():
            self.stop()
        elif not self._ending.reason:
            # It has neither expired nor been stopped, so it ends with its source.
            self._give_up_at, self._not_before = time.monotonic() + _PARTING_SECONDS, 0
            self.look_soon()

    def stop(self) -> None:
        self._ending.cancel(Terminated("The subscription has ended."))
        self._timetable.drop(self._look)
        self._source.subscriptions.discard(self)

    @property
    def _is_parting(self) -> bool:
        return self._give_up_at < math.inf

    def _look(self) -> None:
        started = time.monotonic()
        if self._ending.reason or started > self._give_up_at:
            return self.stop()
        if started < self._not_before and not self._is_parting:
            return self.look_soon()
        # Asked first, so that the last look comes after the last change.
        with self._source.steady():
            is_changing = self._source.is_changing()
        try:
            if (news := self._news(started)) and (sink := self._sink()):
                self._send(sink, *news)
        except Exception as error:
            self._note_failure(explained(error))
            return self.look_soon()
        if is_changing or self._told is None:
            return self.look_soon(min(started + _SECONDS_BETWEEN_LOOKS, self._repeat_at))
        return None if self._is_parting else self.look_soon(self._repeat_at)

    def _news(self, now: float) -> tuple[Versions, Element] | None:
        source, subscriber, names = self._source, self._terms.subscriber, self._terms.names
        with source.steady():
            versions = self._versions()
            if versions == self._told and now < self._repeat_at:
                return None
            data = source.service_data(subscriber)
            values = service_data.values(value for name in names for value in data[name](name))
            # If the source changed meanwhile, we cannot say which versions these are.
            return versions if versions == self._versions() else None, values

    def _versions(self) -> Versions:
        return [self._source.version(name, self._terms.subscriber) for name in self._terms.names]

    def _sink(self) -> NotificationSink | None:
        """None if the subscriber may no longer be told, which ends the subscription."""
        subscriber, access = self._terms.subscriber, self.host.access
        try:
            access.check_is_current(subscriber)
            self._source.admit(subscriber, "subscribe")
            return NotificationSink(self._terms.sink, subscriber, self._source.remotes, access)
        except (NotAuthenticated, NotPermitted, AddressRefused):
            self.stop()
            self.container.end(self, "ended because its subscriber's rights were withdrawn")
            return None

    def _send(self, sink: NotificationSink, versions: Versions, values: Element) -> None:
        started = time.monotonic()
        with self._timetable.stopping.calling(self.stop):
            sink.deliver(values, self._ending)
        now = time.monotonic()
        self._told, self._fault, self._pause = versions, None, _FIRST_PAUSE
        self._is_slow = now - started > _SLOW_SECONDS
        self._not_before, self._repeat_at = now + self._least(), started + self._terms.most

    def _note_failure(self, error: GdsError) -> None:
        if not (self._fault or self._ending.reason or self._timetable.stopping.reason):
            # The message would show the sink's address, which may be its only secret.
            log.info("%s has a sink that takes no messages (%s).", self._terms.subscriber, error.code)
        # The sink may have taken the message and lost only its answer.
        self._told, self._fault, self._is_slow = None, error.at(), True
        self._not_before = time.monotonic() + max(self._pause, self._least())
        self._pause = min(self._pause * 2, _LONGEST_PAUSE)

    def _least(self) -> float:
        return max(0 if self._is_parting else self._terms.least, self.host.limits.notification_seconds)
