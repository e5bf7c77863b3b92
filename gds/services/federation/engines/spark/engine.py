"""Runs a plan on Spark: the workers read every scan, the server learns the types, then Spark runs the SQL."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import partial, reduce
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from gds.core.process import Template
from gds.errors import ValueDoesNotFit
from gds.resources.duckdb import process, restricted, sql, worker
from gds.resources.duckdb.column_types import NoExactType
from gds.resources.duckdb.names import view_column_names
from gds.resources.duckdb.shadow_columns import column_of
from gds.resources.duckdb.text_types import ViewColumn
from gds.rows import Column, Rows, RowWriter, copy, loose, schema_of
from gds.services.federation.engines.spark import cluster, column_types, workers
from gds.services.federation.engines.spark.partitions import Partitioner
from gds.services.federation.engines.spark.sql import types
from gds.services.federation.engines.spark.sql.duckdb_jobs import SparkCheckJob, TranslationJob
from gds.services.federation.engines.spark.sql.expressions import WebSignature
from gds.services.federation.engines.spark.sql.queries import CALLING_TASKS
from gds.services.federation.engines.spark.sql.types import TEXT, SparkValue
from gds.services.federation.engines.spark.workers import REPORT, PartitionReport
from gds.services.federation.plan import Function, Scan, ShownColumn
from gds.services.federation.query_state import Evaluation, Workspace

_TEXT_MEGABYTES = 512
_LOADS_AT_ONCE = 4


@dataclass(frozen=True)
class Spark:
    """The query engine of a federation that names a Spark Connect cluster."""

    # It may hold a token.
    url: str = field(repr=False)
    bounds: process.DuckDbLimits
    workspace: Workspace
    template: Template
    # Whether a large table may be read in several queries, each at its own moment.
    in_ranges: bool = False

    name = "Spark"

    def run(self, evaluation: Evaluation, to: RowWriter) -> None:
        plan, cancellation = evaluation.plan, evaluation.cancellation
        query = sql.query_of(*plan.statement())
        check = SparkCheckJob(query, [scan.name for scan in plan.scans], [function.name for function in plan.functions])
        with self.workspace(cancellation) as folder:
            start_duckdb = partial(process.started, self.template, folder / "spill", self.bounds, cancellation)
            with start_duckdb() as checker, checker.answer(check) as answer:
                list(answer.batches)
            partitioner = Partitioner(evaluation, folder, self.bounds.scratch_megabytes, in_ranges=self.in_ranges)
            with closing(partitioner), cluster.session(self.url, cancellation) as spark, start_duckdb() as translator:
                scans = _load_scans(spark, plan.scans, partitioner)
                views = {scan.name: loaded.create_view() for scan, loaded in scans.items()}
                functions = dict(_register_functions(spark, plan.functions))
                computed = [column for loaded in scans.values() for column in loaded.computed_columns()]
                with translator.answer(TranslationJob(query, views, functions, list(plan.shown), computed)) as answer:
                    (batch,) = answer.batches
                text, described = json.loads(batch[0][0].as_py())
                columns = list(map(Column.from_dict, described))
                # The shadows come last, and take the places of the columns that are only shown.
                del columns[min((shown.at for shown in plan.shown.values()), default=len(columns)) :]
                for index, shown in plan.shown.items():
                    columns[index] = scans[shown.scan].shown_as(shown.column, columns[index].name)
                with closing(cluster.stream_tables(spark.sql(text))) as tables:
                    copy(Rows(columns, _as_text(tables, columns, plan.shown, folder)), to, cancellation.check)


class _LoadedScan:
    """A scan whose rows are on the workers, as text, with each partition's report on them."""

    def __init__(self, scan: Scan, frame: Any) -> None:
        self._scan, self.frame = scan, frame
        self.reports: list[PartitionReport] = []
        names = scan.relation.column_names or [""]
        # What the query calls each column.
        self._labels = dict(zip(names, view_column_names(names), strict=True))

    def create_view(self) -> list[tuple[str, SparkValue]]:
        """Returns the name of each of the view's columns in the query, and its value in Spark."""
        typed = [(label, self._typed_value(name)) for name, label in self._labels.items()]
        typed += [(shadow, self._shadow_value(name)) for name, shadow in self._scan.shadows.items()]
        listed = (f"{value.sql} as v{at}" for at, (_, value) in enumerate(typed))
        self.frame.where(f"{REPORT} is null").selectExpr(*listed).createTempView(self._scan.name)
        return [(name, value.named(f"v{at}")) for at, (name, value) in enumerate(typed)]

    def computed_columns(self) -> Iterator[ViewColumn]:
        for name in filter(self._scan.computed.__contains__, self._scan.fetched):
            column, held = self._source_column(name), self._type(name)
            yield column_types.view_column(self._scan.name, self._labels[name], self._describe(name), column, held)

    def shown_as(self, name: str, label: str) -> Column:
        column = self._source_column(name)
        return column if label == self._labels[name] else replace(column, name=label)

    def _typed_value(self, name: str) -> SparkValue:
        if name not in self._scan.computed:
            message = f"{self._describe(name)} is used in a way that the query's plan did not foresee."
            return SparkValue(types.cast(f"raise_error({types.string_literal(message)})", TEXT), TEXT)
        at, held = self._scan.fetched.index(name), self._type(name)
        return SparkValue(types.from_text(f"value{at}", held.type), held.type, digits=held.digits)

    def _shadow_value(self, name: str) -> SparkValue:
        """A variant value has its kind and a colon before it."""
        at = self._scan.fetched.index(name)
        return SparkValue(f"concat(kind{at}, ':', text{at})" if self._source_column(name).loose else f"text{at}", TEXT)

    def _source_column(self, name: str) -> Column:
        return column_of([report.columns[self._scan.fetched.index(name)] for report in self.reports])

    def _type(self, name: str) -> column_types.PartitionType:
        try:
            return column_types.of_all([report.types[self._scan.fetched.index(name)] for report in self.reports])
        except NoExactType as reason:
            raise ValueDoesNotFit(
                f"{self._describe(name)} holds {reason}, which Spark cannot compute with exactly.",
                hint="Only select the column, which gives it as its source holds it, "
                "or ask a federation without `spark`.",
            ) from None

    def _describe(self, name: str) -> str:
        return f"The column '{name}' of {self._scan.relation.name}"


