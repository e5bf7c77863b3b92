"""Offers files of rows to a query, with the type that holds each column exactly.

Files that are read once are loaded into a table, which tells DuckDB their true size. Others are read as the query runs.
"""

import re
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import pyarrow as pa

from gds.resources.duckdb import fast_types, shadow_columns, values
from gds.resources.duckdb.column_types import ExactType, NoExactType, declared_as, find_exact_type, with_declared_type
from gds.resources.duckdb.names import view_column_names
from gds.resources.duckdb.worker import FileScan
from gds.resources.sql.names import quote_name
from gds.rows import Column
from gds.soap.compound import element_of

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

# No name that a caller writes is looked up here.
SCHEMA = "gds_held"


@dataclass(frozen=True)
class StagedFiles:
    """The files of one table, and how a query uses its columns, which go by their source's names for them."""

    # As SQL writes it.
    name: str
    # What messages call it.
    table: str
    # All of them, each with the name that it is offered under.
    columns: Mapping[str, str]
    fetched: Sequence[str]
    computed: frozenset[str]
    # The name of each column's shadow column, if it has one.
    shadows: Mapping[str, str]
    # For each fetched column, as `declared_as` gives it.
    declared: Sequence[Column | None]
    files: Sequence[Path]

    @classmethod
    def whole(cls, name: str, table: str, file: Path, columns: Sequence[Column], hidden: int = 0) -> Self:
        """Every column of one file but the first `hidden`, under names that are all different."""
        names = view_column_names([column.name for column in columns[hidden:]])
        declared = [declared_as(column.type_name, column.scale) for column in columns]
        labels = {label: label for label in names}
        return cls(name, table, labels, [""] * hidden + names, frozenset(names), {}, declared, [file])


@dataclass
class TypedTable:
    """A table of files, with the DuckDB type found for each column."""

    scan: StagedFiles
    # Each fetched column, as its files describe it.
    sources: dict[str, Column]
    types: dict[str, ExactType] = field(default_factory=dict)
    # What is wrong with each computed column that no type holds.
    inexact: dict[str, str] = field(default_factory=dict)
    shadows: dict[str, Column] = field(default_factory=dict)
    # The one type of each shadow column whose fragments give it several.
    unified: dict[str, ExactType] = field(default_factory=dict)
    row_bytes: int = 0
    # The SQL for the rows below its view, and whether that shows its arrays as lists or as their source's text.
    stored: str = ""
    shows_lists: bool = True

    @classmethod
    def from_dict(cls, scan: StagedFiles, facts: dict[str, Any]) -> Self:
        """Undoes `to_dict`, also through JSON."""
        types = {name: ExactType.from_dict(exact) for name, exact in facts["types"].items()}
        return cls(scan, _sources(scan), types, facts["inexact"])

    def to_dict(self) -> dict[str, Any]:
        return {"types": {name: asdict(exact) for name, exact in self.types.items()}, "inexact": self.inexact}

    def inexact_marker(self, name: str) -> str:
        """An inexact column is a union whose one member, its text, has this name. So every use of it can be seen."""
        table = re.sub(r"\W", lambda symbol: f"_{ord(symbol[0]):x}_", self.scan.name, flags=re.ASCII)
        return f"{table}_inexact_{self.scan.fetched.index(name)}_"

    def value_column(self, name: str) -> Column:
        """The column as its files describe it or, for a list, its elements."""
        return (self.types[name].element and element_of(self.sources[name])) or self.sources[name]

    def values_sql(self, name: str) -> str:
        """A subquery with each value of a column, or each element of its lists, as `v`."""
        column = quote_name(self.scan.columns[name])
        return f"(select {f'unnest({column})' if self.types[name].element else column} as v from {self.scan.name})"

    def describe(self, name: str) -> str:
        return f"The column '{name}' of {self.scan.table}"


def infer_types(connection: "DuckDBPyConnection", scan: StagedFiles) -> TypedTable:
    """A table of one file, for `create_view`."""
    table, (file,) = TypedTable(scan, _sources(scan)), scan.files
    computed = {index: name for index, name in enumerate(scan.fetched) if name in scan.computed}
    quick = {
        index: found for index, name in computed.items() if (found := fast_types.declared_type([table.sources[name]]))
    }
    fitting = fast_types.columns_that_fit(file, {index: arrow_type for index, (_, arrow_type) in quick.items()})
    for index, name in computed.items():
        if index in fitting:
            table.types[name] = quick[index][0]
        else:
            _infer_type(connection, table, index)
    return table


def create_view(connection: "DuckDBPyConnection", table: TypedTable, source: str, *more: str) -> None:
    """Make the view of a table of one file. `source` has rows of that file, as c0, c1 and so on, and `more` columns."""
    scan = table.scan
    stored = _stored_columns(table, scan.files[0], [table.sources[name] for name in scan.fetched], ())
    table.stored = f"(select {', '.join([stored, *more])} from {source})"
    _replace_view(connection, table, *more)


def show_arrays(connection: "DuckDBPyConnection", table: TypedTable, *, as_lists: bool) -> TypedTable:
    """Change the table's view, and return the table as a query then sees it. As text, an array has no type."""
    if not (arrays := {name: "arrays" for name, exact in table.types.items() if exact.is_nested}):
        return table
    table.shows_lists = as_lists
    _replace_view(connection, table)
    others = {name: exact for name, exact in table.types.items() if name not in arrays}
    return table if as_lists else replace(table, types=others, inexact=table.inexact | arrays)


