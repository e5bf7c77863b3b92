"""The replication service of a site: it makes replication jobs, and updates and cancels them by id."""

from gds.container.access.caller import Caller
from gds.container.jobs.rules import JobRules
from gds.container.jobs.service import JobService
from gds.container.ogsi.service import argument, operation, relayed
from gds.container.site import Site
from gds.markup import GDS, Element
from gds.services.replication.job import Replication
from gds.soap import addresses


def deploy(site: Site) -> None:
    site.container.deploy(ReplicationService(site.jobs, addresses.REPLICATION))


class ReplicationService(JobService):
    """The service that creates, updates and cancels replication jobs."""

    port = "Replication"
    interfaces = (*JobService.interfaces, GDS("Replication"))
    kinds = (Replication,)

    @operation("createReplicationJob")
    def create_replication(self, request: Element, caller: Caller) -> Element:
        return self.create_job(Replication, JobRules.parse(Replication.noun, request), caller).reply(request)

    @operation("updateReplicationJob")
    @relayed
    def update_job(self, request: Element, caller: Caller) -> Element:
        return self._named(request, caller, "alter").alter(request, caller)

    @operation("cancelReplicationJob")
    @relayed
    def cancel_job(self, request: Element, caller: Caller) -> Element:
        return self._named(request, caller, "cancel").cancel(request, caller)

    def _named(self, request: Element, caller: Caller, action: str) -> Replication:
        (job := self.job(argument(request, "id").text or "", Replication)).admit(caller, action)
        return job
