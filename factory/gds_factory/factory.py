"""The Factory port type: one for each resource, creating its sessions and kept results."""

from functools import partial

from gds import markup
from gds.container.access.caller import SITE, Caller
from gds.container.ogsi.instance import Instance, Parent
from gds.container.ogsi.service import operation, response
from gds.container.ogsi.service_data import ServiceData
from gds.container.site import Site
from gds.core import plugins
from gds.core.cancellation import Cancellation
from gds.core.disk import Spool
from gds.markup import OGSI, TYPES, Element, element
from gds.perform.activity import Scope
from gds.perform.engine import Engine
from gds.resources import login_checks
from gds.resources.base import Origin, Resource
from gds.resources.relational import Database
from gds.services.federation import global_schema
from gds.services.federation.settings import FederationResource, FederationSettings
from gds.services.results import creation
from gds.services.results.activity import KEPT
from gds.services.results.service import KeptResult
from gds.services.results.store import ResultStore
from gds.services.session.description import tables_of
from gds.services.session.service import Session
from gds.soap import addresses
from gds_factory.copies import MARK, Copies, CopyListing
from gds_factory.registration import Registration, describe, describe_abroad
from gds_factory.settings import FactoryRemote


def deploy(site: Site) -> None:
    formats = {row_format.element: row_format for row_format in plugins.load_all("formats")}
    limits, container = site.settings.limits, site.container
    spool = Spool(site.settings.server.state_dir, limits.spool_megabytes)
    factories = set(map(addresses.factory, site.settings.resources))
    store = ResultStore(site.settings.server.state_dir / "kept", container.state, factories)
    federations = FederationSettings.of(site.settings).federations
    opened = {name: _open(site, spool, name) for name in site.settings.resources if name not in federations}
    logins = login_checks.LoginChecker(site.settings, opened)
    login_checks.refuse(logins.problems())
    container.access.validators.append(logins.veto)
    for name, settings in site.settings.resources.items():
        common = (settings, container, site.remotes, site.staging, spool, formats, SITE)
        if name in opened:
            own = {user: resource for user, resource in opened[name].items() if user}
            container.deploy(Factory(site, Engine(Scope(name, opened[name][None], *common), own), store))
        else:
            # Only a site that federates loads the SQL parser.
            from gds.services.federation.perform_engine import FederatingEngine, unbound
            from gds_factory.federation import FederatingFactory

            engine = FederatingEngine(Scope(name, unbound(settings, limits), *common), store)
            site.clean_up.callback(engine.spare.close)
            container.deploy(FederatingFactory(site, engine, store))


def _open(site: Site, spool: Spool, name: str) -> dict[str | None, Resource]:
    """The resource through its own logins, and again for each user who has others."""
    settings, limits, private = site.settings.resources[name], site.settings.limits, site.settings.private_paths
    opened = {}
    for user in login_checks.holders(settings):
        origin = Origin(*settings.urls_of(user), site.folder, limits, spool, site.container.sandbox, private)
        opened[user] = login_checks.open_for(name, settings, user, origin)
        site.clean_up.callback(opened[user].close)
    return opened


class Factory(Parent):
    port = "GDSFactory"
    interfaces = creation.FACTORY_INTERFACES

    def __init__(self, site: Site, engine: Engine, store: ResultStore) -> None:
        super().__init__(site.container, addresses.factory(engine.scope.name))
        self._engine = engine
        self._store = store
        # The resource's distribution service asks what it is.
        self.scope = engine.scope
        self._copies = Copies(self, engine.scope)
        global_schema.check_holds(engine.scope.name, engine.scope.settings, isinstance(engine.scope.resource, Database))
        remotes = map(FactoryRemote.of, site.settings.remotes.values())
        sites = [site.container.public_url, *(remote.url for remote in remotes if remote.registry)]
        own, abroad = (partial(it, engine.scope, self._copies) for it in (describe, describe_abroad))
        self._registrations = [
            Registration(site, registry, self.locator, abroad if index else own)
            for index, registry in enumerate(dict.fromkeys(map(addresses.registry_of, sites)))
        ]

    def start(self) -> None:
        # The site is in its own registry by the time it says that it is ready.
        self._registrations[0].refresh()
        for registration in self._registrations:
            registration.start()

    def stop(self) -> None:
        for registration in self._registrations:
            registration.stop()

    def admit(self, caller: Caller, operation: str) -> None:
        self.host.access.check_read(caller, self._engine.scope.name)

    def description_for(self, caller: Caller) -> Element | None:
        """What the registry shows a user whose own login sees other tables than the entry lists."""
        if caller.name not in self._engine.scope.settings.logins:
            return None
        return describe(self._engine.scope_for(caller), self._copies, Cancellation())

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
                    *(element(TYPES("takes"), it) for it in self._copies.taken_from(caller)),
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
            registration.hurry()
