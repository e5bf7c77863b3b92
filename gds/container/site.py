"""Assembles a site from its settings: state, remotes, and every service that an entry point offers."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from gds.container.access.control import AccessControl
from gds.container.jobs import orphans
from gds.container.jobs.context import JobContext
from gds.container.jobs.scheduler import Scheduler
from gds.container.jobs.service import AllJobs
from gds.container.ogsi.audit_service import AuditService
from gds.container.ogsi.container import Container
from gds.container.ogsi.resolver import HandleResolver
from gds.container.staging import Staging
from gds.container.state.database import open_state
from gds.container.state.lease import Lease
from gds.core import plugins
from gds.core.disk import Spool
from gds.core.settings import Settings
from gds.soap import addresses
from gds.soap.lifetime import Clock
from gds.transport.guard import Remotes


@dataclass(frozen=True)
class Site:
    """A running site, as a `gds.services` entry point gets it. That deploys its services in `container`."""

    settings: Settings
    # Where relative paths in the settings start.
    folder: Path
    container: Container
    remotes: Remotes
    staging: Staging
    jobs: JobContext
    # Runs after the services have stopped.
    clean_up: ExitStack


@contextmanager
def open_site(settings: Settings, folder: Path, own_url: str, clock: Clock) -> Iterator[Site]:
    """`own_url` is where this server listens."""
    public_url = settings.server.public_url or own_url
    remotes = Remotes(settings.remotes, settings.private_paths)
    with open_state(settings.server) as state, ExitStack() as clean_up:
        lease = Lease(state, settings.server, public_url, own_url)
        container = Container(public_url, state, lease, AccessControl(settings, state, clock), settings.limits, clock)
        staging, state_dir = Staging(remotes, state, lease), settings.server.state_dir
        spool = Spool(state_dir, settings.limits.spool_megabytes)
        jobs = JobContext(container, remotes, staging, spool, Scheduler(container), state_dir / "jobs")
        site = Site(settings, folder, container, remotes, staging, jobs, clean_up)
        clean_up.enter_context(container.audit.running())
        container.deploy(HandleResolver(container))
        container.deploy(AuditService(container))
        container.deploy(AllJobs(jobs, addresses.JOBS))
        container.substitute_parent = orphans.substitute_parent
        for deploy in plugins.load_all("services"):
            deploy(site)
        with (
            container.running(),
            container.timer.running(),
            staging.sweeping(container.timer),
            jobs.scheduler.running(),
        ):
            yield site
