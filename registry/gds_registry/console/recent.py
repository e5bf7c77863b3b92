"""The sessions and results that one browser has made. Only the latest few stay, so that they do not pile up."""

import re
from contextlib import suppress
from dataclasses import replace

from gds.errors import GdsError
from gds.services.results.service import KeptResult
from gds.soap import addresses
from gds.soap.proxies import ServiceProxy
from gds_registry.console.request import ConsoleRequest

_MOST = 5


def paths(visit: ConsoleRequest) -> list[str]:
    found = re.findall(r"[\w.-]+(?:/[0-9a-f]{32})+", visit.cookies.get("recent"), re.ASCII)
    return [addresses.factory(it) for it in found[-_MOST:]]


def add(visit: ConsoleRequest, path: str, replaced: str | None = None) -> None:
    listed = [*(it for it in paths(visit) if it != replaced), path]
    for old in listed[:-_MOST]:
        retire(visit, old)
    visit.cookies.set("recent", " ".join(it.removeprefix(addresses.factory("")) for it in listed[-_MOST:]))


def retire(visit: ConsoleRequest, path: str) -> None:
    """Discard it, unless that would cut off work or a download. Then it ends when its time is up."""
    with suppress(GdsError):
        service, is_this_page = _unaudited(visit, path), path == visit.path
        if service.has_service_data("transactionStatus"):
            states = service.service_data("requestStatus", "transactionStatus")
            is_in_use = any(state.text in ("PROCESSING", "OPEN") for state in states)
        elif service.service_data("requestStatus")[0].text == "PROCESSING":
            is_in_use = not is_this_page
        else:
            kept = visit.container.find_local(path)
            is_in_use = isinstance(kept, KeptResult) and (kept.calls > is_this_page or bool(kept.instances))
        if not is_in_use:
            discard(visit, path)


def discard(visit: ConsoleRequest, path: str) -> None:
    with suppress(GdsError):
        _unaudited(visit, path).destroy()
        visit.notes.forget(path)


def release(visit: ConsoleRequest, path: str) -> None:
    """Its owner wants it, so it is no longer ours to discard."""
    others = (it.removeprefix(addresses.factory("")) for it in paths(visit) if it != path)
    visit.cookies.set("recent", " ".join(others))


def _unaudited(visit: ConsoleRequest, path: str) -> ServiceProxy:
    """It may have ended already, or belong to whoever used the browser before. Neither is a refusal of this visitor."""
    return ServiceProxy(replace(visit.calls, audits=False), visit.handle(path))
