"""Offers files of rows to a query, with the type that holds each column exactly.

Files that are read once are loaded into a table, which tells DuckDB their true size. Others are read as the query runs.
"""

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import pyarrow as pa

from gds.resources.duckdb import fast_types, values
from gds.resources.duckdb import shadow_columns as twins
from gds.resources.duckdb.column_types import ExactType, NoExactType, declared_as, holding, with_declared_type
from gds.resources.duckdb.names import offered
from gds.resources.duckdb.worker import Scannable
from gds.resources.sql.names import quote_name
from gds.rows import Column

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

# No name that a caller writes is looked up here.
SCHEMA = "gds_held"


@dataclass(frozen=True)
class StagedFiles:
    """The files of one table. Columns go by the names that their source has for them."""

    name: str
    # What messages call it.
    table: str
    # All of them, each with the name that it is offered under.
    columns: Mapping[str, str]
    fetched: Sequence[str]
    computed: frozenset[str]
    twins: Mapping[str, str]
    # For each fetched column, as `declared_as` gives it.
    declared: Sequence[Column | None]
    files: Sequence[Path]

    @classmethod
    def whole(cls, name: str, table: str, file: Path, columns: Sequence[Column], hidden: int = 0) -> Self:
        """Every column of one file but the first `hidden`, under names that are all different."""
        names = offered([it.name for it in columns[hidden:]])
        declared = [declared_as(it.type_name, it.scale) for it in columns]
        return cls(name, table, {it: it for it in names}, [""] * hidden + names, frozenset(names), {}, declared, [file])


@dataclass
class TypedTable:
    scan: StagedFiles
    # Each fetched column, as its files describe it.
    sources: dict[str, Column]
    held: dict[str, ExactType] = field(default_factory=dict)
    # What is wrong with each computed column that no type holds.
    unheld: dict[str, str] = field(default_factory=dict)
    twins: dict[str, Column] = field(default_factory=dict)
    # The one type of each twin whose fragments give it several.
    unified: dict[str, ExactType] = field(default_factory=dict)
    row_bytes: int = 0

    @classmethod
    def from_dict(cls, scan: StagedFiles, facts: dict[str, Any]) -> Self:
        """Undoes `to_dict`, also through JSON."""
        held = {name: ExactType.from_dict(it) for name, it in facts["held"].items()}
        return cls(scan, _sources(scan), held, facts["unheld"])

    def to_dict(self) -> dict[str, Any]:
        return {"held": {name: asdict(it) for name, it in self.held.items()}, "unheld": self.unheld}

    def mark(self, name: str) -> str:
        """An unheld column is a union whose one member, its text, has this name. So every use of it can be seen."""
        return f"{self.scan.name}_unheld_{self.scan.fetched.index(name)}_"

    def describe(self, name: str) -> str:
        return f"The column '{name}' of {self.scan.table}"


def surveyed(connection: "DuckDBPyConnection", scan: StagedFiles) -> TypedTable:
    """A table of one file, for `offer`."""
    table, (file,) = TypedTable(scan, _sources(scan)), scan.files
    computed = {index: name for index, name in enumerate(scan.fetched) if name in scan.computed}
    quick = {index: it for index, name in computed.items() if (it := fast_types.holding([table.sources[name]]))}
    fitting = fast_types.fitting(file, {index: arrow_type for index, (_, arrow_type) in quick.items()})
    for index, name in computed.items():
        if index in fitting:
            table.held[name] = quick[index][0]
        else:
            _survey(connection, table, index)
    return table


def offer(connection: "DuckDBPyConnection", table: TypedTable, source: str, *more: str) -> None:
    """Make the view of a table of one file. `source` has rows of that file, as c0, c1 and so on, and `more` columns."""
    scan = table.scan
    stored = _stored(table, scan.files[0], [table.sources[name] for name in scan.fetched], ())
    listed, stored = (", ".join([it, *more]) for it in (_offered(table), stored))
    connection.execute(f"create or replace view {scan.name} as select {listed} from (select {stored} from {source})")


def _sources(scan: StagedFiles) -> dict[str, Column]:
    described = zip(*(Scannable(file).columns for file in scan.files), strict=True)
    columns = map(with_declared_type, map(twins.column_of, described), scan.declared)
    return dict(zip(scan.fetched, columns, strict=False))


