"""How a job stands, as its site reports it."""

from dataclasses import dataclass
from datetime import datetime
from typing import Self

from gds import markup
from gds.errors import GdsError
from gds.markup import Element
from gds.soap import faults


@dataclass(frozen=True, kw_only=True)
class JobState:
    id: str
    # publication, subscription, propagation, consumption, replication or transfer.
    kind: str
    name: str
    owner: str | None
    # WAITING, RUNNING, RETRYING, STOPPED, FAILED, COMPLETED or CANCELLED.
    status: str
    # The runs that are over, those that have been asked for, and the attempts that have failed in a row.
    runs: int
    runs_asked: int
    failures: int
    bytes_moved: int
    rows_moved: int
    # How far the latest run has come, in `unit`: bytes or rows. It is empty until the run says.
    done: int
    total: int | None
    unit: str
    last_success: datetime | None
    next_run: datetime | None
    ends: datetime | None
    # It stays after a later success.
    last_error: GdsError | None

    @classmethod
    def of(cls, node: Element) -> Self:
        text = {markup.local_name(it): it.text or "" for it in node}

        def time(name: str) -> datetime | None:
            return None if text.get(name, "infinity") == "infinity" else datetime.fromisoformat(text[name])

        return cls(
            id=text["id"],
            kind=text["kind"],
            name=text.get("name", ""),
            owner=text.get("owner"),
            status=text["status"],
            runs=int(text["runs"]),
            runs_asked=int(text["runsAsked"]),
            failures=int(text["failures"]),
            bytes_moved=int(text["bytesMoved"]),
            rows_moved=int(text["rowsMoved"]),
            done=int(text.get("done", 0)),
            total=int(text["total"]) if "total" in text else None,
            unit=text.get("unit", ""),
            last_success=time("lastSuccess"),
            next_run=time("nextRun"),
            ends=time("ends"),
            last_error=None if (fault := node.find("{*}lastError/*")) is None else faults.from_xml(fault),
        )

    @property
    def is_halted(self) -> bool:
        return self.status in ("STOPPED", "FAILED", "CANCELLED")
