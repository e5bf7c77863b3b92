"""A propagation: sends a subscription's deliveries to one recipient, in order, for as long as that takes."""

import math
import threading
import time
from typing import TYPE_CHECKING, cast

from gds.container.access.caller import Caller
from gds.container.jobs.attempt import JobAttempt
from gds.container.jobs.context import JobContext
from gds.container.jobs.job import JobFactory
from gds.container.jobs.rules import JobRules
from gds.container.jobs.state import JobStatus
from gds.errors import DiskFull, GdsError, ResultNotReady, StateUnavailable, TimeLimitExceeded
from gds.markup import Element
from gds.services.distribution.queue.delivery_queue import DeliveryQueue
from gds.services.distribution.queue_reader import SubscriptionReader
from gds.services.distribution.recipients import recipient_for

if TYPE_CHECKING:
    from gds.services.distribution.subscription import Subscription

_SECONDS_BETWEEN_LOOKS = 0.5


class Propagation(SubscriptionReader):
    noun = "propagation"

    def __init__(self, parent: "Subscription", path: str, creator: Caller, rules: JobRules) -> None:
        # Keeps a start from coming between its failure and the loss of its place.
        self._lapsing = threading.Lock()
        super().__init__(parent, path, creator, rules)

    @classmethod
    def validate(cls, parent: JobFactory, rules: JobRules, context: JobContext) -> JobRules:
        (subscription := cast("Subscription", parent)).check_is_open_to(context.caller)
        rules.number("retentionSeconds", 1, context.container.limits.longest_job_seconds)
        schedule = subscription.state_machine.schedule
        recurs = bool(schedule.cron or schedule.on_change) and not subscription.upstream
        recipient_for(rules, context, has_changes=subscription.rules.flag("changes"), recurs=recurs)
        return rules

    @property
    def has_attempt_limit(self) -> bool:
        return False

    def route_in(self, rules: JobRules) -> object:
        is_status = rules.text("information").lower() == "status"
        return None if is_status else (rules.text("recipient"), rules.texts("table"))

    def wake(self, backlog: DeliveryQueue) -> None:
        standing = self.state
        if "retentionSeconds" in self.rules:
            self.container.timer.add(self._watch_retention)
        if self._awaits_its_first and standing.asked > standing.runs and backlog.owed(self.path):
            self.state_machine.request_run(at_once=True)
        super().wake(backlog)

    def resume(self, request: Element, caller: Caller) -> Element:
        with self._lapsing:
            if self.status is not JobStatus.CANCELLED:
                self.backlog.come_back(self.path)
            reply = super().resume(request, caller)
        self.wake(self.backlog)
        return reply

    def work(self, attempt: JobAttempt) -> None:
        recipient = recipient_for(attempt.rules, attempt.context, has_changes=self.factory.rules.flag("changes"))
        (backlog := self.backlog).come_back(self.path)
        self.take_aim()
        if not (owed := backlog.owed(self.path)) and self._awaits_its_first:
            raise ResultNotReady(
                "The propagation's time has come, but its subscription has published nothing for it.",
                hint="It sends the first delivery as soon as there is one.",
            )
        done, total = 0, sum(it.starts[-1] for it in owed)
        for entry in owed:
            attempt.progress(done, total, "rows")
            attempt.cancellation.check()
            self.check_rights()
            if (aim := self.aim_of(attempt.rules)) != self.aim_of(self.rules):
                break
            recipient.deliver(backlog.parcel(entry), attempt)
            # One that has lapsed meanwhile is owed nothing, so this then changes nothing.
            backlog.advance(self.path, entry.number, aim)
            attempt.has_advanced = True
            attempt.progress(done := done + entry.starts[-1], total, "rows")
            attempt.save(attempt, None)
        if self.aim_of(attempt.rules) != self.aim_of(self.rules):
            raise ResultNotReady("The propagation has been altered, and goes on with its new recipient.")

    @property
    def _awaits_its_first(self) -> bool:
        """One that runs only once must not complete empty-handed because its subscription is late."""
        place = self.backlog.contents.places.get(self.path)
        return self.state_machine.schedule.at is not None and bool(place and place.is_newcomer)

    def _watch_retention(self) -> None:
        """It goes on for as long as a delivery waits, whatever the propagation's status."""
        try:
            with self._lapsing:
                goes_on = self._enforce_retention()
        except GdsError as error:
            goes_on = isinstance(error, StateUnavailable | DiskFull)
        if goes_on:
            self.container.timer.add(self._watch_retention, time.monotonic() + _SECONDS_BETWEEN_LOOKS)

    def _enforce_retention(self) -> bool:
        """Whether a delivery still waits."""
        place, owed = self.backlog.contents.places.get(self.path), self.backlog.owed(self.path)
        if not (place and owed and (seconds := self.rules.number("retentionSeconds", 1, math.inf))):
            return False
        if self.container.clock() <= max(owed[0].published, place.since) + seconds:
            return True
        first, last = owed[0].number, owed[-1].number
        missed = f"delivery {first}" if first == last else f"deliveries {first} to {last}"
        error = TimeLimitExceeded(
            f"Delivery {first} has waited more than {seconds:g} s (retentionSeconds). The recipient has missed "
            f"{missed}, and none is kept for it until the propagation is started.",
            hint="Start it. It goes on with a delivery that has all the rows.",
        )
        # In this order, no crash can leave the loss unsaid.
        self.state_machine.halt(JobStatus.FAILED, error)
        self.backlog.release(self.path, has_lapsed=True)
        return False
