"""The default engine: DuckDB, in a child process that sees only the staged files."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path

from gds.cancellation import Cancellation
from gds.federation.engines.duck_job import Job, Staged
from gds.federation.evaluation import Evaluation
from gds.federation.staging import stage
from gds.resources.duckdb import process, sql
from gds.rows import RowWriter, copy


@dataclass(frozen=True)
class DuckDb:
    bounds: process.Bounds
    # Waits for the place of one query, and gives it an empty folder.
    room: Callable[[Cancellation], AbstractContextManager[Path]]

    name = "DuckDB"

    def run(self, evaluation: Evaluation, to: RowWriter) -> None:
        cancellation = evaluation.cancellation
        with self.room(cancellation) as folder, process.started(folder / "spill", self.bounds, cancellation) as worker:
            staged = [
                Staged(scan.name, [it.name for it in scan.relation.table.columns], scan.fetched, files)
                for scan, files in stage(evaluation, folder).items()
            ]
            with worker.answer(Job(staged, sql.query_of(*evaluation.plan.statement()))) as rows:
                copy(rows, to, cancellation.check)
