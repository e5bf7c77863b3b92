"""The only write that a federation takes: a load into a table of its session."""

import secrets
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from datetime import date
from typing import cast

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
from gds.services.federation import components
from gds.services.federation.database import Federation
from gds.services.federation.session_imports import SessionImports
from gds.services.federation.sources.upload import UploadSource
from gds.services.results.store import ResultStore

_ROOMY_DIGITS = 38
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


@dataclass
class UploadWrites:
    """The tables of one request, which its session gets when it commits."""

    additions: SessionImports
    store: ResultStore
    scope: Scope
    tables: dict[str, UploadSource]
    changed: set[str] = field(default_factory=set)
    # What the store calls the files that it has made.
    made: list[str] = field(default_factory=list)

    def write(self, rows: Rows) -> dict[str, RowsFile]:
        self.made.append(key := f"{self.additions.path}/{secrets.token_hex(8)}")
        self.store.add(key)
        contents, hint = "kept results and uploaded tables", "Upload less, or discard what you no longer need."
        return {key: self.store.write(key, rows, self.scope.caller.name, self.scope.container.quotas, contents, hint)}

    def remove_all_but(self, kept: Sequence[UploadSource]) -> None:
        for key in set(self.made).difference(*(it.files for it in kept)):
            self.store.remove(key)
        self.made.clear()


class UploadDatabase(Federation):
    """One request has it, so it can be its own transaction, and its later queries see its loads."""

    loading: UploadWrites

    def begin(self, cancellation: Cancellation) -> Transaction:
        return self

    def commit(self, cancellation: Cancellation) -> None:
        changed = [it for name, it in self.loading.tables.items() if name in self.loading.changed]
        self.loading.additions.add(changed)
        self.loading.remove_all_but(changed)

    def abort(self) -> None:
        self.loading.remove_all_but([])

    def table_names(self, cancellation: Cancellation) -> Iterator[tuple[TableName, bool]]:
        return ((TableName(None, name), True) for name in self.loading.tables)

    def target(self, table: TableName, cancellation: Cancellation) -> TargetTable:
        return TargetTable(table, tuple(map(TargetColumn, self.loading.tables[table.name].columns)), ())

    def create(
        self, table: TableName, columns: Sequence[Column], key: Sequence[str], cancellation: Cancellation
    ) -> TargetTable:
        _check_name(table)
        if key:
            raise BadDocument("An uploaded table has no primary key.", hint="Leave the key out.")
        self.loading.additions.check(
            [(name, components.ImportKind.TABLE) for name in (*self.loading.changed, table.name)]
        )
        self.loading.tables[table.name] = UploadSource(table.name, list(map(_roomy, columns)), self.loading.store)
        return self.target(table, cancellation)

    def load(self, target: TargetTable, rows: Rows, mode: LoadMode, cancellation: Cancellation) -> None:
        tables, name = self.loading.tables, target.table.name
        old = tables[name]
        files = self.loading.write(Rows(old.columns, _completed(rows, old.columns)))
        tables[name] = replace(old, files=files if mode is LoadMode.REPLACE else old.files | files)
        self.loading.changed.add(name)
        self.schema = replace(
            self.schema,
            uploads=[it.relation() for it in tables.values()],
            lost=[it for it in self.schema.lost if (it[0].lower(), it[1]) != (name.lower(), True)],
        )


def _roomy(column: Column) -> Column:
    if column.type_name:
        return column
    precision = max(column.precision, _ROOMY_DIGITS) if column.kind is Kind.DECIMAL and column.precision else None
    return replace(column, type_name=column.kind.value, precision=precision)


def _completed(rows: Rows, columns: Sequence[Column]) -> Iterator[pa.RecordBatch]:
    """With NULL in the columns that the rows lack."""
    schema, count = schema_of(columns), 0
    for batch in rows.batches:
        given = {column.name: values for column, values in zip(rows.columns, batch.columns, strict=True)}
        for column in rows.columns:
            _check_range(column, given[column.name], count)
        arrays = [given[it.name] if it.name in given else _nulls(it.type, batch.num_rows) for it in schema]
        yield pa.RecordBatch.from_arrays(arrays, schema=schema)
        count += batch.num_rows


def _nulls(arrow_type: pa.DataType, count: int) -> pa.Array:
    if arrow_type == pa.string():
        return pa.nulls(count, arrow_type)
    return pa.StructArray.from_arrays([pa.nulls(count, it.type) for it in arrow_type], fields=list(arrow_type))


def _check_range(column: Column, values: pa.Array, rows_before: int) -> None:
    """What fitting leaves to a database: 30 February, and a number too large for its integer."""
    text = cast(pa.Array, text_and_strays(values)[0])
    if column.loose or column.kind not in (*INTEGERS, *DATED):
        return
    if column.kind in INTEGERS:
        bits = {Kind.SMALLINT: 15, Kind.INTEGER: 31, Kind.BIGINT: 63}[column.kind]
        doubtful = pc.greater_equal(pc.binary_length(text), len(str(1 << bits)))
    else:
        doubtful = pc.match_substring_regex(
            text, r"^[1-9]\d{3}-(02-(29|[3-9])|(0[469]|11)-31|\d\d-(3[2-9]|[4-9])|1[3-9]|[2-9])"
        )
    for index, value in zip(pc.indices_nonzero(doubtful).to_pylist(), text.filter(doubtful).to_pylist(), strict=True):
        if not (-(1 << bits) <= int(value) < 1 << bits if column.kind in INTEGERS else _is_a_day(value)):
            raise RowRefused(rows_before + index, column.name, f"the value {value[:60]!r} is out of range")


def _is_a_day(text: str) -> bool:
    try:
        return text.endswith(" BC") or bool(date.fromisoformat(text[:10]))
    except ValueError:
        return False
