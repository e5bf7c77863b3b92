"""Tells subscribers when the entries that they may see have changed."""

import time
from abc import abstractmethod
from collections.abc import Hashable, Iterator

from gds.container.access.caller import Caller
from gds.container.notification.source import NotificationSource
from gds.container.ogsi.instance import Instance
from gds.markup import OGSI

_SECONDS_BETWEEN_LOOKS = 0.5
# New rights come into force a while after their settings are read, and nothing says when.
_SECONDS_BETWEEN_FULL_LOOKS = 15


class NotifyingGroup(NotificationSource):
    """Entries also lapse, and come through other servers, so one job looks at them for all subscriptions."""

    notifiable = (OGSI("entry"),)
    _paths: frozenset[str] | None = None
    _rights: object = None

    @abstractmethod
    def _entries(self) -> Iterator[Instance]: ...

    def instance(self, path: str, content: bytes) -> Instance:
        subscription = super().instance(path, content)
        self.container.timer.add(self._look)
        return subscription

    def version(self, name: str, caller: Caller) -> Hashable:
        """An entry never changes: a new one replaces it."""
        entries = list(self._entries())
        if frozenset(entry.path for entry in entries) != self._paths:
            # This subscriber may learn of an entry that comes and goes between two of our looks.
            self._paths = None
        return frozenset(entry.path for entry in entries if entry.admits(caller))

    def _look(self) -> None:
        if not self.subscriptions:
            return
        now = time.monotonic()
        self.container.timer.add(self._look, now + _SECONDS_BETWEEN_LOOKS)
        paths = frozenset(entry.path for entry in self._entries())
        rights = self.host.access.settings, now // _SECONDS_BETWEEN_FULL_LOOKS
        if (paths, rights) != (self._paths, self._rights):
            self._paths, self._rights = paths, rights
            self.changed()
