"""The service through which a site's owners read its audit record."""

import json
import re
from collections.abc import Mapping

from gds import markup
from gds.container.access.caller import Caller
from gds.container.access.control import refusal
from gds.container.audit import search
from gds.container.audit.record import AuditFilter, Outcome
from gds.container.ogsi.container import Container
from gds.container.ogsi.service import GridService, Query
from gds.errors import BadExpression, nearest
from gds.markup import GDS, Element, element
from gds.soap import addresses, lifetime

_CRITERIA = ("user", "resource", "outcome", "since", "until", "before", "polls")


class AuditService(GridService):
    """The service that answers queries of the audit record, for owners only."""

    port = "Audit"

    def __init__(self, container: Container) -> None:
        super().__init__(container, addresses.AUDIT)
        self._state = container.state

    def admit(self, caller: Caller, operation: str) -> None:
        if not self.host.access.is_owner(caller):
            raise refusal(caller, "read the audit record", "owners in [server]")

    def queries(self, caller: Caller) -> Mapping[str, Query]:
        return {**super().queries(caller), GDS("queryAudit"): self._records, GDS("queryAuditDocument"): self._document}

    def _records(self, query: Element) -> Element:
        given = {markup.local_name(node): (node.text or "").strip() for node in query}
        for name in given.keys() - _CRITERIA:
            raise BadExpression(f"queryAudit has no criterion '{name}'.", hint=nearest(name, _CRITERIA))
        if (outcome := given.get("outcome")) is not None and outcome not in list(Outcome):
            raise BadExpression(f"There is no outcome '{outcome}'.", hint=nearest(outcome, Outcome))
        if (polls := given.get("polls", "true")) not in ("true", "1", "false", "0"):
            raise BadExpression(f"polls is true or false, not '{polls[:60]}'.")
        wanted = AuditFilter(
            given.get("user"),
            given.get("resource"),
            Outcome(outcome) if outcome else None,
            lifetime.parse_time(given["since"]) if "since" in given else None,
            lifetime.parse_time(given["until"]) if "until" in given else None,
            _record_id(given["before"]) if "before" in given else None,
            polls in ("true", "1"),
        )
        found = search.page(self._state, wanted)
        return element(GDS("auditRecords"), *(element(GDS("auditRecord"), json.dumps(facts)) for facts in found))

    def _document(self, query: Element) -> Element:
        text, size = search.document(self._state, _record_id((query.text or "").strip()))
        return element(GDS("auditRecords"), element(GDS("auditDocument"), text, attributes={"bytes": size}))


def _record_id(text: str) -> int:
    if not re.fullmatch("[0-9]{1,18}", text):
        raise BadExpression(f"'{text[:60]}' is not the id of a record.")
    return int(text)
