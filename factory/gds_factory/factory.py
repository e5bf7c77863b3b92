"""The Factory port type: one for each resource, creating its sessions and kept results."""

from collections.abc import Callable
from functools import partial

from gds import markup
from gds.container.access.caller import Caller
from gds.container.ogsi.instance import Instance, Parent
from gds.container.ogsi.service import operation, response
from gds.container.ogsi.service_data import ServiceData
from gds.container.site import Site
from gds.core.cancellation import Cancellation
from gds.markup import OGSI, TYPES, Element, element
from gds.perform.activity import Scope
from gds.perform.engine import Engine
from gds.resources.relational import Database
from gds.services.federation.settings import FederationResource
from gds.services.results import creation
from gds.services.results.activity import KEPT
from gds.services.results.service import KeptResult
from gds.services.results.store import ResultStore
from gds.services.session.description import tables_of
from gds.services.session.service import Session
from gds.services.session.sessionless import SessionlessRequests
from gds.soap import addresses
from gds_factory.copies import MARK, Copies, CopyListing
from gds_factory.registration import Registration, describe, describe_for_other_site
from gds_factory.settings import FactoryRemote


class Factory(Parent):
    """One resource's factory."""

    port = "GDSFactory"
    interfaces = creation.FACTORY_INTERFACES

    def __init__(self, site: Site, engine: Engine, store: ResultStore) -> None:
        super().__init__(site.container, addresses.factory(engine.scope.name))
        self._site, self._store = site, store
        # It is replaced when the resource's settings change. Its sessions then use the new one.
        self.engine = engine
        self.sessionless = SessionlessRequests(lambda: self.engine)
        self._copies = Copies(self, engine.scope)
        # By the registry's address.
        self._registrations: dict[str, Registration] = {}

    @property
    def scope(self) -> Scope:
        return self.engine.scope

    def start(self) -> None:
        own = addresses.registry_of(self.host.public_url)
        registration = self._registrations[own] = self._registration(own, describe)
        # The site is in its own registry by the time it says that it is ready. A large folder must not delay that.
        registration.refresh(partial(describe, self.scope, self._copies, is_brief=True))
        registration.start()
        self._register_with_other_sites()

    def follow_settings(self) -> None:
        self._register_soon()
        self._register_with_other_sites()

    @property
    def is_busy(self) -> bool:
        return self.sessionless.is_busy

    def stop(self) -> None:
        self.sessionless.stop()
        for registration in self._registrations.copy().values():
            registration.stop()

    def admit(self, caller: Caller, operation: str) -> None:
        self.host.access.check_read(caller, self.engine.scope.name)

    def description_for(self, caller: Caller) -> Element | None:
        """What the registry shows a user whose own login sees other tables than the entry lists."""
        if caller.name not in self.engine.scope.settings.logins:
            return None
        return describe(self.engine.scope_for(caller), self._copies, Cancellation())

    def scope_for(self, caller: Caller) -> Scope:
        return self.engine.scope_for(caller)

    def kind_of(self, content: bytes) -> type[Instance]:
        return KeptResult if content == KEPT else CopyListing if content.startswith(MARK) else Session

    def instance(self, path: str, content: bytes) -> Instance:
        if content == KEPT:
            return KeptResult(self, path, lambda: self.scope, self._store)
        if content.startswith(MARK):
            return CopyListing(self, path, content, self._register_soon)
        return Session(self, path, lambda: self.engine)

    def service_data(self, caller: Caller) -> ServiceData:
        data = super().service_data(caller) | creation.factory_data(self.engine, caller)
        data[TYPES("distribution")] = lambda tag: [element(tag, addresses.distribution_of(self.handle))]
        if isinstance((scope := self.engine.scope_for(caller)).resource, Database):
            data[TYPES("replicas")] = lambda tag: [
                element(
                    tag,
                    *self._copies.replicas(FederationResource.of(scope.settings).holds, partial(tables_of, scope)),
                    *(element(TYPES("takes"), fragment) for fragment in self._copies.allowed_fragments(caller)),
                )
            ]
        return data

    @operation("createService")
    def create_service(self, request: Element, caller: Caller) -> Element:
        if (copies := request.find("{*}creationParameters/{*}copies")) is None:
            return creation.create_service(self, self.engine, request, caller)
        listing = self._copies.add(copies, markup.child(request, "terminationTime"), self.engine.scope_for(caller))
        self._register_soon()
        return response(request, listing.locator.to_xml(OGSI("locator")), listing.termination_time())

    def _register_soon(self) -> None:
        for registration in self._registrations.copy().values():
            registration.refresh_soon()

    def _register_with_other_sites(self) -> None:
        remotes = map(FactoryRemote.of, self._site.settings.remotes.values())
        sites = [self.host.public_url, *(remote.url for remote in remotes if remote.registry)]
        wanted = set(map(addresses.registry_of, sites))
        for registry in wanted - self._registrations.keys():
            self._registrations[registry] = self._registration(registry, describe_for_other_site)
            self._registrations[registry].start()
        for registry in self._registrations.keys() - wanted:
            self._registrations.pop(registry).stop()

    def _registration(self, registry: str, content: Callable[[Scope, Copies, Cancellation], Element]) -> Registration:
        return Registration(
            self._site, registry, self.locator, lambda signal: content(self.scope, self._copies, signal)
        )
