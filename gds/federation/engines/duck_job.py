"""What DuckDB's child process does for a federated query."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from gds.resources.duckdb import values, worker
from gds.resources.duckdb.query import Query

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection


@dataclass(frozen=True)
class Staged:
    name: str
    columns: Sequence[str]
    fetched: Sequence[str]
    files: Sequence[Path]


@dataclass(frozen=True)
class Job:
    scans: Sequence[Staged]
    query: Query

    def answer(self, connection: "DuckDBPyConnection") -> worker.Answer:
        for scan in self.scans:
            (file,) = scan.files
            connection.register(text := f"{scan.name}_text", rows := worker.Scannable(file))
            types = values.exact_types(connection, text, rows.columns)
            typed = (
                f"{values.typed(values.text_of(column, f'c{index}'), sql_type or values.TEXT)} as {values.quoted(name)}"
                for index, (column, name, sql_type) in enumerate(zip(rows.columns, scan.fetched, types, strict=True))
            )
            connection.execute(f"create view {scan.name} as select {', '.join(typed)} from {text}")
        return worker.as_text(connection.sql(self.query.checked(connection, [it.name for it in self.scans])), 10_000)
