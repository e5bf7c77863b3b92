"""Keeps a federation's sessions and schemas for callers who have no session of their own, as at a plain address."""

import threading
import time
from collections.abc import Callable
from contextlib import ExitStack

from gds.container.access.caller import Caller
from gds.container.access.control import SettingsChanged
from gds.container.ogsi.container import Container
from gds.services.federation.sources.access import SourceServices

# From the first use, so that a busy caller's schemas and WSDLs are read anew too.
_KEPT_SECONDS = 15


class RecentSources:
    """Each user's sources, for a short while. They go sooner if the user is revoked, or the settings change."""

    def __init__(self, container: Container) -> None:
        self._container = container
        self._kept: dict[str | None, tuple[SourceServices, ExitStack]] = {}
        self._is_closed = False
        self._lock = threading.Lock()

    def of(self, caller: Caller) -> SourceServices:
        with self._lock:
            if self._is_closed:
                return SourceServices(keeps_sessions=False)
            if caller.name not in self._kept:
                self._kept[caller.name] = SourceServices(keeps_sessions=True), self._watch(caller)
            return self._kept[caller.name][0]

    def close(self) -> None:
        """It waits briefly for the sources' sessions to end."""
        with self._lock:
            self._is_closed, users = True, list(self._kept)
        for wait in list(map(self._drop, users)):
            wait()

    def _watch(self, caller: Caller) -> ExitStack:
        access, timer, watching = self._container.access, self._container.timer, ExitStack()
        version = access.version

        def check() -> None:
            access.check_is_current(caller)
            if access.version != version:
                raise SettingsChanged.of("the site")

        def drop(*_: object) -> None:
            self._drop(caller.name)

        watching.enter_context(access.enforcing(check, drop))
        timer.add(drop, time.monotonic() + _KEPT_SECONDS)
        watching.callback(timer.drop, drop)
        return watching

    def _drop(self, user: str | None) -> Callable[[], object]:
        """A request that is still using them runs on, and its sessions end with it."""
        with self._lock:
            if user not in self._kept:
                return lambda: None
            services, watching = self._kept.pop(user)
        watching.close()
        return services.close()
