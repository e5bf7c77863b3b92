"""What one reading of the settings allows."""

from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Self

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
    subjects: dict[str, str]
    has_open_settings: bool
    # These four take in every reading that has been in force since the site started.
    is_open: bool
    listed_resources: frozenset[str]
    listed_remotes: frozenset[str]
    private_paths: frozenset[Path]

    @classmethod
    def of(
        cls, settings: Settings, earlier: "AccessRules | None" = None, subjects: dict[str, str] | None = None
    ) -> Self:
        """Without `subjects`, it reads the grid-mapfile."""
        if subjects is None:
            subjects = mapfile.read(path) if (path := settings.server.grid_mapfile) else {}
        resources = frozenset(name for name, resource in settings.resources.items() if resource.has_lists)
        remotes = frozenset(name for name, remote in settings.remotes.items() if remote.users is not None)
        is_open, private = settings.is_open, settings.private_paths
        if earlier:
            resources, remotes = resources | earlier.listed_resources, remotes | earlier.listed_remotes
            is_open, private = is_open and earlier.is_open, private | earlier.private_paths
        return cls(settings, subjects, settings.is_open, is_open, resources, remotes, private)

    @property
    def deleted_lists(self) -> list[str]:
        """The sections that admit nobody, although they would admit everyone after a restart."""
        resources, remotes = self.settings.resources, self.settings.remotes
        names = [f"resources.{name}" for name in self.listed_resources & {*resources} if not resources[name].has_lists]
        names += [f"remotes.{name}" for name in self.listed_remotes & {*remotes} if remotes[name].users is None]
        return sorted(names)

    def may_read(self, caller: Caller, resource: str) -> bool:
        if not (section := self.settings.resources.get(resource)):
            return False
        listed = (*(section.readers or ()), *(section.writers or ()))
        return resource not in self.listed_resources or is_among(caller, listed)

    def may_write(self, caller: Caller, resource: str) -> bool:
        if not (section := self.settings.resources.get(resource)):
            return False
        _, write_url = section.urls_of(caller.name)
        return bool(write_url) and (resource not in self.listed_resources or is_among(caller, section.writers or ()))

    def may_use(self, caller: Caller, remote: str) -> bool:
        section = self.settings.remotes.get(remote)
        return section is not None and (remote not in self.listed_remotes or is_among(caller, section.users or ()))

    def is_owner(self, caller: Caller) -> bool:
        return self.is_open or caller.name in self.settings.server.owners

    def may(self, caller: Caller, permission: str) -> bool:
        return self.is_owner(caller) or is_among(caller, self.settings.server.permissions[permission])


class PendingRules(AccessRules):
    """The rules of settings that are being put in force. A call must pass them as well as the old ones.

    They leave a removed resource alone. Its services are withdrawn first, so that its jobs wait for it and do not fail.
    """

    def may_read(self, caller: Caller, resource: str) -> bool:
        return resource not in self.settings.resources or super().may_read(caller, resource)

    def may_write(self, caller: Caller, resource: str) -> bool:
        return resource not in self.settings.resources or super().may_write(caller, resource)


@dataclass(frozen=True)
class RefusedRules(AccessRules):
    """The rules of settings that could not be put in force. A call must pass them as well as the old ones.

    They also shut a user out of whatever the old settings would now reach more of than the owner means.
    """

    served: Settings

    def may_read(self, caller: Caller, resource: str) -> bool:
        if not (super().may_read(caller, resource) and (served := self.served.resources.get(resource))):
            return False
        section, user = self.settings.resources[resource], caller.name or ""
        return section.logins.get(user) == served.logins.get(user) and section.offers_all_of(served)

    def may_write(self, caller: Caller, resource: str) -> bool:
        if not (self.may_read(caller, resource) and super().may_write(caller, resource)):
            return False
        section, served, user = self.settings.resources[resource], self.served.resources[resource], caller.name or ""
        has_login = section.write_logins.get(user) == served.write_logins.get(user)
        return has_login and section.manage_databases >= served.manage_databases

    def may_use(self, caller: Caller, remote: str) -> bool:
        if not (super().may_use(caller, remote) and (served := self.served.remotes.get(remote))):
            return False
        section = self.settings.remotes[remote]
        is_same_place = (section.url, section.networks) == (served.url, served.networks)
        return is_same_place and section.write >= served.write and {*section.recipients} >= {*served.recipients}


def is_among(caller: Caller, names: Collection[str]) -> bool:
    return ANYONE in names or caller.name in names
