"""What DuckDB's child process does for a federated query."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

import pyarrow as pa

from gds.federation.engines import duck_tables
from gds.federation.engines.duck_tables import Staged, Table
from gds.federation.functions.macros import Macros
from gds.resources.duckdb import values, worker
from gds.resources.duckdb.query import Query
from gds.rows import BATCH_BYTES, LOOSE, Column, Kind, loose

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection, DuckDBPyRelation


@dataclass(frozen=True)
class Job:
    scans: Sequence[Staged]
    query: Query
    # As `Plan.shown`: the scan's name, the column, and the index of its twin.
    shown: Mapping[int, tuple[str, str, int]]
    # For the staged files and what DuckDB spills, together.
    disk_bytes: int
    macros: Macros = field(default_factory=Macros)

    def answer(self, connection: "DuckDBPyConnection") -> worker.Answer:
        # It loads DuckDB, which the server does without.
        from gds.federation.engines import duck_rounding

        tables = list(self._loaded(connection))
        self.macros.offer(connection)
        sql = self.query.checked(connection, [it.name for it in self.scans])
        duck_rounding.check(connection, sql, tables)
        return self._result(connection.sql(sql), {it.scan.name: it for it in tables})

    def _loaded(self, connection: "DuckDBPyConnection") -> Iterator[Table]:
        """A file is removed once it is loaded, and DuckDB may then use its room."""
        connection.execute(f"create schema {duck_tables.SCHEMA}")
        staged = {file: file.stat().st_size for scan in self.scans for file in scan.files}
        for done in range(len(self.scans) + 1):
            for file in staged.keys() - {file for scan in self.scans[done:] for file in scan.files}:
                file.unlink()
                del staged[file]
            connection.execute(f"set max_temp_directory_size = '{max(self.disk_bytes - sum(staged.values()), 1)}B'")
            if done < len(self.scans):
                yield duck_tables.load(connection, self.scans[done])

    def _result(self, answer: "DuckDBPyRelation", tables: Mapping[str, Table]) -> worker.Answer:
        width = min((at for *_, at in self.shown.values()), default=len(answer.columns))
        columns, texts = [], []
        for index, (label, sql_type) in enumerate(zip(answer.columns[:width], answer.types, strict=False)):
            if index in self.shown:
                scan, name, at = self.shown[index]
                table = tables[scan]
                column = replace(table.twins[name], name=name if label == table.scan.columns[name] else label)
                texts += [f"(#{at + 1}).{part.name}" for part in LOOSE] if column.loose else [f"#{at + 1}"]
            else:
                is_unheld = any(it.mark(name) in str(sql_type) for it in tables.values() for name in it.unheld)
                column = Column(label, Kind.TEXT, values.TEXT) if is_unheld else values.column_of(label, sql_type)
                texts.append(values.spelled(f"#{index + 1}", column.kind))
            columns.append(column)
        likely_rows = BATCH_BYTES // (sum(it.row_bytes for it in tables.values()) or 1)
        return columns, (_joined(it, columns) for it in worker.batches_of(answer, texts, likely_rows))


def _joined(batch: pa.RecordBatch, columns: Sequence[Column]) -> pa.RecordBatch:
    """A loose column comes as two, because an outer join would make a pair of them NULL as a whole."""
    parts = iter(batch.columns)
    arrays = [loose(next(parts), next(parts)) if it.loose else next(parts) for it in columns]
    return pa.record_batch(arrays, [it.name for it in columns])
