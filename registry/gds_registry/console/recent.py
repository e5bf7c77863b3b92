"""Tracks the sessions and results that one browser has made, and discards all but the latest few."""

import re
from contextlib import suppress
from dataclasses import replace

from gds.errors import GdsError
from gds.services.results.service import KeptResult
from gds.soap import addresses
from gds.soap.proxies import ServiceProxy
from gds_registry.console.request import ConsoleRequest

_MOST = 5


def paths(request: ConsoleRequest) -> list[str]:
    found = re.findall(r"[\w.-]+(?:/[0-9a-f]{32})+", request.cookies.get("recent"), re.ASCII)
    return [addresses.factory(tail) for tail in found[-_MOST:]]


def add(request: ConsoleRequest, path: str, replaced: str | None = None) -> None:
    listed = [*(other for other in paths(request) if other != replaced), path]
    for old in listed[:-_MOST]:
        _discard_if_idle(request, old)
    _store(request, listed[-_MOST:])


def make_way(request: ConsoleRequest) -> str | None:
    """Discard the result or session on whose page the form was, if it is ours to discard, and return its path."""
    if request.path not in paths(request):
        return None
    _discard_if_idle(request, request.path)
    return request.path


def _discard_if_idle(request: ConsoleRequest, path: str) -> None:
    """Discard it, unless that would cut off work or a download. Then it ends when its time is up."""
    with suppress(GdsError):
        service, is_this_page = _unaudited(request, path), path == request.path
        if service.has_service_data("transactionStatus"):
            states = service.service_data("requestStatus", "transactionStatus")
            is_in_use = any(state.text in ("PROCESSING", "OPEN") for state in states)
        elif service.service_data("requestStatus")[0].text == "PROCESSING":
            is_in_use = not is_this_page
        else:
            kept = request.container.find_local(path)
            is_in_use = isinstance(kept, KeptResult) and (kept.calls > is_this_page or bool(kept.instances))
        if not is_in_use:
            discard(request, path)


def discard(request: ConsoleRequest, path: str) -> None:
    with suppress(GdsError):
        _unaudited(request, path).destroy()
        request.history.forget_results(path)


def remove(request: ConsoleRequest, path: str) -> None:
    """Its owner wants it, so it is no longer ours to discard."""
    _store(request, [other for other in paths(request) if other != path])


def _store(request: ConsoleRequest, listed: list[str]) -> None:
    request.cookies.set("recent", " ".join(path.removeprefix(addresses.factory("")) for path in listed))


def _unaudited(request: ConsoleRequest, path: str) -> ServiceProxy:
    """It may have ended already, or belong to whoever used the browser before. Neither is a refusal of this visitor."""
    return ServiceProxy(replace(request.calls, audits=False), request.handle(path))
