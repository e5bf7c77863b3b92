"""How a job stands, as the state database keeps it and as callers see it."""

import json
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Self

from gds import markup
from gds.errors import GdsError
from gds.markup import GDS, Element, element
from gds.soap import lifetime


class JobStatus(StrEnum):
    WAITING = "WAITING"
    RUNNING = "RUNNING"
    RETRYING = "RETRYING"
    STOPPED = "STOPPED"
    FAILED = "FAILED"
    COMPLETED = "COMPLETED"
    CANCELLED = "CANCELLED"

    @property
    def is_live(self) -> bool:
        return self in (JobStatus.WAITING, JobStatus.RUNNING, JobStatus.RETRYING)


@dataclass(frozen=True)
class JobState:
    """A run is one piece of work, such as one refresh. It takes as many attempts as it needs."""

    # From its rules, which a list of jobs then need not read.
    kind: str = ""
    name: str = ""
    status: JobStatus = JobStatus.WAITING
    # The runs that are over, and the highest that has been asked for.
    runs: int = 0
    asked: int = 0
    # Whether the next run has had an attempt, and how many in a row have failed.
    has_begun: bool = False
    failures: int = 0
    # When the schedule next asks for a run, and when the next attempt is due.
    scheduled: float | None = None
    attempt: float | None = None
    succeeded: float | None = None
    bytes: int = 0
    rows: int = 0
    # Of the latest attempt.
    done: int = 0
    total: int | None = None
    unit: str = ""
    # The last error, as an OGSI fault. It stays after a later success.
    fault: str = ""
    # The code of the last attempt's error, and how many attempts in a row have had it.
    code: str = ""
    repeats: int = 0
    # What its creator must remain free to use, and how often their name had been revoked when they started it.
    resources: list[str] = field(default_factory=list)
    remotes: list[str] = field(default_factory=list)
    revocations: int = 0
    # Whether it may be dropped to make room once it is COMPLETED.
    makes_way: bool = False

    @classmethod
    def read(cls, text: str) -> Self:
        fields = json.loads(text)
        return cls(**fields | {"status": JobStatus(fields["status"])})

    def written(self) -> str:
        return json.dumps(vars(self))

    def repeats_of(self, error: GdsError) -> int:
        return self.repeats if self.code == error.code else 0

    def to_xml(self, tag: str, handle: str, owner: str | None, ends: float) -> Element:
        """As JobType."""
        due = [it for it in (self.scheduled, self.attempt) if it is not None and self.status.is_live]
        facts = {
            "id": handle,
            "kind": self.kind,
            "name": self.name or None,
            "owner": owner,
            "status": self.status,
            "runs": self.runs,
            "runsAsked": self.asked,
            "failures": self.failures,
            "bytesMoved": self.bytes,
            "rowsMoved": self.rows,
            "done": self.done if self.unit else None,
            "total": self.total,
            "unit": self.unit or None,
            "lastSuccess": None if self.succeeded is None else lifetime.spell(self.succeeded),
            "nextRun": lifetime.spell(min(due)) if due and self.status is not JobStatus.RUNNING else None,
            "ends": lifetime.spell(ends),
        }
        node = element(tag, *(element(GDS(name), str(it)) for name, it in facts.items() if it is not None))
        if self.fault:
            markup.add(node, GDS("lastError"), markup.parse(self.fault.encode()))
        return node
