"""What DuckDB's child process does for a federated query."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from gds.resources.duckdb import tables, worker
from gds.resources.duckdb.query import DuckDbQuery
from gds.resources.duckdb.tables import StagedFiles, TypedTable
from gds.rows import BATCH_BYTES
from gds.services.federation.functions import duckdb_macros

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection


@dataclass(frozen=True)
class FederatedQueryJob:
    """A job that loads the staged files into typed tables, and runs the query over them."""

    scans: Sequence[StagedFiles]
    query: DuckDbQuery
    # As `FederatedPlan.shown`: the scan's name, the column, and the index of its shadow.
    shown: Mapping[int, tuple[str, str, int]]
    # For the staged files and what DuckDB spills, together.
    disk_bytes: int
    macros: Sequence[duckdb_macros.Macro] = ()

    def answer(self, connection: "DuckDBPyConnection") -> worker.Answer:
        # They load DuckDB, which the server does without.
        from gds.resources.duckdb import checks, results

        loaded = {table.scan.name: table for table in self._load_tables(connection)}
        duckdb_macros.register(self.macros, connection)
        checked = checks.check_query(connection, self.query.checked_sql(connection, loaded), list(loaded.values()))
        shown = {index: (loaded[scan], name, at) for index, (scan, name, at) in self.shown.items()}
        likely_rows = BATCH_BYTES // (sum(table.row_bytes for table in loaded.values()) or 1)
        return results.answer(connection, checked, shown, likely_rows)

    def _load_tables(self, connection: "DuckDBPyConnection") -> Iterator[TypedTable]:
        """A file is removed once it is loaded, and DuckDB may then use its disk space."""
        connection.execute(f"create schema {tables.SCHEMA}")
        staged = {file: file.stat().st_size for scan in self.scans for file in scan.files}
        for done in range(len(self.scans) + 1):
            for file in staged.keys() - {file for scan in self.scans[done:] for file in scan.files}:
                file.unlink()
                del staged[file]
            connection.execute(f"set max_temp_directory_size = '{max(self.disk_bytes - sum(staged.values()), 1)}B'")
            if done < len(self.scans):
                yield tables.load(connection, self.scans[done])
