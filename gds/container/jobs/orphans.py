"""The jobs of a resource that the server lacks, as after a typo in its settings. They wait, with their queues."""

from dataclasses import replace
from typing import Any

from gds import markup
from gds.container.access.caller import Caller
from gds.container.audit.record import AuditRecord
from gds.container.jobs.job import MARK, Job
from gds.container.jobs.state import JobState, JobStatus
from gds.container.ogsi.container import Container
from gds.container.ogsi.instance import Instance, Parent
from gds.container.ogsi.service_data import ServiceData
from gds.container.state.instances import StoredInstance
from gds.container.state.tables import jobs
from gds.errors import ServerUnavailable
from gds.markup import GDS, Element, element
from gds.soap import faults

_ALLOWED = ("findServiceData", "destroy")


class MissingJobFactory(Parent):
    """A stand-in for the service that created such jobs. It takes no calls."""

    port = "Job"

    def instance(self, path: str, content: bytes) -> "OrphanedJob":
        return OrphanedJob(self, path)


class OrphanedJob(Instance, MissingJobFactory):
    """A job whose service is missing. It can be read and dropped, and ends when the job would have."""

    noun = "job"
    container: Container

    def admit(self, caller: Caller, operation: str) -> None:
        if not self.host.access.is_owner(caller):
            super().admit(caller, operation)
        if operation not in _ALLOWED:
            raise _unavailable()

    def service_data(self, caller: Caller) -> ServiceData:
        def view(tag: str) -> list[Element]:
            state = as_orphaned(JobState.read(self._row().standing), self.handle, self.host.clock())
            return [state.to_xml(tag, self.handle, self.owner, self.window.after)]

        return super().service_data(caller) | {
            GDS("job"): view,
            GDS("rules"): lambda tag: [element(tag, element(GDS("id"), self.handle), markup.parse(self._row().rules))],
        }

    def destroy(self, request: Element, caller: Caller) -> Element:
        record = AuditRecord(caller.name, caller.address, None, self.path, "dropJob")
        with self.container.audit.recording(record, request, only_stops=True):
            return super().destroy(request, caller)

    @classmethod
    def operations(cls) -> dict[str, str]:
        """Those of a job, so that `admit` can say why they are refused."""
        return Job.operations()

    def _row(self) -> Any:
        with self.container.state.transaction() as state:
            return state.execute(jobs.select().where(jobs.c.path == self.path)).one()


def substitute_parent(container: Container, row: StoredInstance) -> Parent | None:
    return MissingJobFactory(container, row.parent) if row.content.startswith(MARK) else None


def as_orphaned(state: JobState, handle: str, now: float) -> JobState:
    """How such a job is shown. Its row stays as it was."""
    if not state.status.is_live:
        return state
    fault = markup.serialise(faults.to_xml(_unavailable(), handle, now)).decode()
    return replace(state, status=JobStatus.FAILED, fault=fault)


def _unavailable() -> ServerUnavailable:
    return ServerUnavailable(
        "No running server publishes the job's resource.", hint="The job goes on by itself when one does."
    )
