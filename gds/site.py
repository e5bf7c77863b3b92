"""Assembles a site from its settings: state, remotes, and every service that an entry point offers."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from gds import plugins
from gds.access.caller import SITE
from gds.access.control import Access
from gds.cancellation import Cancellation
from gds.jobs import dormant
from gds.jobs.agenda import Agenda
from gds.jobs.means import Means
from gds.jobs.office import AllJobs
from gds.markup import Element
from gds.ogsi import addresses
from gds.ogsi.audit import Audit
from gds.ogsi.container import Container
from gds.ogsi.lifetime import Clock
from gds.ogsi.resolver import HandleResolver
from gds.settings import Settings
from gds.soap import outgoing, siblings
from gds.spool import Spool
from gds.state.database import open_state
from gds.state.lease import Lease
from gds.transport.guard import Remotes
from gds.transport.staging import Staging


@dataclass(frozen=True)
class Site:
    """What a `gds.services` entry point is called with. It deploys its services in `container`."""

    settings: Settings
    # Where relative paths in the settings start.
    folder: Path
    container: Container
    remotes: Remotes
    staging: Staging
    jobs: Means
    # Runs after the services have stopped.
    clean_up: ExitStack

    def call(self, handle: str, request: Element, cancellation: Cancellation) -> Element:
        """Call a short operation as the site: in the process if the service is ours, else through the guard."""
        if path := self.container.path_of(handle):
            return outgoing.call_here(self.container.find(path), request, SITE)
        return outgoing.Route.to(handle, self.remotes).call(request, cancellation)


@contextmanager
def open_site(settings: Settings, folder: Path, own_url: str, clock: Clock) -> Iterator[Site]:
    """`own_url` is where this server listens."""
    public_url = settings.server.public_url or own_url
    remotes = Remotes(settings.remotes, settings.private_paths)
    with open_state(settings.server) as state, ExitStack() as clean_up:
        lease = Lease(state, settings.server, public_url, own_url)
        container = Container(public_url, state, lease, Access(settings, state, clock), settings.limits, clock)
        staging, state_dir = Staging(remotes, state, lease), settings.server.state_dir
        spool = Spool(state_dir, settings.limits.spool_megabytes)
        jobs = Means(container, remotes, staging, spool, Agenda(container), state_dir / "jobs")
        site = Site(settings, folder, container, remotes, staging, jobs, clean_up)
        clean_up.enter_context(container.audit.running())
        container.deploy(HandleResolver(container, siblings.call))
        container.deploy(Audit(container))
        container.deploy(AllJobs(jobs, addresses.JOBS))
        container.stand_in = dormant.stand_in
        for deploy in plugins.load_all("services"):
            deploy(site)
        with container.running(), container.timetable.running(), staging.sweeping(), jobs.agenda.running():
            yield site
