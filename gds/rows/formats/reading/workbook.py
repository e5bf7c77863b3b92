"""Opens a workbook within limits, and picks its sheet.

openpyxl builds objects for whatever a part holds, up to hundreds of times its size, so it runs in the capped process.
"""

import io
import re
import warnings
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import islice, repeat
from typing import Any, BinaryIO, NamedTuple

from openpyxl.reader.excel import ExcelReader
from openpyxl.xml.constants import ARC_STYLE, STYLES_TYPE

from gds.errors import BadInput, GdsError, LimitExceeded, nearest
from gds.rows import BATCH_BYTES, LARGEST_ROW_BYTES, folded, too_large
from gds.rows.formats.base import ReadContext
from gds.rows.formats.reading import decoder_process
from gds.rows.formats.reading.batches import MOST_COLUMNS
from gds.rows.formats.reading.decoder_process import Decoded
from gds.rows.formats.reading.header_row import ROWS_SEARCHED
from gds.rows.formats.reading.options import TargetColumns, option_hint

_MOST_ROWS = 1 << 20
# Real workbooks unpack to 5 to 30 times their size.
_MOST_GROWTH, _ALWAYS_UNPACKED = 100, 4 << 20
# What a cell counts for in a batch, besides its text.
_CELL_BYTES = 64
_FORMULA = re.compile(rb"[<:]f[\s>/]")
_DOCTYPE = re.compile(rb"<\0*!\0*D\0*O\0*C")


class SheetCell(NamedTuple):
    """The attributes that we need of an openpyxl cell."""

    value: Any
    data_type: str
    number_format: str


_EMPTY = SheetCell(None, "n", "General")


@dataclass(frozen=True)
class Row:
    """One row of a sheet."""

    number: int
    cells: Sequence[Any]
    # The index of its first formula that has no saved result.
    uncomputed: int | None


@dataclass(frozen=True)
class Sheet:
    """A sheet's name, and a stream of its rows."""

    name: str
    # Those that are not empty, and the last even if it is.
    rows: Iterator[Row]


@contextmanager
def sheet_of(file: BinaryIO, context: ReadContext) -> Iterator[Sheet]:
    decoder = partial(_sheet, context.options.get("sheet"), TargetColumns(context), context.limits.workbook_megabytes)
    limits = decoder_process.DecoderLimits.of(context, "Save the sheet as CSV.")
    with closing(decoder_process.decode(decoder, file, limits, [__name__])) as items:
        yield Sheet(next(items), (row for rows in items for row in rows))


def filled_sheets(chunks: Iterator[bytes], context: ReadContext) -> list[str]:
    """The names of the visible sheets that have data."""
    decoder = partial(_filled_sheets, context.limits.workbook_megabytes)
    limits = decoder_process.DecoderLimits.of(context, "Save the sheet as CSV.")
    with context.spool.holding(chunks) as file:
        return list(decoder_process.decode(decoder, file, limits, [__name__]))


def _filled_sheets(megabytes: int, file: BinaryIO) -> Iterator[Decoded]:
    with _translated():
        _inspect(_buffered(file), megabytes)
        yield from map(Decoded, _filled(_sheets(file, results=True)))


def _sheets(file: BinaryIO, *, results: bool) -> dict[str, Any]:
    # It warns of parts that it would lose if it saved the workbook.
    warnings.filterwarnings("ignore", category=UserWarning, module="openpyxl")
    reader = ExcelReader(_buffered(file), read_only=True, data_only=results, keep_links=False)
    reader.read_manifest()
    # The styles tell dates from numbers, and the library looks for them only where Excel puts them.
    parts = reader.archive.NameToInfo
    for part in reader.package.Override:
        if part.ContentType == STYLES_TYPE and (name := part.PartName.lstrip("/")) in parts:
            parts[ARC_STYLE] = parts[name]
    reader.read()
    for sheet in reader.wb.worksheets:
        # A sheet's stated size may be wrong, and rows beyond it would be dropped.
        sheet.reset_dimensions()
    return {sheet.title: sheet for sheet in reader.wb.worksheets}


def _filled(sheets: dict[str, Any]) -> list[str]:
    visible = (name for name, sheet in sheets.items() if sheet.sheet_state == "visible")
    return [name for name in visible if any(row.cells for row in _rows(sheets[name], None))]


def _sheet(wanted: str | None, targets: TargetColumns, megabytes: int, file: BinaryIO) -> Iterator[Decoded]:
    """Its name, and then lists of its rows."""
    with _translated():
        has_formulas = _inspect(_buffered(file), megabytes)
        results = _sheets(file, results=True)
        name = _chosen(results, wanted, targets)
        # The library gives either a cell's formula or its result.
        formulas = _sheets(file, results=False)[name] if has_formulas else None
    yield Decoded(name)
    rows, size = [], 0
    for row in _rows(results[name], formulas):
        rows.append(row)
        row_size = _CELL_BYTES * len(row.cells) + sum(len(cell.value) for cell in row.cells if type(cell.value) is str)
        if row_size > LARGEST_ROW_BYTES:
            raise too_large()
        if (size := size + row_size) >= BATCH_BYTES:
            yield Decoded(rows, size)
            rows, size = [], 0
    yield Decoded(rows, size)


