"""How much of each limit one user may hold, and the semaphores that enforce it."""

import threading
from collections.abc import Callable
from functools import cache, partial

from gds.core.limits.semaphore import FairSemaphore, SlotLimit
from gds.core.settings import Limits

# The setting for one user's share of a limit, where it is not `user_` and the limit's name. Without one, it is half.
_FOR_ONE_USER = {
    "instances": "user_sessions",
    "running_requests": "user_requests",
    "open_transactions": "user_transactions",
}


class UserQuotas:
    """The site's limits, with each user's share of them."""

    def __init__(self, limits: Limits, is_open: Callable[[], bool]) -> None:
        self.limits = limits
        self.is_open = is_open
        self._fields = fields = type(limits).model_fields
        self._for_one_user = _FOR_ONE_USER | {name: f"user_{name}" for name in fields if f"user_{name}" in fields}
        # Held from counting a user's instances to making one more.
        self.counting = threading.Lock()
        self._semaphores: dict[tuple[str, str], FairSemaphore] = {}
        self._shares = cache(self._share)

    def total(self, setting: str) -> SlotLimit:
        return SlotLimit(getattr(self.limits, setting), f"limits.{setting}")

    def share(self, setting: str) -> SlotLimit:
        """Never all of a limit above one, except on an open site, whose only user has nobody to leave room for."""
        return self._shares(setting, self.is_open())

    def _share(self, setting: str, is_open: bool) -> SlotLimit:
        total, own = self.total(setting), self._for_one_user.get(setting, "")
        is_set = own in self.limits.model_fields_set
        if is_open:
            return self.total(own) if is_set and self.total(own).most < total.most else total
        half = SlotLimit(max(total.most // 2, 1), f"half of {total.source}")
        if not own:
            return half
        most = SlotLimit(max(total.most - 1, 1), f"all but one of {total.source}") if is_set else half
        return min(self.total(own), most, key=lambda limit: limit.most)

    def semaphore(self, setting: str, resource: str = "") -> FairSemaphore:
        if known := self._semaphores.get((setting, resource)):
            return known
        what = self._fields[setting].title or setting.replace("_", " ")
        new = FairSemaphore(self.limits, what, self.total(setting), partial(self.share, setting))
        return self._semaphores.setdefault((setting, resource), new)

    def in_force(self) -> dict[str, float]:
        """Every limit that is set, by its name."""
        shares = {own: self.share(setting).most for setting, own in self._for_one_user.items()}
        return self.limits.model_dump(exclude_none=True) | shares
