"""The GDDProducer and GDDConsumer of one resource."""

from collections.abc import Iterator, Sequence
from typing import Any, Protocol, cast

import sqlalchemy

from gds import markup
from gds.container.access.caller import Caller
from gds.container.calls.link import is_known
from gds.container.jobs.context import JobContext
from gds.container.jobs.job import Job
from gds.container.jobs.rules import JobRules
from gds.container.jobs.service import JobService
from gds.container.jobs.state import JobState
from gds.container.ogsi.service import argument, operation, relayed
from gds.container.ogsi.service_data import ServiceData
from gds.container.site import Site
from gds.container.state.keys import undecryptable
from gds.container.state.tables import instances, jobs
from gds.core.cancellation import Cancellation
from gds.errors import BadMessage, NotFound, NotPermitted, nearest
from gds.markup import GDS, Element, element
from gds.perform.activity import Scope
from gds.resources.relational import Database
from gds.rows import Column
from gds.services.distribution import published_data, transform
from gds.services.distribution.consumption import Consumption
from gds.services.distribution.propagation import Propagation
from gds.services.distribution.publication import Publication, may_subscribe
from gds.services.distribution.pull_consumption import PullingConsumption
from gds.services.distribution.queue.disk import QueueDisk
from gds.services.distribution.source import SourceRules, SubscriptionSource
from gds.services.distribution.subscription import Subscription
from gds.soap import addresses

# The job that these name says who may call them. Its consumers need not be readers of the resource.
_OPEN = ("createPropagation", "createConsumption", "getData", "deliverData", "deliverEvents")


def deploy(site: Site) -> None:
    transform.sweep(site.jobs)
    disk = QueueDisk(site.jobs.folder / "queues", site.container)
    for resource in site.settings.resources:
        site.container.deploy(DistributionService(site.jobs, resource, disk))


class _Factory(Protocol):
    scope: Scope


