"""How much of each limit one user may hold, and the semaphores that enforce it."""

import threading
from collections.abc import Callable
from functools import partial

from gds.core.limits.semaphore import FairSemaphore, SlotLimit
from gds.core.settings import Limits

# The limits whose share has a setting. Of any other, a user may hold half.
_FOR_ONE_USER = {
    "instances": "user_sessions",
    "kept_results": "user_kept_results",
    "jobs": "user_jobs",
    "running_requests": "user_requests",
    "open_transactions": "user_transactions",
}
_WHAT = {
    "running_requests": "running requests",
    "running_transfers": "running transfers",
    "open_transactions": "open transactions",
    "kept_queries": "queries of kept results",
    "federated_queries": "federated queries",
    "kept_downloads": "downloads of kept results",
    "decoder_processes": "processes that read inputs",
    "large_inputs": "inputs that need much memory",
    "publish_requests": "calls of publishData",
    "schema_readings": "readings of the schema",
    "xslt_processes": "XSLT and XPath processes",
    "xpath_processes": "short evaluations",
}


class UserQuotas:
    """The site's limits, with each user's share of them."""

    def __init__(self, limits: Limits, is_open: Callable[[], bool]) -> None:
        self.limits = limits
        self.is_open = is_open
        # Held from counting a user's instances to making one more.
        self.counting = threading.Lock()
        self._semaphores: dict[tuple[str, str], FairSemaphore] = {}

    def total(self, setting: str) -> SlotLimit:
        return SlotLimit(getattr(self.limits, setting), f"limits.{setting}")

    def share(self, setting: str) -> SlotLimit:
        """Never all of a limit above one, except on an open site, whose only user has nobody to leave room for."""
        total, own = self.total(setting), _FOR_ONE_USER.get(setting, "")
        is_set = own in self.limits.model_fields_set
        if self.is_open():
            return self.total(own) if is_set and self.total(own).most < total.most else total
        half = SlotLimit(max(total.most // 2, 1), f"half of {total.source}")
        if not own:
            return half
        most = SlotLimit(max(total.most - 1, 1), f"all but one of {total.source}") if is_set else half
        return min(self.total(own), most, key=lambda limit: limit.most)

    def semaphore(self, setting: str, resource: str = "") -> FairSemaphore:
        if known := self._semaphores.get((setting, resource)):
            return known
        new = FairSemaphore(self.limits, _WHAT[setting], self.total(setting), partial(self.share, setting))
        return self._semaphores.setdefault((setting, resource), new)

    def in_force(self) -> dict[str, float]:
        """Every limit that is set, by its name."""
        shares = {own: self.share(setting).most for setting, own in _FOR_ONE_USER.items()}
        return self.limits.model_dump(exclude_none=True) | shares
