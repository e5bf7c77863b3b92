"""What DuckDB's child process does for a query of files."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from gds.resources.duckdb import tables, worker
from gds.resources.duckdb.query import DuckDbQuery
from gds.resources.duckdb.tables import StagedFiles
from gds.rows import BATCH_BYTES
from gds.rows.formats.reading.row_groups import Condition

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

MODULES = (__name__, f"{__package__}.outline")
_TEXT_TABLE = "gds_file_text"


@dataclass(frozen=True)
class Outline:
    """What a query needs of the files. The names of columns are folded."""

    # For each table that it names, what a row must meet to matter.
    conditions: Mapping[str, Condition]
    # Those names that a WITH also defines.
    maybe_ctes: Sequence[str]
    # None for all.
    columns: Sequence[str] | None
    # Whether it only shows the first `limit` rows of one table: each column that is `shown`, with its alias, or all.
    is_plain: bool = False
    shown: Sequence[tuple[str, str]] | None = None
    limit: int | None = None


@dataclass(frozen=True)
class FindOutline:
    """A job that parses a caller's query. Its answer is JSON for an `Outline`."""

    query: DuckDbQuery

    def answer(self, connection: "DuckDBPyConnection") -> worker.Answer:
        # It loads DuckDB, which the server does without.
        from gds.resources.tree.tables.outline import outline_of

        return worker.as_json(outline_of(connection, self.query.statement.filled(self.query.literals)))


@dataclass(frozen=True)
class RunQuery:
    """A job that checks a caller's query, and runs it over the staged rows of its tables."""

    scans: Sequence[StagedFiles]
    row_bytes: int
    query: DuckDbQuery

    def answer(self, connection: "DuckDBPyConnection") -> worker.Answer:
        from gds.resources.duckdb import checks, one_table, results

        # A single file is read as the query runs. For a join, DuckDB must know the sizes of its tables.
        if is_single := [len(scan.files) for scan in self.scans] == [1]:
            typed = [tables.infer_types(connection, self.scans[0])]
            connection.register(_TEXT_TABLE, worker.FileScan(self.scans[0].files[0]))
            tables.create_view(connection, typed[0], _TEXT_TABLE)
        else:
            connection.execute(f"create schema {tables.SCHEMA}")
            typed = [tables.load(connection, scan) for scan in self.scans]
        sql = self.query.checked_sql(connection, [scan.name for scan in self.scans])
        checked = checks.check_query(connection, sql, typed)
        checked, shown = (
            one_table.with_shadow_columns(connection, checked, typed[0], _TEXT_TABLE) if is_single else (checked, {})
        )
        return results.answer(connection, checked, shown, BATCH_BYTES // self.row_bytes)
