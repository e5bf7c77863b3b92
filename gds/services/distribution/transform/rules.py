"""A consumption's filter, transformation and stylesheet, and the processes that apply them."""

import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import pyarrow as pa

from gds.container.jobs.context import JobContext
from gds.container.jobs.rules import JobRules
from gds.core.cancellation import Cancellation
from gds.errors import SqlError, TimeLimitExceeded
from gds.resources.duckdb import process, worker
from gds.resources.duckdb.sql import SYNTAX
from gds.resources.sandbox.evaluation import Stylesheet
from gds.resources.sql.statement import Purpose
from gds.rows import Column, Rows
from gds.services.distribution.delivery import Delivery
from gds.services.distribution.transform.duckdb_job import CheckJob, SourceColumnsJob, TransformJob, write_rows
from gds.services.results.database import duckdb_limits

_JOB_MODULES = (TransformJob.__module__, f"{__package__}.step")


@dataclass(frozen=True)
class Transform:
    """The rules that change a delivery's rows on their way to a consumer."""

    # The filter and then the transformation, each as a query of the table `delivery`, by the rule's name.
    queries: dict[str, str]
    stylesheet: Stylesheet | None

    @classmethod
    def of(cls, rules: JobRules) -> "Transform":
        queries = {}
        if condition := rules.text("filter"):
            queries["filter"] = _parsed(f"select * from delivery where (\n{condition}\n)")
        if sql := rules.text("transformation"):
            first = next((word for word, is_blank in SYNTAX.tokens(sql) if not is_blank and word != "("), "")
            is_query = first.lower() in ("select", "with")
            queries["transformation"] = _parsed(sql if is_query else f"select\n{sql}\nfrom delivery")
        return cls(queries, Stylesheet(text.encode()) if (text := rules.text("stylesheet")) else None)

    def check(
        self, context: JobContext, columns: Sequence[Column] = (), key: Sequence[str] = (), *, has_changes: bool = False
    ) -> None:
        """Refuse all that is wrong whatever the rows. `columns` are those of the deliveries, if they are known."""
        if self.stylesheet:
            context.container.sandbox.for_user(context.caller.name).check_stylesheet(self.stylesheet)
        if self.queries:
            with _scratch(context) as folder:
                job = CheckJob(self.queries, folder, tuple(columns), tuple(key), has_changes)
                _answer(job, folder, context, Cancellation())

    def sources(self, context: JobContext, cancellation: Cancellation) -> dict[str, str]:
        """See `TransformQuery.sources`."""
        if not (sql := self.queries.get("transformation")):
            return {}
        with _scratch(context) as folder:
            return dict(_answer(SourceColumnsJob(sql), folder, context, cancellation))

    @contextmanager
    def apply(self, delivery: Delivery, context: JobContext, cancellation: Cancellation) -> Iterator[Delivery]:
        """The delivery after the filter and the transformation, with its own key and counts, while the block lasts."""
        if not self.queries:
            yield delivery
            return
        megabytes = context.container.limits.spool_megabytes
        with _scratch(context) as folder:
            with delivery.rows() as rows:
                write_rows(given := folder / "given", rows, megabytes, cancellation.check)
            job = TransformJob(self.queries, given, delivery.key, delivery.has_changes, megabytes)
            facts = _answer(job, folder, context, cancellation)
            yield replace(delivery, **facts | {"key": tuple(facts["key"])}, rows=lambda: nullcontext(_rows_in(given)))

    def apply_stylesheet(
        self, chunks: Iterator[bytes], context: JobContext, cancellation: Cancellation
    ) -> Iterator[bytes]:
        """What the stylesheet makes of rows in an XML format. Without one, they pass."""
        if not self.stylesheet:
            return chunks
        return context.container.sandbox.for_user(context.caller.name).transform(self.stylesheet, chunks, cancellation)


def remove_scratch(context: JobContext) -> None:
    """Remove what a crash has left. Call it before any delivery is transformed."""
    shutil.rmtree(context.folder / "shaping", ignore_errors=True)


def _parsed(sql: str) -> str:
    statement = SYNTAX.parse(sql, Purpose.QUERY)
    if statement.parameter_count:
        raise SqlError("A filter or a transformation has no parameters.", hint="Write the value in the place of ?.")
    return statement.filled([])


@contextmanager
def _scratch(context: JobContext) -> Iterator[Path]:
    context.folder.mkdir(mode=0o700, exist_ok=True)
    (parent := context.folder / "shaping").mkdir(mode=0o700, exist_ok=True)
    with TemporaryDirectory(dir=parent) as folder:
        yield Path(folder).absolute()


def _answer(job: worker.DuckDbJob, folder: Path, context: JobContext, cancellation: Cancellation) -> Any:
    limits = context.container.limits
    too_slow = TimeLimitExceeded(f"The SQL took more than {limits.query_seconds:g} s (limits.query_seconds).")
    with (
        context.container.quotas.semaphore("kept_queries").held(context.caller.name, cancellation),
        cancellation.or_after(limits.query_seconds, too_slow) as in_time,
        process.started(
            context.container.duckdb, folder / "spill", duckdb_limits(limits), in_time, _JOB_MODULES
        ) as started,
    ):
        return started.json_answer(job)


def _rows_in(path: Path) -> Rows:
    def batches() -> Iterator[pa.RecordBatch]:
        with pa.OSFile(str(path)) as file:
            reader = pa.ipc.open_file(file)
            yield from map(reader.get_batch, range(reader.num_record_batches))

    return Rows(worker.FileScan(path).columns, batches())
