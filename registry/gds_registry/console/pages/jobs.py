"""Jobs: the list, one job, and its steering."""

from copy import deepcopy
from functools import partial

from gds import markup
from gds.errors import GdsError
from gds.markup import GDS, Element, element
from gds.server.pages import Answer, Page
from gds.soap import addresses
from gds.soap.job_proxy import JobState
from gds_registry.console.request import ConsoleRequest


def show(request: ConsoleRequest) -> Page:
    return request.page("jobs", jobs=list(map(JobState.of, request.service(addresses.JOBS).service_data("job")))[::-1])


def show_one(request: ConsoleRequest, kind: str, refusal: GdsError | None = None) -> Page:
    data = request.service().values("job", "rules")
    job, rules = JobState.of(data["job"]), data["rules"][-1]
    return request.page(
        "job",
        refusal=refusal,
        job=job,
        is_mine=job.owner == request.caller.name,
        rules=[(markup.local_name(rule), _as_text(rule)) for rule in rules],
        has_schedule=kind in ("subscription", "propagation", "replication"),
        cron=request.form.get("cron", rules.findtext("{*}schedule/{*}cron") or ""),
        zone=request.form.get("zone", rules.findtext("{*}schedule/{*}timeZone") or "UTC"),
    )


def act_on_one(request: ConsoleRequest, kind: str) -> Answer:
    actions = {name: partial(_call, element(GDS(name))) for name in ("run", "start", "stop", "cancel")}
    try:
        return request.dispatch(**actions, alter=partial(_reschedule, kind), renew=_renew, drop=_drop)
    except GdsError as error:
        return show_one(request, kind, error)


def _call(operation: Element, request: ConsoleRequest) -> Page:
    request.service().call(operation)
    return request.redirect(request.link(request.path))


def _reschedule(kind: str, request: ConsoleRequest) -> Page:
    fields = {"cron": request.form.get("cron", ""), "timeZone": request.form.get("zone") or "UTC"}
    schedule = element(GDS("schedule"), *(element(GDS(name), value.strip()) for name, value in fields.items()))
    # The new schedule replaces the old one whole, and the form says nothing of its bounds.
    rules = request.service().values("rules")["rules"][-1]
    for name in ("from", "until"):
        schedule.extend(map(deepcopy, rules.iterfind(f"{{*}}schedule/{{*}}{name}")))
    return _call(element(GDS("alter"), element(GDS(kind), schedule)), request)


def _renew(request: ConsoleRequest) -> Page:
    request.renew(request.container.limits.job_seconds)
    return request.redirect(request.link(request.path))


def _drop(request: ConsoleRequest) -> Page:
    request.service().destroy()
    return request.redirect(request.link("/jobs"))


def _as_text(rule: Element) -> str:
    parts = [f"{name!s}: {value!s}" for name, value in rule.attrib.items()]
    parts += [f"{markup.local_name(child)}: {_as_text(child)}" for child in rule]
    return ", ".join(filter(None, [(rule.text or "").strip(), *parts]))
