"""A service that makes jobs, at addresses below its own."""

from contextlib import suppress
from copy import deepcopy
from typing import TYPE_CHECKING, ClassVar, cast

from gds import markup
from gds.container.access.caller import Caller
from gds.container.audit.record import AuditedStream, AuditRecord
from gds.container.jobs import quotas
from gds.container.jobs.context import JobContext
from gds.container.jobs.rules import JobRules
from gds.container.jobs.schedule import JobSchedule, check_times
from gds.container.ogsi.instance import Parent
from gds.errors import BadMessage, BadSchedule, GdsError, NoSuchService
from gds.markup import Element, element
from gds.soap import addresses, lifetime
from gds.soap.lifetime import LifetimePolicy, TerminationWindow

if TYPE_CHECKING:
    from gds.container.jobs.job import Job

# How the stored content of every job begins. Then comes its creator, around its first rules.
MARK = b"(a job) "


class JobFactory(Parent):
    kinds: ClassVar[tuple[type["Job"], ...]] = ()
    means: JobContext

    @property
    def resource_served(self) -> str | None:
        """The resource whose distribution service this is, or lies below."""
        below = self.path.removeprefix(addresses.distribution(""))
        return None if below == self.path else below.partition("/")[0]

    def kind_of(self, content: bytes) -> type["Job"]:
        return self._kind(_read(content)[1])

    def instance(self, path: str, content: bytes) -> "Job":
        creator, rules = _read(content)
        job = self._kind(rules)(self, path, creator, rules)
        self.means.agenda.add(job.course)
        return job

    def make(self, kind: type["Job"], rules: JobRules, caller: Caller, asked: Element | None = None) -> "Job":
        """All that is wrong with the rules is refused here, and then nothing is stored. `asked` is OGSI's end."""
        container = self.container
        quotas.check_size(container, rules)
        policy = self.policy_for(caller)
        window = self.window_in(rules, caller) if asked is None else policy.first(asked, container.clock())
        self.check_schedule(rules, window.after)
        rules = kind.checked(self, rules, means := self.means.of(caller))
        creator = element("creator", deepcopy(rules.node), attributes={"name": caller.name, "subject": caller.subject})
        record = AuditRecord(caller.name, caller.address, self.resource_served, self.path, "createJob")
        with quotas.one_more(self.means, caller, rules), container.audit.recording(record, rules.node):
            job = cast("Job", container.create_within(self, caller, window, MARK + markup.serialise(creator)))
            record.parts = [AuditedStream("job", kind.noun, job.path, True)]
        # If this cannot be written, its first attempt notes the same.
        with suppress(GdsError):
            job.course.note_use(means)
        self.means.agenda.wake()
        return job

    def policy_for(self, creator: Caller) -> LifetimePolicy:
        """Where strangers can call, nobody answers for a job without a token, so it lasts as a kept result may."""
        policy, most = self.container.job_policy, self.container.kept_policy.longest_seconds
        if creator.name or self.container.access.settings.is_open:
            return policy
        return LifetimePolicy(min(policy.default_seconds, most), min(policy.longest_seconds, most))

    def window_in(self, rules: JobRules, creator: Caller) -> TerminationWindow:
        policy, now = self.policy_for(creator), self.container.clock()
        end = lifetime.read(text) if (text := rules.text("ends")) else now + policy.default_seconds
        if end <= now:
            raise BadMessage(
                f"The end {text} has passed: the site's clock says {lifetime.spell(int(now))}.",
                hint="An end without an offset is in UTC.",
            )
        return TerminationWindow(end := min(end, now + policy.longest_seconds), end)

    def check_schedule(self, rules: JobRules, ends: float) -> None:
        if schedule := JobSchedule.of(rules):
            check_times(rules)
            schedule.check(self.container.clock(), ends)
            least = self.container.limits.shortest_change_seconds
            if schedule.seconds is not None and schedule.seconds < least:
                raise BadSchedule(
                    f"This site looks for changes at most every {least:g} s (limits.shortest_change_seconds)."
                )

    def _kind(self, rules: JobRules) -> type["Job"]:
        noun = markup.local_name(rules.node)
        if not (kind := next((it for it in self.kinds if it.noun == noun), None)):
            raise NoSuchService(f"This service no longer makes a {noun}.")
        return kind


def _read(content: bytes) -> tuple[Caller, JobRules]:
    """The creator has no token here, so a job outlasts a new token, though not a revocation."""
    creator: Element = markup.parse(content.removeprefix(MARK))
    return Caller(creator.get("name"), subject=creator.get("subject")), JobRules(creator[0])
