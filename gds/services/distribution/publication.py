"""An explicit publication: a named query or table, or rows that its publisher hands in."""

import threading
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, cast

from gds import markup
from gds.container.access.caller import Caller
from gds.container.access.control import refusal
from gds.container.jobs.attempt import JobAttempt
from gds.container.jobs.context import JobContext
from gds.container.jobs.job import JobFactory
from gds.container.jobs.rules import JobRules
from gds.container.jobs.state import JobStatus
from gds.core.cancellation import Cancellation
from gds.errors import BadMessage, BadSchedule, GdsError, JobStopped, NotAuthenticated, NotPermitted, RequestIdTaken
from gds.markup import Element
from gds.rows import Rows, copy
from gds.services.distribution.payload import short_digest
from gds.services.distribution.queue.entries import QueueEntry
from gds.services.distribution.queue.jobs import QueueOwner
from gds.services.distribution.source import SourceRules, check_columns

if TYPE_CHECKING:
    from gds.services.distribution.service import DistributionService

_REQUESTS_REMEMBERED = 100


class Publication(QueueOwner):
    """Rows that are handed in wait in its own queue, whose readers are its subscriptions."""

    noun = "publication"
    fixed = ("name",)

    def __init__(self, parent: "DistributionService", path: str, creator: Caller, rules: JobRules) -> None:
        super().__init__(parent, path, creator, rules)
        self._taking = threading.Lock()
        for subscription in parent.subscriptions_to(path) if self.takes_rows else ():
            subscription.follow(self)

    @classmethod
    def validate(cls, parent: JobFactory, rules: JobRules, context: JobContext) -> JobRules:
        office = cast("DistributionService", parent)
        office.database()
        if "://" in rules.required("name"):
            raise BadMessage("A publication's name cannot look like an id.", hint="Leave out the ://.")
        if has_sql(rules):
            office.try_out(terms_of(rules), context)
        return rules

    @property
    def takes_rows(self) -> bool:
        return not has_sql(self.rules)

    def change_rules(self, change: JobRules, caller: Caller) -> None:
        if has_sql(self.rules.altered(change)) != has_sql(self.rules):
            raise BadMessage("A publication cannot change between SQL and rows handed in.", hint="Create a new one.")
        super().change_rules(change, caller)

    def check_lists(self, subscriber: Caller) -> None:
        if not may_subscribe(self.rules, self.owner, subscriber):
            raise refusal(subscriber, f"subscribe to the publication '{self.rules.text('name')}'")

    def check_is_open_to(self, subscriber: Caller) -> None:
        self.check_lists(subscriber)
        try:
            self.check_creator()
        except (NotAuthenticated, NotPermitted):
            raise NotPermitted(f"The publisher of '{self.rules.text('name')}' may no longer read its rows.") from None
        if not (status := self.state.status).is_live:
            raise self._stopped(f"is {status}")

    def take(self, rows: Rows, request_id: str, content: str, cancellation: Cancellation) -> int:
        """They are on the disk when it returns their count, which is 0 if it has had the id before.

        `content` is a digest of the file that they came in. Another file under a used id is refused.
        """
        check_columns(rows.columns, key := self.rules.texts("key"), has_changes=False)
        self.release_readers_that_are_done()
        with self.backlog.drafting() as draft:
            copy(rows, draft, cancellation.check)
            entry = replace(QueueEntry.finishing(draft), name=self.rules.text("name"), key=key)
            name = short_digest(request_id)
            digests = [f"{name} {content}"] if request_id else []
            with self._taking:
                earlier = self.backlog.contents.head.requests
                first = next((it for it in earlier if it.startswith(name)), None)
                # Version 0.1.0 kept only the id.
                if first not in (None, name, *digests):
                    raise RequestIdTaken(
                        "Other data has been published under this requestId, so this was not.",
                        hint="Use a new id. A retry must bring the same bytes.",
                    )
                if is_new := first is None:
                    self.backlog.publish([entry], requests=[*earlier, *digests][-_REQUESTS_REMEMBERED:])
        # The rows are published, so the call must not fail now.
        self.container.state.eventually(self.wake_readers)
        if not is_new:
            return 0
        self.container.state.eventually(lambda: self.state_machine.update(size=entry.size, rows=entry.inserts))
        return entry.inserts

    def work(self, attempt: JobAttempt) -> None:
        """A run asks one of every subscription."""
        for subscription in self.factory.subscriptions_to(self.path):
            if subscription.status.is_live:
                # One may be outside its schedule's from and until.
                with suppress(BadSchedule):
                    subscription.state_machine.request_run()

    def pause(self, request: Element, caller: Caller) -> Element:
        reply = super().pause(request, caller)
        self._stop_subscriptions("is STOPPED")
        return reply

    def cancel(self, request: Element, caller: Caller) -> Element:
        reply = super().cancel(request, caller)
        self._stop_subscriptions("is CANCELLED")
        return reply

    def end(self, how: str) -> None:
        self._how_ended = how
        super().end(how)

    def clean_up(self) -> None:
        super().clean_up()
        # Not in `end`, which holds a lock that a subscription may be waiting for.
        self._stop_subscriptions(self._how_ended)

    def _stop_subscriptions(self, how: str) -> None:
        """One that this misses fails at its next run."""
        for subscription in self.factory.subscriptions_to(self.path):
            try:
                if subscription.status.is_live:
                    subscription.state_machine.halt(JobStatus.FAILED, self._stopped(how))
            except GdsError:
                return

    def _stopped(self, how: str) -> GdsError:
        return JobStopped(
            f"The publication '{self.rules.text('name')}' {how}.",
            hint="If its publisher starts it again, start the subscription.",
        )


def has_sql(rules: JobRules) -> bool:
    return "query" in rules or "table" in rules


def terms_of(rules: JobRules) -> SourceRules:
    return SourceRules("".join(rules.texts("query")), "".join(rules.texts("table")), key=tuple(rules.texts("key")))


def may_subscribe(rules: JobRules, publisher: str | None, caller: Caller) -> bool:
    listed = markup.texts(rules.node, "subscriber")
    return not listed or caller.name == publisher or caller.name in listed
