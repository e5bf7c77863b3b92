"""The requests that a resource's owner has published, as forms."""

from gds import markup
from gds.builder.document import Document
from gds.errors import NotFound, nearest
from gds.markup import Element
from gds.perform.plan import Plan
from gds_registry.console.drafts import RequestDraft
from gds_registry.console.request import ConsoleRequest


def forms(request: ConsoleRequest) -> list[RequestDraft]:
    """An empty one for each request."""
    return list(map(_form, request.access.engine.published()))


def form_of(request: ConsoleRequest, name: str) -> RequestDraft:
    if name not in (by_name := {form.name: form for form in forms(request)}):
        raise NotFound(f"'{request.resource}' has no published request '{name}'.", hint=nearest(name, by_name))
    return by_name[name]


def plan_of(request: ConsoleRequest, document: Document) -> Plan:
    """What the document would do. Nothing runs."""
    call = markup.element("perform", markup.parse(bytes(document)))
    with request.calls.auditing(request.handle(request.factory), call):
        _, plan = request.access.engine.prepare(call, {}, request.caller, "")
    assert plan
    return plan


def _form(definition: Element) -> RequestDraft:
    parameters = markup.children(definition, "parameter")
    defaults = {parameter.get("name", ""): parameter.findtext("{*}value") or "" for parameter in parameters}
    documentation = definition.findtext("{*}documentation") or ""
    return RequestDraft(definition.get("name", ""), dict.fromkeys(defaults, ""), documentation, defaults)