def load(connection: "DuckDBPyConnection", scan: StagedFiles) -> TypedTable:
    table, sources = TypedTable(scan, _sources(scan)), [Scannable(file) for file in scan.files]
    filled = [rows for rows in sources if any(map(len, rows.batches()))] or sources[:1]
    quick: dict[int, pa.DataType] = {}
    for index, name in enumerate(scan.fetched):
        if name in scan.twins:
            _describe_twin(connection, table, index, [rows.columns[index] for rows in filled])
        if name in scan.computed and (found := fast_types.holding([rows.columns[index] for rows in sources])):
            table.held[name], quick[index] = found
        elif name in scan.computed:
            _survey(connection, table, index)
    if not _fill(connection, table, quick):
        for index in quick:
            _survey(connection, table, index)
        _fill(connection, table, {})
    connection.execute(f"create view {scan.name} as select {_offered(table)} from {SCHEMA}.{scan.name}")
    return table


def _describe_twin(connection: "DuckDBPyConnection", table: TypedTable, index: int, columns: Sequence[Column]) -> None:
    scan, name = table.scan, table.scan.fetched[index]
    table.twins[name] = replace(twins.column_of(columns), name=name)
    if table.twins[name].loose and len({it.kind for it in columns}) > 1:
        with suppress(NoExactType):
            table.unified[name] = held = holding(connection, scan.files, index, scan.declared[index])
            table.twins[name] = values.column_of(name, connection.sqltype(held.offered_type or held.sql_type))


def _survey(connection: "DuckDBPyConnection", table: TypedTable, index: int) -> None:
    scan, name = table.scan, table.scan.fetched[index]
    try:
        table.held[name] = holding(connection, scan.files, index, scan.declared[index])
    except NoExactType as unheld:
        table.held.pop(name, None)
        table.unheld[name] = str(unheld)


def _fill(connection: "DuckDBPyConnection", table: TypedTable, quick: Mapping[int, pa.DataType]) -> bool:
    """False if a value does not fit its type in `quick`."""
    count, stored, files = 0, f"{SCHEMA}.{table.scan.name}", table.scan.files
    connection.execute(f"drop table if exists {stored}")
    for number, file in enumerate(files):
        connection.register("gds_file", rows := fast_types.TypedColumns(file, quick))
        start = f"insert into {stored}" if number else f"create table {stored} as"
        listed = _stored(table, file, rows.columns, quick)
        try:
            count += connection.execute(f"{start} select {listed} from gds_file").fetchall()[0][0]
        except Exception:
            if not rows.has_misfit:
                raise
            return False
        connection.unregister("gds_file")
    table.row_bytes = sum(file.stat().st_size for file in files) // count if count else 0
    return True


def _stored(table: TypedTable, file: Path, columns: Sequence[Column], quick: Collection[int]) -> str:
    stored = []
    for index, (name, column) in enumerate(zip(table.scan.fetched, columns, strict=False)):
        text = values.text_of(column, f"c{index}")
        if index in quick:
            stored.append(f"cast(typed{index} as {table.held[name].sql_type}) as value{index}")
        elif name in table.held:
            stored.append(f"{table.held[name].value(file, column, text)} as value{index}")
        if name in table.unheld:
            stored.append(f"if({text} is null, null, union_value({table.mark(name)} := {text})) as value{index}")
        if name in table.unified:
            value = table.unified[name].value(file, column, text)
            stored.append(f"{values.spelled(value, table.twins[name].kind)} as twin{index}")
        elif name in table.twins:
            stored.append(f"{twins.value(table.twins[name], column, f'c{index}')} as twin{index}")
    return ", ".join(stored) or "true as present"


def _offered(table: TypedTable) -> str:
    scan, listed = table.scan, []
    for name, label in (scan.columns or {"": "column1"}).items():
        if name in scan.computed:
            value = f"value{scan.fetched.index(name)}"
            value = table.held[name].offered(value) if name in table.held else value
        else:
            # With no type, DuckDB would take it for NULL and skip the error.
            said = f"{table.describe(name)} is used in a way that the query's plan did not foresee."
            value = f"cast(error({values.literal(said)}) as varchar)"
        listed.append(f"{value} as {quote_name(label)}")
    listed += (f"twin{scan.fetched.index(name)} as {quote_name(twin)}" for name, twin in scan.twins.items())
    return ", ".join(listed)
