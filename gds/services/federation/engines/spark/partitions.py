"""Splits each scan into partitions for Spark's workers."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from gds.core.cancellation import Cancellation
from gds.core.disk import DiskLimit
from gds.errors import AddressRefused, GdsError, LimitExceeded, Terminated
from gds.services.federation.engines.duckdb import declared_types
from gds.services.federation.engines.spark.workers import Partition, PartitionReport, ScanColumns, SourceRequest
from gds.services.federation.fetching import requests
from gds.services.federation.fetching.requests import FragmentRequest
from gds.services.federation.fetching.row_counts import SingleRow
from gds.services.federation.fetching.staging import note_skipped
from gds.services.federation.fetching.staging_files import StagingFolder
from gds.services.federation.plan import Scan
from gds.services.federation.predicates import ALWAYS, Compare, Predicate, all_of
from gds.services.federation.predicates.overlap import can_both_hold
from gds.services.federation.query_state import Evaluation, Fetch, FetchState
from gds.services.federation.schema import Replica, Selection
from gds.services.federation.sources.data_service import ServiceSource
from gds.soap.catalog import Table

ROWS_OF_A_RANGE = 250_000
_MOST_RANGES = 16
_BOUNDS_SECONDS = 5
_INTEGERS = ("SMALLINT", "INT", "INTEGER", "MEDIUMINT", "BIGINT")
# What the server may read itself and send along with one query.
_INLINE_MEGABYTES = 32


class Partitioner:
    """The maker of one query's partitions. It keeps the evaluation's record of their fetches."""

    def __init__(self, evaluation: Evaluation, folder: Path, spool_megabytes: int, *, in_ranges: bool) -> None:
        self._in_ranges = in_ranges
        self._evaluation, self._megabytes = evaluation, spool_megabytes
        self._folder = StagingFolder(evaluation, folder, _inline_limit())
        self._ranges: dict[tuple[tuple[str, ...], str], list[Predicate]] = {}
        self._awaited: dict[tuple[str, int], Fetch] = {}

    def partition_scans(self) -> dict[str, list[Partition]]:
        """By the name of each scan, at least one partition."""
        return {scan.name: self._partitions(scan) for scan in self._evaluation.plan.scans}

    def record(self, report: PartitionReport) -> None:
        if awaited := self._awaited.pop((report.scan, report.part), None):
            fetches = self._evaluation.fetches
            at = next(at for at, fetch in enumerate(fetches) if fetch is awaited)
            fetches[at : at + 1] = report.fetches

    def close(self) -> None:
        for fetch in self._awaited.values():
            fetch.state = FetchState.STOPPED

    def _partitions(self, scan: Scan) -> list[Partition]:
        asked = requests.for_rows(scan, scan.predicate)
        note_skipped(self._evaluation, scan, asked)
        contents = [content for request in asked for content in self._contents(request)]
        contents = contents or self._contents(requests.for_types(scan))
        for number, request in enumerate(contents):
            if isinstance(request, FragmentRequest):
                first = request.fragment.replicas[0]
                sql = first.source.statement(request.selection(first))[0]
                fetch = self._awaited[scan.name, number] = Fetch(request.table, request.name, first.source.address, sql)
                self._evaluation.fetches.append(fetch)
        columns = _scan_columns(scan)
        return [Partition(scan.name, at, columns, content, self._megabytes) for at, content in enumerate(contents)]

    def _contents(self, request: FragmentRequest) -> list[FragmentRequest | bytes]:
        cancellation, replicas = self._evaluation.cancellation, request.fragment.replicas
        remote = self._folder.replicas.ranked(list(filter(_is_remote, replicas)), cancellation)
        usable = [replica for replica in remote if _may_use(replica, request)]
        # An original that only this server can read goes before a copy that workers can.
        has_own = any(replica.age is None and not _is_remote(replica) for replica in replicas)
        if not usable or (has_own and usable[0].age is not None):
            # This also gives the right fault for a fragment that the caller can read nowhere.
            return [self._folder.fetch(request, cancellation).path.read_bytes()]
        return [_for_a_worker(piece, usable) for piece in self._split(request, usable)]

    def _split(self, request: FragmentRequest, replicas: Sequence[Replica]) -> Iterator[FragmentRequest]:
        """One request for each range of keys that it may need, or else the request itself."""
        tables, fragment = [replica.table for replica in replicas], request.fragment
        if not self._in_ranges or request.limit is not None or not (key := _integer_key(tables)):
            yield request
            return
        if (name := (request.path, request.name)) not in self._ranges:
            self._ranges[name] = _key_ranges(replicas[0], key, self._evaluation.cancellation)
        for key_range in self._ranges[name]:
            if can_both_hold(condition := all_of([fragment.predicate, key_range]), request.predicate, tables[0]):
                yield replace(request, fragment=replace(fragment, predicate=condition))


def _inline_limit() -> DiskLimit:
    too_large = LimitExceeded(
        f"The query needs more than {_INLINE_MEGABYTES} MB from uploaded tables and this site's own resources, "
        "which Spark's workers cannot read themselves.",
        hint="Ask for fewer of their rows or columns, or publish them at another site.",
    )
    return DiskLimit(_INLINE_MEGABYTES, too_large)


def _scan_columns(scan: Scan) -> ScanColumns:
    computed = {at: declared for at, declared in enumerate(declared_types(scan)) if scan.fetched[at] in scan.computed}
    return ScanColumns(computed, [at for at, name in enumerate(scan.fetched) if name in scan.shadows])


def _may_use(replica: Replica, request: FragmentRequest) -> bool:
    try:
        _worker_replica(replica, request)
    except AddressRefused:
        return False
    return True


def _for_a_worker(request: FragmentRequest, replicas: Sequence[Replica]) -> FragmentRequest:
    sent = [_worker_replica(replica, request) for replica in replicas]
    return replace(request, fragment=replace(request.fragment, replicas=sent))


def _is_remote(replica: Replica) -> bool:
    """Any other source knows the caller by their own token, which never leaves this site."""
    return isinstance(source := replica.source, ServiceSource) and source.link.is_remote(source.address)


def _worker_replica(replica: Replica, request: FragmentRequest) -> Replica:
    """It raises AddressRefused if the caller may not use the source's remote."""
    source = replica.source
    assert isinstance(source, ServiceSource) and source.link.remotes
    sql, parameters = source.statement(request.selection(replica))
    remotes = source.link.remotes.narrowed(source.address, source.link.token)
    return Replica(SourceRequest(source.address, sql, parameters, remotes), replica.table, age=replica.age)


