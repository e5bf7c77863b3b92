"""The factory of reliable file transfers."""

from gds import markup
from gds.container.access.caller import Caller
from gds.container.access.control import refusal
from gds.container.jobs.rules import JobRules
from gds.container.jobs.service import JobService
from gds.container.ogsi.service import operation, response
from gds.container.ogsi.service_data import ServiceData, inputs
from gds.container.site import Site
from gds.errors import ExpressionNotSupported
from gds.markup import GDS, OGSI, Element, element
from gds.services.transfer.job import Transfer, job_in, version
from gds.soap import addresses


class TransferFactory(JobService):
    """The service that creates transfers."""

    port = "TransferFactory"
    interfaces = (*JobService.interfaces, OGSI("Factory"))
    kinds = (Transfer,)

    def service_data(self, caller: Caller) -> ServiceData:
        return super().service_data(caller) | {
            OGSI("createServiceExtensibility"): lambda tag: inputs(tag, [GDS(Transfer.noun)]),
            GDS("version"): version,
        }

    @operation("createService")
    def create_service(self, request: Element, caller: Caller) -> Element:
        given = request.findall("{*}creationParameters/*")
        if [markup.local_name(parameter) for parameter in given] not in ([], [Transfer.noun]):
            raise ExpressionNotSupported("This factory takes one transfer as its creation parameter, or none.")
        if not (caller.name or self.host.access.settings.is_open or self.context.for_caller(caller).remotes.usable()):
            raise refusal(caller, "transfer files")
        rules = job_in(given[0]) if given else JobRules(element(GDS(Transfer.noun)))
        created = self.create_job(Transfer, rules, caller, markup.child(request, "terminationTime"))
        if given:
            created.state_machine.request_run(at_once=True)
        return response(request, created.locator.to_xml(OGSI("locator")), created.termination_time())


def deploy(site: Site) -> None:
    site.container.deploy(TransferFactory(site.jobs, addresses.TRANSFER))
