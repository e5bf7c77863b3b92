"""What one reading of the settings allows."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property

from gds.container.access import mapfile
from gds.container.access.caller import Caller
from gds.core.settings import ANYONE, Settings


@dataclass(frozen=True)
class AccessRules:
    """The rights that one reading of the settings gives.

    The settings refuse a missing list wherever other machines can call, so here it admits everyone. A list that is
    deleted while the site runs admits nobody: whoever deletes it may mean to withdraw its last user.
    """

    settings: Settings
    # The settings that the site started with, which are still the ones that it connects by.
    initial: Settings
    subjects: dict[str, str]

    @classmethod
    def of(cls, settings: Settings, initial: Settings) -> "AccessRules":
        path = settings.server.grid_mapfile
        return cls(settings, initial, mapfile.read(path) if path else {})

    @cached_property
    def has_open_settings(self) -> bool:
        return self.settings.is_open

    @cached_property
    def is_open(self) -> bool:
        return self.has_open_settings and self.initial.is_open

    def may_read(self, caller: Caller, resource: str) -> bool:
        current, initial = self.settings.resources.get(resource), self.initial.resources.get(resource)
        # A login that was meant to narrow what a user sees must not wait for a restart.
        if not current or not initial:
            return False
        if current is not initial and current.urls_of(caller.name) != initial.urls_of(caller.name):
            return False
        listed = (*(current.readers or ()), *(current.writers or ()))
        return not (current.has_lists or initial.has_lists) or is_among(caller, listed)

    def may_write(self, caller: Caller, resource: str) -> bool:
        if not self.may_read(caller, resource):
            return False
        current = self.settings.resources[resource]
        _, write_url = current.urls_of(caller.name)
        return bool(write_url) and (not current.has_lists or is_among(caller, current.writers or ()))

    def may_use(self, caller: Caller, remote: str) -> bool:
        current = self.settings.remotes.get(remote)
        initial = self.initial.remotes.get(remote)
        if not current or not initial or current.url != initial.url or (initial.write and not current.write):
            return False
        return (current.users is None and initial.users is None) or is_among(caller, current.users or ())

    def is_owner(self, caller: Caller) -> bool:
        return self.is_open or caller.name in self.settings.server.owners

    def may(self, caller: Caller, permission: str) -> bool:
        return self.is_owner(caller) or is_among(caller, self.settings.server.permissions[permission])


def is_among(caller: Caller, names: Collection[str]) -> bool:
    return ANYONE in names or caller.name in names
