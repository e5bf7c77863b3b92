"""The requests that a resource's owner has published, as forms."""

from dataclasses import dataclass

from gds import markup
from gds.errors import NotFound, nearest
from gds.markup import Element
from gds_registry.console import recent
from gds_registry.console.drafts import RequestDraft
from gds_registry.console.request import ConsoleRequest


@dataclass(frozen=True)
class PublishedRequest:
    """One request, with its form still empty."""

    form: RequestDraft


def listed(request: ConsoleRequest) -> list[PublishedRequest]:
    """Only a session lists them."""
    if not request.site.settings.resources[request.resource].requests:
        return []
    session = request.create()
    try:
        return list(map(_read, request.service(session).values("definedRequests")["definedRequests"]))
    finally:
        recent.discard(request, session)


def named(request: ConsoleRequest, name: str) -> PublishedRequest:
    if name not in (by_name := {offered.form.name: offered for offered in listed(request)}):
        raise NotFound(f"'{request.resource}' has no published request '{name}'.", hint=nearest(name, by_name))
    return by_name[name]


def _read(definition: Element) -> PublishedRequest:
    parameters = markup.children(definition, "parameter")
    defaults = {parameter.get("name", ""): parameter.findtext("{*}value") or "" for parameter in parameters}
    documentation = definition.findtext("{*}documentation") or ""
    form = RequestDraft(definition.get("name", ""), dict.fromkeys(defaults, ""), documentation, defaults)
    return PublishedRequest(form)
