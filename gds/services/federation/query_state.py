"""One run of a federated query, and what has moved for it so far."""

from collections import Counter
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path
from typing import Protocol

from gds.core.cancellation import Cancellation
from gds.rows import RowWriter
from gds.services.federation.plan import FederatedPlan

# Waits for a slot for one query, and gives it an empty folder.
Workspace = Callable[[Cancellation], AbstractContextManager[Path]]


class FetchState(StrEnum):
    """The state of a fetch, or of a whole evaluation."""

    RUNNING = "running"
    COMPLETED = "completed"
    FAILED = "failed"
    # Its rows were no longer needed.
    STOPPED = "stopped"
    # The query's predicates or join keys rule the fragment out.
    SKIPPED = "skipped"
    # The query was only explained.
    PLANNED = "planned"


@dataclass
class Fetch:
    """One request to a source. Its counts grow while it runs."""

    table: str
    fragment: str
    source: str
    sql: str
    state: FetchState = FetchState.RUNNING
    rows: int = 0
    bytes: int = 0
    # Here and in `sql`, a long list is cut short.
    parameters: str = ""
    # Or `count` or `estimate`, if it only asks how many rows there are.
    step: str = "fetch"
    # In whole seconds, if the source's table is a copy.
    age: int | None = None
    # The rows that its source expects.
    estimate: int | None = None
    note: str = ""


@dataclass
class Evaluation:
    """One run of a plan, with a record of its fetches and calls."""

    plan: FederatedPlan
    engine: str
    cancellation: Cancellation
    fetches: list[Fetch] = field(default_factory=list)
    # Of the result.
    rows: int = 0
    # Of web services, by the function's name.
    calls: Counter[str] = field(default_factory=Counter)


class QueryEngine(Protocol):
    """Something that runs a plan."""

    name: str

    def run(self, evaluation: Evaluation, to: RowWriter) -> None:
        """Write the whole result, or raise. Nothing that it starts, here or at a source, outlasts the call."""
