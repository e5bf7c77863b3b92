"""Bounds how many refusals get a record of their own. The rest are counted."""

import threading
from collections import Counter

from gds.container.audit.record import AuditRecord, Outcome

_SECONDS = 60
# In that time: from one user or one stranger's address, and from all strangers together.
_FROM_ONE = 60
_FROM_STRANGERS = 600


class RefusalLimiter:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._since: float | None = None
        self._admitted: Counter[tuple[str | None, str]] = Counter()
        self._strangers = 0
        self._left_out: dict[tuple[str | None, str, Outcome], AuditRecord] = {}

    def admit(self, record: AuditRecord) -> bool:
        user, address = source = (record.user, "" if record.user else record.address)
        with self._lock:
            self._since = self._since or record.started
            if self._admitted[source] < _FROM_ONE and (user or self._strangers < _FROM_STRANGERS):
                self._admitted[source] += 1
                self._strangers += not user
                return True
            address = address if source in self._admitted else ""
            message = "So many calls were refused that these were only counted."
            first = AuditRecord(
                user, address, None, "", "", record.outcome, None, record.started, message=message, calls=0
            )
            summary = self._left_out.setdefault((user, address, record.outcome), first)
            summary.calls += 1
            summary.ended = record.ended
            return False

    def left_out(self, now: float | None) -> list[AuditRecord]:
        """Once the time is up, or at once without `now`: the counts, which then start again."""
        with self._lock:
            if self._since is None or (now and self._since <= now < self._since + _SECONDS):
                return []
            summaries = list(self._left_out.values())
            self._since, self._admitted, self._strangers, self._left_out = None, Counter(), 0, {}
            return summaries
