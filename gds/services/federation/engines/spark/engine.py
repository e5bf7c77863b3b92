"""Runs a plan on Spark: the workers read every scan, the server learns the types, then Spark runs the SQL."""

import json
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from functools import reduce
from pathlib import Path
from typing import Any

from gds.core.cancellation import Cancellation
from gds.errors import ValueDoesNotFit
from gds.resources.duckdb import process, sql, worker
from gds.resources.duckdb.column_types import NoExactType
from gds.resources.duckdb.names import offered
from gds.resources.duckdb.text_types import ViewColumn
from gds.rows import Column, RowWriter, copy
from gds.services.federation.engines.spark import (
    cluster,
    column_types,
    data_source,
    function_calls,
    partitions,
    results,
    types,
)
from gds.services.federation.engines.spark.data_source import REPORT, PartitionReport
from gds.services.federation.engines.spark.expressions import Signature
from gds.services.federation.engines.spark.queries import CALLING_TASKS
from gds.services.federation.engines.spark.translation import SparkCheckJob, TranslationJob
from gds.services.federation.engines.spark.types import TEXT, SparkValue
from gds.services.federation.evaluation import Evaluation, Room
from gds.services.federation.plan import Function, Scan

_LOADS_AT_ONCE = 4


@dataclass(frozen=True)
class Spark:
    # It may hold a token.
    url: str = field(repr=False)
    bounds: process.DuckDbLimits
    room: Room
    spare: process.SpareProcess | None = None
    # Whether a large table may be read in several queries, each at its own moment.
    in_ranges: bool = False

    name = "Spark"

    def run(self, evaluation: Evaluation, to: RowWriter) -> None:
        plan, cancellation = evaluation.plan, evaluation.cancellation
        query = sql.query_of(*plan.statement())
        with self.room(cancellation) as folder:
            names = [it.name for it in plan.scans]
            self._ask(SparkCheckJob(query, names, [it.name for it in plan.functions]), folder, cancellation)
            with (
                closing(
                    partitions.Partitioner(evaluation, folder, self.bounds.scratch_megabytes, in_ranges=self.in_ranges)
                ) as cut,
                cluster.session(self.url, cancellation) as spark,
                process.started(folder / "spill", self.bounds, cancellation) as translator,
            ):
                frames, reports = _read(spark, cut)
                scans = {it.name: _offer(it, frames[it.name], reports[it.name]) for it in plan.scans}
                functions = {it.name: _register(spark, index, it) for index, it in enumerate(plan.functions)}
                computed = [it for scan in plan.scans for it in _computed(scan, reports[scan.name])]
                with translator.answer(TranslationJob(query, scans, functions, list(plan.shown), computed)) as answer:
                    (batch,) = answer.batches
                text, described = json.loads(batch[0][0].as_py())
                columns = [Column.from_dict(it) for it in described]
                twins = {
                    index: (it.at, _twin(it.scan, it.column, reports[it.scan.name])) for index, it in plan.shown.items()
                }
                with closing(cluster.tables(spark.sql(text))) as tables:
                    copy(results.rows(tables, columns, twins, folder / "spelling"), to, cancellation.check)

    def _ask(self, job: worker.DuckDbJob, folder: Path, cancellation: Cancellation) -> None:
        with (
            process.started(folder / "spill", self.bounds, cancellation, self.spare) as child,
            child.answer(job) as rows,
        ):
            list(rows.batches)


def _read(spark: Any, cut: partitions.Partitioner) -> tuple[dict[str, Any], dict[str, list[PartitionReport]]]:
    """Each scan's rows stay on the workers. Spark may not fetch them again, as they could then be of other types."""
    if not (scans := cut.of_scans()):
        return {}, {}
    load = data_source.register(spark, scans)
    with cluster.threads(spark, _LOADS_AT_ONCE) as threads:
        kept = threads.map(lambda name: load(name).localCheckpoint(eager=False), scans)
        frames = dict(zip(scans, kept, strict=True))
    reports: dict[str, list[PartitionReport]] = {name: [] for name in scans}
    reporting = (it.select(REPORT).where(f"{REPORT} is not null") for it in frames.values())
    for table in cluster.tables(reduce(lambda first, second: first.union(second), reporting)):
        for report in map(PartitionReport.from_json, table[0].to_pylist()):
            reports[report.scan].append(report)
            cut.note(report)
    if any(len(reports[name]) != len(each) for name, each in scans.items()):
        raise RuntimeError("Spark has not read each partition once.")
    return frames, reports


def _offer(scan: Scan, frame: Any, reports: Sequence[PartitionReport]) -> list[tuple[str, SparkValue]]:
    """Make the scan's view. Gives the name of each of its columns in the query, and its value in Spark."""
    typed = [(label, _typed(scan, name, reports)) for name, label in _labels(scan).items()]
    typed += [(name, SparkValue(_twin(scan, column, reports).sql, TEXT)) for column, name in scan.twins.items()]
    rows = frame.where(f"{REPORT} is null")
    rows.selectExpr(*(f"{it.sql} as v{at}" for at, (_, it) in enumerate(typed))).createTempView(scan.name)
    return [(name, it.named(f"v{at}")) for at, (name, it) in enumerate(typed)]


def _labels(scan: Scan) -> dict[str, str]:
    names = [it.name for it in scan.relation.table.columns] or [""]
    return dict(zip(names, offered(names), strict=True))


def _described(scan: Scan, column: str) -> str:
    return f"The column '{column}' of {'.'.join(scan.relation.path)}"


def _computed(scan: Scan, reports: Sequence[PartitionReport]) -> Iterator[ViewColumn]:
    for at, name in enumerate(scan.fetched):
        if name in scan.computed:
            held, columns = column_types.of_all([it.held[at] for it in reports]), [it.columns[at] for it in reports]
            yield column_types.view_column(scan.name, _labels(scan)[name], _described(scan, name), columns, held)


def _typed(scan: Scan, column: str, reports: Sequence[PartitionReport]) -> SparkValue:
    described = _described(scan, column)
    if column not in scan.computed:
        said = types.string(f"{described} is used in a way that the query's plan did not foresee.")
        return SparkValue(types.cast(f"raise_error({said})", TEXT), TEXT)
    at = scan.fetched.index(column)
    try:
        held = column_types.of_all([it.held[at] for it in reports])
    except NoExactType as unheld:
        raise ValueDoesNotFit(
            f"{described} holds {unheld}, which Spark cannot compute with exactly.",
            hint="Only select the column, which gives it as its source holds it, or ask a federation without `spark`.",
        ) from None
    return SparkValue(types.typed(f"value{at}", held.type), held.type, digits=held.digits)


def _twin(scan: Scan, column: str, reports: Sequence[PartitionReport]) -> results.ShadowColumn:
    at = scan.fetched.index(column)
    return results.twin(at, _labels(scan)[column], [it.columns[at] for it in reports])


def _register(spark: Any, index: int, function: Function) -> tuple[Signature, int]:
    result = function.result_type
    if not types.is_held(result):
        raise types.refusal(f"{function.name}(), whose result is a {function.result}")
    caller = function_calls.FunctionCaller(function, max(function.most_calls // CALLING_TASKS, 1))
    function_calls.register(spark, name := f"gds_function_{index}", caller)
    return Signature(name, result), len(function.parameters)
