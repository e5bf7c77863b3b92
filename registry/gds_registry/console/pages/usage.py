"""Usage by user and by resource, for the site's owners."""

from gds.container.audit import search
from gds.errors import BadMessage, nearest
from gds.server.pages import Page
from gds.soap import addresses
from gds_registry.console.request import ConsoleRequest

_PERIODS = {"hour": 3600, "day": 86400, "week": 7 * 86400, "month": 30 * 86400, "year": 365 * 86400}


def show(visit: ConsoleRequest) -> Page:
    visit.calls.admitted(visit.handle(addresses.AUDIT), "findServiceData")
    if (period := visit.query.get("period", "week")) not in _PERIODS:
        raise BadMessage(f"There is no period '{period}'.", hint=nearest(period, _PERIODS))
    since = max(visit.container.clock() - _PERIODS[period], 0)
    return visit.page(
        "usage", periods=_PERIODS, period=period, since=since, usage=search.usage_since(visit.container.state, since)
    )