def _replace_view(connection: "DuckDBPyConnection", table: TypedTable, *more: str) -> None:
    listed = ", ".join([_view_columns(table), *more])
    connection.execute(f"create or replace view {table.scan.name} as select {listed} from {table.stored}")


def _sources(scan: StagedFiles) -> dict[str, Column]:
    described = zip(*(FileScan(file).columns for file in scan.files), strict=True)
    columns = map(with_declared_type, map(shadow_columns.column_of, described), scan.declared)
    return dict(zip(scan.fetched, columns, strict=False))


def load(connection: "DuckDBPyConnection", scan: StagedFiles) -> TypedTable:
    table, sources = TypedTable(scan, _sources(scan)), [FileScan(file) for file in scan.files]
    filled = [rows for rows in sources if any(map(len, rows.batches()))] or sources[:1]
    quick: dict[int, pa.DataType] = {}
    for index, name in enumerate(scan.fetched):
        if name in scan.shadows:
            _describe_shadow(connection, table, index, [rows.columns[index] for rows in filled])
        if name in scan.computed and (found := fast_types.declared_type([rows.columns[index] for rows in sources])):
            table.types[name], quick[index] = found
        elif name in scan.computed:
            _infer_type(connection, table, index)
    if not _fill(connection, table, quick):
        for index in quick:
            _infer_type(connection, table, index)
        _fill(connection, table, {})
    table.stored = f"{SCHEMA}.{scan.name}"
    _replace_view(connection, table)
    return table


def _describe_shadow(
    connection: "DuckDBPyConnection", table: TypedTable, index: int, columns: Sequence[Column]
) -> None:
    scan, name = table.scan, table.scan.fetched[index]
    table.shadows[name] = replace(shadow_columns.column_of(columns), name=name)
    if table.shadows[name].loose and len({column.kind for column in columns}) > 1:
        with suppress(NoExactType):
            table.unified[name] = exact = find_exact_type(connection, scan.files, index, scan.declared[index])
            table.shadows[name] = values.column_of(name, connection.sqltype(exact.view_type or exact.sql_type))


def _infer_type(connection: "DuckDBPyConnection", table: TypedTable, index: int) -> None:
    scan, name = table.scan, table.scan.fetched[index]
    try:
        table.types[name] = find_exact_type(connection, scan.files, index, scan.declared[index])
    except NoExactType as error:
        table.types.pop(name, None)
        table.inexact[name] = str(error)


def _fill(connection: "DuckDBPyConnection", table: TypedTable, quick: Mapping[int, pa.DataType]) -> bool:
    """False if a value does not fit its type in `quick`."""
    count, stored, files = 0, f"{SCHEMA}.{table.scan.name}", table.scan.files
    connection.execute(f"drop table if exists {stored}")
    for number, file in enumerate(files):
        connection.register("gds_file", rows := fast_types.TypedColumns(file, quick))
        start = f"insert into {stored}" if number else f"create table {stored} as"
        listed = _stored_columns(table, file, rows.columns, quick)
        try:
            count += connection.execute(f"{start} select {listed} from gds_file").fetchall()[0][0]
        except Exception:
            if not rows.has_invalid_value:
                raise
            return False
        connection.unregister("gds_file")
    table.row_bytes = sum(file.stat().st_size for file in files) // count if count else 0
    return True


def _stored_columns(table: TypedTable, file: Path, columns: Sequence[Column], quick: Collection[int]) -> str:
    stored = []
    for index, (name, column) in enumerate(zip(table.scan.fetched, columns, strict=False)):
        text = values.text_of(column, f"c{index}")
        if index in quick:
            stored.append(f"cast(typed{index} as {table.types[name].sql_type}) as value{index}")
        elif name in table.types:
            stored.append(f"{table.types[name].value(file, column, text)} as value{index}")
        if name in table.inexact or (name in table.types and table.types[name].is_nested):
            stored.append(
                f"if({text} is null, null, union_value({table.inexact_marker(name)} := {text})) as text{index}"
            )
        if name in table.unified:
            value = table.unified[name].value(file, column, text)
            stored.append(f"{values.to_text(value, table.shadows[name].kind)} as shadow{index}")
        elif name in table.shadows:
            stored.append(f"{shadow_columns.value(table.shadows[name], column, f'c{index}')} as shadow{index}")
    return ", ".join(stored) or "true as present"


def _view_columns(table: TypedTable) -> str:
    scan, listed = table.scan, []
    for name, label in (scan.columns or {"": "column1"}).items():
        if name in scan.computed:
            index, exact = scan.fetched.index(name), table.types.get(name)
            is_typed = exact is not None and (table.shows_lists or not exact.is_nested)
            value = exact.in_view(f"value{index}") if exact and is_typed else f"text{index}"
        else:
            # With no type, DuckDB would take it for NULL and skip the error.
            said = f"{table.describe(name)} is used in a way that the query's plan did not foresee."
            value = f"cast(error({values.literal(said)}) as varchar)"
        listed.append(f"{value} as {quote_name(label)}")
    listed += (f"shadow{scan.fetched.index(name)} as {quote_name(shadow)}" for name, shadow in scan.shadows.items())
    return ", ".join(listed)
