"""A service that makes jobs, at addresses below its own."""

from copy import deepcopy
from typing import TYPE_CHECKING, ClassVar

from gds import markup
from gds.access.caller import Caller
from gds.audit.record import Part, Record
from gds.errors import BadSchedule
from gds.jobs.means import Means
from gds.jobs.rules import Rules
from gds.jobs.schedule import Schedule
from gds.markup import OGSI, Element, element
from gds.ogsi import addresses
from gds.ogsi.instance import Parent
from gds.perform.holdings import one_more

if TYPE_CHECKING:
    from gds.jobs.job import Job

# How the stored content of every job begins. Then comes its creator, around its first rules.
MARK = b"(a job) "


class Maker(Parent):
    kinds: ClassVar[tuple[type["Job"], ...]] = ()
    means: Means

    @property
    def resource_served(self) -> str | None:
        """The resource whose distribution service this is, or lies below."""
        below = self.path.removeprefix(addresses.distribution(""))
        return None if below == self.path else below.partition("/")[0]

    def kind_of(self, content: bytes) -> type["Job"]:
        return self._kind(_read(content)[1])

    def instance(self, path: str, content: bytes) -> "Job":
        creator, rules = _read(content)
        return self._kind(rules)(self, path, creator, rules)

    def make(self, kind: type["Job"], rules: Rules, caller: Caller, asked: Element | None = None) -> "Job":
        """All that is wrong with the rules is refused here, and then nothing is stored."""
        container = self.container
        if asked is None:
            asked = element(OGSI("terminationTime"), attributes={"after": rules.text("ends") or None})
        window = container.job_policy.first(asked, container.clock())
        self.check_schedule(rules, window.after)
        rules = kind.checked(self, rules, self.means.of(caller))
        creator = element("creator", deepcopy(rules.node), attributes={"name": caller.name, "subject": caller.subject})
        record = Record(caller.name, caller.address, self.resource_served, self.path, "createJob")
        with one_more(container, caller, MARK, "jobs", "jobs"), container.audit.recording(record, rules.node):
            job = container.create_within(self, caller, window, MARK + markup.serialise(creator))
            record.parts = [Part("job", kind.noun, job.path, True)]
        self.means.agenda.wake()
        return job  # type: ignore[return-value]

    def check_schedule(self, rules: Rules, ends: float) -> None:
        if schedule := Schedule.of(rules):
            schedule.check(self.container.clock(), ends)
            least = self.container.limits.shortest_change_seconds
            if schedule.seconds is not None and schedule.seconds < least:
                raise BadSchedule(
                    f"This site looks for changes at most every {least:g} s (limits.shortest_change_seconds)."
                )

    def _kind(self, rules: Rules) -> type["Job"]:
        return next(it for it in self.kinds if it.noun == markup.local_name(rules.node))


def _read(content: bytes) -> tuple[Caller, Rules]:
    """The creator has no token here, so a job outlasts a new token, though not a revocation."""
    creator: Element = markup.parse(content.removeprefix(MARK))
    return Caller(creator.get("name"), subject=creator.get("subject")), Rules(creator[0])
