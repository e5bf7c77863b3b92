"""The audit record, for the site's owners: filtered and paged, and one record with its document."""

import json

from gds.container.audit.record import Facts, Outcome, routes_of
from gds.errors import BadExpression, BadMessage, NotFound
from gds.markup import GDS, element
from gds.server.pages import Page
from gds.soap import addresses
from gds_registry.console.request import ConsoleRequest

_FILTERS = ("user", "resource", "outcome", "since", "until", "polls")
_RECORDS = 50


def show(request: ConsoleRequest) -> Page:
    if "id" in request.query:
        return _one(request, request.number("id"))
    wanted = {name: request.query.get(name, "").strip() for name in _FILTERS}
    found, refusal = [], None
    try:
        found = _records(request, **wanted, before=request.query.get("before", ""))
    except (BadExpression, BadMessage) as error:
        refusal = error
    older = found[_RECORDS - 1]["id"] if len(found) > _RECORDS else None
    return request.page(
        "audit",
        refusal=refusal,
        records=found[:_RECORDS],
        older=older,
        wanted=wanted,
        outcomes=Outcome,
        routes_of=routes_of,
    )


def _records(request: ConsoleRequest, **criteria: str) -> list[Facts]:
    query = element(GDS("queryAudit"), *(element(GDS(name), value) for name, value in criteria.items() if value))
    return [json.loads(node.text or "") for node in request.service(addresses.AUDIT).query(query)]


def _one(request: ConsoleRequest, number: int) -> Page:
    if not (found := [record for record in _records(request, before=str(number + 1)) if record["id"] == number]):
        raise NotFound(f"There is no record {number}.")
    try:
        document = request.service(addresses.AUDIT).query(element(GDS("queryAuditDocument"), str(number)))[0].text
    except NotFound:
        document = None
    return request.page("record", record=found[0], document=document)
