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
    """A job that finds the columns' exact types. Its answer is JSON for `TypedTable.from_dict`."""

    scan: StagedFiles

    def answer(self, connection: "DuckDBPyConnection") -> worker.Answer:
        return worker.as_json(tables.infer_types(connection, self.scan).to_dict())


@dataclass(frozen=True)
class RunQuery:
    """A job that checks and runs a caller's query."""

    table: TypedTable
    row_count: int
    query: DuckDbQuery

    def answer(self, connection: "DuckDBPyConnection") -> worker.Answer:
        # They load DuckDB, which the server does without.
        from gds.resources.duckdb import checks, one_table, results

        (file,) = self.table.scan.files
        connection.register(_TEXT_TABLE, worker.FileScan(file))
        tables.create_view(connection, self.table, _TEXT_TABLE)
        checked = checks.check_query(connection, self.query.checked_sql(connection, [TABLE]), [self.table])
        likely_rows = BATCH_BYTES * (self.row_count + 1) // file.stat().st_size
        checked, shown = one_table.with_shadow_columns(connection, checked, self.table, _TEXT_TABLE)
        return results.answer(connection, checked, shown, likely_rows)
