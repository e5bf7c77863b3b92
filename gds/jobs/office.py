"""A lasting service that makes jobs, and shows a caller theirs. The site's owners see everyone's."""

from collections.abc import Callable, Iterator
from functools import wraps
from typing import Any, TypeVar

import sqlalchemy

from gds import markup
from gds.access.caller import Caller
from gds.cancellation import Cancellation
from gds.errors import NotFound
from gds.jobs.job import Job
from gds.jobs.maker import Maker
from gds.jobs.means import Means
from gds.jobs.rules import Rules
from gds.jobs.standing import Standing
from gds.markup import GDS, Element, element
from gds.ogsi import addresses
from gds.ogsi.service_data import ServiceData
from gds.ogsi.sharing import Elsewhere
from gds.soap.outgoing import Route
from gds.soap.siblings import SiblingHttp
from gds.state.tables import instances, jobs

Kind = TypeVar("Kind", bound=Job)
Self = TypeVar("Self", bound="Office")


class Office(Maker):
    def __init__(self, means: Means, path: str) -> None:
        super().__init__(means.container, path)
        self.means = means

    @property
    def purview(self) -> str:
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
                Standing.read(it.standing).to_xml(tag, handle, rules, it.owner, it.after)
                for handle, rules, it in self._rows(caller)
            ],
            GDS("rules"): lambda tag: [
                element(tag, element(GDS("id"), handle), rules.node) for handle, rules, _ in self._rows(caller)
            ],
            GDS("privilege"): lambda tag: self._privileges(tag, caller),
        }

    def _rows(self, caller: Caller) -> Iterator[tuple[str, Rules, Any]]:
        """From the state database, because other servers may hold some."""
        query = sqlalchemy.select(jobs.c.path, jobs.c.rules, jobs.c.standing, instances.c.owner, instances.c.after)
        query = query.join(instances).where(instances.c.after > self.host.clock()).order_by(instances.c.created)
        if not self.host.access.is_owner(caller):
            query = query.where(instances.c.owner == caller.name)
        with self.container.state.transaction() as state:
            rows = [it for it in state.execute(query) if it.path.startswith(f"{self.purview}/")]
        return ((self.host.public_url + it.path, Rules(markup.parse(it.rules)), it) for it in rows)

    def _privileges(self, tag: str, caller: Caller) -> list[Element]:
        access, url = self.host.access, self.host.public_url
        readable = [it for it in access.settings.resources if access.may_read(caller, it)]
        rights = [(url + addresses.factory(it), access.may_write(caller, it)) for it in readable]
        rights += [(str(root), is_writable) for root, is_writable in self.means.of(caller).remotes.usable()]
        return [element(tag, address, attributes={"write": is_writable}) for address, is_writable in rights]


def relayed(method: Callable[[Self, Element, Caller], Any]) -> Callable[[Self, Element, Caller], Any]:
    """For an operation that names a job: the server that holds the job answers it."""

    @wraps(method)
    def answer(office: Self, request: Element, caller: Caller) -> Any:
        try:
            return method(office, request, caller)
        except Elsewhere as elsewhere:
            http = SiblingHttp(elsewhere.sibling, caller)
            return Route(http, http.address(office.path)).call(request, Cancellation(), is_short=False)

    return answer


class AllJobs(Office):
    port = "Jobs"

    @property
    def purview(self) -> str:
        return addresses.SERVICES