def _load_scans(spark: Any, scans: Sequence[Scan], partitioner: Partitioner) -> dict[Scan, _LoadedScan]:
    """Each scan's rows stay on the workers. Spark may not fetch them again, as they could then be of other types."""
    if not (partitions := partitioner.partition_scans()):
        return {}
    load = workers.register_scans(spark, partitions)
    with cluster.thread_pool(spark, _LOADS_AT_ONCE) as threads:
        frames = threads.map(lambda scan: load(scan.name).localCheckpoint(eager=False), scans)
        loaded = {scan.name: _LoadedScan(scan, frame) for scan, frame in zip(scans, frames, strict=True)}
    reports = (scan.frame.select(REPORT).where(f"{REPORT} is not null") for scan in loaded.values())
    for table in cluster.stream_tables(reduce(lambda first, second: first.union(second), reports)):
        for report in map(PartitionReport.from_json, table[0].to_pylist()):
            loaded[report.scan].reports.append(report)
            partitioner.record(report)
    if any(len(loaded[name].reports) != len(parts) for name, parts in partitions.items()):
        raise RuntimeError("Spark has not read each partition once.")
    return {scan: loaded[scan.name] for scan in scans}


def _register_functions(spark: Any, functions: Sequence[Function]) -> Iterator[tuple[str, WebSignature]]:
    for index, function in enumerate(functions):
        if not types.is_supported(function.result_type):
            raise types.unsupported(f"{function.name}(), whose result is a {function.result}")
        caller = workers.FunctionCaller(function, max(function.most_calls // CALLING_TASKS, 1))
        workers.register_function(spark, name := f"gds_function_{index}", caller)
        yield function.name, WebSignature(name, function.result_type, len(function.parameters))


def _as_text(
    tables: Iterable[pa.Table], columns: Sequence[Column], shown: Mapping[int, ShownColumn], folder: Path
) -> Iterator[pa.RecordBatch]:
    """DuckDB formats the values, so that both engines give the same text. It runs none of the caller's SQL here."""
    with restricted.connect(folder / "text", memory_megabytes=_TEXT_MEGABYTES, scratch_megabytes=1, threads=1) as duck:
        for table in tables:
            for batch in worker.as_text(duck.from_arrow(table), len(table))[1]:
                arrays = batch.columns[: len(columns)]
                for index, column in shown.items():
                    shadow = batch[column.at]
                    arrays[index] = _untag(shadow, columns[index]) if columns[index].loose else shadow
                yield pa.RecordBatch.from_arrays(arrays, schema=schema_of(columns))


def _untag(tagged: pa.Array, column: Column) -> pa.Array:
    kinds, text = pc.extract_regex(tagged, r"(?s)^(?P<kind>\w+):(?P<text>.*)$").flatten()
    strays = pc.if_else(pc.equal(kinds, column.kind.value), None, kinds)
    return loose(text, strays)
