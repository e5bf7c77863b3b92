"""A table that a caller has uploaded. Its files share the disk of the kept results."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import pyarrow as pa

from gds.core.cancellation import Cancellation
from gds.resources.sql.names import quote_name
from gds.rows import Column, RowWriter, schema_of
from gds.rows.files import RowsFile
from gds.services.federation.schema import Fragment, Relation, Replica, Selection
from gds.services.results.store import ResultStore
from gds.soap.catalog import Table, TableColumn, nested_column


@dataclass(frozen=True)
class UploadSource:
    """An uploaded table as a `FederatedSource`, with a file for each load."""

    name: str
    columns: Sequence[Column]
    store: ResultStore
    # One for each load, by its key in the store.
    files: dict[str, RowsFile] = field(default_factory=dict)

    address = "upload"
    dbms = ""

    def relation(self) -> Relation:
        columns = tuple(
            nested_column(column.name, column.nested_type)
            if column.nested_type
            else TableColumn(
                column.name, column.type_name.upper(), True, column.precision, column.scale, labels=column.labels
            )
            for column in self.columns
        )
        table = Table(None, self.name, False, columns)
        return Relation((self.name,), table, [Fragment([Replica(self, table)])])

    def statement(self, selection: Selection) -> tuple[str, Sequence[object]]:
        names = ", ".join(quote_name(column.name) for column in self._columns(selection))
        return f"select {names} from {quote_name(self.name)}", []

    def read(self, selection: Selection, to: RowWriter, cancellation: Cancellation) -> None:
        columns = self._columns(selection)
        schema, indexes = schema_of(columns), list(map(self.columns.index, columns))
        to.begin(columns)
        for file in self.files.values():
            for batch in file.batches(0, selection.limit):
                cancellation.check()
                to.write(pa.RecordBatch.from_arrays([batch.column(index) for index in indexes], schema=schema))

    def remove(self, except_for: "UploadSource | None" = None) -> None:
        for key in self.files.keys() - (except_for.files.keys() if except_for else ()):
            self.store.remove(key)

    def _columns(self, selection: Selection) -> Sequence[Column]:
        by_name = {column.name: column for column in self.columns}
        return [by_name[name] for name in selection.columns] or self.columns[:1]
