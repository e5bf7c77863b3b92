"""Looks factories up in a site's registry."""

import math
from contextlib import AbstractContextManager
from dataclasses import dataclass

from gds import markup
from gds.client.http import Ca, Credentials
from gds.client.link import HttpLink, service_address
from gds.client.sink import Sink
from gds.client.subscription import Messages, expression_for, subscribed
from gds.markup import GDS, TYPES, Element, element
from gds.soap import addresses


@dataclass(frozen=True)
class Listing:
    """A factory's entry in a registry."""

    factory: str
    resource: str
    dbms: str
    description: str
    tables: tuple[str, ...]


def find(
    site: str,
    *keywords: str,
    resource: str | None = None,
    dbms: str | None = None,
    table: str | None = None,
    column: str | None = None,
    port_type: str = "GridDataServiceFactory",
    token: str | None = None,
    ca: Ca = None,
) -> list[Listing]:
    """The services that meet every criterion. `site` is the site's address, or that of any of its services."""
    criteria = [("portType", port_type), ("resource", resource), ("dbms", dbms)]
    criteria += [*(("keyword", keyword) for keyword in keywords), ("table", table), ("column", column)]
    query = element(GDS("queryRegistry"), *(element(GDS(kind), value) for kind, value in criteria if value))
    with Credentials(token, ca).http() as http:
        registry, expression = addresses.registry_of(service_address(site)), {"_value_1": query}
        found = HttpLink(http).call_typed(
            "DAIServiceGroupRegistry", registry, "findServiceData", queryExpression=expression
        )
    return _listings(list(found))


def watch_registry(
    site: str,
    *,
    min_interval: float = 0,
    max_interval: float = math.inf,
    sink: Sink | None = None,
    lifetime: float = 600,
    token: str | None = None,
    ca: Ca = None,
) -> AbstractContextManager[Messages[list[Listing]]]:
    """As `gds.subscribe`, with messages that list every service in the registry that we may see."""
    registry = addresses.registry_of(service_address(site))
    expression = expression_for(["entry"], min_interval, max_interval)
    return subscribed(registry, expression, sink, lifetime, Credentials(token, ca), _listings)


def _listings(entries: list[Element]) -> list[Listing]:
    return sorted(map(_listing, entries), key=lambda listing: (listing.resource, listing.factory))


def _listing(entry: Element) -> Listing:
    described = entry.find("{*}content/{*}resourceDescription")
    if described is None:
        described = element(TYPES("resourceDescription"))
    return Listing(
        factory=entry.findtext("{*}memberServiceLocator/{*}handle") or "",
        resource=described.get("name", ""),
        dbms=described.get("dbms", ""),
        description=described.findtext("{*}description") or "",
        tables=tuple(table.get("name", "") for table in markup.children(described, "table")),
    )
