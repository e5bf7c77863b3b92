"""The files that one query's fetches fill."""

from collections.abc import Callable
from functools import partial
from itertools import count
from pathlib import Path

import pyarrow as pa

from gds.core.disk import DiskBudget, DiskLimit
from gds.errors import LimitExceeded
from gds.rows.files import RowsFileWriter


def spool_limit(megabytes: int) -> DiskLimit:
    too_large = LimitExceeded(
        f"The query fetches more than {megabytes} MB from its sources (limits.spool_megabytes).",
        hint="Ask for fewer columns, or add a condition that the sources can apply.",
    )
    return DiskLimit(megabytes, too_large)


class StagingFolder:
    """The folder of one query's fetched rows, whose files share one limit."""

    def __init__(self, path: Path, limit: DiskLimit) -> None:
        self.limit, self.budget = limit, DiskBudget()
        self._path, self._numbers = path, count()

    def new_path(self) -> Path:
        return self._path / f"fetch_{next(self._numbers)}.arrow"


class StagingFile(RowsFileWriter):
    """The file of one fetch from one replica. `on_rows` is told how many rows it has so far."""

    def __init__(self, folder: StagingFolder, on_rows: Callable[[int], object] = lambda _: None) -> None:
        path = folder.new_path()
        super().__init__(path, charge=partial(folder.budget.charge, path, total=folder.limit))
        self._budget, self._on_rows = folder.budget, on_rows

    def write(self, batch: pa.RecordBatch) -> None:
        super().write(batch)
        self._on_rows(self.row_count)

    def discard(self) -> None:
        super().discard()
        self._budget.release(self.path)
