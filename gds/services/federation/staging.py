"""Fetches a plan's scans into files. An engine needs their sizes, and a fetch that fails can start again.

Scans are fetched at once, except that one waits for the join keys of another that is, or may yet prove, small.
"""

import threading
from concurrent.futures import Executor
from dataclasses import dataclass
from pathlib import Path

from gds.core import threads
from gds.core.cancellation import Cancellation
from gds.errors import explained
from gds.services.federation.evaluation import Evaluation, Fetch, FetchState
from gds.services.federation.fetching import keys, requests
from gds.services.federation.fetching.files import StagingFile, StagingFolder, spool_limit
from gds.services.federation.fetching.replicas import ReplicaReader
from gds.services.federation.fetching.requests import FragmentRequest
from gds.services.federation.fetching.sizes import Sizes
from gds.services.federation.plan import KeyLink, Scan
from gds.services.federation.predicates import Predicate

FETCHES_AT_ONCE = 8


def stage(evaluation: Evaluation, folder: Path, megabytes: int) -> dict[Scan, list[Path]]:
    """For each scan, at least one file of lossless Arrow with its `fetched` columns. Their kinds may differ.

    Scans may share a file. If it fails, every fetch has stopped by then.
    """
    with (
        threads.executor(FETCHES_AT_ONCE, "fetch") as fetching,
        threads.executor(FETCHES_AT_ONCE, "count") as counting,
        evaluation.cancellation.branch(ending="The rows are no longer needed.") as cancellation,
    ):
        return _Staging(
            evaluation, StagingFolder(folder, spool_limit(megabytes)), fetching, counting, cancellation
        ).run()


def note_skipped(evaluation: Evaluation, scan: Scan, asked: list[FragmentRequest]) -> None:
    names, table = {it.name for it in asked}, ".".join(scan.relation.path)
    skipped = (it.name for it in scan.relation.fragments if it.name and it.name not in names)
    evaluation.fetches.extend(Fetch(table, name, "", "", FetchState.SKIPPED) for name in skipped)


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
        self._replicas = ReplicaReader(evaluation)
        self._sizes = Sizes(self._replicas, counting, cancellation)
        # Keys would save nothing on an uploaded table, which is here already.
        self._links = [
            it
            for it in evaluation.plan.links
            if it.scan is not it.to and it.to.limit is None and len(it.to.relation.path) > 1
        ]
        self._waiting = list(evaluation.plan.scans)
        self._started: dict[Scan, list[_Part]] = {}
        self._parts: dict[FragmentRequest, _Part] = {}
        self._small: dict[Scan, int] = {}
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
        links = [it for it in self._links if it.to in self._waiting]
        awaited = [it for it in links if self._is_small_so_far(it.scan) and not self._files(it.scan)]
        undecided = [it for it in links if it.scan in self._waiting]
        held = {it.to for it in [*awaited, *undecided]}
        free = [scan for scan in self._waiting if scan not in held]
        return free if free or awaited else self._first(undecided) or list(self._waiting)

    def _first(self, links: list[KeyLink]) -> list[Scan]:
        """Of scans that could all use each other's keys, those to fetch first."""
        givers = [scan for scan in self._waiting if any(it.scan is scan for it in links)]
        # A count would contact the sites of fragments that keys may yet rule out.
        later = {it.to for it in links if it.to_column in _cut_by(it.to)}
        for group in ([it for it in givers if it not in later], [it for it in givers if it in later]):
            sizes = {} if self._small.keys() & group else self._sizes.of({it: self._predicate(it) for it in group})
            self._small |= {it: rows for it, rows in sizes.items() if rows is not None and rows <= keys.MOST_ROWS}
            if small := {it: self._small[it] for it in group if it in self._small}:
                outdone = {it.to for it in links if small.keys() >= {it.scan, it.to} and small[it.scan] < small[it.to]}
                return [it for it in small if it not in outdone]
            if unknown := [it for it, rows in sizes.items() if rows is None]:
                return unknown
        return []

    def _is_small_so_far(self, scan: Scan) -> bool:
        return scan in self._started and sum(part.rows for part in self._started[scan]) <= keys.MOST_ROWS

    def _files(self, scan: Scan) -> list[Path]:
        """None until all are whole."""
        paths = [part.path for part in self._started.get(scan, ())]
        return [path for path in paths if path] if all(paths) else []

    def _predicate(self, scan: Scan) -> Predicate:
        links = [it for it in self._links if it.to is scan]
        for link in links:
            if link not in self._keys and (files := self._files(link.scan)) and self._is_small_so_far(link.scan):
                self._keys[link] = keys.of(link, files)
        return keys.narrowed(scan.predicate, [self._keys[it] for it in links if it in self._keys])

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
            was_small, part.rows = part.rows <= keys.MOST_ROWS, max(part.rows, rows)
            if was_small:
                self._changed.set()

        try:
            self._cancellation.check()
            file = self._replicas.read(request, lambda: StagingFile(self._folder, on_rows), self._cancellation)
            file.finish(durable=False)
            part.rows, part.path = file.row_count, file.path
            self._changed.set()
        except Exception as error:
            self._cancellation.cancel(explained(error))


def _cut_by(scan: Scan) -> set[str]:
    return {name for fragment in scan.relation.fragments for name in requests.columns_in(fragment.predicate)}
