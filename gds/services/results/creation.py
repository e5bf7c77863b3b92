"""What a factory creates: a session or, given a perform document, the result that it keeps."""

from gds import markup
from gds.container.access.caller import Caller
from gds.container.notification.source import SOURCE
from gds.container.ogsi import service_data
from gds.container.ogsi.instance import Instance, Parent
from gds.container.ogsi.service import response
from gds.container.ogsi.service_data import ServiceData
from gds.errors import BadDocument, ExpressionNotSupported, GdsError
from gds.markup import GDS, OGSI, Element, element
from gds.perform.engine import Engine
from gds.perform.instance_quotas import one_more
from gds.perform.run import RunStatus
from gds.perform.transactions import RequestTransaction
from gds.services.results.activity import DeliverToResource
from gds.services.session.description import resource_data
from gds.services.session.service import Session

FACTORY_INTERFACES = (*Parent.interfaces, OGSI("Factory"), GDS("GridDataServiceFactory"))
KEPT_INTERFACES = (*FACTORY_INTERFACES, GDS("KeptResult"), SOURCE)


def factory_data(engine: Engine, caller: Caller, session: type[Session] = Session) -> ServiceData:
    def choices(tag: str) -> list[Element]:
        (detached,) = service_data.inputs(tag, [markup.TYPES("gridDataServicePerform")])
        detached.extend(service_data.qnames(OGSI("createsInterface"), KEPT_INTERFACES))
        return [element(tag, *service_data.qnames(OGSI("createsInterface"), session.interfaces)), detached]

    return {OGSI("createServiceExtensibility"): choices} | resource_data(engine, caller)


def create_service(factory: Parent, engine: Engine, request: Element, caller: Caller) -> Element:
    asked, parameters = markup.child(request, "terminationTime"), request.find("{*}creationParameters/*")
    if parameters is None:
        with one_more(factory.container, caller, b"", "instances", "sessions"):
            created = factory.container.create(factory, caller, asked)
    elif markup.local_name(parameters) == "gridDataServicePerform":
        created = _detach(engine, request, caller, asked, factory.path)
    else:
        raise ExpressionNotSupported(
            f"This factory takes no creation parameter '{markup.local_name(parameters)}'.",
            hint="Give none for a session, or a gridDataServicePerform for a kept result.",
        )
    return response(request, created.locator.to_xml(OGSI("locator")), created.termination_time())


def _detach(engine: Engine, request: Element, caller: Caller, asked: Element | None, path: str) -> Instance:
    """Start a request that has no session: its result stands for it, and stops it by ending."""
    _, plan = engine.prepare(request, {}, caller, path)
    keepers = [it for it in plan.activities if isinstance(it, DeliverToResource)] if plan else []
    if not plan or len(keepers) != 1:
        raise BadDocument(f"A document that creates a service must run one deliverToResource, not {len(keepers)}.")
    for result in plan.results:
        if not plan.outputs[result.input.source].receipt:
            raise BadDocument(f"Nobody could read the result '{result.name}'.", hint="Deliver it, or use a session.")
    kept = keepers[0].detach(asked)

    def on_change(_: RunStatus, error: GdsError | None) -> None:
        if error:
            kept.fail(error)

    try:
        run = engine.start(plan, RequestTransaction(plan.scope.resource), on_change)
    except BaseException:
        kept.container.end(kept, "was refused")
        raise
    kept.depend_on(run.cancellation, run.wait)
    return kept
