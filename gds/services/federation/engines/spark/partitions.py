"""Cuts each scan into partitions, and keeps the evaluation's account of them."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from gds.core.disk import DiskLimit
from gds.errors import AddressRefused, LimitExceeded
from gds.resources.duckdb.column_types import declared_as
from gds.services.federation.engines.spark import ranges, source_request
from gds.services.federation.engines.spark.data_source import Partition, PartitionReport, ScanColumns
from gds.services.federation.evaluation import Evaluation, Fetch, FetchState
from gds.services.federation.fetching import requests
from gds.services.federation.fetching.files import StagingFile, StagingFolder
from gds.services.federation.fetching.replicas import ReplicaReader
from gds.services.federation.fetching.requests import FragmentRequest
from gds.services.federation.overlap import can_both_hold
from gds.services.federation.plan import Scan
from gds.services.federation.predicates import Predicate, all_of
from gds.services.federation.schema import Replica
from gds.services.federation.staging import note_skipped

# What the server may read itself and send along with one query.
CARRIED_MEGABYTES = 32


class Partitioner:
    def __init__(self, evaluation: Evaluation, folder: Path, spool_megabytes: int, *, in_ranges: bool) -> None:
        self._in_ranges = in_ranges
        self._evaluation, self._megabytes = evaluation, spool_megabytes
        self._replicas, self._folder = ReplicaReader(evaluation), StagingFolder(folder, _carried_limit())
        self._ranges: dict[tuple[tuple[str, ...], str], list[Predicate]] = {}
        self._awaited: dict[tuple[str, int], Fetch] = {}

    def of_scans(self) -> dict[str, list[Partition]]:
        """By the name of each scan, at least one part."""
        return {scan.name: self._of(scan) for scan in self._evaluation.plan.scans}

    def note(self, report: PartitionReport) -> None:
        if awaited := self._awaited.pop((report.scan, report.part), None):
            fetches = self._evaluation.fetches
            at = next(at for at, it in enumerate(fetches) if it is awaited)
            fetches[at : at + 1] = report.fetches

    def close(self) -> None:
        for fetch in self._awaited.values():
            fetch.state = FetchState.STOPPED

    def _of(self, scan: Scan) -> list[Partition]:
        asked = requests.for_rows(scan, scan.predicate)
        note_skipped(self._evaluation, scan, asked)
        contents = [it for request in asked for it in self._contents(request)]
        contents = contents or self._contents(requests.for_types(scan))
        for number, request in enumerate(contents):
            if isinstance(request, FragmentRequest):
                first = request.fragment.replicas[0]
                sql = first.source.statement(request.selection(first))[0]
                fetch = self._awaited[scan.name, number] = Fetch(request.table, request.name, first.source.address, sql)
                self._evaluation.fetches.append(fetch)
        return [Partition(scan.name, number, _shape(scan), it, self._megabytes) for number, it in enumerate(contents)]

    def _contents(self, request: FragmentRequest) -> list[FragmentRequest | bytes]:
        cancellation = self._evaluation.cancellation
        remote = [it for it in request.fragment.replicas if source_request.is_remote(it.source)]
        usable = [it for it in self._replicas.ranked(remote, cancellation) if _may_use(it, request)]
        # An original that only this server can read goes before a copy that workers can.
        has_own = any(it.age is None and not source_request.is_remote(it.source) for it in request.fragment.replicas)
        if not usable or (has_own and usable[0].age is not None):
            # This also gives the right fault for a fragment that the caller can read nowhere.
            file = self._replicas.read(request, lambda: StagingFile(self._folder), cancellation)
            return [file.finish(durable=False).path.read_bytes()]
        pieces = [request]
        if self._in_ranges and request.limit is None and (key := ranges.key_of([it.table for it in usable])):
            if (request.path, request.name) not in self._ranges:
                self._ranges[request.path, request.name] = ranges.of(usable[0], key, cancellation)
            fragment = request.fragment
            conditions = (all_of([fragment.predicate, it]) for it in self._ranges[request.path, request.name])
            possible = (it for it in conditions if can_both_hold(it, request.predicate, usable[0].table))
            pieces = [replace(request, fragment=replace(fragment, predicate=it)) for it in possible]
        return [_for_a_worker(it, usable) for it in pieces]


def _carried_limit() -> DiskLimit:
    too_large = LimitExceeded(
        f"The query needs more than {CARRIED_MEGABYTES} MB from uploaded tables and this site's own resources, "
        "which Spark's workers cannot read themselves.",
        hint="Ask for fewer of their rows or columns, or publish them at another site.",
    )
    return DiskLimit(CARRIED_MEGABYTES, too_large)


def _shape(scan: Scan) -> ScanColumns:
    declared = {it.name: declared_as(it.sql_type, it.scale, it.labels) for it in scan.relation.table.columns}
    fetched = list(enumerate(scan.fetched))
    computed = {at: declared[name] for at, name in fetched if name in scan.computed}
    return ScanColumns(computed, [at for at, name in fetched if name in scan.twins])


def _may_use(replica: Replica, request: FragmentRequest) -> bool:
    try:
        source_request.errand(replica.source, request.selection(replica))
    except AddressRefused:
        return False
    return True


def _for_a_worker(request: FragmentRequest, replicas: Sequence[Replica]) -> FragmentRequest:
    sent = [Replica(source_request.errand(it.source, request.selection(it)), it.table, age=it.age) for it in replicas]
    return replace(request, fragment=replace(request.fragment, replicas=sent))
