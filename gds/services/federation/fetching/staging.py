"""Fetches a plan's scans into files. An engine needs their sizes, and a fetch that fails can start again.

Scans are fetched at once, except that one waits for the join keys of another that is, or may yet prove, small.
"""

import threading
from concurrent.futures import Executor
from dataclasses import dataclass
from pathlib import Path

from gds.core import threads
from gds.core.cancellation import Cancellation
from gds.errors import to_public_error
from gds.services.federation.fetching import join_keys, requests
from gds.services.federation.fetching.requests import FragmentRequest
from gds.services.federation.fetching.row_counts import RowCounts, Size
from gds.services.federation.fetching.staging_files import StagingFolder, spool_limit
from gds.services.federation.plan import FederatedPlan, KeyLink, Scan
from gds.services.federation.predicates import ALWAYS, Predicate
from gds.services.federation.query_state import Evaluation, Fetch, FetchState

FETCHES_AT_ONCE = 8
# A filtered scan is worth waiting for, to send ranges of its keys, if the other side is this many times as large.
_RANGE_RATIO = 3


def stage(evaluation: Evaluation, folder: Path, megabytes: int) -> dict[Scan, list[Path]]:
    """For each scan, at least one file of lossless Arrow with its `fetched` columns. Their kinds may differ.

    Scans may share a file. If it fails, every fetch has stopped by then.
    """
    with (
        threads.executor(FETCHES_AT_ONCE, "fetch") as fetching,
        threads.executor(FETCHES_AT_ONCE, "count") as counting,
        evaluation.cancellation.branch(ending="The rows are no longer needed.") as cancellation,
    ):
        files = StagingFolder(evaluation, folder, spool_limit(megabytes))
        return _Staging(evaluation, files, fetching, counting, cancellation).run()


def key_links(plan: FederatedPlan) -> list[KeyLink]:
    """Those along which keys can be sent. They would save nothing on an uploaded table, which is here already."""
    links = (link for link in plan.links if link.scan is not link.to)
    return [link for link in links if link.to.limit is None and len(link.to.relation.path) > 1]


def note_skipped(evaluation: Evaluation, scan: Scan, asked: list[FragmentRequest]) -> None:
    names = {request.name for request in asked}
    skipped = (fragment.name for fragment in scan.relation.fragments if fragment.name and fragment.name not in names)
    evaluation.fetches.extend(Fetch(scan.relation.name, name, "", "", FetchState.SKIPPED) for name in skipped)


@dataclass
class _Part:
    """The answer to one request."""

    rows: int = 0
    path: Path | None = None


