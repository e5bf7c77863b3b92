"""What one reading of the settings allows."""

from collections.abc import Collection
from dataclasses import dataclass

from gds.container.access import mapfile
from gds.container.access.caller import Caller
from gds.core.settings import ANYONE, Settings


@dataclass(frozen=True)
class AccessRules:
    """The settings refuse a missing list wherever other machines can call, so here it admits everyone.

    A list that is deleted while the site runs admits nobody: whoever deletes it may mean to withdraw its last user.
    """

    settings: Settings
    # The settings that the site started with, which are still the ones that it connects by.
    first: Settings
    subjects: dict[str, str]

    @classmethod
    def of(cls, settings: Settings, first: Settings) -> "AccessRules":
        path = settings.server.grid_mapfile
        return cls(settings, first, mapfile.read(path) if path else {})

    @property
    def is_open(self) -> bool:
        return self.settings.is_open and self.first.is_open

    def may_read(self, caller: Caller, resource: str) -> bool:
        now, first = self.settings.resources.get(resource), self.first.resources.get(resource)
        # A login that was meant to narrow what a user sees must not wait for a restart.
        if not now or not first or now.urls_of(caller.name) != first.urls_of(caller.name):
            return False
        return not (now.has_lists or first.has_lists) or is_among(caller, (*(now.readers or ()), *(now.writers or ())))

    def may_write(self, caller: Caller, resource: str) -> bool:
        if not self.may_read(caller, resource):
            return False
        now = self.settings.resources[resource]
        return bool(now.urls_of(caller.name)[1]) and (not now.has_lists or is_among(caller, now.writers or ()))

    def may_use(self, caller: Caller, remote: str) -> bool:
        now = self.settings.remotes.get(remote)
        first = self.first.remotes.get(remote)
        if not now or not first or now.url != first.url or (first.write and not now.write):
            return False
        return (now.users is None and first.users is None) or is_among(caller, now.users or ())

    def is_owner(self, caller: Caller) -> bool:
        return self.is_open or caller.name in self.settings.server.owners

    def may(self, caller: Caller, permission: str) -> bool:
        return self.is_owner(caller) or is_among(caller, self.settings.server.permissions[permission])


def is_among(caller: Caller, names: Collection[str]) -> bool:
    return ANYONE in names or caller.name in names
