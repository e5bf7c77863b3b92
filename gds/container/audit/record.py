"""What is recorded of one request."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any

from gds.errors import CallerError, GdsError, NotAuthenticated, NotPermitted, Terminated

# A record as JSON has it.
Facts = dict[str, Any]

# In the place of a caller's address, it is followed by the job that made the request.
BY_A_JOB = "job "
# The operation of a record that says where a job sent rows which another record has counted.
REPLICATE = "replicate"
# A poll of several tables reads them in a transaction.
_OF_A_POLL = ("perform", "beginTransaction", "rollbackTransaction")


class Outcome(StrEnum):
    """How a request ended, or that it has not yet."""

    RUNNING = "running"
    COMPLETED = "completed"
    UNCOMMITTED = "uncommitted"
    ROLLED_BACK = "rolled-back"
    FAILED = "failed"
    TERMINATED = "terminated"
    CUT_OFF = "cut-off"
    REFUSED = "refused"
    DENIED = "denied"

    @classmethod
    def of_run(cls, error: GdsError | None) -> "Outcome":
        return cls.COMPLETED if not error else cls.TERMINATED if isinstance(error, Terminated) else cls.FAILED

    @classmethod
    def of_refusal(cls, error: GdsError) -> "Outcome":
        return cls.DENIED if isinstance(error, NotAuthenticated | NotPermitted) else cls.REFUSED


class WriteOutcome(StrEnum):
    """What became of a request's writes to its resource."""

    PENDING = "pending"
    APPLIED = "applied"
    NOT_APPLIED = "not-applied"
    SKIPPED = "skipped"
    UNKNOWN = "unknown"

    @classmethod
    def after_failed_commit(cls, error: Exception) -> "WriteOutcome":
        """Only a database that has answered can be known to have refused."""
        return cls.NOT_APPLIED if isinstance(error, CallerError | Terminated) else cls.UNKNOWN


@dataclass(frozen=True)
class AuditedStream:
    """A result, a delivery or an input. Only one that is whole has a checksum."""

    kind: str
    name: str
    place: str
    whole: bool = False
    rows: int | None = None
    bytes: int | None = None
    sha256: str | None = None


@dataclass
class AuditRecord:
    """One row of the audit record: a request, its caller, and what came of it."""

    user: str | None
    address: str
    resource: str | None
    # The path that was called.
    service: str
    operation: str
    outcome: Outcome = Outcome.RUNNING
    id: int | None = None
    started: float = 0
    ended: float | None = None
    fault: str | None = None
    message: str | None = None
    rows: int = 0
    rows_changed: int = 0
    bytes_out: int = 0
    bytes_in: int = 0
    writes: WriteOutcome | None = None
    transaction: str | None = None
    # How many refusals it stands for.
    calls: int = 1
    parts: list[AuditedStream] = field(default_factory=list)
    document_bytes: int | None = None
    document_sha256: str | None = None

    @property
    def is_refusal(self) -> bool:
        return self.outcome in (Outcome.REFUSED, Outcome.DENIED)

    @property
    def is_poll(self) -> bool:
        """Whether a job only read. What it then does with the rows has a record of its own."""
        changes_nothing = not self.writes and all(part.kind != "delivery" for part in self.parts)
        return self.address.startswith(BY_A_JOB) and self.operation in _OF_A_POLL and changes_nothing


def routes_of(record: Facts, *, inputs: bool = True) -> list[str]:
    """Where a record's data came from and went, apart from the reply."""
    left_out = ("job",) if inputs else ("job", "input")
    parts = [part for part in record["parts"] if part["place"] != "reply" and part["kind"] not in left_out]
    return [f"{'from' if part['kind'] == 'input' else 'to'} {part['place']}" for part in parts]


class StreamDigest:
    """The size and checksum of bytes as they pass."""

    def __init__(self) -> None:
        self.size = 0
        self._digest = hashlib.sha256()

    def add(self, chunk: bytes) -> None:
        self._digest.update(chunk)
        self.size += len(chunk)

    @property
    def sha256(self) -> str:
        return self._digest.hexdigest()

    def passing(self, chunks: Iterator[bytes]) -> Iterator[bytes]:
        for chunk in chunks:
            self.add(chunk)
            yield chunk

    def part(self, kind: str, name: str, place: str, whole: bool, rows: int | None) -> AuditedStream:
        return AuditedStream(kind, name, place, whole, rows, self.size, self.sha256 if whole else None)


@dataclass(frozen=True)
class AuditFilter:
    """The criteria of a search. None matches every record."""

    user: str | None = None
    resource: str | None = None
    outcome: Outcome | None = None
    since: float | None = None
    until: float | None = None
    # The id at which the page before this one ended.
    before: int | None = None
    # Whether records in which a job only read are included.
    polls: bool = True
