"""Fetches a plan's scans into files. An engine needs their sizes, and a fetch that fails can start again."""

from collections.abc import Sequence
from pathlib import Path

import pyarrow as pa

from gds.federation.evaluation import Evaluation, Fetch, State
from gds.federation.plan import Scan
from gds.federation.schema import Selection
from gds.rows import Column, schema_of


def stage(evaluation: Evaluation, folder: Path) -> dict[Scan, list[Path]]:
    """For each scan, at least one file of lossless Arrow with its `fetched` columns. Their kinds may differ."""
    files: dict[Scan, list[Path]] = {}
    for scan in evaluation.plan.scans:
        for number, fragment in enumerate(scan.relation.fragments):
            replica, path = fragment.replicas[0], folder / f"{scan.name}_{number}.arrow"
            selection = Selection(replica.table, scan.fetched, scan.predicate, scan.limit)
            sql = replica.source.statement(selection)[0]
            fetch = Fetch(".".join(scan.relation.path), fragment.name, replica.source.address, sql)
            evaluation.fetches.append(fetch)
            replica.source.read(selection, file := _File(path, fetch), evaluation.cancellation)
            file.writer.close()
            fetch.state = State.COMPLETED
            files.setdefault(scan, []).append(path)
    return files


class _File:
    def __init__(self, path: Path, fetch: Fetch) -> None:
        self._path, self._fetch = path, fetch

    def begin(self, columns: Sequence[Column]) -> None:
        self.writer = pa.ipc.new_file(str(self._path), schema_of(columns))

    def write(self, batch: pa.RecordBatch) -> None:
        self.writer.write_batch(batch)
        self._fetch.rows += batch.num_rows
        self._fetch.bytes += batch.nbytes
