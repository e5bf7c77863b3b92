"""Jobs: the list, one job, and its steering."""

from copy import deepcopy
from functools import partial

from gds import markup
from gds.errors import GdsError
from gds.markup import GDS, Element, element
from gds.server.pages import Page
from gds.soap import addresses
from gds.soap.job_proxy import JobState
from gds_registry.console.request import ConsoleRequest


def show(visit: ConsoleRequest) -> Page:
    return visit.page("jobs", jobs=list(map(JobState.of, visit.service(addresses.JOBS).service_data("job")))[::-1])


def show_one(visit: ConsoleRequest, kind: str, refusal: GdsError | None = None) -> Page:
    data = visit.service().values("job", "rules")
    job, rules = JobState.of(data["job"]), data["rules"][-1]
    return visit.page(
        "job",
        refusal=refusal,
        job=job,
        is_mine=job.owner == visit.caller.name,
        rules=[(markup.local_name(it), _spelled(it)) for it in rules],
        has_schedule=kind in ("subscription", "propagation", "replication"),
        cron=visit.form.get("cron", rules.findtext("{*}schedule/{*}cron") or ""),
        zone=visit.form.get("zone", rules.findtext("{*}schedule/{*}timeZone") or "UTC"),
    )


def steer(visit: ConsoleRequest, kind: str) -> Page:
    orders = {name: partial(_order, element(GDS(name))) for name in ("run", "start", "stop", "cancel")}
    try:
        return visit.do(**orders, alter=partial(_reschedule, kind), renew=_renew, drop=_drop)
    except GdsError as error:
        return show_one(visit, kind, error)


def _order(request: Element, visit: ConsoleRequest) -> Page:
    visit.service().call(request)
    return visit.redirect(visit.link(visit.path))


def _reschedule(kind: str, visit: ConsoleRequest) -> Page:
    terms = {"cron": visit.form.get("cron", ""), "timeZone": visit.form.get("zone") or "UTC"}
    schedule = element(GDS("schedule"), *(element(GDS(name), value.strip()) for name, value in terms.items()))
    # The new schedule replaces the old one whole, and the form says nothing of its bounds.
    rules = visit.service().values("rules")["rules"][-1]
    schedule.extend(deepcopy(it) for name in ("from", "until") for it in rules.iterfind(f"{{*}}schedule/{{*}}{name}"))
    return _order(element(GDS("alter"), element(GDS(kind), schedule)), visit)


def _renew(visit: ConsoleRequest) -> Page:
    visit.renew(visit.container.limits.job_seconds)
    return visit.redirect(visit.link(visit.path))


def _drop(visit: ConsoleRequest) -> Page:
    visit.service().destroy()
    return visit.redirect(visit.link("/jobs"))


def _spelled(rule: Element) -> str:
    parts = [f"{name!s}: {value!s}" for name, value in rule.attrib.items()]
    parts += [f"{markup.local_name(it)}: {_spelled(it)}" for it in rule]
    return ", ".join(filter(None, [(rule.text or "").strip(), *parts]))
