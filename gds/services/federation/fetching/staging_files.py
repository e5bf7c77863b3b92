"""Fetches requests into files, within one query's share of the disk."""

from collections.abc import Callable
from functools import partial
from itertools import count
from pathlib import Path

import pyarrow as pa

from gds.core.cancellation import Cancellation
from gds.core.disk import DiskBudget, DiskLimit
from gds.errors import LimitExceeded
from gds.rows.files import RowsFile, RowsFileWriter
from gds.services.federation.fetching.replicas import ReplicaReader
from gds.services.federation.fetching.requests import FragmentRequest
from gds.services.federation.query_state import Evaluation

# Called with the number of rows that a file has so far.
OnRows = Callable[[int], object]


def spool_limit(megabytes: int) -> DiskLimit:
    too_large = LimitExceeded(
        f"The query fetches more than {megabytes} MB from its sources (limits.spool_megabytes).",
        hint="Ask for fewer columns, or add a condition that the sources can apply.",
    )
    return DiskLimit(megabytes, too_large)


class StagingFolder:
    """The folder of one query's fetched rows, whose files share one limit."""

    def __init__(self, evaluation: Evaluation, path: Path, limit: DiskLimit) -> None:
        self.replicas = ReplicaReader(evaluation)
        self._path, self._limit, self._budget, self._numbers = path, limit, DiskBudget(), count()

    def fetch(self, request: FragmentRequest, cancellation: Cancellation, on_rows: OnRows = lambda _: None) -> RowsFile:
        def new_file() -> _StagingFile:
            return _StagingFile(self._path / f"fetch_{next(self._numbers)}.arrow", self._budget, self._limit, on_rows)

        return self.replicas.read(request, new_file, cancellation).finish(durable=False)


class _StagingFile(RowsFileWriter):
    """The file of one fetch from one replica."""

    def __init__(self, path: Path, budget: DiskBudget, limit: DiskLimit, on_rows: OnRows) -> None:
        super().__init__(path, charge=partial(budget.charge, path, total=limit))
        self._budget, self._on_rows = budget, on_rows

    def write(self, batch: pa.RecordBatch) -> None:
        super().write(batch)
        self._on_rows(self.row_count)

    def discard(self) -> None:
        super().discard()
        self._budget.release(self.path)
