"""Usage by user and by resource, for the site's owners."""

from gds.container.audit import search
from gds.errors import BadMessage, nearest
from gds.server.pages import Page
from gds.soap import addresses
from gds_registry.console.request import ConsoleRequest

_PERIODS = {"hour": 3600, "day": 86400, "week": 7 * 86400, "month": 30 * 86400, "year": 365 * 86400}


def show(request: ConsoleRequest) -> Page:
    request.calls.admitted(request.handle(addresses.AUDIT), "findServiceData")
    if (period := request.query.get("period", "week")) not in _PERIODS:
        raise BadMessage(f"There is no period '{period}'.", hint=nearest(period, _PERIODS))
    since = max(request.container.clock() - _PERIODS[period], 0)
    return request.page(
        "usage", periods=_PERIODS, period=period, since=since, usage=search.usage_since(request.container.state, since)
    )
