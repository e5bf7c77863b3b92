"""A job as a grid service. A kind of job is a subclass, with its `checked` and its `work`."""

import threading
from abc import abstractmethod
from contextlib import AbstractContextManager
from copy import deepcopy
from typing import ClassVar

from gds import markup
from gds.container.access.caller import Caller
from gds.container.audit.record import AuditRecord
from gds.container.jobs import quotas, transient_errors
from gds.container.jobs.attempt import JobAttempt
from gds.container.jobs.context import JobContext
from gds.container.jobs.factory import JobFactory
from gds.container.jobs.rules import JobRules
from gds.container.jobs.schedule import JobSchedule, check_runs_before
from gds.container.jobs.state import JobStatus
from gds.container.jobs.state_machine import CLEAN_UP_SECONDS, JobStateMachine
from gds.container.ogsi.container import Container
from gds.container.ogsi.instance import Instance
from gds.container.ogsi.service import argument, operation
from gds.container.ogsi.service_data import ServiceData
from gds.core.threads import Task
from gds.errors import BadMessage, GdsError, Terminated
from gds.markup import GDS, Element, element
from gds.soap.lifetime import LifetimePolicy

_FOR_OWNERS = ("findServiceData", "stop", "cancel", "destroy")
_ONLY_STOP = ("stopJob", "cancelJob", "dropJob")


class Job(Instance, JobFactory):
    """Its `noun` is also the name of its rules: `subscription` has the SubscriptionType of wsdl/jobs.xsd."""

    port = "Job"
    interfaces = (*Instance.interfaces, GDS("Job"))
    container: Container
    factory: JobFactory
    # The rules that cannot be altered.
    fixed: ClassVar[tuple[str, ...]] = ()

    def __init__(self, parent: JobFactory, path: str, creator: Caller, rules: JobRules) -> None:
        """It is also called when a server takes the job over. It must not reach out of the site."""
        super().__init__(parent, path)
        self.means, self.creator = parent.means, creator
        self.course = JobStateMachine(self, rules)
        self._cleaning: Task | None = None
        self._altering = threading.RLock()

    @classmethod
    @abstractmethod
    def checked(cls, parent: JobFactory, rules: JobRules, means: JobContext) -> JobRules:
        """The rules as they are to be stored, or a refusal. `means` are the caller's. It is also asked at `alter`."""

    @abstractmethod
    def work(self, attempt: JobAttempt) -> None:
        """Do a run. The server may die at any point, even after the return, and the same run is then tried again."""

    @classmethod
    def schedule_in(cls, rules: JobRules, now: float) -> JobSchedule:
        """Without one in its rules, it is on demand."""
        return JobSchedule.of(rules) or JobSchedule()

    def check_rights(self) -> None:
        """That the creator may still have this job. An attempt's means check what is used through them."""
        self.root.factory.admit(self.creator, "findServiceData")

    def may_pass(self, error: GdsError) -> bool:
        """Whether another attempt could succeed. If not, the job is FAILED until it is started again."""
        return transient_errors.may_pass(error, self.course.record.standing.repeats_of(error))

    @property
    def gives_up(self) -> bool:
        """Whether limits.job_attempts failures in a row end it. One that recurs retries for as long as it lives."""
        return not (self.course.schedule.cron or self.course.schedule.on_change)

    @property
    def makes_way(self) -> bool:
        """Whether it may be dropped to make room once it is COMPLETED. It is asked once, before `__init__` is over."""
        return not self.kinds

    @property
    def is_busy(self) -> bool:
        """A server that drains ends the attempt, and keeps the job until that is over."""
        return self.course.is_attempting

    def clean_up(self) -> None:
        """The job has ended, and its last attempt is over. Its rows in the state database go by themselves."""

    @property
    def rules(self) -> JobRules:
        return self.course.record.rules

    @property
    def memo(self) -> str:
        return self.course.record.memo

    @property
    def policy(self) -> LifetimePolicy:
        return self.policy_for(self.creator)

    def admit(self, caller: Caller, operation: str) -> None:
        if not (operation in _FOR_OWNERS and self.host.access.is_owner(caller)):
            super().admit(caller, operation)

    def service_data(self, caller: Caller) -> ServiceData:
        return super().service_data(caller) | {
            GDS("job"): lambda tag: [self.view(tag)],
            GDS("rules"): lambda tag: [element(tag, element(GDS("id"), self.handle), deepcopy(self.rules.node))],
        }

    def view(self, tag: str = GDS("job")) -> Element:
        return self.course.record.standing.to_xml(tag, self.handle, self.owner, self.window.after)

    def reply(self, request: Element) -> Element:
        return element(GDS(f"{markup.local_name(request)}Response"), self.view())

    @operation("alter")
    def alter(self, request: Element, caller: Caller) -> Element:
        self.change_rules(JobRules.given(self.noun, argument(request, self.noun)), caller)
        return self.reply(request)

    def change_rules(self, change: JobRules, caller: Caller) -> None:
        self.course.check_is_not_cancelled()
        quotas.check_size(self.container, change)
        for name in self.fixed:
            if name in change:
                raise BadMessage(f"The {name} of a {self.noun} cannot be altered.", hint="Create a new one.")
        window = self.window_in(change, self.creator) if "ends" in change else self.window
        if (schedule := markup.child(change.node, "schedule")) is not None and len(schedule):
            self.check_schedule(change, window.after)
        elif "ends" in change and schedule is None and (due := self.course.record.standing.scheduled):
            check_runs_before(due, window.after)
        # Each of two changes at once must see the other.
        with self._altering:
            rules = self.checked(self.factory, self.rules.altered(change), means := self.means.of(caller))
            with self.recording("alterJob", change.node, caller):
                self.course.alter(rules, means=means)
                if "ends" in change:
                    self.container.move_window(self, lambda _: window)

    def recording(self, action: str, document: Element, caller: Caller) -> AbstractContextManager[None]:
        """For the audit record of who steers the job."""
        record = AuditRecord(caller.name, caller.address, self.resource_served, self.path, action)
        return self.container.audit.recording(record, document, only_stops=action in _ONLY_STOP)

    @operation("start")
    def resume(self, request: Element, caller: Caller) -> Element:
        with self.recording("startJob", request, caller):
            self.course.start()
            self.course.check_is_live()
        return self.reply(request)

    @operation("run")
    def run_now(self, request: Element, caller: Caller) -> Element:
        self.course.check_is_live()
        self.course.ask(at_once=True)
        return self.reply(request)

    @operation("stop")
    def pause(self, request: Element, caller: Caller) -> Element:
        with self.recording("stopJob", request, caller):
            return self._halt(JobStatus.STOPPED, request)

    @operation("cancel")
    def cancel(self, request: Element, caller: Caller) -> Element:
        with self.recording("cancelJob", request, caller):
            return self._halt(JobStatus.CANCELLED, request)

    def destroy(self, request: Element, caller: Caller) -> Element:
        with self.recording("dropJob", request, caller):
            reply = super().destroy(request, caller)
        if self._cleaning:
            self._cleaning.wait(CLEAN_UP_SECONDS)
        return reply

    def stop(self) -> None:
        self.course.let_go()

    def end(self, how: str) -> None:
        def clean_up() -> None:
            self.course.await_rest(None)
            self.clean_up()

        self.course.close(Terminated(f"The {self.noun} {how}."))
        self._cleaning = self.container.threads.start(clean_up, "clean-up")

    def _halt(self, status: JobStatus, request: Element) -> Element:
        self.course.halt(status)
        self.course.await_rest()
        return self.reply(request)
