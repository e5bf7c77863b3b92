"""What DuckDB's child process does for a kept result."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from gds.resources.duckdb import tables, worker
from gds.resources.duckdb.query import DuckDbQuery
from gds.resources.duckdb.tables import StagedFiles, TypedTable
from gds.rows import BATCH_BYTES

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

TABLE = "result"
_TEXT_TABLE = "kept_text"


@dataclass(frozen=True)
class FindTypes:
    """The answer is one value: JSON for `TypedTable.from_dict`."""

    scan: StagedFiles

    def answer(self, connection: "DuckDBPyConnection") -> worker.Answer:
        return worker.as_json(tables.surveyed(connection, self.scan).to_dict())


@dataclass(frozen=True)
class RunQuery:
    table: TypedTable
    row_count: int
    query: DuckDbQuery

    def answer(self, connection: "DuckDBPyConnection") -> worker.Answer:
        # They load DuckDB, which the server does without.
        from gds.resources.duckdb import checks, one_table, results

        (file,) = self.table.scan.files
        connection.register(_TEXT_TABLE, worker.Scannable(file))
        tables.offer(connection, self.table, _TEXT_TABLE)
        checked = checks.checked(connection, self.query.checked(connection, [TABLE]), [self.table])
        likely_rows = BATCH_BYTES * (self.row_count + 1) // file.stat().st_size
        return results.answer(
            connection, *one_table.with_twins(connection, checked, self.table, _TEXT_TABLE), likely_rows
        )
