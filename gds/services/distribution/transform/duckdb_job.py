"""What DuckDB's child process does to transform a delivery."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from gds.core.disk import DiskLimit
from gds.errors import LimitExceeded
from gds.resources.duckdb import worker
from gds.rows import CHANGE, CHANGE_COLUMN, Column, Rows, copy, text_and_strays
from gds.rows.files import RowsFileWriter

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

_CHECK_MEGABYTES = 16


@dataclass(frozen=True)
class TransformJob:
    """A job that replaces the file with the transformed rows. Its answer is their key and counts, as JSON."""

    queries: Mapping[str, str]
    file: Path
    key: tuple[str, ...]
    has_changes: bool
    megabytes: int

    def answer(self, connection: "DuckDBPyConnection") -> worker.Answer:
        from gds.services.distribution.transform.step import TransformStep

        key, output = self.key, self.file.with_suffix(".next")
        for rule, sql in self.queries.items():
            rows, key = TransformStep(connection, rule, sql, self.file, self.has_changes).apply(key)
            write_rows(output, rows, self.megabytes)
            output.replace(self.file)
        counts: Counter[str] = Counter()
        for batch in worker.FileScan(self.file, [0]).batches():
            counts.update(text_and_strays(batch[0])[0].to_pylist() if self.has_changes else {"insert": len(batch)})
        totals = {f"{change}s": counts[change] for change in ("insert", "update", "delete")}
        return worker.as_json({"key": key, **totals})


@dataclass(frozen=True)
class CheckJob:
    """A job that checks the queries, on an empty file if the columns are known."""

    queries: Mapping[str, str]
    folder: Path
    columns: Sequence[Column]
    key: tuple[str, ...]
    has_changes: bool

    def answer(self, connection: "DuckDBPyConnection") -> worker.Answer:
        from gds.services.distribution.transform.query import TransformQuery

        for rule, sql in self.queries.items():
            TransformQuery(connection, rule, sql, self.has_changes)
        if self.columns:
            lacks_change = self.has_changes and self.columns[0].name != CHANGE
            columns = [*[CHANGE_COLUMN] * lacks_change, *self.columns]
            write_rows(file := self.folder / "empty", Rows(columns, iter([])), _CHECK_MEGABYTES)
            return TransformJob(self.queries, file, self.key, self.has_changes, _CHECK_MEGABYTES).answer(connection)
        return worker.as_json(None)


@dataclass(frozen=True)
class SourceColumnsJob:
    """A job that tells which columns a transformation only renames or shows."""

    transformation: str

    def answer(self, connection: "DuckDBPyConnection") -> worker.Answer:
        from gds.services.distribution.transform.query import TransformQuery

        return worker.as_json(TransformQuery(connection, "transformation", self.transformation, False).sources())


def write_rows(path: Path, rows: Rows, megabytes: int, check: Callable[[], None] = lambda: None) -> None:
    too_large = LimitExceeded(f"Transforming the delivery needs more than {megabytes} MB (limits.spool_megabytes).")
    with RowsFileWriter(path, limit=DiskLimit(megabytes, too_large)) as writer:
        copy(rows, writer, check)
        writer.finish(durable=False)
