"""Reads one sheet of a workbook, as its owner sees it."""

import re
from collections.abc import Iterator, Sequence
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from itertools import chain, dropwhile, islice
from typing import Any

from openpyxl.utils import get_column_letter
from openpyxl.utils.escape import unescape

from gds.errors import BadInput
from gds.formats import calendar
from gds.formats.base import Reading
from gds.formats.from_arrow import float_text
from gds.formats.reading import header, workbook
from gds.formats.reading.batches import Block, Cell, Items, of_cells
from gds.formats.reading.kinds import Table, with_kinds
from gds.formats.reading.options import Targets, setting
from gds.formats.reading.places import Places
from gds.formats.reading.workbook import Row, Sheet
from gds.rows import BATCH_BYTES, BATCH_VALUES, FLOATS, LARGEST_ROW_BYTES, Column, Kind, Rows, too_large

_NULL: Cell = (None, None)
# A sheet shows 15 digits. If they end in this many zeros, what follows is the noise of arithmetic.
_SHOWN_DIGITS, _QUIET_DIGITS = 15, 3
_SHOWS_TIME = re.compile(r'(?:"[^"]*"|\[[^\]]*\]|\\.|[^hs])*+[hs]', re.IGNORECASE)


def decode(chunks: Iterator[bytes], reading: Reading) -> Rows:
    items = _items(chunks, reading)
    places = next(items)
    return Rows(next(items), items, places)


def _items(chunks: Iterator[bytes], reading: Reading) -> Items:
    with reading.spool.holding(chunks) as file, workbook.sheet_of(file, reading) as sheet:
        first = header.named_row(reading) or 1
        rows = dropwhile(lambda row: row.number < first, sheet.rows)
        top = list(islice(rows, header.ROWS_SEARCHED))
        found = header.find([header.Record(row.number, list(map(_label, row.cells))) for row in top], reading, "row")
        body = _Body(sheet, found, reading)
        yield body.places
        blocks = body.blocks(row for row in chain(top, rows) if row.number > found.line)
        names = header.column_names(body.names.values(), reading)
        table = Table(names, blocks, body.places, has_types=True, presumes_point=False)
        yield from with_kinds(table, reading)


def _label(cell: Any) -> str | None:
    return None if cell.value is None else _value(cell, None)[0]


class _Body:
    def __init__(self, sheet: Sheet, found: header.Record, reading: Reading) -> None:
        self.places = Places(lambda _, row: f"Row {row} of sheet '{sheet.name}'")
        self.names = {index: name for index, name in enumerate(found.fields) if name and name.strip()}
        self._sheet, self._header = sheet, found
        self._null_text = reading.options.get("nullText")
        self._targets = dict(zip(self.names, map(Targets(reading).get, self.names.values()), strict=True))

    def blocks(self, rows: Iterator[Row]) -> Iterator[Block]:
        gathered: list[Sequence[Cell]] = []
        numbers: list[int] = []
        size = 0
        for row in rows:
            cells = self._cells(row)
            if not cells:
                continue
            gathered.append(cells)
            numbers.append(row.number)
            size += sum(len(text or "") for text, _ in cells)
            if size > LARGEST_ROW_BYTES:
                raise too_large()
            if size >= BATCH_BYTES or len(gathered) * len(cells) >= BATCH_VALUES:
                yield self._block(gathered, numbers)
                gathered, numbers, size = [], [], 0
        if gathered:
            yield self._block(gathered, numbers)

    def _block(self, rows: list[Sequence[Cell]], numbers: list[int]) -> Block:
        self.places.add(numbers)
        return [of_cells(cells) for cells in zip(*rows, strict=True)]

    def _cells(self, row: Row) -> list[Cell]:
        """None at all, if the row is empty."""
        if row.uncomputed is not None:
            raise BadInput(
                f"{self._name(row, row.uncomputed)} has a formula whose result was not saved.",
                hint="Open the workbook in a spreadsheet program, and save it again.",
            )
        cells, is_empty = dict.fromkeys(self.names, _NULL), True
        for index, cell in enumerate(row.cells):
            if cell.value is None or cell.value == "":
                continue
            if index not in cells:
                if value := str(cell.value).strip():
                    place = f"Row {row.number} of sheet '{self._sheet.name}'"
                    raise header.unnamed(place, get_column_letter(index + 1), value, self._header)
            elif cell.value == self._null_text:
                is_empty = False
            elif cell.data_type == "e":
                raise BadInput(
                    f"{self._name(row, index)} holds the error {cell.value}.",
                    hint=f"Mend the cell, or load such cells as NULL with {setting('nullText', cell.value)}.",
                )
            else:
                cells[index], is_empty = _value(cell, self._targets[index]), False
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
            text = calendar.clock_text(value // timedelta(microseconds=1), 6)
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
