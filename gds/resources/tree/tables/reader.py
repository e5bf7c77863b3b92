"""Reads a data file's rows as `gds load --create` would, and remembers the columns that it finds."""

import threading
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cache, partial

import pyarrow as pa
import pyarrow.compute as pc

from gds.builder import suffixes
from gds.builder.values import ROW_INPUTS
from gds.core.cancellation import Cancellation
from gds.core.disk import Spool
from gds.core.files import FileInfo, FilePath
from gds.core.limits.decoders import DecoderSlots
from gds.core.settings import MEGABYTE, Limits
from gds.errors import BadInput, LimitExceeded, SqlError
from gds.resources.duckdb.names import folded, view_column_names
from gds.resources.loading.validation import validate_column
from gds.resources.relational import RowRefused, TargetColumn
from gds.resources.sql.names import quote_name
from gds.resources.tree import listing
from gds.resources.tree.base import format_path
from gds.resources.tree.tables.decoded_rows import DecodedRows
from gds.resources.tree.tables.source import DataFiles, FileVersion, Options, sheet_name, suffix_of
from gds.rows import Column, Kind, Rows, schema_of, text_and_strays
from gds.rows.formats.base import Format, ReadContext, detect_format, peek
from gds.rows.formats.compression import decompress_if_needed
from gds.rows.formats.reading import columnar
from gds.rows.formats.reading.inputs import decode_input
from gds.rows.formats.reading.options import NAMES as OPTION_NAMES
from gds.rows.formats.reading.row_groups import ANY_ROW, Condition

# The schema reads no more of a file than this.
SAMPLE_BYTES = MEGABYTE
_START_BYTES = 1024
_QUICKLY_DECODED_BYTES = 32 << 10
_MOST_REMEMBERED_COLUMNS = 200_000
_NAME_CHARACTERS = 100