class _Staging:
    def __init__(
        self,
        evaluation: Evaluation,
        folder: StagingFolder,
        fetching: Executor,
        counting: Executor,
        cancellation: Cancellation,
    ) -> None:
        self._evaluation, self._folder, self._threads, self._cancellation = evaluation, folder, fetching, cancellation
        self._row_counts = RowCounts(evaluation, folder.replicas, counting, cancellation)
        self._links = key_links(evaluation.plan)
        self._waiting = list(evaluation.plan.scans)
        self._started: dict[Scan, list[_Part]] = {}
        self._parts: dict[FragmentRequest, _Part] = {}
        # The latest that is known of each, which is for the keys that it had then.
        self._sizes: dict[Scan, Size] = {}
        self._keys: dict[KeyLink, Predicate] = {}
        self._changed = threading.Event()

    def run(self) -> dict[Scan, list[Path]]:
        with self._cancellation.calling(self._changed.set):
            while True:
                self._changed.clear()
                self._cancellation.check()
                if not self._waiting and all(part.path for part in self._parts.values()):
                    return {scan: self._files(scan) for scan in self._evaluation.plan.scans}
                if not (ready := self._ready()):
                    self._changed.wait()
                for scan in ready:
                    self._start(scan)

    def _ready(self) -> list[Scan]:
        links = [link for link in self._links if link.to in self._waiting]
        awaited = [link for link in links if self._is_worth_waiting_for(link) and not self._files(link.scan)]
        undecided = [link for link in links if link.scan in self._waiting]
        blocked = {link.to for link in [*awaited, *undecided]}
        free = [scan for scan in self._waiting if scan not in blocked]
        return free if free or awaited else self._first_to_fetch(undecided) or list(self._waiting)

    def _first_to_fetch(self, links: list[KeyLink]) -> list[Scan]:
        """Of scans that could all use each other's keys, those to fetch first."""
        key_sources = [scan for scan in self._waiting if any(link.scan is scan for link in links)]
        # A count would contact the sites of fragments that keys may yet rule out.
        later = {link.to for link in links if link.to_column in _fragmenting_columns(link.to)}
        for is_later in (False, True):
            group = [scan for scan in key_sources if (scan in later) == is_later]
            asked = [] if self._small(group) else group
            sizes = self._row_counts.sizes({scan: self._predicate(scan) for scan in asked})
            self._sizes |= {scan: size for scan, size in sizes.items() if size}
            if small := self._small(group):
                among_small = [link for link in links if link.scan in small and link.to in small]
                larger = {link.to for link in among_small if small[link.scan] < small[link.to]}
                return [scan for scan in small if scan not in larger]
            if unknown := [scan for scan, size in sizes.items() if not size]:
                return unknown
            # It may yet prove small, and the others wait only until it has proved otherwise.
            if guesses := {scan: size.rows for scan, size in sizes.items() if size and size.is_guess}:
                return [min(guesses, key=guesses.__getitem__)]
        return []

    def _small(self, scans: list[Scan]) -> dict[Scan, int]:
        rows = {scan: self._sizes[scan].rows for scan in scans if scan in self._sizes}
        return {scan: count for scan, count in rows.items() if count <= join_keys.MOST_ROWS}

    def _is_worth_waiting_for(self, link: KeyLink) -> bool:
        if link.scan not in self._started or not self._has_keys(link.scan):
            return False
        # The ranges of a whole table's keys seldom rule anything out.
        other = self._sizes.get(link.to) if link.scan.predicate != ALWAYS else None
        return self._rows(link.scan) <= max(join_keys.MOST_ROWS, other.rows // _RANGE_RATIO if other else 0)

    def _has_keys(self, scan: Scan) -> bool:
        return self._rows(scan) <= join_keys.MOST_ROWS_FOR_RANGES

    def _rows(self, scan: Scan) -> int:
        """So far."""
        return sum(part.rows for part in self._started[scan])

    def _files(self, scan: Scan) -> list[Path]:
        """Empty until all are complete."""
        paths = [part.path for part in self._started.get(scan, ())]
        return [path for path in paths if path] if all(paths) else []

    def _predicate(self, scan: Scan) -> Predicate:
        links = [link for link in self._links if link.to is scan]
        for link in links:
            if link not in self._keys and (files := self._files(link.scan)) and self._has_keys(link.scan):
                self._keys[link] = join_keys.read_keys(link, files)
        return join_keys.narrowed(scan.predicate, [self._keys[link] for link in links if link in self._keys])

    def _start(self, scan: Scan) -> None:
        asked = requests.for_rows(scan, self._predicate(scan))
        note_skipped(self._evaluation, scan, asked)
        for request in (asked := asked or [requests.for_types(scan)]):
            if request not in self._parts:
                self._parts[request] = _Part()
                self._threads.submit(self._fetch, request, self._parts[request])
        self._started[scan] = [self._parts[request] for request in asked]
        self._waiting.remove(scan)

    def _fetch(self, request: FragmentRequest, part: _Part) -> None:
        def on_rows(rows: int) -> None:
            was_small, part.rows = part.rows <= join_keys.MOST_ROWS_FOR_RANGES, max(part.rows, rows)
            if was_small:
                self._changed.set()

        try:
            self._cancellation.check()
            file = self._folder.fetch(request, self._cancellation, on_rows)
            part.rows, part.path = file.row_count, file.path
            self._changed.set()
        except Exception as error:
            self._cancellation.cancel(to_public_error(error))


def _fragmenting_columns(scan: Scan) -> set[str]:
    return {name for fragment in scan.relation.fragments for name in requests.columns_in(fragment.predicate)}
