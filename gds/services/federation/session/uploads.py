"""The only write that a federation takes: a load into a table of its session."""

import secrets
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from datetime import date

import pyarrow as pa
import pyarrow.compute as pc

from gds.core.cancellation import Cancellation
from gds.errors import BadDocument, NotPermitted
from gds.perform.activities.sql_tables import SqlBulkLoadRowSet
from gds.perform.activity import Scope
from gds.perform.plan import Plan
from gds.resources.base import Transaction
from gds.resources.relational import LoadMode, RowRefused, TargetColumn, TargetTable
from gds.resources.sql.statement import TableName
from gds.rows import DATED, INTEGERS, Column, Kind, Rows, schema_of, text_and_strays
from gds.rows.files import RowsFile
from gds.services.federation.database import Federation
from gds.services.federation.session.imports import SessionImports
from gds.services.federation.sources.access import ImportKind
from gds.services.federation.sources.uploaded_table import UploadSource
from gds.services.results.store import ResultStore

_DECIMAL_DIGITS = 38
_LONGEST_NAME = 255


def read_only() -> NotPermitted:
    return NotPermitted(
        "A federation's sources are read-only, and it has no transactions.",
        hint="Write through a source's own factory. In a session, a load under a bare name makes a table of your own.",
    )


def check_writes(plan: Plan) -> None:
    for activity in plan.activities:
        if activity.writes and not isinstance(activity, SqlBulkLoadRowSet):
            raise read_only().at(activity.name, activity.line)
    for into in () if plan.holder is None else plan.holder.iterfind("{*}sqlBulkLoadRowSet/{*}loadIntoTable"):
        _check_name(TableName(into.get("schema"), into.get("tableName", "")))
    if plan.entry:
        raise BadDocument("An uploaded table lasts no longer than its session, so its load takes no requestId.")


def _check_name(table: TableName) -> None:
    if table.schema or "." in table.name:
        raise read_only()
    if len(table.name) > _LONGEST_NAME or not table.name.isprintable():
        raise BadDocument(f"A table's name has at most {_LONGEST_NAME} characters, all of them printable.")


@dataclass(kw_only=True)
class UploadDatabase(Federation):
    """A federation that takes uploads. One request has it, so it is its own transaction, and sees its own loads."""

    imports: SessionImports
    store: ResultStore
    scope: Scope
    uploaded: dict[str, UploadSource]
    # The tables that the session gets at the commit.
    changed: set[str] = field(default_factory=set)
    # The store's keys for the files that this request has written.
    written: list[str] = field(default_factory=list)

    def begin(self, cancellation: Cancellation) -> Transaction:
        return self

    def commit(self, cancellation: Cancellation) -> None:
        changed = [upload for name, upload in self.uploaded.items() if name in self.changed]
        self.imports.add(changed)
        self._remove_all_but(changed)

    def abort(self) -> None:
        self._remove_all_but([])

    def table_names(self, cancellation: Cancellation) -> Iterator[tuple[TableName, bool]]:
        return ((TableName(None, name), True) for name in self.uploaded)

    def target(self, table: TableName, cancellation: Cancellation) -> TargetTable:
        return TargetTable(table, tuple(map(TargetColumn, self.uploaded[table.name].columns)), ())

    def create(
        self, table: TableName, columns: Sequence[Column], key: Sequence[str], cancellation: Cancellation
    ) -> TargetTable:
        _check_name(table)
        if key:
            raise BadDocument("An uploaded table has no primary key.", hint="Leave the key out.")
        self.imports.check([(name, ImportKind.TABLE) for name in (*self.changed, table.name)])
        self.uploaded[table.name] = UploadSource(table.name, list(map(_widen, columns)), self.store)
        return self.target(table, cancellation)

    def load(self, target: TargetTable, rows: Rows, mode: LoadMode, cancellation: Cancellation) -> None:
        old = self.uploaded[name := target.table.name]
        files = self._write(Rows(old.columns, _with_all_columns(rows, old.columns)))
        self.uploaded[name] = replace(old, files=files if mode is LoadMode.REPLACE else old.files | files)
        self.changed.add(name)
        self.schema = replace(
            self.schema,
            uploads=[upload.relation() for upload in self.uploaded.values()],
            lost=[lost for lost in self.schema.lost if (lost[0].lower(), lost[1]) != (name.lower(), True)],
        )

    def _write(self, rows: Rows) -> dict[str, RowsFile]:
        self.written.append(key := f"{self.imports.path}/{secrets.token_hex(8)}")
        self.store.add(key)
        contents, hint = "kept results and uploaded tables", "Upload less, or discard what you no longer need."
        return {key: self.store.write(key, rows, self.scope.caller.name, self.scope.container.quotas, contents, hint)}

    def _remove_all_but(self, kept: Sequence[UploadSource]) -> None:
        for key in set(self.written).difference(*(upload.files for upload in kept)):
            self.store.remove(key)
        self.written.clear()


def _widen(column: Column) -> Column:
    if column.type_name:
        return column
    precision = max(column.precision, _DECIMAL_DIGITS) if column.kind is Kind.DECIMAL and column.precision else None
    loose = column.loose and not column.nested_type
    return replace(column, type_name=column.kind.value, precision=precision, loose=loose)


def _with_all_columns(rows: Rows, columns: Sequence[Column]) -> Iterator[pa.RecordBatch]:
    """With NULL in the columns that the rows lack."""
    schema, count = schema_of(columns), 0
    for batch in rows.batches:
        given = {column.name: values for column, values in zip(rows.columns, batch.columns, strict=True)}
        for column in rows.columns:
            _check_range(column, given[column.name], count)
        arrays = [given[field.name] if field.name in given else _nulls(field.type, batch.num_rows) for field in schema]
        yield pa.RecordBatch.from_arrays(arrays, schema=schema)
        count += batch.num_rows


def _nulls(arrow_type: pa.DataType, count: int) -> pa.Array:
    if arrow_type == pa.string():
        return pa.nulls(count, arrow_type)
    return pa.StructArray.from_arrays([pa.nulls(count, field.type) for field in arrow_type], fields=list(arrow_type))


def _check_range(column: Column, values: pa.Array, rows_before: int) -> None:
    """Refuse what validation leaves to a database: 30 February, and a number too large for its integer."""
    text = text_and_strays(values)[0]
    if column.loose or column.kind not in (*INTEGERS, *DATED):
        return
    if column.kind in INTEGERS:
        bits = {Kind.SMALLINT: 15, Kind.INTEGER: 31, Kind.BIGINT: 63}[column.kind]
        suspect = pc.greater_equal(pc.binary_length(text), len(str(1 << bits)))
    else:
        suspect = pc.match_substring_regex(
            text, r"^[1-9]\d{3}-(02-(29|[3-9])|(0[469]|11)-31|\d\d-(3[2-9]|[4-9])|1[3-9]|[2-9])"
        )
    for index, value in zip(pc.indices_nonzero(suspect).to_pylist(), text.filter(suspect).to_pylist(), strict=True):
        if not (-(1 << bits) <= int(value) < 1 << bits if column.kind in INTEGERS else _is_valid_date(value)):
            raise RowRefused(rows_before + index, column.name, f"the value {value[:60]!r} is out of range")


def _is_valid_date(text: str) -> bool:
    try:
        return text.endswith(" BC") or bool(date.fromisoformat(text[:10]))
    except ValueError:
        return False
