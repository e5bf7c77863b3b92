"""The NotificationSource port type. Subscriptions are instances below their source."""

from collections.abc import Hashable
from contextlib import AbstractContextManager, nullcontext
from typing import ClassVar

from sqlalchemy import func, select

from gds import markup
from gds.container.access.caller import Caller
from gds.container.notification.request import MARK, SubscribeRequest
from gds.container.notification.sink import NotificationSink
from gds.container.notification.subscription import NotificationSubscription
from gds.container.ogsi import service_data
from gds.container.ogsi.container import Container
from gds.container.ogsi.instance import Instance, Parent
from gds.container.ogsi.service import argument, operation, response
from gds.container.ogsi.service_data import ServiceData
from gds.container.state.instances import MARK_BYTES
from gds.container.state.tables import instances
from gds.errors import BadMessage, LimitExceeded
from gds.markup import OGSI, Element
from gds.soap import lifetime
from gds.soap.lifetime import TerminationWindow
from gds.soap.subscription_expression import BY_NAMES
from gds.transport.guard import Remotes

SOURCE = OGSI("NotificationSource")


def is_subscription(content: bytes) -> bool:
    """Whether that is the stored content of a subscription."""
    return content.startswith(MARK)


class NotificationSource(Parent):
    """A subclass sets `notifiable` and `remotes`. It then calls `changed`, or says while it `is_changing`."""

    notifiable: ClassVar[tuple[str, ...]]
    remotes: Remotes

    def __init__(self, container: Container, path: str) -> None:
        super().__init__(container, path)
        self.subscriptions: set[NotificationSubscription] = set()

    def changed(self) -> None:
        """Have each subscription look soon. It sends nothing unless a `version` differs. This never waits."""
        for subscription in self.subscriptions.copy():
            subscription.look_soon()

    def is_changing(self) -> bool:
        """Whether values may change without a call of `changed`, so that subscriptions must keep looking."""
        return False

    def version(self, name: str, caller: Caller) -> Hashable:
        """Something that differs whenever that caller should hear of the element again, and only then."""
        return tuple(map(markup.serialise, self.service_data(caller)[name](name)))

    def steady(self) -> AbstractContextManager[object]:
        """Held while versions and values are read."""
        return nullcontext()

    def instance(self, path: str, content: bytes) -> Instance:
        self.subscriptions.add(subscription := NotificationSubscription(self, path, SubscribeRequest.stored(content)))
        subscription.look_soon()
        return subscription

    def service_data(self, caller: Caller) -> ServiceData:
        return super().service_data(caller) | {
            OGSI("notifiableServiceDataName"): lambda tag: service_data.qnames(tag, self.notifiable),
            OGSI("subscribeExtensibility"): lambda tag: service_data.inputs(tag, [BY_NAMES]),
        }

    @operation("subscribe")
    def subscribe(self, request: Element, caller: Caller) -> Element:
        terms = SubscribeRequest.asked(request, caller, self.notifiable, self.host.limits.notification_seconds)
        window = self._window_until(lifetime.read(argument(request, "expirationTime").text or ""))
        NotificationSink(terms.sink, caller, self.remotes, self.host.access)
        with self.container.subscribing:
            self._check_room_for(caller)
            created = self.container.create_within(self, caller, window, terms.to_store())
        return response(
            request, created.locator.to_xml(OGSI("subscriptionInstanceLocator")), created.termination_time()
        )

    def _window_until(self, asked: float) -> TerminationWindow:
        if asked <= (now := self.host.clock()):
            raise BadMessage(
                "expirationTime must be later than now.",
                hint=f"The service's clock says {lifetime.spell(now)}. A time without a zone is taken as UTC.",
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
