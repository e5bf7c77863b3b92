"""The `gds.services` entry point that opens each resource, and deploys its factory."""

from dataclasses import replace

from gds.container.access.caller import SITE
from gds.container.site import Site
from gds.core import plugins
from gds.core.disk import Spool
from gds.perform.activity import Scope
from gds.perform.engine import Engine
from gds.resources import login_checks
from gds.resources.base import Origin, QueryHost, Resource
from gds.services.federation.settings import FederationSettings
from gds.services.results.store import ResultStore
from gds.soap import addresses
from gds_factory.factory import Factory


def deploy(site: Site) -> None:
    formats = {row_format.element: row_format for row_format in plugins.load_all("formats")}
    limits, container = site.settings.limits, site.container
    spool = Spool(site.settings.server.state_dir, limits.spool_megabytes)
    factories = set(map(addresses.factory, site.settings.resources))
    store = ResultStore(site.settings.server.state_dir / "kept", container.state, factories)
    host = QueryHost(container.quotas, container.duckdb, store.scratch)
    federations = FederationSettings.of(site.settings).federations
    opened = {name: _open(site, spool, host, name) for name in site.settings.resources if name not in federations}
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

            engine = FederatingEngine(Scope(name, unbound(settings, limits, container.duckdb), *common), store)
            container.deploy(FederatingFactory(site, engine, store))


def _open(site: Site, spool: Spool, host: QueryHost, name: str) -> dict[str | None, Resource]:
    """The resource through its own logins, and again for each user who has others."""
    settings, limits, private = site.settings.resources[name], site.settings.limits, site.settings.private_paths
    opened = {}
    for user in login_checks.login_owners(settings):
        origin = Origin(*settings.urls_of(user), site.folder, limits, spool, site.container.sandbox, private)
        origin = replace(origin, free_sql=settings.free_sql, host=host)
        opened[user] = login_checks.open_for(name, settings, user, origin)
        site.clean_up.callback(opened[user].close)
    return opened
