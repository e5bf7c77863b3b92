"""What jobs work with, as one user may use it."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from gds.container.access.caller import SITE, Caller
from gds.container.audit import redaction
from gds.container.audit.record import BY_A_JOB, AuditRecord
from gds.container.calls.data_service import DataService
from gds.container.calls.link import InProcess, Link, link_to
from gds.container.calls.sessions import Sessions
from gds.container.jobs.audit import AuditedTransfer, recorded
from gds.container.jobs.schedule_index import ScheduleIndex
from gds.container.ogsi.container import Container
from gds.container.staging import Staging
from gds.core.disk import Spool
from gds.transport.guard import Remotes


@dataclass(frozen=True)
class JobContext:
    container: Container
    remotes: Remotes
    staging: Staging
    spool: Spool
    agenda: ScheduleIndex
    # For files that outlast the process. Each server has its own.
    folder: Path
    caller: Caller = SITE
    # The names of the site's resources that have admitted the caller.
    resources_used: set[str] = field(default_factory=set)

    def of(self, caller: Caller) -> "JobContext":
        remotes = self.remotes.for_user(caller.name, partial(self.container.access.may_use, caller))
        return replace(self, caller=caller, remotes=remotes, resources_used=set())

    def of_job(self, path: str, creator: Caller) -> "JobContext":
        """The audit record has the job in the place of the caller's address."""
        return self.of(replace(creator, address=BY_A_JOB + redaction.line(path)))

    def moving(
        self, operation: str, job: str, source: str, target: str, resource: str | None = None
    ) -> AbstractContextManager[AuditedTransfer]:
        """Records that the block moves data for the job at this path. It does not run if that cannot be recorded."""
        record = AuditRecord(self.caller.name, self.caller.address, resource, job, operation)
        return recorded(self.container.audit, record, source, target)

    def link(self, address: str) -> Link:
        """To a service of this site as the caller, or of another with its remote's token."""
        return link_to(address, InProcess(self.container, self.caller, self.resources_used), self.remotes)

    @contextmanager
    def data_service(self, factory: str) -> Iterator[DataService]:
        """Its sessions end with the block."""
        sessions = Sessions(address := factory.rstrip("/"))
        try:
            yield DataService(address, self.link(address), sessions)
        finally:
            sessions.close()()

    def check_rights(self) -> None:
        """That the caller may still use all that has been used through these means."""
        access = self.container.access
        access.check_is_current(self.caller)
        for resource in self.resources_used.copy():
            access.check_read(self.caller, resource)
        access.check_still_uses(self.caller, self.remotes.used.copy())
