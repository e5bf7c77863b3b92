"""Reads a fragment from its least loaded replica, and from the next if that one fails or falls silent."""

import math
import random
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from typing import Protocol, TypeVar

from gds.core import threads
from gds.core.cancellation import Cancellation
from gds.errors import GdsError, Terminated, to_public_error
from gds.rows import RowWriter
from gds.services.federation.fetching.attempt import FetchAttempt, unreadable_fragment
from gds.services.federation.fetching.requests import FragmentRequest
from gds.services.federation.query_state import Evaluation
from gds.services.federation.schema import Replica

LOAD_SECONDS = 1.0
# A silence may be only a slow query, so that fetch goes on beside the next replica's, and the first to end is kept.
SILENT_SECONDS = 5.0


class RestartableWriter(RowWriter, Protocol):
    """A writer whose rows can be thrown away, when another replica takes over."""

    def discard(self) -> None: ...


Writer = TypeVar("Writer", bound=RestartableWriter)


class ReplicaReader:
    """The chooser of replicas for one evaluation. It asks each site for its load at most once."""

    def __init__(self, evaluation: Evaluation) -> None:
        self._evaluation = evaluation
        self._loads: dict[str, tuple[Future[float], float]] = {}
        self._failed_sources: set[str] = set()
        self._loads_lock = threading.Lock()

    def ranked(self, replicas: Sequence[Replica], cancellation: Cancellation) -> list[Replica]:
        """Originals first, and then copies by age. Of equals the least loaded, and last one that does not say.

        Those that have failed or stalled in this query go after all others.
        """
        if len(replicas) < 2 or not any(replica.load for replica in replicas):
            return list(replicas)
        with self._loads_lock:
            asked = [self._load(replica, cancellation) for replica in replicas]
        # Opening a connection cannot be interrupted, so the answers are not awaited past their time.
        wait([answer for answer, _ in asked], max(end for _, end in asked) - time.monotonic())
        loads = [answer.result() if answer.done() else math.inf for answer, _ in asked]

        def order(pair: tuple[Replica, float]) -> tuple[bool, float, float, float]:
            replica, load = pair
            age = -1 if replica.age is None else replica.age
            return replica.source.address in self._failed_sources, age, load, random.random()

        return [replica for replica, _ in sorted(zip(replicas, loads, strict=True), key=order)]

    def _load(self, replica: Replica, cancellation: Cancellation) -> tuple[Future[float], float]:
        def ask() -> float:
            try:
                with cancellation.or_after(LOAD_SECONDS, Terminated("No answer.")) as in_time:
                    return replica.load(in_time) if replica.load else 0
            except Exception as error:
                to_public_error(error)
                return math.inf

        if (address := replica.source.address) not in self._loads:
            self._loads[address] = threads.submit(ask, "load"), time.monotonic() + LOAD_SECONDS
        return self._loads[address]

    def read(self, request: FragmentRequest, new_writer: Callable[[], Writer], cancellation: Cancellation) -> Writer:
        """Each replica writes to a new writer, and only a complete one is returned, so no row is lost or doubled."""
        untried = deque(self.ranked(request.fragment.replicas, cancellation))
        running: dict[Future[None], tuple[FetchAttempt, Writer, Replica]] = {}
        causes = []
        try:
            with (
                threads.executor(len(untried) or 1, "replica") as executor,
                cancellation.branch(ending="The rows are no longer needed.") as racing,
            ):
                while untried or running:
                    heard = max((attempt.last_heard for attempt, *_ in running.values()), default=-math.inf)
                    patience = heard + SILENT_SECONDS - time.monotonic()
                    if untried and patience <= 0:
                        attempt = FetchAttempt(self._evaluation, request, untried[0], writer := new_writer())
                        running[executor.submit(attempt.run, racing)] = attempt, writer, untried.popleft()
                        continue
                    for ended in wait(running, patience if untried else None, FIRST_COMPLETED).done:
                        attempt, writer, replica = running.pop(ended)
                        if not (error := ended.exception()):
                            self._failed_sources.update(slower.source.address for *_, slower in running.values())
                            return writer
                        writer.discard()
                        cancellation.check()
                        is_alone = not request.name and len(request.fragment.replicas) == 1
                        if is_alone or attempt.writer_error or not isinstance(error, GdsError):
                            raise error
                        self._failed_sources.add(replica.source.address)
                        causes.append(error)
        finally:
            for _, writer, _ in running.values():
                writer.discard()
        raise unreadable_fragment(request.table, request.fragment, causes)
