"""Learns which scans are small, by a count that each source stops early."""

from collections.abc import Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import replace

import pyarrow as pa

from gds.core.cancellation import Cancellation
from gds.errors import GdsError, Terminated
from gds.rows import Column, text_and_strays
from gds.services.federation.fetching import join_keys, requests
from gds.services.federation.fetching.replicas import ReplicaReader
from gds.services.federation.fetching.requests import FragmentRequest
from gds.services.federation.plan import Scan
from gds.services.federation.predicates import Predicate

# A count that takes longer is doing much of the work of the fetch, and is given up.
COUNT_SECONDS = 1.0


class RowCounts:
    """The row counts of one evaluation's scans. No request is counted twice."""

    def __init__(self, replicas: ReplicaReader, threads: Executor, cancellation: Cancellation) -> None:
        self._replicas, self._threads, self._cancellation = replicas, threads, cancellation
        self._known: dict[FragmentRequest, int | None] = {}

    def count(self, scans: Mapping[Scan, Predicate]) -> dict[Scan, int | None]:
        """The rows of each, as far as one past `join_keys.MOST_ROWS`. None if it cannot be counted soon."""
        asked = {
            scan: [
                replace(request, columns=(), limit=join_keys.MOST_ROWS + 1, counted=True)
                for request in requests.for_rows(scan, predicate)
            ]
            for scan, predicate in scans.items()
        }
        new = list(dict.fromkeys(part for parts in asked.values() for part in parts if part not in self._known))
        self._known.update(zip(new, self._threads.map(self._count, new), strict=True))
        return {scan: _total([self._known[part] for part in parts]) for scan, parts in asked.items()}

    def _count(self, request: FragmentRequest) -> int | None:
        # The time of choosing a replica is not the count's.
        self._replicas.ranked(request.fragment.replicas, self._cancellation)
        try:
            with self._cancellation.or_after(COUNT_SECONDS, Terminated("The count takes too long.")) as soon:
                values = self._replicas.read(request, SingleRow, soon).values
                return int(values[0]) if values else None
        except GdsError:
            # If the fragment is needed, its fetch will say what is wrong.
            self._cancellation.check()
            return None


def _total(counts: Sequence[int | None]) -> int | None:
    known = sum(filter(None, counts))
    return None if None in counts and known <= join_keys.MOST_ROWS else known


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
