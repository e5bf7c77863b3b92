"""The Factory port type: one for each resource, creating its sessions and kept results."""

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
from gds.resources.relational import Database, is_relational
from gds.services.federation import global_schema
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
        self._engine = engine
        self._store = store
        self.sessionless = SessionlessRequests(engine)
        # The resource's distribution service asks what it is.
        self.scope = engine.scope
        self._copies = Copies(self, engine.scope)
        global_schema.check_holds(engine.scope.name, engine.scope.settings, is_relational(engine.scope.resource))
        remotes = map(FactoryRemote.of, site.settings.remotes.values())
        sites = [site.container.public_url, *(remote.url for remote in remotes if remote.registry)]
        own, other = (partial(content, engine.scope, self._copies) for content in (describe, describe_for_other_site))
        self._registrations = [
            Registration(site, registry, self.locator, other if index else own)
            for index, registry in enumerate(dict.fromkeys(map(addresses.registry_of, sites)))
        ]

    def start(self) -> None:
        # The site is in its own registry by the time it says that it is ready. A large folder must not delay that.
        self._registrations[0].refresh(partial(describe, self.scope, self._copies, is_brief=True))
        for registration in self._registrations:
            registration.start()

    @property
    def is_busy(self) -> bool:
        return self.sessionless.is_busy

    def stop(self) -> None:
        self.sessionless.stop()
        for registration in self._registrations:
            registration.stop()

    def admit(self, caller: Caller, operation: str) -> None:
        self.host.access.check_read(caller, self._engine.scope.name)

    def description_for(self, caller: Caller) -> Element | None:
        """What the registry shows a user whose own login sees other tables than the entry lists."""
        if caller.name not in self._engine.scope.settings.logins:
            return None
        return describe(self._engine.scope_for(caller), self._copies, Cancellation())

    def scope_for(self, caller: Caller) -> Scope:
        return self._engine.scope_for(caller)

    def kind_of(self, content: bytes) -> type[Instance]:
        return KeptResult if content == KEPT else CopyListing if content.startswith(MARK) else Session

    def instance(self, path: str, content: bytes) -> Instance:
        if content == KEPT:
            return KeptResult(self, path, self._engine.scope, self._store)
        if content.startswith(MARK):
            return CopyListing(self, path, content, self._register_soon)
        return Session(self, path, self._engine)

    def service_data(self, caller: Caller) -> ServiceData:
        data = super().service_data(caller) | creation.factory_data(self._engine, caller)
        data[TYPES("distribution")] = lambda tag: [element(tag, addresses.distribution_of(self.handle))]
        if isinstance((scope := self._engine.scope_for(caller)).resource, Database):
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
            return creation.create_service(self, self._engine, request, caller)
        listing = self._copies.add(copies, markup.child(request, "terminationTime"), self._engine.scope_for(caller))
        self._register_soon()
        return response(request, listing.locator.to_xml(OGSI("locator")), listing.termination_time())

    def _register_soon(self) -> None:
        for registration in self._registrations:
            registration.refresh_soon()
