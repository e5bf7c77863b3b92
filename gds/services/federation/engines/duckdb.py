"""The default engine: DuckDB, in a child process that sees only the staged files."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import starmap
from pathlib import Path

from gds.core.process import Template
from gds.core.settings import MEGABYTE
from gds.resources.duckdb import process, sql
from gds.resources.duckdb.column_types import declared_as
from gds.resources.duckdb.names import view_column_names
from gds.resources.duckdb.tables import StagedFiles
from gds.rows import Column, RowWriter, copy
from gds.services.federation.engines.duckdb_job import FederatedQueryJob
from gds.services.federation.fetching.staging import stage
from gds.services.federation.functions.call_server import serve_calls
from gds.services.federation.plan import Scan
from gds.services.federation.query_state import Evaluation, Workspace


@dataclass(frozen=True)
class DuckDb:
    """The query engine that fetches every scan into files, and then runs the query on this machine."""

    bounds: process.DuckDbLimits
    workspace: Workspace
    template: Template

    name = "DuckDB"

    def run(self, evaluation: Evaluation, to: RowWriter) -> None:
        plan, cancellation = evaluation.plan, evaluation.cancellation
        # At the default cap, this keeps the server and the process together under a gigabyte.
        bounds = replace(self.bounds, working_share=1 / 4)
        query = sql.query_of(*plan.statement())
        shown = {index: (column.scan.name, column.column, column.at) for index, column in plan.shown.items()}
        with (
            self.workspace(cancellation) as folder,
            process.started(
                self.template, folder / "spill", bounds, cancellation, [FederatedQueryJob.__module__]
            ) as worker,
            serve_calls(evaluation, worker.child.channel, folder, bounds.scratch_megabytes) as macros,
        ):
            staged = list(starmap(_staged, stage(evaluation, folder, bounds.scratch_megabytes).items()))
            job = FederatedQueryJob(staged, query, shown, bounds.scratch_megabytes * MEGABYTE, macros)
            with worker.answer(job) as rows:
                copy(rows, to, cancellation.check)


def declared_types(scan: Scan) -> list[Column | None]:
    """Of its fetched columns, from the source's schema."""
    listed = {column.name: column for column in scan.relation.table.columns}
    return [declared_as(listed[name].sql_type, listed[name].scale, listed[name].labels) for name in scan.fetched]


def _staged(scan: Scan, files: Sequence[Path]) -> StagedFiles:
    table, names, types = scan.relation.name, scan.relation.column_names, declared_types(scan)
    labels = dict(zip(names, view_column_names(names), strict=True))
    return StagedFiles(scan.name, table, labels, scan.fetched, scan.computed, scan.shadows, types, files)
