"""Answers a query of files: finds its tables, and streams their rows or stages them for DuckDB."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext
from dataclasses import dataclass, field, replace
from pathlib import Path

import pyarrow as pa

from gds.core import plugins
from gds.core.cancellation import Cancellation
from gds.core.files import FileInfo
from gds.core.limits.decoders import DecoderSlots
from gds.core.limits.semaphore import User
from gds.core.settings import MEGABYTE
from gds.errors import LimitExceeded, SqlError, TimeLimitExceeded
from gds.resources.base import Origin, QueryHost
from gds.resources.duckdb import process
from gds.resources.duckdb.names import folded
from gds.resources.duckdb.query import DuckDbQuery
from gds.resources.duckdb.sql import query_of
from gds.resources.duckdb.tables import StagedFiles
from gds.resources.relational import Parameter
from gds.resources.sql.names import quote_name
from gds.resources.sql.statement import Statement
from gds.resources.tree.base import changed, format_path
from gds.resources.tree.tables import catalog, jobs, source
from gds.resources.tree.tables.reader import Descriptions, FileReader, selected
from gds.resources.tree.tables.source import DataFiles
from gds.rows import Column, Rows, RowWriter, copy, schema_of
from gds.rows.files import RowsFileWriter
from gds.rows.formats.base import Format
from gds.rows.formats.reading.row_groups import ANY_ROW, Condition
from gds.soap.catalog import Estimate, Table

_MOST_TABLES = 100


def _formats() -> Mapping[str, Format]:
    return {row_format.element: row_format for row_format in plugins.load_all("formats")}


@dataclass(frozen=True)
class FileTables:
    """The data files of a resource as tables, for one user. Each call is given the files as its caller sees them."""

    origin: Origin
    host: QueryHost
    user: User = None
    descriptions: Descriptions = field(default_factory=Descriptions)
    formats: Mapping[str, Format] = field(default_factory=_formats)

    def tables(self, files: DataFiles, cancellation: Cancellation, *, is_brief: bool = False) -> list[Table]:
        if not self.origin.free_sql:
            # The names and headings of the files are data, which only the published requests may give away.
            return [catalog.files_table(is_whole=False)]
        seconds = catalog.BRIEF_SECONDS if is_brief else catalog.SECONDS
        with cancellation.or_after(seconds, TimeLimitExceeded("The schema has had its time.")) as in_time:
            found = catalog.tables(self._reader(files, in_time), is_brief=is_brief)
        cancellation.check()
        return found

    def query(
        self,
        files: DataFiles,
        statement: Statement,
        parameters: Sequence[Parameter],
        to: RowWriter,
        cancellation: Cancellation,
    ) -> None:
        query, reader = query_of(statement, parameters), self._reader(files, cancellation)
        with self.host.quotas.semaphore("file_queries").held(self.user, cancellation), self.host.scratch() as folder:
            outline = self._outline(query, folder, cancellation)
            tables = _find_tables(files, outline, cancellation)
            if outline.is_plain:
                (table,) = tables.values()
                if _stream(replace(reader, options=table.options), table.files, outline, to):
                    return
            staging = _Staging(reader, folder, None if outline.columns is None else frozenset(outline.columns))
            scans = [staging.stage(name, found, outline.conditions[name]) for name, found in tables.items()]
            job = jobs.RunQuery(scans, staging.size // (staging.rows + 1) + 1, query)
            with self._process(folder, cancellation, staging.size) as duckdb, duckdb.answer(job) as rows:
                copy(rows, to, cancellation.check)

    def estimate(
        self, files: DataFiles, statement: Statement, parameters: Sequence[Parameter], cancellation: Cancellation
    ) -> Estimate:
        """From what earlier queries have found. It reads no file."""
        with self.host.quotas.semaphore("file_queries").held(self.user, cancellation), self.host.scratch() as folder:
            outline = self._outline(query_of(statement, parameters), folder, cancellation)
        steps, rows = [], None
        for name, table in _find_tables(files, outline, cancellation).items():
            known = (self.descriptions.get(file, table.options) for file in table.files)
            counts = [count for description in known if description and (count := description.row_count) is not None]
            rows = sum(counts) if len(counts) == len(table.files) else None
            size = f"{len(table.files)} file(s), {sum(file.size or 0 for file in table.files)} bytes"
            facts = "the list of files" if table.files == [source.ROOT] else size
            steps.append(f"Read {quote_name(name)}: {facts}" + ("" if rows is None else f", {rows} rows"))
        plan = "\n".join(steps)
        if not outline.is_plain:
            return Estimate(plan=plan, note="The rows are known only for a query that just selects columns.")
        if rows is None:
            return Estimate(plan=plan, note="The rows of a file are known once a query has read all of it.")
        return Estimate(rows if outline.limit is None else min(rows, outline.limit), plan=plan)

    def _outline(self, query: DuckDbQuery, folder: Path, cancellation: Cancellation) -> jobs.Outline:
        with self._process(folder, cancellation) as duckdb:
            return jobs.Outline(**duckdb.json_answer(jobs.FindOutline(query)))

    def _reader(self, files: DataFiles, cancellation: Cancellation) -> FileReader:
        slots, origin = DecoderSlots(self.host.quotas, self.user, cancellation), self.origin
        return FileReader(files, self.descriptions, self.formats, origin.spool, origin.limits, slots, cancellation)

    def _process(
        self, folder: Path, cancellation: Cancellation, staged_bytes: int = 0
    ) -> AbstractContextManager[process.DuckDbProcess]:
        limits = self.origin.limits
        disk = max(limits.spool_megabytes - staged_bytes // MEGABYTE, 1)
        bounds = process.DuckDbLimits(limits.file_query_megabytes, "limits.file_query_megabytes", disk)
        return process.started(self.host.duckdb, folder / "spill", bounds, cancellation, jobs.MODULES)


@dataclass(frozen=True)
class _TableFiles:
    path: str
    options: source.Options
    files: list[FileInfo]


def _find_tables(files: DataFiles, outline: jobs.Outline, cancellation: Cancellation) -> dict[str, _TableFiles]:
    """The files of each table, as they all were at one moment."""
    if len(outline.conditions) - len(outline.maybe_ctes) > _MOST_TABLES:
        raise LimitExceeded(f"The query names more than {_MOST_TABLES} tables.", hint="Use a pattern.")
    tables: dict[str, _TableFiles] = {}
    for name in outline.conditions:
        other = next((other for other in tables if folded(other) == folded(name)), None)
        path, options = source.split_name(files, name, cancellation)
        if not (found := source.files_named(files, path, cancellation)):
            if name not in outline.maybe_ctes:
                raise source.no_such_table(files, path, cancellation)
        elif other and found != [source.ROOT]:
            raise SqlError(
                f"One query cannot name both '{other}' and '{name}', because SQL ignores case.",
                hint=f"Write one of them with a slash before it, as in {quote_name(f'/{name}')}.",
            )
        elif not other:
            tables[name] = _TableFiles(path, options, found)
    # A commit between two look-ups would otherwise be seen in part.
    for table in list(tables.values())[:-1]:
        if source.files_named(files, table.path, cancellation) != table.files:
            raise changed(table.path)
    return tables


def _stream(reader: FileReader, files: Sequence[FileInfo], outline: jobs.Outline, to: RowWriter) -> bool:
    """Write a plain selection with no engine. False, with nothing written, if it needs one after all."""
    wanted = None if outline.shown is None else frozenset(name for name, _ in outline.shown)
    if any(reader.columns(file) != reader.columns(files[0]) for file in files[1:]):
        return False
    left = outline.limit
    for number, file in enumerate(files):
        no_rows = Rows(reader.columns(file), iter(())) if left == 0 else None
        with nullcontext((no_rows.columns, no_rows)) if no_rows else reader.open(file, wanted) as (columns, rows):
            by_name = {folded(column.name): column for column in columns}
            shown = outline.shown or [(name, "") for name in by_name]
            if any(name not in by_name for name, _ in shown):
                return False
            result = [replace(by_name[name], name=alias or by_name[name].name) for name, alias in shown]
            if not number:
                to.begin(result)
            batches = _projected(rows, [by_name[name].name for name, _ in shown], result)
            while left != 0 and (batch := next(batches, None)) is not None:
                reader.cancellation.check()
                to.write(batch := batch if left is None or left >= len(batch) else batch[:left])
                left = None if left is None else left - len(batch)
        if left == 0:
            break
    return True


def _projected(rows: Rows, names: Sequence[str], columns: Sequence[Column]) -> Iterator[pa.RecordBatch]:
    """The columns with those names, as `columns`."""
    positions, schema = {column.name: index for index, column in enumerate(rows.columns)}, schema_of(columns)
    for batch in rows.batches:
        yield pa.RecordBatch.from_arrays([batch.column(positions[name]) for name in names], schema=schema)


@dataclass
class _Staging:
    """The files of rows that one query's engine reads. They have only the columns that it uses."""

    reader: FileReader
    folder: Path
    wanted: frozenset[str] | None
    size: int = 0
    rows: int = 0
    _count: int = 0

    def stage(self, name: str, table: _TableFiles, condition: Condition) -> StagedFiles:
        """Consecutive files with the same types share a staged file."""
        reader, files = replace(self.reader, options=table.options), table.files
        if condition != ANY_ROW and not reader.can_skip_rows(files, self.wanted):
            condition = ANY_ROW
        names: list[str] = []
        used: list[Column] = []
        writers: list[RowsFileWriter] = []
        with ExitStack() as closing:
            for file in files:
                wanted = frozenset(folded(column.name) for column in used) or self.wanted
                with reader.open(file, wanted, condition) as (columns, rows):
                    names = names or [column.name for column in columns]
                    if used != (used := selected(_in_order(name, files[0], names, file, columns), self.wanted)):
                        for previous in writers[-1:]:
                            previous.finish(durable=False)
                        writers.append(closing.enter_context(self._new_file()))
                        writers[-1].begin(used)
                    for batch in _projected(rows, [column.name for column in used], used):
                        self.reader.cancellation.check()
                        writers[-1].write(batch)
                        self.rows += len(batch)
            writers[-1].finish(durable=False)
        scan = StagedFiles.whole(quote_name(name), f"'{name}'", writers[0].path, used)
        return replace(scan, columns={label: label for label in names}, files=[writer.path for writer in writers])

    def _new_file(self) -> RowsFileWriter:
        self._count += 1
        return RowsFileWriter(self.folder / f"{self._count}.arrow", charge=self._charge)

    def _charge(self, size: int) -> None:
        self.size += size
        if self.size > (megabytes := self.reader.limits.spool_megabytes) * MEGABYTE:
            raise LimitExceeded(
                f"The query needs more than {megabytes} MB of disk (limits.spool_megabytes).",
                hint="Name fewer columns or files.",
            )


def _in_order(
    pattern: str, first: FileInfo, names: Sequence[str], file: FileInfo, columns: Sequence[Column]
) -> list[Column]:
    """A file's columns in the order of the `names` of the first file."""
    by_name = {column.name: column for column in columns}
    if odd := sorted(by_name.keys() ^ set(names)):
        has, lacks = (format_path(each.path) for each in ((file, first) if odd[0] in by_name else (first, file)))
        raise SqlError(
            f"The files of '{pattern}' differ in their columns: '{has}' has '{odd[0]}', and '{lacks}' does not.",
            hint="Narrow the pattern, or combine the files with UNION ALL BY NAME.",
        )
    return [by_name[name] for name in names]
