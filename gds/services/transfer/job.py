"""A transfer service instance. It has one job at a time, and each job is one of its runs."""

import threading
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache
from importlib import metadata

from gds import markup
from gds.container.access.caller import Caller
from gds.container.jobs.attempt import JobAttempt
from gds.container.jobs.context import JobContext
from gds.container.jobs.job import Job, JobFactory
from gds.container.jobs.rules import JobRules
from gds.container.jobs.schedule import JobSchedule
from gds.container.jobs.state import JobStatus
from gds.container.ogsi.service_data import ServiceData
from gds.errors import (
    BadMessage,
    CallerError,
    GdsError,
    JobCancelled,
    NotFound,
    SessionBusy,
    TransferFailed,
    TransferRefused,
)
from gds.markup import GDS, Element, element
from gds.services.transfer.batch import Batch
from gds.services.transfer.copier import check_files, discard_parts, files_in
from gds.services.transfer.file_status import FileEntry, FileStatus, FileStatusStore, stored_entries
from gds.services.transfer.group import File
from gds.services.transfer.settings import TransferLimits

_MOST_NAMED = 10


class _OnlyWhenStarted(JobSchedule):
    """A schedule that asks for no run, and leaves the job COMPLETED after each."""

    @property
    def is_on_demand(self) -> bool:
        return False

    def first(self, now: float) -> None:
        return None


class Transfer(Job):
    """A Reliable File Transfer service instance."""

    noun = "transfer"

    def __init__(self, parent: JobFactory, path: str, creator: Caller, rules: JobRules) -> None:
        self._control_lock = threading.Lock()
        # How far each file of the attempt under way has come.
        self._done: dict[str, int] = {}
        super().__init__(parent, path, creator, rules)

    @classmethod
    def validate(cls, parent: JobFactory, rules: JobRules, context: JobContext) -> JobRules:
        check_files(context, files_in(rules))
        if (rules.number("streams", 1, TransferLimits.of(context.container.limits).transfer_streams) or 0) % 1:
            raise BadMessage("streams must be a whole number.")
        return rules

    @classmethod
    def schedule_in(cls, rules: JobRules, now: float) -> JobSchedule:
        return _OnlyWhenStarted()

    def work(self, attempt: JobAttempt) -> None:
        statuses = FileStatusStore(attempt, self.state_machine.record.fence)
        self._done = statuses.done
        try:
            streams = int(float(attempt.rules.text("streams") or 0))
            most = TransferLimits.of(self.container.limits).transfer_streams
            if errors := Batch(statuses, files := files_in(attempt.rules), min(streams, most)).run():
                raise _failure(statuses, files, errors)
        finally:
            self._done = {}

    def clean_up(self) -> None:
        discard_parts(self)

    def change_rules(self, change: JobRules, caller: Caller) -> None:
        raise BadMessage("A transfer cannot be altered.", hint="Cancel its job, and start another.")

    def run_now(self, request: Element, caller: Caller) -> Element:
        raise BadMessage("A transfer has no schedule to run ahead of.", hint="Call start.")

    def resume(self, request: Element, caller: Caller) -> Element:
        with self._control_lock:
            state = self.state
            if (description := markup.child(request, "transfer")) is None:
                if not state.asked:
                    raise BadMessage("This transfer has no job to resume.", hint="Give start a transfer with files.")
                if state.status is JobStatus.CANCELLED:
                    raise JobCancelled("The transfer's job is CANCELLED.", hint="Give start a transfer with files.")
                return super().resume(request, caller)
            if state.asked > state.runs and state.status not in (JobStatus.FAILED, JobStatus.CANCELLED):
                raise SessionBusy(
                    f"This transfer's job {state.asked} is {state.status}, and it takes one job at a time.",
                    hint="Wait for it, cancel it, or create another transfer.",
                )
            rules = self.validate(self.factory, job_in(description), context := self.context.for_caller(caller))
            with self.recording("startJob", request, caller):
                discard_parts(self)
                self.state_machine.restart(rules, context)
            return self.reply(request)

    def pause(self, request: Element, caller: Caller) -> Element:
        return super().pause(request, caller) if self.state.asked else self.reply(request)

    def cancel(self, request: Element, caller: Caller) -> Element:
        with self._control_lock:
            latest = self.state.asked
            if (given := markup.texts(request, "jobId")) and (given != [str(latest)] or not latest):
                raise NotFound(
                    f"'{given[0][:40]}' is not this transfer's latest job.", hint="A jobId is the runsAsked of start."
                )
            if not latest:
                return self.reply(request)
            reply = super().cancel(request, caller)
            discard_parts(self)
            return reply

    def service_data(self, caller: Caller) -> ServiceData:
        entries = cache(lambda: list(self._entries()))

        def each(tag: str, facts: Callable[[str, FileEntry], dict[str, object]]) -> Iterator[Element]:
            for target, entry in entries():
                known = {"source": entry.source, "target": target, **facts(target, entry)}
                shown = (element(GDS(name), str(value)) for name, value in known.items() if value not in (None, ""))
                yield element(tag, *shown)

        return super().service_data(caller) | {
            GDS("fileTransferStatus"): lambda tag: each(tag, _status),
            GDS("fileTransferProgress"): lambda tag: each(tag, self._progress),
            GDS("fileTransferRestartMarker"): lambda tag: each(tag, lambda _, entry: {"marker": str(entry.marker)}),
            GDS("version"): version,
        }

    def _progress(self, target: str, entry: FileEntry) -> dict[str, object]:
        return {"done": self._done.get(target, entry.marker.size), "total": entry.size}

    def _entries(self) -> Iterator[tuple[str, FileEntry]]:
        """An entry says how its last attempt left it, and the job's status overrules that."""
        record = self.state_machine.record
        state, stored = record.state, stored_entries(record.fence, self.path, record.state.asked)
        for source, target in files_in(record.rules):
            entry = stored.get(target) or FileEntry(source)
            if entry.status not in (FileStatus.FINISHED, FileStatus.FAILED):
                if state.status is JobStatus.CANCELLED:
                    entry = FileEntry(source, FileStatus.CANCELLED, entry.stamp)
                elif state.status is JobStatus.FAILED:
                    entry = replace(entry, status=FileStatus.FAILED)
                elif state.status is not JobStatus.RUNNING and entry.status is FileStatus.ACTIVE:
                    entry = replace(entry, status=FileStatus.PENDING)
            yield target, entry


