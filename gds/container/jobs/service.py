"""The base class of deployed services that create and list jobs."""

from collections.abc import Iterator
from typing import Any, TypeVar

from sqlalchemy import ColumnElement, func, select

from gds import markup
from gds.container.access.caller import Caller
from gds.container.access.control import refusal
from gds.container.jobs.context import JobContext
from gds.container.jobs.job import Job, JobFactory
from gds.container.jobs.orphans import as_orphaned
from gds.container.jobs.state import JobState
from gds.container.ogsi.service_data import ServiceData
from gds.container.state.keys import undecryptable
from gds.container.state.tables import instances, jobs
from gds.errors import NotFound
from gds.markup import GDS, Element, element
from gds.soap import addresses

Kind = TypeVar("Kind", bound=Job)

_ROOTS = instances.alias()
_HOLDER = select(_ROOTS.c.holder).where(_ROOTS.c.path == instances.c.root).scalar_subquery().label("holder")


class JobService(JobFactory):
    """A service that creates jobs, and shows a caller theirs. The site's owners see everyone's."""

    def __init__(self, context: JobContext, path: str) -> None:
        super().__init__(context.container, path)
        self.context = context

    @property
    def listed_path(self) -> str:
        """It shows the jobs below this path."""
        return self.path

    def job(self, handle: str, kind: type[Kind]) -> Kind:
        """One of its jobs, by id. It does not ask whether the job admits the caller. Call it from what is `relayed`."""
        path = self.container.path_of(handle.strip()) or ""
        if path.startswith(f"{self.path}/") and isinstance(found := self.container.find(path), kind):
            return found
        raise NotFound(
            f"'{handle[:200]}' is no {kind.noun} of this service.", hint="An id is the handle that its creation gave."
        )

    def service_data(self, caller: Caller) -> ServiceData:
        return super().service_data(caller) | {
            GDS("job"): lambda tag: [
                self._state_in(row).to_xml(tag, handle, row.owner, row.after)
                for handle, row in self._rows(caller, jobs.c.standing, instances.c.root, _HOLDER)
            ],
            GDS("rules"): lambda tag: [
                element(tag, element(GDS("id"), handle), markup.parse(row.rules))
                for handle, row in self._rows(caller, jobs.c.rules)
            ],
            GDS("privilege"): lambda tag: self._privileges(tag, caller),
        }

    def _rows(self, caller: Caller, *columns: ColumnElement[Any]) -> Iterator[tuple[str, Any]]:
        """From the state database, because other servers may hold some."""
        query = select(jobs.c.path, instances.c.owner, instances.c.after, *columns).join_from(jobs, instances)
        is_below = func.substr(jobs.c.path, 1, len(below := f"{self.listed_path}/")) == below
        query = query.where(is_below, instances.c.after > self.host.clock()).order_by(instances.c.created)
        if not self.host.access.is_owner(caller):
            if not caller.name:
                # All such callers count as one user, so only its handle tells whose a job is.
                raise refusal(caller, "list jobs, but only call one by its id")
            query = query.where(instances.c.owner == caller.name)
        with self.container.state.transaction() as state:
            rows = state.execute(query.where(jobs.c.path.not_in(undecryptable(state)))).all()
        return ((self.host.public_url + row.path, row) for row in rows)

    def _state_in(self, row: Any) -> JobState:
        state = JobState.read(row.standing)
        if row.holder or row.root.rpartition("/")[0] in self.container.deployed:
            return state
        return as_orphaned(state, self.host.public_url + row.path, self.host.clock())

    def _privileges(self, tag: str, caller: Caller) -> list[Element]:
        access, url = self.host.access, self.host.public_url
        readable = [name for name in access.settings.resources if access.may_read(caller, name)]
        rights = [(url + addresses.factory(name), access.may_write(caller, name)) for name in readable]
        rights += [(str(root), is_writable) for root, is_writable in self.context.for_caller(caller).remotes.usable()]
        return [element(tag, address, attributes={"write": is_writable}) for address, is_writable in rights]


class AllJobs(JobService):
    """The service that lists the jobs of the whole site."""

    port = "Jobs"

    @property
    def listed_path(self) -> str:
        return addresses.SERVICES
