"""A table that a caller has uploaded, as a source. Its files share the disk of the kept results."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import pyarrow as pa

from gds.core.cancellation import Cancellation
from gds.resources.sql.names import quote_name
from gds.rows import Column, RowWriter, schema_of
from gds.rows.catalog import Table, TableColumn
from gds.rows.files import RowsFile
from gds.services.federation.schema import Fragment, Relation, Replica, Selection
from gds.services.results.store import ResultStore


@dataclass(frozen=True)
class UploadSource:
    name: str
    columns: Sequence[Column]
    store: ResultStore
    # One for each load, by what the store calls it.
    files: dict[str, RowsFile] = field(default_factory=dict)

    address = "upload"

    def relation(self) -> Relation:
        columns = tuple(
            TableColumn(it.name, it.type_name.upper(), True, it.precision, it.scale, labels=it.labels)
            for it in self.columns
        )
        table = Table(None, self.name, False, columns)
        return Relation((self.name,), table, [Fragment([Replica(self, table)])])

    def statement(self, selection: Selection) -> tuple[str, Sequence[object]]:
        return (
            f"select {', '.join(quote_name(it.name) for it in self._columns(selection))} from {quote_name(self.name)}",
            [],
        )

    def read(self, selection: Selection, to: RowWriter, cancellation: Cancellation) -> None:
        columns = self._columns(selection)
        schema, indexes = schema_of(columns), list(map(self.columns.index, columns))
        to.begin(columns)
        for file in self.files.values():
            for batch in file.batches(0, selection.limit):
                cancellation.check()
                to.write(pa.RecordBatch.from_arrays([batch.column(index) for index in indexes], schema=schema))

    def remove(self, but_for: "UploadSource | None" = None) -> None:
        for key in self.files.keys() - (but_for.files.keys() if but_for else ()):
            self.store.remove(key)

    def _columns(self, selection: Selection) -> Sequence[Column]:
        by_name = {column.name: column for column in self.columns}
        return [by_name[name] for name in selection.columns] or self.columns[:1]
