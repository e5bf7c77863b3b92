"""A job that has a queue, and a job that reads one."""

from abc import abstractmethod
from functools import partial
from typing import TYPE_CHECKING

from gds.container.access.caller import Caller
from gds.container.jobs.job import Job
from gds.container.jobs.rules import JobRules
from gds.container.jobs.state import JobStatus
from gds.container.ogsi.service_data import ServiceData
from gds.errors import NotPermitted, ServiceHasTerminated
from gds.markup import GDS, Element, element
from gds.services.distribution.queue.delivery_queue import DeliveryQueue
from gds.soap import lifetime

if TYPE_CHECKING:
    from gds.services.distribution.service import DistributionService


class QueueOwner(Job):
    held_by = "its maker"
    factory: "DistributionService"

    def __init__(self, parent: "DistributionService", path: str, creator: Caller, rules: JobRules) -> None:
        # Those that this server has loaded. The backlog knows them all.
        self.readers: dict[str, QueueReader] = {}
        super().__init__(parent, path, creator, rules)
        self.backlog = DeliveryQueue(self, parent.disk)
        self.backlog.recover()

    def check_creator(self) -> None:
        """That its creator may still read the resource, and is not another user with a revoked one's name."""
        self.host.access.check_is_current(self.creator)
        self.factory.admit(self.creator, "findServiceData")
        if self.context.revocations_of(self.creator) != self.state.revocations:
            raise NotPermitted(f"The user '{self.creator.name}' has been revoked since the {self.noun} was started.")

    def release_readers_that_are_done(self) -> None:
        for reader in self.readers.copy().values():
            if reader.status in (JobStatus.COMPLETED, JobStatus.CANCELLED):
                self.backlog.release(reader.path, has_lapsed=False)

    def wake_readers(self) -> None:
        for reader in self.readers.copy().values():
            reader.wake(self.backlog)

    def service_data(self, caller: Caller) -> ServiceData:
        return super().service_data(caller) | {GDS("backlog"): lambda tag: [self.backlog_view(tag)]}

    def backlog_view(self, tag: str, reader: str | None = None) -> Element:
        """Of the whole queue, or of one reader's part."""
        contents, url = self.backlog.contents, self.host.public_url
        entries = self.backlog.owed(reader) if reader else contents.entries
        places = [
            element(
                GDS("reader"),
                attributes={
                    "id": url + path,
                    "after": place.number,
                    "deliveries": len(place.owed(contents.entries)),
                    "holds": place.role == "reading",
                },
            )
            for path, place in sorted(contents.places.items(), key=lambda it: it[1].since)
            if reader in (None, path)
        ]
        facts = {"published": contents.head.number, "deliveries": len(entries), "bytes": sum(it.size for it in entries)}
        oldest = lifetime.spell(entries[0].published) if entries else None
        return element(tag, *places, attributes={**facts, "oldest": oldest})

    def stop(self) -> None:
        super().stop()
        self.backlog.close()

    def end(self, how: str) -> None:
        self.backlog.close(ServiceHasTerminated(f"The {self.noun} {how}."))
        super().end(how)

    def clean_up(self) -> None:
        super().clean_up()
        self.backlog.remove()


class QueueReader(Job):
    @property
    @abstractmethod
    def upstream(self) -> QueueOwner | None:
        """The job whose queue it reads."""

    @property
    def status(self) -> JobStatus:
        return self.state.status

    @property
    def is_prompt(self) -> bool:
        """Whether it runs as soon as a delivery waits."""
        schedule = self.state_machine.schedule
        return "schedule" not in self.rules or (schedule.on_change and bool(schedule.within(self.container.clock())))

    def follow(self, upstream: QueueOwner) -> None:
        """Call it when the job is made or loaded."""
        upstream.backlog.join(self.path)
        upstream.readers[self.path] = self
        self.container.state.eventually(partial(self.wake, upstream.backlog))

    def wake(self, backlog: DeliveryQueue) -> None:
        if self.is_prompt and self.status is not JobStatus.CANCELLED and backlog.owed(self.path):
            self.state_machine.request_run()

    def change_rules(self, change: JobRules, caller: Caller) -> None:
        super().change_rules(change, caller)
        if upstream := self.upstream:
            if self.status.is_live:
                upstream.backlog.come_back(self.path)
            self.wake(upstream.backlog)

    def cancel(self, request: Element, caller: Caller) -> Element:
        reply = super().cancel(request, caller)
        if upstream := self.upstream:
            upstream.release_readers_that_are_done()
        return reply

    def end(self, how: str) -> None:
        if upstream := self.upstream:
            upstream.readers.pop(self.path, None)
        super().end(how)

    def clean_up(self) -> None:
        super().clean_up()
        if upstream := self.upstream:
            self.container.state.eventually(partial(upstream.backlog.leave, self.path))
