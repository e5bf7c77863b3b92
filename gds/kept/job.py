"""What DuckDB's child process does for a kept result."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import pyarrow as pa

from gds.resources.duckdb import values, worker
from gds.resources.duckdb.query import Query
from gds.rows import BATCH_BYTES, Column, Kind

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

TABLE = "result"
_TEXT_TABLE = "kept_text"


@dataclass(frozen=True)
class FindTypes:
    """The answer is a row for each column, with the type that holds it or NULL."""

    file: Path

    def answer(self, connection: "DuckDBPyConnection") -> worker.Answer:
        connection.register(_TEXT_TABLE, kept := worker.Scannable(self.file))
        types = pa.array(values.exact_types(connection, _TEXT_TABLE, kept.columns), pa.string())
        return [Column("type", Kind.TEXT, values.TEXT)], iter([pa.record_batch([types], ["type"])])


@dataclass(frozen=True)
class RunQuery:
    file: Path
    row_count: int
    names: Sequence[str]
    types: Sequence[str]
    query: Query

    def answer(self, connection: "DuckDBPyConnection") -> worker.Answer:
        connection.register(_TEXT_TABLE, kept := worker.Scannable(self.file))
        typed = (
            f"{values.typed(values.text_of(column, f'c{index}'), sql_type)} as {values.quoted(name)}"
            for index, (column, name, sql_type) in enumerate(zip(kept.columns, self.names, self.types, strict=True))
        )
        connection.execute(f"create view {TABLE} as select {', '.join(typed)} from {_TEXT_TABLE}")
        likely_rows = BATCH_BYTES * (self.row_count + 1) // self.file.stat().st_size
        return worker.as_text(connection.sql(self.query.checked(connection, [TABLE])), likely_rows)
