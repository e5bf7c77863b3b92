"""What a job works with: the site's services, remotes and folders, with one user's rights."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from gds.container.access.caller import SITE, Caller
from gds.container.audit import redaction
from gds.container.audit.record import BY_A_JOB, AuditedStream, AuditRecord, StreamDigest
from gds.container.calls.data_service import DataService
from gds.container.calls.link import Link
from gds.container.jobs.scheduler import Scheduler
from gds.container.ogsi.container import Container
from gds.container.staging import Staging
from gds.core.disk import Spool
from gds.errors import GdsError, InternalError, Terminated
from gds.markup import Element
from gds.transport.guard import Remotes

# The name of the jobs' folder in the state folder.
FOLDER = "jobs"


@dataclass
class AuditedTransfer:
    """The audit figures of data that a job moves outside a session.

    Send the bytes through `passing`. Of bytes that do not pass the site, set what is known.
    """

    size: int = 0
    rows: int | None = None
    # Of the whole file, as the recipient has it.
    sha256: str | None = None
    # Any other checksum, such as `md5:HEX`.
    checksum: str | None = None
    # Set it if this transfer has failed and the others of its block go on.
    error: GdsError | None = None

    def passing(self, chunks: Iterator[bytes]) -> Iterator[bytes]:
        digest = StreamDigest()
        for chunk in chunks:
            digest.add(chunk)
            self.size = digest.size
            yield chunk
        self.sha256 = digest.sha256


@dataclass(frozen=True)
class JobContext:
    """The parts of the site that jobs use, limited to what `caller` may. It notes what has been used."""

    container: Container
    remotes: Remotes
    staging: Staging
    spool: Spool
    scheduler: Scheduler
    # For files that outlast the process. Each server has its own.
    folder: Path
    caller: Caller = SITE
    # The names of the site's resources that have admitted the caller.
    resources_used: set[str] = field(default_factory=set)

    def for_caller(self, caller: Caller) -> "JobContext":
        remotes = self.remotes.for_user(caller.name, partial(self.container.access.may_use, caller))
        return replace(self, caller=caller, remotes=remotes, resources_used=set())

    def for_job(self, path: str, creator: Caller) -> "JobContext":
        """The audit record has the job in the place of the caller's address."""
        return self.for_caller(replace(creator, address=BY_A_JOB + redaction.redact_line(path)))

    @contextmanager
    def audited_transfer(
        self,
        operation: str,
        job: str,
        source: str,
        target: str,
        resource: str | None = None,
        document: Element | None = None,
    ) -> Iterator[AuditedTransfer]:
        """Record that the block moves data for the job at this path. It does not run if that cannot be recorded.

        `document` has the rules that selected the data.
        """
        with self.audited_transfers(operation, job, [(source, target)], resource, document) as [transfer]:
            yield transfer

    @contextmanager
    def audited_transfers(
        self,
        operation: str,
        job: str,
        routes: Sequence[tuple[str, str]],
        resource: str | None = None,
        document: Element | None = None,
    ) -> Iterator[list[AuditedTransfer]]:
        """The same for several sources and targets. Each has its own record, and all are written together."""
        records = [AuditRecord(self.caller.name, self.caller.address, resource, job, operation) for _ in routes]
        transfers = [AuditedTransfer() for _ in routes]

        def finish(shared: GdsError | None) -> None:
            errors = [transfer.error or shared for transfer in transfers]
            for record, transfer, error in zip(records, transfers, errors, strict=True):
                checksum, sha256 = ("", None) if error else (transfer.checksum or "", transfer.sha256)
                record.parts = [
                    AuditedStream(end.kind, checksum, end.place, not error, transfer.rows, transfer.size, sha256)
                    for end in record.parts
                ]
                record.rows, record.bytes_out = transfer.rows or 0, transfer.size
            self.container.audit.finish_all(list(zip(records, errors, strict=True)))

        for record, (source, target) in zip(records, routes, strict=True):
            record.parts = [AuditedStream("input", "", source), AuditedStream("delivery", "", target)]
        self.container.audit.begin_all([(record, document) for record in records])
        try:
            yield transfers
        except Exception as cause:
            finish(cause if isinstance(cause, GdsError) else InternalError("It failed unexpectedly."))
            raise
        except BaseException:
            # A generator that is closed early has not delivered the whole.
            finish(Terminated("It was broken off."))
            raise
        finish(None)

    def link(self) -> Link:
        """A link to the services of this site as the caller, or of another with its remote's token."""
        return Link(self.container, self.caller, self.remotes, resources_used=self.resources_used, audits=False)

    def data_service(self, factory: str) -> AbstractContextManager[DataService]:
        """The data service of a factory. Its sessions end with the block."""
        return DataService.opened(factory, self.link())

    def check_rights(self) -> None:
        """Raise unless the caller may still use all that has been used through this context."""
        access = self.container.access
        access.check_is_current(self.caller)
        for resource in self.resources_used.copy():
            access.check_read(self.caller, resource)
        access.check_still_uses(self.caller, self.remotes)

    def revocations_of(self, user: Caller) -> int:
        """How often that user's name has been revoked."""
        known = self.container.access.users.by_name(user.name) if user.name else None
        return known.revocations if known else 0
