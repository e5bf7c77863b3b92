"""What propagations and pulling consumptions share: each takes a subscription's deliveries out, from its own place."""

import hashlib
from abc import abstractmethod
from typing import TYPE_CHECKING

from gds.container.access.caller import Caller
from gds.container.jobs.rules import JobRules
from gds.container.ogsi.service_data import ServiceData
from gds.markup import GDS
from gds.services.distribution.queue.jobs import QueueReader

if TYPE_CHECKING:
    from gds.services.distribution.subscription import Subscription

# A subscriber must be able to get rid of a consumer who holds up the queue.
_FOR_THE_SUBSCRIBER = ("findServiceData", "stop", "cancel", "destroy")


class SubscriptionReader(QueueReader):
    fixed = ("subscription",)
    factory: "Subscription"

    def __init__(self, parent: "Subscription", path: str, creator: Caller, rules: JobRules) -> None:
        super().__init__(parent, path, creator, rules)
        self.backlog = parent.backlog
        self.backlog.join(self.path, self.aim_of(self.rules))
        # The server may have died in the middle of an alter.
        self.take_aim()
        self.follow(parent)

    @abstractmethod
    def route_in(self, rules: JobRules) -> object:
        """The rules under which changes fit the rows that were sent before them."""

    def aim_of(self, rules: JobRules) -> str:
        return hashlib.sha256(repr(self.route_in(rules)).encode()).hexdigest()[:16]

    def take_aim(self) -> None:
        self.backlog.take_aim(self.path, self.aim_of(self.rules))

    def change_rules(self, change: JobRules, caller: Caller) -> None:
        with self._altering:
            super().change_rules(change, caller)
            self.take_aim()

    @property
    def upstream(self) -> "Subscription":
        return self.factory

    def admit(self, caller: Caller, operation: str) -> None:
        """Its creator can always see why it has stopped, and drop it."""
        if operation not in _FOR_THE_SUBSCRIBER or caller.name not in (self.owner, self.factory.owner):
            super().admit(caller, operation)

    def check_rights(self) -> None:
        self.factory.check_is_open_to(self.creator)

    def service_data(self, caller: Caller) -> ServiceData:
        return super().service_data(caller) | {GDS("backlog"): lambda tag: [self.factory.backlog_view(tag, self.path)]}