class _OwnPosition(io.RawIOBase):
    """One of several readers of a file."""

    def __init__(self, file: BinaryIO) -> None:
        self._file, self._position = file, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        start = self._file.seek(0, io.SEEK_END) if whence == io.SEEK_END else self._position if whence else 0
        if start + offset < 0:
            raise OSError("it is cut short.")
        self._position = start + offset
        return self._position

    def readinto(self, buffer: Any) -> int:
        self._file.seek(self._position)
        data = self._file.read(min(len(buffer), BATCH_BYTES))
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)


def _buffered(file: BinaryIO) -> BinaryIO:
    """Each call of the file is a message to the server's process."""
    return io.BufferedReader(_OwnPosition(file), 1 << 17)


@contextmanager
def _translated() -> Iterator[None]:
    try:
        yield
    except (GdsError, MemoryError):
        raise
    except Exception as error:
        # The library checks little, so a damaged workbook can make it raise anything.
        raise BadInput(
            f"The input is not a whole, valid xlsx workbook: {error}",
            hint="Save it as .xlsx, with no password. The older .xls, and .ods, cannot be read.",
        ) from None


def _inspect(file: BinaryIO, megabytes: int) -> bool:
    """Refuses what would take too much memory. Returns whether any cell may have a formula."""
    packed, has_formulas = file.seek(0, 2), False
    with zipfile.ZipFile(file) as archive:
        parts = archive.infolist()
        # The zipfile module gives no more of a part than its stated size.
        size = sum(part.file_size for part in parts)
        if size > megabytes << 20:
            raise LimitExceeded(
                f"The workbook unpacks to more than {megabytes} MB (limits.workbook_megabytes).",
                hint="Save the sheet as CSV.",
            )
        if size > max(_ALWAYS_UNPACKED, packed * _MOST_GROWTH):
            raise LimitExceeded(f"The workbook unpacks to more than {_MOST_GROWTH} times its size.")
        for part in parts:
            if part.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                raise ValueError(f"{part.filename} is packed in a way that workbooks are not.")
            with archive.open(part) as content:
                data = content.read(BATCH_BYTES)
                if part.filename.endswith((".xml", ".rels")) and _DOCTYPE.search(data):
                    raise ValueError(f"{part.filename} has a DOCTYPE.")
                while data and not (has_formulas := has_formulas or bool(_FORMULA.search(data))):
                    data = (more := content.read(BATCH_BYTES)) and data[-2:] + more
    return has_formulas


def _chosen(sheets: dict[str, Any], wanted: str | None, targets: TargetColumns) -> str:
    if wanted is not None:
        by_position = {str(position): name for position, name in enumerate(sheets, 1)}
        if name := next((title for title in sheets if folded(title) == folded(wanted)), by_position.get(wanted)):
            return name
        raise BadInput(f"The workbook has no sheet '{wanted}'.", hint=nearest(wanted, sheets))
    filled = _filled(sheets)
    if len(filled) > 1 and len(fitting := [title for title in filled if _names_a_column(sheets[title], targets)]) == 1:
        return fitting[0]
    if len(filled) > 1:
        raise BadInput(
            f"The workbook has {len(filled)} sheets with data.", hint=f"Set {option_hint('sheet', *filled)}."
        )
    if not filled:
        raise BadInput("The workbook has no visible sheet with data.")
    return filled[0]


def _names_a_column(sheet: Any, targets: TargetColumns) -> bool:
    top = islice(_rows(sheet, None), ROWS_SEARCHED)
    return any(targets.get(str(cell.value)) for row in top for cell in row.cells if cell.value is not None)


def _rows(results: Any, formulas: Any) -> Iterator[Row]:
    with _translated():
        pairs = zip(results.iter_rows(), formulas.iter_rows() if formulas else repeat(()), strict=False)
        last_empty = None
        for number, (cells, sources) in enumerate(pairs, 1):
            if number > _MOST_ROWS:
                raise ValueError(f"a sheet has at most {_MOST_ROWS} rows.")
            # A formula whose result is empty text has the type `str`.
            lacking = (
                index
                for index, (cell, source) in enumerate(zip(cells, sources, strict=False))
                if source.data_type == "f" and cell.value is None and cell.data_type != "str"
            )
            uncomputed = next(lacking, None)
            kept = [
                _EMPTY if cell.value is None else SheetCell(cell.value, cell.data_type, cell.number_format)
                for cell in cells
            ]
            while kept and kept[-1] is _EMPTY:
                kept.pop()
            if len(kept) > MOST_COLUMNS:
                raise ValueError(f"a sheet has at most {MOST_COLUMNS} columns.")
            last_empty = None if kept or uncomputed is not None else Row(number, (), None)
            if not last_empty:
                yield Row(number, kept, uncomputed)
        if last_empty:
            yield last_empty
