"""The default engine: DuckDB, in a child process that sees only the staged files."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from gds.core.settings import MEGABYTE
from gds.resources.duckdb import process, sql
from gds.resources.duckdb.column_types import declared_as
from gds.resources.duckdb.names import offered
from gds.resources.duckdb.tables import StagedFiles
from gds.rows import RowWriter, copy
from gds.services.federation.engines.duckdb_job import FederatedQueryJob
from gds.services.federation.evaluation import Evaluation, Room
from gds.services.federation.functions.call_server import serve_calls
from gds.services.federation.plan import Scan
from gds.services.federation.staging import stage


@dataclass(frozen=True)
class DuckDb:
    bounds: process.DuckDbLimits
    room: Room
    spare: process.SpareProcess | None = None

    name = "DuckDB"

    def run(self, evaluation: Evaluation, to: RowWriter) -> None:
        plan, cancellation = evaluation.plan, evaluation.cancellation
        # At the default cap, this keeps the server and the process together under a gigabyte.
        bounds = replace(self.bounds, working_share=1 / 4)
        query = sql.query_of(*plan.statement())
        shown = {index: (it.scan.name, it.column, it.at) for index, it in plan.shown.items()}
        with (
            self.room(cancellation) as folder,
            process.started(folder / "spill", bounds, cancellation, self.spare) as worker,
            serve_calls(evaluation, folder, bounds.scratch_megabytes) as macros,
        ):
            staged = [_staged(*it) for it in stage(evaluation, folder, bounds.scratch_megabytes).items()]
            with worker.answer(
                FederatedQueryJob(staged, query, shown, bounds.scratch_megabytes * MEGABYTE, macros)
            ) as rows:
                copy(rows, to, cancellation.check)


def new_spare() -> process.SpareProcess:
    """For a federation to keep, and close."""
    return process.SpareProcess(f"{__package__}.duckdb_job", "gds.resources.duckdb.results", "pyarrow.compute")


def _staged(scan: Scan, files: Sequence[Path]) -> StagedFiles:
    listed = {it.name: it for it in scan.relation.table.columns}
    columns = dict(zip(listed, offered(list(listed)), strict=True))
    declared = [declared_as(it.sql_type, it.scale, it.labels) for it in map(listed.__getitem__, scan.fetched)]
    table, twins = ".".join(scan.relation.path), dict(scan.twins)
    return StagedFiles(scan.name, table, columns, scan.fetched, scan.computed, twins, declared, files)
