"""Reads one sheet of a workbook, as its owner sees it."""

import re
import zipfile
from collections.abc import Iterator, Sequence
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from itertools import chain, dropwhile, islice, zip_longest
from typing import Any, BinaryIO

from openpyxl.utils import get_column_letter
from openpyxl.utils.escape import unescape

from gds.errors import BadInput
from gds.rows import BATCH_BYTES, BATCH_VALUES, FLOATS, LARGEST_ROW_BYTES, Column, Kind, Rows, column_names, too_large
from gds.rows.formats import calendar
from gds.rows.formats.base import ReadContext
from gds.rows.formats.from_arrow import float_text
from gds.rows.formats.reading import header_names, header_row, workbook
from gds.rows.formats.reading.batches import Block, Cell, Items, cells_to_array, note_empty_rows
from gds.rows.formats.reading.column_types import RawTable
from gds.rows.formats.reading.options import TargetColumns, choice, option_hint
from gds.rows.formats.reading.positions import RowPositions
from gds.rows.formats.reading.workbook import Row, Sheet
from gds.rows.formats.xlsx_cells import APPLICATION, PROPERTIES_PART

_NULL: Cell = (None, None)
# A sheet shows 15 digits. If they end in this many zeros, what follows is the noise of arithmetic.
_SHOWN_DIGITS, _QUIET_DIGITS = 15, 3
_PROPERTIES_BYTES = 1024
_SHOWS_TIME = re.compile(r'(?:"[^"]*"|\[[^\]]*\]|\\.|[^hs])*+[hs]', re.IGNORECASE)


def decode(chunks: Iterator[bytes], context: ReadContext) -> Rows:
    items = _items(chunks, context)
    positions = next(items)
    return Rows(next(items), items, positions)


def _items(chunks: Iterator[bytes], context: ReadContext) -> Items:
    with context.spool.holding(chunks) as file, workbook.sheet_of(file, context) as sheet:
        is_ours, has_header = _is_our_export(file), not header_row.is_absent(context)
        first = header_row.named_row(context) or 1
        rows = dropwhile(lambda row: row.number < first, sheet.rows)
        top = list(islice(rows, header_row.ROWS_SEARCHED))
        records = [header_row.LeadingRow(row.number, list(map(_label, row.cells))) for row in top]
        found = records[0] if is_ours and records else header_row.find(records, context, "row")
        if has_header:
            # A row ends at its last value, and the table may have a column for one beyond the last heading.
            positions = (column_names.position_of(column.name) for column in context.expected or ())
            width = max([len(found.fields), *positions])
            body = _Body(sheet, found, [*found.fields, *[None] * (width - len(found.fields))], is_ours, context)
        else:
            width = max((at + 1 for record in records for at, field in enumerate(record.fields) if field), default=0)
            body = _Body(sheet, None, header_row.by_position(width, context), is_ours, context)
        yield body.positions
        blocks = body.blocks(chain(top, rows), after=found.line - (not has_header))
        table = RawTable(
            list(body.names.values()),
            blocks,
            body.positions,
            has_types=True,
            presumes_point=False,
            allows_null_words=lambda _: not is_ours,
        )
        yield from header_names.with_names(table, body.names, context, may_widen=True)


def _is_our_export(file: BinaryIO) -> bool:
    with zipfile.ZipFile(file) as archive:
        if PROPERTIES_PART not in archive.namelist():
            return False
        with archive.open(PROPERTIES_PART) as part:
            return APPLICATION.encode() in part.read(_PROPERTIES_BYTES)


def _label(cell: Any) -> str | None:
    return None if cell.value is None else _value(cell, None)[0]


