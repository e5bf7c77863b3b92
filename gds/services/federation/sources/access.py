"""What a federation imports, the services that a session keeps for it, and how one request reaches them."""

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from functools import partial

from gds.container.calls.link import Link
from gds.core import settings
from gds.perform.activity import Scope
from gds.services.federation.functions.library import FunctionLibrary, ListedOperation
from gds.services.federation.schema import Member
from gds.services.federation.settings import FederationResource
from gds.services.federation.sources.data_service import ServiceSource, ServiceTables
from gds.services.federation.sources.global_tables import GlobalTables, Outdated
from gds.soap import addresses


class ImportKind(StrEnum):
    """The kinds of thing that a federation is made of, as the wire names them."""

    SOURCE = "source"
    GLOBAL_SCHEMA = "globalSchema"
    WEB_SERVICE = "webService"
    TABLE = "table"


@dataclass(frozen=True)
class Import:
    """A source that an owner has listed, or a caller has imported. A web service's name is its address."""

    kind: ImportKind
    name: str
    address: str
    token: str = field(default="", repr=False)


def listed_in(section: settings.Resource) -> list[Import]:
    """The sources and web services that the owner has listed in the settings."""
    resource, imports = FederationResource.of(section), []
    for name, address in (resource.federates or {}).items():
        is_registry = (address := address.rstrip("/")).endswith(addresses.REGISTRY)
        imports.append(Import(ImportKind.GLOBAL_SCHEMA if is_registry else ImportKind.SOURCE, name, address))
    return imports + [Import(ImportKind.WEB_SERVICE, wsdl, wsdl) for wsdl in resource.functions]


class SourceServices:
    """One session's sources, by address and token, each with its own sessions and its cached schema."""

    def __init__(self, *, keeps_sessions: bool) -> None:
        self._keeps_sessions = keeps_sessions
        self._known: dict[tuple[str, str], ServiceSource] = {}
        self._lock = threading.Lock()
        # The operations of each web service that has been read.
        self.wsdls: dict[str, Sequence[ListedOperation]] = {}

    def get(self, address: str, token: str, make: Callable[[], ServiceSource]) -> ServiceSource:
        with self._lock:
            if (address, token) not in self._known:
                self._known[address, token] = service = make()
                if not self._keeps_sessions:
                    service.close()
            return self._known[address, token]

    def close(self) -> Callable[[], object]:
        """It does not wait for the sources' sessions to end. The function that it returns does, briefly."""
        with self._lock:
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
        link = Link(self.scope.container, self.scope.caller, self.scope.remotes, token, self.used, audits=False)
        return self.services.get(address, token, lambda: ServiceSource(address, link)).through(link, self.via)

    def listed_by(self, registry: str, token: str) -> Callable[[str], ServiceSource]:
        """Gives a registry and the services that it lists. The token goes only to the registry's own site."""
        return lambda address: self.service(address, token if addresses.registry_of(address) == registry else "")

    def member(self, imported: Import, outdated: Outdated | None = None) -> Member:
        """It contacts nobody until it is asked."""
        if imported.kind is not ImportKind.GLOBAL_SCHEMA:
            return ServiceTables(imported.name, self.service(imported.address, imported.token))
        services = self.listed_by(imported.address, imported.token)
        oldest = FederationResource.of(self.scope.settings).replica_seconds
        outdated = {} if outdated is None else outdated
        return GlobalTables(imported.name, imported.address, services, self.scope.container.clock, oldest, outdated)

    def library(self, wsdls: Sequence[str] = (), lost: Sequence[str] = ()) -> FunctionLibrary:
        """It contacts nobody until it is asked."""
        scope = self.scope
        slot = partial(scope.container.quotas.semaphore("decoder_processes").held, scope.caller.name)
        return FunctionLibrary(wsdls, scope.remotes, scope.limits, self.services.wsdls, lost, slot)
