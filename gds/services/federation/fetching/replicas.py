"""Reads a fragment from its least loaded replica, and from the next if that one fails or falls silent."""

import math
import random
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from typing import Protocol, TypeVar

from gds.core.cancellation import Cancellation
from gds.errors import GdsError, Terminated
from gds.rows import RowWriter
from gds.services.federation.evaluation import Evaluation
from gds.services.federation.fetching.attempt import FetchAttempt, unreadable
from gds.services.federation.fetching.requests import FragmentRequest
from gds.services.federation.schema import Replica

LOAD_SECONDS = 1.0
# A silence may be only a slow query, so that fetch goes on beside the next replica's, and the first to end is kept.
SILENT_SECONDS = 5.0


class RestartableWriter(RowWriter, Protocol):
    def discard(self) -> None: ...


AnyDraft = TypeVar("AnyDraft", bound=RestartableWriter)


class ReplicaReader:
    """For one evaluation, which asks each site for its load at most once."""

    def __init__(self, evaluation: Evaluation) -> None:
        self._evaluation = evaluation
        self._loads: dict[str, tuple[Future[float], float]] = {}
        self._troubled: set[str] = set()
        self._asking = threading.Lock()

    def ranked(self, replicas: Sequence[Replica], cancellation: Cancellation) -> list[Replica]:
        """Originals first, and then copies by age. Of equals the least loaded, and last one that does not say.

        Those that have let this query down go after all others.
        """
        if len(replicas) < 2 or not any(it.load for it in replicas):
            return list(replicas)
        with self._asking:
            asked = [self._load(it, cancellation) for it in replicas]
        # Opening a connection cannot be interrupted, so the answers are not awaited past their time.
        wait([answer for answer, _ in asked], max(end for _, end in asked) - time.monotonic())
        loads = [answer.result() if answer.done() else math.inf for answer, _ in asked]
        order = [
            (it.source.address in self._troubled, -1 if it.age is None else it.age, load, random.random(), it)
            for it, load in zip(replicas, loads, strict=True)
        ]
        return [it[-1] for it in sorted(order, key=lambda it: it[:-1])]

    def _load(self, replica: Replica, cancellation: Cancellation) -> tuple[Future[float], float]:
        def ask() -> None:
            try:
                with cancellation.or_after(LOAD_SECONDS, Terminated("No answer.")) as briefly:
                    answer.set_result(replica.load(briefly) if replica.load else 0)
            except GdsError:
                answer.set_result(math.inf)

        if (address := replica.source.address) not in self._loads:
            answer: Future[float] = Future()
            self._loads[address] = answer, time.monotonic() + LOAD_SECONDS
            threading.Thread(target=ask, name="load", daemon=True).start()
        return self._loads[address]

    def read(self, request: FragmentRequest, new_draft: Callable[[], AnyDraft], cancellation: Cancellation) -> AnyDraft:
        """Each replica starts a draft of its own, and only a whole one is kept, so no row is lost or doubled."""
        untried = deque(self.ranked(request.fragment.replicas, cancellation))
        running: dict[Future[None], tuple[FetchAttempt, AnyDraft, Replica]] = {}
        causes = []
        try:
            with (
                ThreadPoolExecutor(len(untried) or 1, "replica") as threads,
                cancellation.branch(ending="The rows are no longer needed.") as racing,
            ):
                while untried or running:
                    heard = max((attempt.last_heard for attempt, *_ in running.values()), default=-math.inf)
                    patience = heard + SILENT_SECONDS - time.monotonic()
                    if untried and patience <= 0:
                        attempt = FetchAttempt(self._evaluation, request, untried[0], draft := new_draft())
                        running[threads.submit(attempt.run, racing)] = attempt, draft, untried.popleft()
                        continue
                    for ended in wait(running, patience if untried else None, FIRST_COMPLETED).done:
                        attempt, draft, replica = running.pop(ended)
                        if not (error := ended.exception()):
                            self._troubled.update(it.source.address for *_, it in running.values())
                            return draft
                        draft.discard()
                        cancellation.check()
                        is_alone = not request.name and len(request.fragment.replicas) == 1
                        if is_alone or attempt.refusal or not isinstance(error, GdsError):
                            raise error
                        self._troubled.add(replica.source.address)
                        causes.append(attempt.cause(error))
        finally:
            for _, draft, _ in running.values():
                draft.discard()
        raise unreadable(request, causes)
