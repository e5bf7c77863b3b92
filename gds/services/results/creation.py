"""What a factory creates: a session or, given a perform document, the result that it keeps."""

import secrets
from abc import abstractmethod
from copy import deepcopy
from dataclasses import replace

from gds import markup
from gds.container.access.caller import Caller
from gds.container.notification.source import SOURCE
from gds.container.ogsi import service_data
from gds.container.ogsi.instance import Instance, Parent
from gds.container.ogsi.service import response
from gds.container.ogsi.service_data import ServiceData
from gds.errors import BadDocument, ExpressionNotSupported
from gds.markup import GDS, OGSI, TYPES, Element, element
from gds.perform import document
from gds.perform.activity import Activity
from gds.perform.engine import Engine
from gds.perform.plan import Plan
from gds.perform.plan import plan as make_plan
from gds.perform.quotas import one_more
from gds.services.session.description import resource_data
from gds.services.session.service import Session

FACTORY_INTERFACES = (*Parent.interfaces, OGSI("Factory"), GDS("GridDataServiceFactory"))
KEPT_INTERFACES = (*FACTORY_INTERFACES, GDS("KeptResult"), SOURCE)


class Detachable(Activity):
    """An activity whose result can stand for a request that has no session."""

    @abstractmethod
    def start_detached(self, engine: Engine, plan: Plan, termination_time: Element | None) -> Instance:
        """Make the result, and start the plan that fills it. Ending the result stops the request."""


def factory_data(engine: Engine, caller: Caller, session: type[Session] = Session) -> ServiceData:
    def choices(tag: str) -> list[Element]:
        (detached,) = service_data.inputs(tag, [markup.TYPES("gridDataServicePerform")])
        detached.extend(service_data.qnames(OGSI("createsInterface"), KEPT_INTERFACES))
        return [element(tag, *service_data.qnames(OGSI("createsInterface"), session.interfaces)), detached]

    return {OGSI("createServiceExtensibility"): choices} | resource_data(engine, caller)


def create_service(factory: Parent, engine: Engine, request: Element, caller: Caller) -> Element:
    asked, parameters = markup.child(request, "terminationTime"), request.find("{*}creationParameters/*")
    if parameters is None:
        with one_more(engine.scope.container, caller, b"", "instances", "sessions"):
            created = engine.scope.container.create(factory, caller, asked)
    elif markup.local_name(parameters) == "gridDataServicePerform":
        created = _detach(engine, request, caller, asked, factory.path)
    else:
        raise ExpressionNotSupported(
            f"This factory takes no creation parameter '{markup.local_name(parameters)}'.",
            hint="Give none for a session, or a gridDataServicePerform for a kept result.",
        )
    return response(request, created.locator.to_xml(OGSI("locator")), created.termination_time())


def only_gives_rows(plan: Plan) -> bool:
    """Whether all that the request does is to answer with one result of rows."""
    return plan.only_answers and len(plan.results) == 1 and bool(plan.outputs[plan.results[0].input.source].format)


def _keeping_rows(engine: Engine, request: document.Request, plan: Plan) -> Plan:
    """A caller cannot add a deliverToResource to a published request, so we add it to a copy."""
    assert plan.holder is not None
    holder, (result,) = deepcopy(plan.holder), plan.results
    for reply in list(markup.children(holder, "deliverToResponse")):
        holder.remove(reply)
    rows = element(TYPES("fromLocal"), attributes={"from": result.input.source})
    holder.append(element(TYPES("deliverToResource"), rows, attributes={"name": f"keep-{secrets.token_hex(4)}"}))
    keeping = make_plan(replace(request, activities=document.outline(holder).activities), engine.language, plan.scope)
    keeping.document, keeping.service = plan.document, plan.service
    return keeping


def _keepers(plan: Plan) -> list[Detachable]:
    return [activity for activity in plan.activities if isinstance(activity, Detachable)]


def _detach(engine: Engine, request: Element, caller: Caller, asked: Element | None, path: str) -> Instance:
    """Start a request that has no session, and give its result."""
    read, plan = engine.prepare(request, {}, caller, path)
    # A plan that has a keeper must not be asked yet how it answers: detaching changes that, and the plan remembers.
    if plan and read.to_run and plan.names and not _keepers(plan) and only_gives_rows(plan):
        plan = _keeping_rows(engine, read.to_run, plan)
    keepers = _keepers(plan) if plan else []
    if not plan or len(keepers) != 1:
        raise BadDocument(f"A document that creates a service must run one deliverToResource, not {len(keepers)}.")
    for result in plan.results:
        if not plan.outputs[result.input.source].receipt:
            raise BadDocument(f"Nobody could read the result '{result.name}'.", hint="Deliver it, or use a session.")
    return keepers[0].start_detached(engine, plan, asked)
