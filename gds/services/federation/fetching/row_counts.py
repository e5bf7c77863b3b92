"""Learns the sizes of scans from their sources' estimates or, where there is none, by a count that stops early."""

from collections.abc import Mapping, Sequence
from concurrent.futures import Executor
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, replace

import pyarrow as pa

from gds.core.cancellation import Cancellation
from gds.errors import GdsError, Terminated
from gds.rows import Column, text_and_strays
from gds.services.federation.fetching import join_keys, requests
from gds.services.federation.fetching.attempt import describe
from gds.services.federation.fetching.replicas import ReplicaReader
from gds.services.federation.fetching.requests import FragmentRequest
from gds.services.federation.plan import Scan
from gds.services.federation.predicates import ALWAYS, Predicate
from gds.services.federation.query_state import Evaluation, FetchState
from gds.services.federation.schema import Replica
from gds.services.federation.sources.data_service import ServiceSource

# A count that takes longer is doing much of the work of the fetch, and is given up. So is an estimate.
COUNT_SECONDS = 1.0


@dataclass(frozen=True)
class Size:
    """A number of rows. It only decides the order of fetches, so a wrong one can cost time but no row."""

    # A count stops at one past `join_keys.MOST_ROWS`.
    rows: int
    # Whether it is an estimate of a condition, which can be far off. MariaDB ignores those that no index covers.
    is_guess: bool = False


class RowCounts:
    """The sizes of one evaluation's scans. No request is asked about twice."""

    def __init__(
        self, evaluation: Evaluation, replicas: ReplicaReader, threads: Executor, cancellation: Cancellation
    ) -> None:
        self._evaluation, self._replicas, self._threads, self._cancellation = (
            evaluation,
            replicas,
            threads,
            cancellation,
        )
        self._known: dict[FragmentRequest, Size | None] = {}

    def sizes(self, scans: Mapping[Scan, Predicate]) -> dict[Scan, Size | None]:
        """None for one whose size cannot be learnt soon."""
        asked = {
            scan: [replace(request, columns=()) for request in requests.for_rows(scan, predicate)]
            for scan, predicate in scans.items()
        }
        new = list(dict.fromkeys(part for parts in asked.values() for part in parts if part not in self._known))
        self._known.update(zip(new, self._threads.map(self._size, new), strict=True))
        return {scan: _total([self._known[part] for part in parts]) for scan, parts in asked.items()}

    def _size(self, request: FragmentRequest) -> Size | None:
        # The time of choosing a replica is not the count's.
        replicas = self._replicas.ranked(request.fragment.replicas, self._cancellation)
        if replicas and (rows := estimate(self._evaluation, request, replicas[0], self._cancellation)) is not None:
            return Size(rows, request.predicate != ALWAYS)
        with suppress(GdsError), _soon(self._cancellation) as soon:
            counted = replace(request, limit=join_keys.MOST_ROWS + 1, counted=True)
            if values := self._replicas.read(counted, SingleRow, soon).values:
                return Size(int(values[0]))
        # If the fragment is needed, its fetch will say what is wrong.
        self._cancellation.check()
        return None


def estimate(
    evaluation: Evaluation, request: FragmentRequest, replica: Replica, cancellation: Cancellation
) -> int | None:
    """The rows that the replica's source expects, if it says so soon. The evaluation records that it was asked."""
    if not (isinstance(source := replica.source, ServiceSource) and source.has_estimates):
        return None
    evaluation.fetches.append(fetch := replace(describe(request, replica), step="estimate"))
    try:
        with _soon(cancellation) as soon:
            fetch.estimate, fetch.state = source.estimate(request.selection(replica), soon), FetchState.COMPLETED
    except GdsError:
        fetch.state = FetchState.STOPPED
        cancellation.check()
    return fetch.estimate


def _soon(cancellation: Cancellation) -> AbstractContextManager[Cancellation]:
    return cancellation.or_after(COUNT_SECONDS, Terminated("It takes too long to learn the size."))


def _total(sizes: Sequence[Size | None]) -> Size | None:
    known = [size for size in sizes if size]
    total = Size(sum(size.rows for size in known), any(size.is_guess for size in known))
    return None if None in sizes and total.rows <= join_keys.MOST_ROWS else total


class SingleRow:
    """A writer that keeps the values of a one-row answer."""

    values: Sequence[str] = ()

    def begin(self, columns: Sequence[Column]) -> None:
        pass

    def write(self, batch: pa.RecordBatch) -> None:
        if len(batch):
            self.values = [text_and_strays(column)[0][0].as_py() for column in batch.columns]

    def discard(self) -> None:
        pass