@dataclass(frozen=True)
class Description:
    """What is known of one version of a file."""

    columns: tuple[Column, ...] = ()
    # Whether the columns hold for the whole file, and not only for its start.
    is_exact: bool = False
    # Whether it is a large CSV file that can be read again as if into a table of these columns, which streams.
    streams: bool = False
    # Why it cannot be read.
    problem: str | None = None
    # Of a workbook that has several with data.
    sheets: tuple[str, ...] = ()
    # Known once a query has read all of them.
    row_count: int | None = None

    def size(self, file: FileInfo) -> int:
        """In columns, of which one with a long full name counts as several."""
        path = len(format_path(file.path))
        names = [*(column.name for column in self.columns), *self.sheets]
        return 1 + sum(1 + (path + len(name)) // _NAME_CHARACTERS for name in names)


class Descriptions:
    """A cache of what is known of each file's latest version. It forgets the oldest first."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._known: dict[tuple[FilePath, Options], tuple[FileInfo, Description]] = {}
        self._size = 0
        self.rows = DecodedRows()

    def get(self, file: FileInfo, options: Options) -> Description | None:
        version, description = self._known.get((file.path, options), (None, None))
        return description if version == file else None

    def put(self, file: FileInfo, options: Options, description: Description) -> None:
        with self._lock:
            self._forget(key := (file.path, options))
            self._known[key] = file, description
            self._size += description.size(file)
            while self._size > _MOST_REMEMBERED_COLUMNS:
                self._forget(next(iter(self._known)))

    def _forget(self, key: tuple[FilePath, Options]) -> None:
        if key in self._known:
            file, description = self._known.pop(key)
            self._size -= description.size(file)


@dataclass(frozen=True)
class FileReader:
    """A reader of data files for one query, or one listing of the schema."""

    files: DataFiles
    descriptions: Descriptions
    formats: Mapping[str, Format]
    spool: Spool
    limits: Limits
    slots: DecoderSlots
    cancellation: Cancellation
    options: Options = ()

    def known(self, file: FileInfo) -> Description | None:
        return self.descriptions.get(file, self.options)

    def remember(self, file: FileInfo, description: Description) -> None:
        self.descriptions.put(file, self.options, description)

    def columns(self, file: FileInfo) -> Sequence[Column]:
        if (known := self.known(file)) and known.is_exact:
            return known.columns
        with self.open(file) as (columns, _):
            return columns

    def sample(self, file: FileInfo) -> Description:
        """What the start of a file tells."""
        with self._decoded(file, is_sample=True) as (description, _):
            return description

    @contextmanager
    def open(
        self, file: FileInfo, wanted: frozenset[str] | None = None, condition: Condition = ANY_ROW
    ) -> Iterator[tuple[Sequence[Column], Rows]]:
        """All the file's columns, and rows that have at least those whose folded names are `wanted`.

        Rows that fail the condition may be left out.
        """
        if file.is_folder:
            entries = (entry for entry in self.files.walk(file.path, True, self.cancellation) if not entry.is_folder)
            yield listing.FILE_COLUMNS, listing.rows_of(entries, listing.FILE_COLUMNS)
        elif kept := self._kept(file):
            yield kept.columns, kept
        elif (wanted is not None or condition != ANY_ROW) and self._is_parquet(file):
            columns = self.columns(file)
            used = {column.name for column in selected(columns, wanted)}
            positions = {column.name: index for index, column in enumerate(columns) if column.name in used}
            scan = columnar.ParquetScan(positions, {folded(name): name for name in used}, condition)
            with self._decoded(file, scan=scan) as (_, rows):
                yield columns, self._counted(file, rows) if condition == ANY_ROW else rows
        else:
            with self._decoded(file) as (description, rows):
                self.remember(file, replace(description, row_count=(self.known(file) or description).row_count))
                rows = self._counted(file, rows)
                if _is_slow_to_decode(file):
                    batches = self.descriptions.rows.keeping((file.path, self.options), file, rows.batches, self.spool)
                    rows = replace(rows, batches=batches)
                yield description.columns, rows

    def _counted(self, file: FileInfo, rows: Rows) -> Rows:
        def batches() -> Iterator[pa.RecordBatch]:
            count = 0
            for batch in rows.batches:
                count += len(batch)
                yield batch
            if known := self.known(file):
                self.remember(file, replace(known, row_count=count))

        return replace(rows, batches=batches())

    def _kept(self, file: FileInfo) -> Rows | None:
        if not ((known := self.known(file)) and known.is_exact):
            return None
        batches = self.descriptions.rows.get((file.path, self.options), file, schema_of(known.columns))
        return Rows(known.columns, batches) if batches else None

    def can_skip_rows(self, files: Sequence[FileInfo], wanted: frozenset[str] | None) -> bool:
        """Where the files of a table differ in their types, the rows that are read decide the common type."""
        if not all(not file.is_folder and self._is_parquet(file) for file in files):
            return False
        each = ({column.name: column for column in selected(self.columns(file), wanted)} for file in files)
        first = next(each)
        return all(columns == first for columns in each)

    def _is_parquet(self, file: FileInfo) -> bool:
        with closing(FileVersion(self.files, file, self.cancellation)) as stored:
            return columnar.is_parquet(stored.read(_START_BYTES))

    @contextmanager
    def _decoded(
        self, file: FileInfo, *, scan: columnar.ParquetScan | None = None, is_sample: bool = False
    ) -> Iterator[tuple[Description, Rows]]:
        name, known = suffixes.READ[suffix_of(file)], self.known(file) or Description()
        options = ({"delimiter": "\t"} if name == "tsv" else {}) | dict(self.options)
        if "sheet" in options and name != "xlsx":
            raise SqlError(
                f"'{format_path(file.path)}' is not a workbook, and '{options['sheet']}' sets no option.",
                hint=f"After the #, write NAME=VALUE. The names are {', '.join(OPTION_NAMES)}.",
            )
        with ExitStack() as held:
            context = ReadContext(
                self.spool,
                self.limits,
                self.cancellation,
                options,
                [replace(column, type_name=column.kind) for column in known.columns] if known.streams else None,
                reserve_memory=cache(partial(held.enter_context, self.slots.memory())),
                process_place=self.slots.process,
            )
            stored = held.enter_context(closing(FileVersion(self.files, file, self.cancellation)))
            is_cut = False
            with self._naming(file):
                typed, chunks = self._content(stored, context, scan)
                if is_sample:
                    head, chunks = peek(chunks, SAMPLE_BYTES + 1)
                    is_cut = len(head) > SAMPLE_BYTES and not typed
                    chunks = iter([head[: head.rfind(b"\n") + 1] if is_cut else head])
                if is_cut:
                    context = replace(context, options={**context.options, "asText": "true"})
                try:
                    rows = decode_input(typed or self.formats[ROW_INPUTS[name]], chunks, context)
                except BadInput:
                    if name == "xlsx" and "sheet" not in options:
                        self._refuse_several_sheets(file, stored, context)
                    raise
            if isinstance(rows.batches, Generator):
                held.callback(rows.batches.close)
            columns = known.columns if known.streams else _named(rows.columns, is_typed=bool(typed))
            # A note tells of a heading or a row that a load into a table might take another way.
            is_regular = not (typed or rows.notes or any(column.loose for column in rows.columns))
            streams = is_regular and not is_sample and (file.size or 0) > SAMPLE_BYTES
            if is_cut and (context.blank_columns or any(column.loose for column in rows.columns)):
                # A key of JSON may first appear in the last row, and so may a value under a blank heading.
                columns = ()
            batches = self._batches(file, rows, columns, is_typed=bool(typed))
            yield Description(columns, not is_cut, streams), Rows(columns, batches)

    def _refuse_several_sheets(self, file: FileInfo, stored: FileVersion, context: ReadContext) -> None:
        """It remembers their names, for the schema."""
        # It loads openpyxl.
        from gds.rows.formats.reading import workbook

        stored.seek(0)
        with suppress(BadInput):
            if len(sheets := workbook.filled_sheets(self._content(stored, context, None)[1], context)) > 1:
                self.remember(file, Description(sheets=tuple(sheets)))
                names = " or ".join(quote_name(sheet_name(file, sheet)) for sheet in sheets)
                raise SqlError(
                    f"'{format_path(file.path)}' has {len(sheets)} sheets with data.", hint=f"Write {names}."
                )

    def _content(
        self, stored: FileVersion, context: ReadContext, scan: columnar.ParquetScan | None
    ) -> tuple[Format | None, Iterator[bytes]]:
        """The format that its first bytes show, if any, and the chunks for its decoder."""
        start = stored.read(_START_BYTES)
        stored.seek(0)
        if decode := columnar.seeking_decoder(start, stored, scan):
            found, chunks = detect_format(iter([start]), self.formats.values())
            assert found
            return replace(found, decode=decode), chunks
        chunks = decompress_if_needed(iter(partial(stored.read, MEGABYTE), b""), context)
        return detect_format(chunks, self.formats.values())

    def _batches(
        self, file: FileInfo, rows: Rows, columns: Sequence[Column], *, is_typed: bool
    ) -> Iterator[pa.RecordBatch]:
        schema, done = schema_of(columns), 0
        with self._naming(file):
            for batch in rows.batches:
                try:
                    arrays = batch.columns if is_typed else list(map(_as_loaded, columns, batch.columns))
                except RowRefused as refused:
                    place = rows.place(done + refused.index)
                    raise BadInput(f"{place}, column '{refused.column}': {refused.reason}.") from None
                done += len(batch)
                yield pa.RecordBatch.from_arrays(arrays, schema=schema)

    @contextmanager
    def _naming(self, file: FileInfo) -> Iterator[None]:
        try:
            yield
        except (BadInput, LimitExceeded) as error:
            self.cancellation.check()
            hint = error.hint
            if hint and isinstance(error, BadInput):
                hint += f" In a query, options follow the path: {quote_name(format_path(file.path) + '#NAME=VALUE')}."
            raise error.replace(message=f"'{format_path(file.path)}': {error.message}", hint=hint) from None


def _is_slow_to_decode(file: FileInfo) -> bool:
    name = suffixes.READ[suffix_of(file)]
    return name == "xlsx" or (name not in ("parquet", "arrow") and (file.size or 0) > _QUICKLY_DECODED_BYTES)


def _named(columns: Sequence[Column], *, is_typed: bool) -> tuple[Column, ...]:
    """Under the names that SQL knows them by. An inferred type holds for every value, as in a new table."""
    names = view_column_names([column.name for column in columns])
    return tuple(
        replace(column, name=name, loose=column.loose and is_typed) for column, name in zip(columns, names, strict=True)
    )


def _as_loaded(column: Column, values: pa.Array) -> pa.Array:
    """The values as a table's column of the inferred type would hold them, or RowRefused."""
    text, strays = text_and_strays(values)
    if strays is not None:
        index = pc.index(strays.is_valid(), True).as_py()
        raise RowRefused.for_value(index, column.name, text[index].as_py(), f"is not of the type {column.kind}")
    return validate_column(TargetColumn(column), column, text) if column.kind is Kind.DOUBLE else text


def selected(columns: Sequence[Column], wanted: frozenset[str] | None) -> list[Column]:
    """Those that a query uses. Rows need a column, so if it uses none, the first."""
    return [column for column in columns if wanted is None or folded(column.name) in wanted] or [columns[0]]
