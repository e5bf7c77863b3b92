"""The services that a session's federation keeps, and how one request reaches them."""

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from gds.container.calls.link import Link
from gds.perform.activity import Scope
from gds.services.federation.functions.library import ListedOperation
from gds.services.federation.sources.service import ServiceSource
from gds.soap import addresses


class SourceServices:
    """Those of one session, by address and token, each with its own sessions and its cached schema."""

    def __init__(self, *, keeps_sessions: bool) -> None:
        self._keeps_sessions = keeps_sessions
        self._known: dict[tuple[str, str], ServiceSource] = {}
        self._changing = threading.Lock()
        # The operations of each web service that has been read.
        self.wsdls: dict[str, Sequence[ListedOperation]] = {}

    def at(self, address: str, token: str, make: Callable[[], ServiceSource]) -> ServiceSource:
        with self._changing:
            if (address, token) not in self._known:
                self._known[address, token] = service = make()
                if not self._keeps_sessions:
                    service.close()
            return self._known[address, token]

    def close(self) -> Callable[[], object]:
        """It does not wait for the sources, but what it returns does, briefly."""
        with self._changing:
            self._keeps_sessions = False
            waits = [service.sessions.close() for service in self._known.values()]
        return lambda: [wait() for wait in waits]


@dataclass(frozen=True)
class SourceAccess:
    """The sources as the caller of one request may use them."""

    scope: Scope
    services: SourceServices
    # The marks of the federations that wait for this request.
    via: Sequence[str] = ()
    # The names of the site's own resources that it has read.
    used: set[str] = field(default_factory=set)

    def service(self, address: str, token: str = "") -> ServiceSource:
        link = Link(self.scope.container, self.scope.caller, self.scope.remotes, token, self.used)
        return self.services.at(address, token, lambda: ServiceSource(address, link)).through(link, self.via)

    def listed_by(self, registry: str, token: str) -> Callable[[str], ServiceSource]:
        """Gives a registry and the services that it lists. The token goes only to the registry's own site."""
        return lambda address: self.service(address, token if addresses.registry_of(address) == registry else "")
