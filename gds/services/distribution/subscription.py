"""A subscription: reads its rows when its schedule says, and queues all of them, or their changes."""

import json
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, cast

from gds import markup
from gds.container.access.caller import Caller
from gds.container.access.control import refusal
from gds.container.jobs.attempt import JobAttempt
from gds.container.jobs.context import JobContext
from gds.container.jobs.job import Job, JobFactory
from gds.container.jobs.rules import JobRules
from gds.container.jobs.schedule import JobSchedule
from gds.container.jobs.state import JobStatus
from gds.errors import BadMessage, JobStopped, NoSuchService, NotAuthenticated, NotPermitted, ServiceHasTerminated
from gds.markup import GDS, Element, element
from gds.rows import Column, Rows
from gds.services.distribution.propagation import Propagation
from gds.services.distribution.publication import Publication, has_sql, terms_of
from gds.services.distribution.publishing import DeliveryPublisher
from gds.services.distribution.pull_consumption import PullingConsumption
from gds.services.distribution.queue.jobs import QueueOwner, QueueReader
from gds.services.distribution.source import SourceRules, SubscriptionSource, require_key
from gds.services.distribution.transform import Transform
from gds.soap import addresses

if TYPE_CHECKING:
    from gds.services.distribution.service import DistributionService


class Subscription(QueueOwner, QueueReader):
    noun = "subscription"
    kinds = (Propagation, PullingConsumption)
    fixed = ("publication",)

    def __init__(self, parent: "DistributionService", path: str, creator: Caller, rules: JobRules) -> None:
        super().__init__(parent, path, creator, rules)
        if publication := self.upstream:
            self.follow(publication)

    @classmethod
    def validate(cls, parent: JobFactory, rules: JobRules, context: JobContext) -> JobRules:
        office = cast("DistributionService", parent)
        office.database()
        if has_sql(rules) == bool(rules.text("publication")):
            raise BadMessage("A subscription needs one of publication, query and table.")
        publication = office.publication(named, context.caller) if (named := rules.text("publication")) else None
        terms = _terms(rules, publication)
        if publication:
            publication.check_is_open_to(context.caller)
            rules = rules.altered(JobRules(element(rules.node.tag, element(GDS("publication"), publication.handle))))
        if not publication or not publication.takes_rows:
            office.try_out(terms, context)
        else:
            Transform.of(rules).check(context)
            if terms.needs_key:
                require_key(terms.key, "The publication has no key")
        return rules

    @classmethod
    def schedule_in(cls, rules: JobRules, now: float) -> JobSchedule:
        return JobSchedule.of(rules) or JobSchedule(on_change=rules.flag("changes"))

    @property
    def publication_path(self) -> str | None:
        """By the last part of its handle, because the site's address may have changed."""
        handle = self.rules.text("publication")
        return f"{self.factory.path}/{handle.rpartition('/')[2]}" if handle else None

    @property
    def upstream(self) -> Publication | None:
        publication = self.factory.instances.get(self.publication_path or "")
        return publication if isinstance(publication, Publication) and publication.takes_rows else None

    def admit(self, caller: Caller, operation: str) -> None:
        if operation != "findServiceData" or not self._lists(caller):
            super().admit(caller, operation)

    def add(self, kind: type[Job], rules: JobRules, caller: Caller) -> Job:
        """A propagation or a consumption."""
        self.check_is_open_to(caller)
        return self.create_job(kind, rules, caller)

    def check_is_open_to(self, consumer: Caller) -> None:
        """That its rows may go to this user now. They go on the subscriber's rights."""
        if consumer.name != self.owner and not self._lists(consumer):
            raise refusal(consumer, "read this subscription, which does not list them as a consumer")
        self.factory.database()
        try:
            self.check_creator()
            if isinstance(publication := self.factory.instances.get(self.publication_path or ""), Publication):
                publication.check_lists(self.creator)
        except (NotAuthenticated, NotPermitted) as error:
            raise NotPermitted(f"The subscriber's rights have ended: {error.message}") from None

    def outline(self) -> tuple[Sequence[Column], Sequence[str]]:
        """The columns of its rows, if they can be known beforehand, and their key."""
        terms = _terms(self.rules, publication := self._publication())
        if publication and publication.takes_rows:
            return (), terms.key
        return self.factory.try_out(terms, self.context.for_caller(self.creator))

    def check_rights(self) -> None:
        super().check_rights()
        try:
            if publication := self._publication():
                publication.check_is_open_to(self.creator)
        except JobStopped as error:
            self.state_machine.halt(JobStatus.FAILED, error)
            raise

    def run_now(self, request: Element, caller: Caller) -> Element:
        if self.checkpoint:
            # A run that has failed in a session is now tried without it.
            self.state_machine.update(checkpoint="")
        return super().run_now(request, caller)

    def run_in(self, session: str, request: Element, caller: Caller) -> None:
        """Ask for a run that reads in the session's transaction. It also starts a subscription that has halted.

        The session is stored with the run's number, so that no retry can read as of another moment.
        """
        self.state_machine.check_is_not_cancelled()
        self.state_machine.request_run(
            at_once=True, checkpoint=lambda run: json.dumps({"run": run, "session": session.rpartition("/")[2]})
        )
        if not self.status.is_live:
            self.resume(request, caller)

    def work(self, attempt: JobAttempt) -> None:
        terms = _terms(attempt.rules, publication := self._publication())
        name = attempt.rules.text("name") or (publication.rules.text("name") if publication else terms.table)
        self.release_readers_that_are_done()
        try:
            if publication and publication.takes_rows:
                self._pass_on(publication, terms, name, attempt)
            elif self.backlog.contents.head.run < attempt.run:
                self._read(terms, name, attempt)
        finally:
            self.wake_readers()

    def _read(self, terms: SourceRules, name: str, attempt: JobAttempt) -> None:
        lent = json.loads(self.checkpoint or "{}")
        with attempt.context.data_service(self.factory.data_factory) as service:
            session = addresses.below(service.address, lent["session"]) if attempt.run <= lent.get("run", 0) else None
            source = SubscriptionSource.of(terms, self.factory.database(), service, attempt.cancellation)
            with service.rows(source.sql, (), attempt.cancellation, session=session or "") as rows:
                self._publish(rows, DeliveryPublisher(self.backlog, attempt, name, source.key, {"run": attempt.run}))

    def _pass_on(self, publication: Publication, terms: SourceRules, name: str, attempt: JobAttempt) -> None:
        self.factory.database()
        (handed_in := publication.backlog).join(self.path)
        handed_in.come_back(self.path)
        publication.readers[self.path] = self
        shaping = Transform.of(attempt.rules)
        for entry in handed_in.owed(self.path):
            if entry.number > self.backlog.contents.head.source:
                with (
                    shaping.applied(handed_in.parcel(entry), attempt.context, attempt.cancellation) as parcel,
                    parcel.rows() as rows,
                ):
                    self._publish(
                        rows, DeliveryPublisher(self.backlog, attempt, name, terms.key, {"source": entry.number})
                    )
                self.wake_readers()
            handed_in.advance(self.path, entry.number)

    def _publish(self, rows: Rows, publishing: DeliveryPublisher) -> None:
        if (rules := publishing.attempt.rules).flag("changes"):
            publishing.changes(rows)
        elif self.schedule_in(rules, self.container.clock()).on_change:
            publishing.all_rows_if_changed(rows)
        else:
            publishing.all_rows(rows)

    def _publication(self) -> Publication | None:
        try:
            return cast(Publication, self.container.find(path)) if (path := self.publication_path) else None
        except (NoSuchService, ServiceHasTerminated):
            raise JobStopped("The subscription's publication has ended.", hint="Subscribe to another.") from None

    def _lists(self, caller: Caller) -> bool:
        return caller.name != self.owner and caller.name in markup.texts(self.rules.node, "consumer")


def _terms(rules: JobRules, publication: Publication | None) -> SourceRules:
    terms = terms_of(publication.rules if publication else rules)
    key = tuple(rules.texts("key")) or terms.key
    return replace(
        terms, filter=rules.text("filter"), key=key, needs_key=rules.flag("changes"), only=rules.flag("only")
    )