class DistributionService(JobService):
    port = "Distribution"
    interfaces = (*JobService.interfaces, GDS("GDDProducer"), GDS("GDDConsumer"))
    kinds = (Publication, Subscription, Consumption)

    def __init__(self, context: JobContext, resource: str, disk: QueueDisk) -> None:
        super().__init__(context, addresses.distribution(resource))
        self.resource, self.disk = resource, disk
        self.data_factory = self.host.public_url + addresses.factory(resource)

    @property
    def scope(self) -> Scope:
        return cast(_Factory, self.container.deployed[addresses.factory(self.resource)]).scope

    def database(self) -> Database:
        """The resource, or why it can have no subscriptions."""
        if not isinstance(resource := self.scope.resource, Database):
            raise BadMessage(
                f"The resource '{self.resource}' holds no tables, and only rows can be subscribed to.",
                hint="`gds replicate` keeps copies of files.",
            )
        if not self.scope.settings.free_sql:
            raise NotPermitted(
                f"The resource '{self.resource}' runs only the requests that its owner has published (free_sql is off)."
            )
        return resource

    def try_out(self, terms: SourceRules, context: JobContext) -> tuple[Sequence[Column], Sequence[str]]:
        """The columns and the key of the rows, or what is wrong with the terms."""
        with context.data_service(self.data_factory) as service:
            source = SubscriptionSource.of(terms, self.database(), service, Cancellation())
            return source.try_out(service, terms.needs_key), source.key

    def publication(self, name_or_id: str, caller: Caller) -> Publication:
        if "://" in name_or_id:
            return self.job(name_or_id, Publication)
        named = {rules.text("name"): (rules, row) for rules, row in self._publications()}
        if name_or_id not in named:
            shown = [name for name, (rules, row) in named.items() if may_subscribe(rules, row.owner, caller)]
            raise NotFound(f"There is no publication '{name_or_id[:200]}'.", hint=nearest(name_or_id, shown))
        return self.job(self.host.public_url + named[name_or_id][1].path, Publication)

    def subscriptions_to(self, publication: str) -> list[Subscription]:
        """They are made on their publication's server. One that it has yet to load looks for itself."""
        held = self.instances.copy().values()
        return [it for it in held if isinstance(it, Subscription) and it.publication_path == publication]

    def admit(self, caller: Caller, operation: str) -> None:
        if operation not in _OPEN:
            self.host.access.check_read(caller, self.resource)

    def admit_request(self, caller: Caller, request: Element) -> None:
        """Only the id of one of its jobs shows that a caller who is no reader already knows of the resource."""
        super().admit_request(caller, request)
        if not self.host.access.may_read(caller, self.resource):
            named = request.findtext(".//{*}id") or request.findtext(".//{*}subscription") or ""
            path = self.container.path_of(named.strip()) or ""
            if not (path.startswith(f"{self.path}/") and is_known(self.container, path)):
                self.host.access.check_read(caller, self.resource)

    def service_data(self, caller: Caller) -> ServiceData:
        return super().service_data(caller) | {GDS("publication"): lambda tag: list(self._offers(tag, caller))}

    @operation("createPublication")
    def create_publication(self, request: Element, caller: Caller) -> Element:
        name = (rules := JobRules.parse("publication", request)).required("name")
        taken = BadMessage(f"There is already a publication '{name[:200]}'.", hint="Choose another name.")
        if any(it.text("name") == name for it, _ in self._publications()):
            raise taken
        publication = self.create_job(Publication, rules, caller)
        # Somebody may have been quicker while the database checked the SQL.
        if sum(it.text("name") == name for it, _ in self._publications()) > 1:
            self.container.end(publication, "was refused")
            raise taken
        return publication.reply(request)

    @operation("createSubscription")
    @relayed
    def create_subscription(self, request: Element, caller: Caller) -> Element:
        return self.create_job(Subscription, JobRules.parse("subscription", request), caller).reply(request)

    @operation("createPropagation")
    @relayed
    def create_propagation(self, request: Element, caller: Caller) -> Element:
        rules = JobRules.parse("propagation", request)
        return self.job(rules.required("subscription"), Subscription).add(Propagation, rules, caller).reply(request)

    @operation("createConsumption")
    @relayed
    def create_consumption(self, request: Element, caller: Caller) -> Element:
        if not (rules := JobRules.parse("consumption", request)).text("subscription"):
            self.admit(caller, "findServiceData")
            return self.create_job(Consumption, rules, caller).reply(request)
        subscription = self.job(rules.required("subscription"), Subscription)
        return subscription.add(PullingConsumption, rules, caller).reply(request)

    @operation("publishData")
    @relayed
    def publish_data(self, request: Element, caller: Caller) -> Element:
        named = (argument(request, "id").text or "").strip()
        job = self.job(named, Job) if "://" in named else self.publication(named, caller)  # type: ignore[type-abstract]
        job.admit(caller, "publishData")
        if not isinstance(job, Publication | Subscription):
            raise BadMessage(f"publishData takes a publication or a subscription, not a {job.noun}.")
        if session := "".join(markup.texts(request, "session")):
            if not isinstance(job, Subscription) or job.upstream or markup.child(request, "data") is not None:
                raise BadMessage("Only a subscription that reads the database can do so in a session.")
            job.run_in(session, request, caller)
            return job.reply(request)
        if isinstance(job, Publication) and job.takes_rows:
            published_data.publish(job, request, caller)
            return job.reply(request)
        if markup.child(request, "data") is not None:
            raise BadMessage(f"This {job.noun} gets its own rows, and takes no data.")
        return job.run_now(request, caller)

    @operation("getData")
    @relayed
    def get_data(self, request: Element, caller: Caller) -> Element:
        consumption = self.job(argument(request, "id").text or "", PullingConsumption)
        consumption.admit(caller, "getData")
        return consumption.get_data(request, caller)

    @operation("deliverData")
    @relayed
    def deliver_data(self, request: Element, caller: Caller) -> Element:
        return self._consumption(request, caller).deliver_data(request, caller)

    @operation("deliverEvents")
    @relayed
    def deliver_events(self, request: Element, caller: Caller) -> Element:
        return self._consumption(request, caller).deliver_events(request, caller)

    def _consumption(self, request: Element, caller: Caller) -> Consumption:
        consumption = self.job(argument(request, "id").text or "", Consumption)
        consumption.admit(caller, markup.local_name(request))
        return consumption

    def _publications(self) -> list[tuple[JobRules, Any]]:
        """From the state database, because other servers may hold some."""
        query = sqlalchemy.select(jobs.c.path, jobs.c.rules, jobs.c.standing, instances.c.owner).join(instances)
        query = query.where(instances.c.parent == self.path, instances.c.after > self.host.clock())
        with self.container.state.transaction() as state:
            query = query.where(jobs.c.path.not_in(undecryptable(state)))
            rows = state.execute(query.order_by(instances.c.created)).all()
        stored = ((JobRules(markup.parse(it.rules)), it) for it in rows)
        return [it for it in stored if markup.local_name(it[0].node) == Publication.noun]

    def _offers(self, tag: str, caller: Caller) -> Iterator[Element]:
        for rules, row in self._publications():
            if may_subscribe(rules, row.owner, caller):
                facts = {"id": self.host.public_url + row.path, "owner": row.owner}
                shown = (it for it in rules.node if markup.local_name(it) in ("name", "query", "table", "key"))
                yield element(tag, *shown, attributes={**facts, "status": JobState.read(row.standing).status})