def job_in(description: Element) -> JobRules:
    if "file" not in (rules := JobRules.parse(Transfer.noun, description)):
        raise BadMessage("A transfer needs a file, with its source and its target.")
    if "ends" in rules:
        raise BadMessage("A job lasts as long as its transfer service.", hint="Call requestTerminationAfter.")
    return rules


def version(tag: str) -> list[Element]:
    return [element(tag, metadata.version("grid-data-service"))]


def _failure(statuses: FileStatusStore, files: list[File], errors: dict[File, GdsError]) -> GdsError:
    """Those that may yet pass come first."""
    failed = sorted(errors.items(), key=lambda pair: isinstance(pair[1], CallerError))
    left = sum(statuses.entry(*file).status is not FileStatus.FINISHED for file in files)
    lines = [f"{left} of {len(files)} files did not arrive."]
    lines += [f"{source} to {target}: {error.message}" for (source, target), error in failed[:_MOST_NAMED]]
    lines += ["The service data fileTransferStatus has the others."] * (len(failed) > _MOST_NAMED)
    if isinstance(first := failed[0][1], CallerError):
        hint = first.hint or "Mend the cause and start the job (gds jobs ID start), to retry these."
        return TransferRefused("\n".join(lines), hint=hint)
    return TransferFailed("\n".join(lines), hint=first.hint)


def _status(_: str, entry: FileEntry) -> dict[str, object]:
    proof = {"checksum": entry.checksum, "verifiedBy": entry.verified_by} if entry.status is FileStatus.FINISHED else {}
    return {"status": entry.status, "route": entry.route, **proof, "failures": entry.failures, "error": entry.error}
