"""Reads a site's audit record, as one of its owners."""

import json
from typing import Any

import requests

from gds.client.link import HttpLink, service_address
from gds.container.audit.search import AuditFilter, Facts
from gds.markup import GDS, Element, element
from gds.soap import addresses, lifetime


class RemoteAudit:
    """The audit record of a running site."""

    def __init__(self, site: str, http: requests.Session) -> None:
        """`site` is the site's address, or that of any of its services."""
        self._link, self._handle = HttpLink(http), addresses.site_of(service_address(site)) + addresses.AUDIT

    def page(self, wanted: AuditFilter) -> list[Facts]:
        given = {name: value for name, value in vars(wanted).items() if value is not None}
        given |= {name: lifetime.format_time(given[name]) for name in given.keys() & {"since", "until"}}
        query = element(GDS("queryAudit"), *(element(GDS(name), str(value)) for name, value in given.items()))
        return list(map(json.loads, found.auditRecord)) if (found := self._ask(query)) else []

    def document(self, record_id: int) -> tuple[str, int]:
        found = self._ask(element(GDS("queryAuditDocument"), str(record_id))).auditDocument
        return found._value_1, found.bytes

    def _ask(self, query: Element) -> Any:
        return self._link.call_typed("Audit", self._handle, "findServiceData", queryExpression={"_value_1": query})