class _Body:
    def __init__(
        self,
        sheet: Sheet,
        found: header_row.LeadingRow | None,
        fields: Sequence[str | None],
        is_ours: bool,
        context: ReadContext,
    ) -> None:
        self.positions = RowPositions(lambda _, row: f"Row {row} of sheet '{sheet.name}'")
        # For a new table, a column with no heading is added at its first value.
        self.names = {at: name for at, name in header_names.names_by_position(fields, context).items() if name}
        self._sheet, self._header, self._is_ours, self._context = sheet, found, is_ours, context
        self._null_text = context.options.get("nullText")
        self._targets = dict(zip(self.names, map(TargetColumns(context).get, self.names.values()), strict=True))
        empty_rows = choice(context, "emptyRows", ("skip", "keep"))
        self._keeps_empty_rows = empty_rows == "keep" if empty_rows else is_ours

    def blocks(self, rows: Iterator[Row], after: int) -> Iterator[Block]:
        gathered: list[Sequence[Cell]] = []
        numbers: list[int] = []
        size = 0
        for number, cells in self._rows(rows, after):
            gathered.append(cells)
            numbers.append(number)
            size += sum(len(text or "") for text, _ in cells)
            if size > LARGEST_ROW_BYTES:
                raise too_large()
            if size >= BATCH_BYTES or len(gathered) * len(cells) >= BATCH_VALUES:
                yield self._block(gathered, numbers)
                gathered, numbers, size = [], [], 0
        if gathered:
            yield self._block(gathered, numbers)

    def _rows(self, rows: Iterator[Row], after: int) -> Iterator[tuple[int, list[Cell]]]:
        """With their numbers. A sheet ends at its last value, but our own export ends at its last row."""
        skipped = 0
        for row in rows:
            if row.number <= after or not ((cells := self._cells(row)) or self._is_ours):
                continue
            empty, nulls = range(after + 1, row.number + (not cells)), [_NULL] * len(self.names)
            if self._keeps_empty_rows:
                yield from ((number, nulls) for number in empty)
            else:
                skipped += len(empty)
            if cells:
                yield row.number, cells
            after = row.number
        note_empty_rows(skipped, self._context)

    def _block(self, rows: list[Sequence[Cell]], numbers: list[int]) -> Block:
        self.positions.add(numbers)
        return [cells_to_array(cells) for cells in zip_longest(*rows, fillvalue=_NULL)]

    def _cells(self, row: Row) -> list[Cell]:
        """None at all, if the row is empty."""
        if row.uncomputed is not None:
            raise BadInput(
                f"{self._name(row, row.uncomputed)} has a formula whose result was not saved.",
                hint="Open the workbook in a spreadsheet program, and save it again.",
            )
        cells, is_empty = dict.fromkeys(self.names, _NULL), True
        for index, cell in enumerate(row.cells):
            if cell.value is None or (cell.value == "" and not self._is_ours):
                continue
            if index not in cells:
                if not (value := str(cell.value).strip()):
                    continue
                if self._context.expected is not None:
                    place = f"Row {row.number} of sheet '{self._sheet.name}'"
                    raise header_row.unnamed(place, get_column_letter(index + 1), value, self._header)
                self.names[index], self._targets[index], cells[index] = "", None, _NULL
            is_empty = False
            if cell.value == self._null_text:
                continue
            if cell.data_type == "e":
                raise BadInput(
                    f"{self._name(row, index)} holds the error {cell.value}.",
                    hint=f"Mend the cell, or load such cells as NULL with {option_hint('nullText', cell.value)}.",
                )
            cells[index] = _value(cell, self._targets[index])
        return [] if is_empty else list(cells.values())

    def _name(self, row: Row, index: int) -> str:
        return f"Cell {get_column_letter(index + 1)}{row.number} of sheet '{self._sheet.name}'"


def _value(cell: Any, target: Column | None) -> Cell:
    match cell.value:
        case bool(value):
            return "t" if value else "f", Kind.BOOLEAN
        case int(value) if re.fullmatch("00+", cell.number_format) and (not target or target.kind is Kind.TEXT):
            # A postal code or the like, whose leading zeros are only in its format.
            return f"{value:0{len(cell.number_format) + (value < 0)}}", None
        case int(value):
            return str(value), Kind.BIGINT if -(2**63) <= value < 2**63 else Kind.DECIMAL
        case float(value):
            return _number(value, target)
        case datetime() as value if value.time() != time() or _SHOWS_TIME.match(cell.number_format):
            return _trimmed(str(value)), Kind.TIMESTAMP
        case date() as value:
            return value.isoformat()[:10], Kind.DATE
        case time() as value:
            return _trimmed(str(value)), Kind.TIME
        case timedelta() as value:
            text = calendar.time_text(value // timedelta(microseconds=1), 6)
            return text, Kind.TIME if value.days == 0 else None
    # A character beyond 16 bits may be escaped as its two halves.
    return unescape(cell.value).encode("utf-16", "surrogatepass").decode("utf-16", "replace"), None


def _number(value: float, target: Column | None) -> Cell:
    shown = Decimal(f"{value:.{_SHOWN_DIGITS}g}")
    is_short = len(shown.normalize().as_tuple().digits) <= _SHOWN_DIGITS - _QUIET_DIGITS or float(shown) == value
    if (target and target.kind in FLOATS) or not (is_short and shown.is_finite() and -9 < shown.adjusted() < 15):
        return float_text(repr(value)), Kind.DOUBLE
    return f"{shown or Decimal(0):f}", Kind.BIGINT if shown == int(shown) else Kind.DECIMAL


def _trimmed(moment: str) -> str:
    return moment.rstrip("0") if "." in moment else moment