def _integer_key(tables: Sequence[Table]) -> str | None:
    """The column that is the whole primary key of all those replicas, and is never NULL."""
    keys = {table.primary_key for table in tables}
    if len(keys) != 1 or len(key := keys.pop()) != 1:
        return None
    columns = [column for table in tables for column in table.columns if (column.name,) == key]
    is_sound = all(column.sql_type.removesuffix(" UNSIGNED") in _INTEGERS and not column.nullable for column in columns)
    return key[0] if is_sound else None


def _key_ranges(replica: Replica, key: str, cancellation: Cancellation) -> list[Predicate]:
    """A single range of all the rows, unless the table is large and its source says so quickly."""
    # A derived table's conditions are left out, since other scans of the table use the same ranges.
    table = Table(replica.table.schema, replica.table.name, replica.table.is_view, replica.table.columns)
    source, all_keys = replica.source, Selection(table, (key,))
    assert isinstance(source, ServiceSource)
    keys, some = source.statement(all_keys)[0], source.statement(replace(all_keys, limit=2 * ROWS_OF_A_RANGE))[0]
    if source.statement(replace(all_keys, predicate=Compare(key, "<", 0)))[0] == keys:
        # Each range would fetch the whole table.
        return [ALWAYS]
    sql = (
        f"with gds_low (k) as ({keys}), gds_high (k) as ({keys}), gds_some (k) as ({some}) "
        "select (select min(k) from gds_low), (select max(k) from gds_high), (select count(*) from gds_some)"
    )
    try:
        with cancellation.or_after(_BOUNDS_SECONDS, Terminated("It takes too long.")) as soon:
            source.query(sql, (), answer := SingleRow(), soon)
        low, high, rows = (int(value or 0) for value in answer.values)
    except (GdsError, ValueError):
        # If the source has failed, its fetch will say so.
        cancellation.check()
        return [ALWAYS]
    if rows < 2 * ROWS_OF_A_RANGE:
        return [ALWAYS]
    count = min((high - low + 1) // ROWS_OF_A_RANGE, _MOST_RANGES)
    cuts = [low + (high - low + 1) * at // count for at in range(1, count)]
    starts, ends = [Compare(key, ">=", cut) for cut in cuts], [Compare(key, "<", cut) for cut in cuts]
    return [ends[0], *map(all_of, zip(starts, ends[1:], strict=False)), starts[-1]] if cuts else [ALWAYS]
