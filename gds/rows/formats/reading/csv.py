"""Reads CSV and its relatives. Arrow parses each regular block of records; a plain path takes the others."""

import re
from collections.abc import Iterator, Sequence
from copy import copy
from functools import reduce

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from gds.errors import BadInput
from gds.rows import BATCH_BYTES, BATCH_VALUES, Rows, utf8
from gds.rows.formats.base import ReadContext
from gds.rows.formats.reading import csv_layout, header_names, header_row, options
from gds.rows.formats.reading.batches import Block, note_empty_rows, plural
from gds.rows.formats.reading.column_types import RawTable
from gds.rows.formats.reading.csv_layout import CsvLayout
from gds.rows.formats.reading.null_words import MARKERS
from gds.rows.formats.reading.options import option_hint
from gds.rows.formats.reading.positions import RowPositions, line_starts
from gds.rows.formats.vectorized import strings

# A row may leave out the fields after the last heading, so each of those costs memory that no byte has paid for.
_MOST_BLANKS_AT_THE_END = 16
_QUOTED_MARKER = re.compile(f'"(?:{"|".join(map(re.escape, MARKERS))})"'.encode())


def decode(chunks: Iterator[bytes], context: ReadContext) -> Rows:
    layout = csv_layout.read(chunks, context)
    body = _Body(layout, context)
    table = RawTable(
        list(body.names.values()),
        body.blocks(),
        body.positions,
        presumes_point=layout.syntax.delimiter == ",",
        quotes_nulls=layout.quotes_all or context.options.get("nullText") == "",
        allows_null_words=lambda index: index not in body.with_quoted_markers,
    )
    items = header_names.with_names(table, body.names, context)
    return Rows(next(items), items, body.positions)


def _has_quoted_marker(data: bytes) -> bool:
    """In windows that overlap, because no other thread runs during a search."""
    starts = range(0, len(data) if b'"' in data else 0, BATCH_BYTES)
    return any(_QUOTED_MARKER.search(data, start, start + BATCH_BYTES + 64) for start in starts)


def _count_values(array: pa.Array) -> int:
    return int(len(array) - array.null_count)


class _Body:
    def __init__(self, layout: CsvLayout, context: ReadContext) -> None:
        self.positions = RowPositions()
        # Quotes make "NA" text, unless the file puts them around everything.
        self.with_quoted_markers: set[int] = set()
        self._layout, self._syntax, self._context = layout, layout.syntax, context
        self._width = len(layout.first.fields)
        fields = layout.first.fields if layout.has_header else header_row.by_position(self._width, context)
        if len(fields) > self._width:
            raise BadInput(
                f"Line {layout.first.line} has {plural(self._width, 'field')}, but the table has {len(fields)}.",
                hint="With no header, give a value for each column that the table does not compute, in their order.",
            )
        names = header_names.names_by_position(fields, context)
        self._least_width = 1 + max((index for index, name in names.items() if name), default=0)
        self.names = {at: name for at, name in names.items() if at < self._least_width + _MOST_BLANKS_AT_THE_END}
        self.named = list(self.names)
        self._skipped = 0
        # A database writes a row of NULLs just as a spreadsheet writes an empty row.
        targets = map(options.TargetColumns(context).get, self.names.values())
        may_be_a_row = layout.is_plain and not any(column and column.refuses_null for column in targets)
        usual = "keep" if self._width == 1 else None if may_be_a_row else "skip"
        self._empty_rows = options.choice(context, "emptyRows", ("skip", "keep")) or usual
        self._keys = list(map(str, range(self._width)))
        self._parsing = pyarrow.csv.ParseOptions(
            delimiter=self._syntax.delimiter, newlines_in_values=True, ignore_empty_lines=False
        )
        self._conversion = pyarrow.csv.ConvertOptions(
            column_types=dict.fromkeys(self._keys, pa.string()),
            null_values=self._syntax.nulls,
            strings_can_be_null=True,
            quoted_strings_can_be_null=False,
            check_utf8=False,
        )

    def blocks(self) -> Iterator[Block]:
        most = max(1, BATCH_VALUES // self._width)
        for data, span in self._syntax.blocks(self._layout.rest, self._layout.line, self._context):
            block, lines = self.all_at_once(data, span) or self.one_by_one(data, span)
            self.positions.add(lines)
            if not self._layout.quotes_all and _has_quoted_marker(data):
                self._find_quoted_markers(data)
            for start in range(0, len(lines), most):
                yield block if len(lines) <= most else [values.slice(start, most) for values in block]
        note_empty_rows(self._skipped, self._context)

    def _find_quoted_markers(self, data: bytes) -> None:
        (syntax := copy(self._syntax)).nulls = list(MARKERS)
        each = (enumerate(record.fields) for record, _ in syntax.records(data, 1))
        found = {position for fields in each for position, field in fields if field in MARKERS}
        self.with_quoted_markers |= {index for index, position in enumerate(self.named) if position in found}

    def all_at_once(self, data: bytes, span: range) -> tuple[Block, Sequence[int]] | None:
        if self._syntax.is_padded:
            return None
        # Arrow would drop a U+FEFF that starts its input, so a skipped line comes first.
        read_options = pyarrow.csv.ReadOptions(
            column_names=self._keys, skip_rows=1, block_size=len(data) + 2, use_threads=False
        )
        try:
            table = pyarrow.csv.read_csv(pa.BufferReader(b"\n" + data), read_options, self._parsing, self._conversion)
        except pa.ArrowInvalid:
            return None
        columns = [column.chunk(0) if column.num_chunks == 1 else column.combine_chunks() for column in table.columns]
        block = [columns[index] for index in self.named]
        if len(block) < len(columns) and sum(map(_count_values, block)) != sum(map(_count_values, columns)):
            return None
        may_be_empty = (self._width > 1 or self._empty_rows == "skip") and all(array.null_count for array in block)
        if may_be_empty and pc.any(reduce(pc.and_, (array.is_null() for array in block))).as_py():
            return None
        if len(table) == len(span):
            return block, span
        ended = [pc.replace_substring_regex(text, r"\r\n?", "\n") if b"\r" in utf8(text) else text for text in block]
        return block, line_starts(ended, len(table), span.start)[:-1]

    def one_by_one(self, data: bytes, span: range) -> tuple[Block, Sequence[int]]:
        rows, lines, start = [], [], 0
        for record, end in self._syntax.records(data, span.start):
            written, start = data[start:end], end
            if self._is_row(record, written):
                rows.append(record.fields)
                lines.append(record.line)
            else:
                self._skipped += 1
        return [strings([row[at] if at < len(row) else None for row in rows]) for at in self.named], lines

    def _is_row(self, record: header_row.LeadingRow, written: bytes) -> bool:
        fields, delimiter = record.fields, self._syntax.delimiter
        if self._width > 1 and len(fields) == 1 and not written.strip():
            return False
        if not written.strip(delimiter.encode() + b"\r\n" + b" " * self._syntax.is_padded):
            if not self._empty_rows and len(fields) == self._width:
                raise BadInput(
                    f"Line {record.line} has only commas, so it may be an empty row or a row of NULLs.",
                    hint=f"Set {option_hint('emptyRows', 'skip', 'keep')}.",
                )
            return self._empty_rows == "keep" and len(fields) == self._width
        if len(fields) < self._least_width or any(fields[self._width :]):
            others = [other for other in (";", "tab", ",") if other != delimiter.replace("\t", "tab")]
            raise BadInput(
                f"Line {record.line} has {plural(len(fields), 'field')}, but "
                f"{'the header on ' * self._layout.has_header}line {self._layout.first.line} has {self._width}.",
                hint=f"Put quotes around a value that holds {delimiter!r}. For another delimiter, set "
                f"{option_hint('delimiter', *others)}; for another header, {option_hint('headerRow', 'LINE')}.",
            )
        if len(self.named) < self._width:
            for index in sorted(set(range(len(fields))).difference(self.named)):
                if value := (fields[index] or "").strip():
                    found = self._layout.first if self._layout.has_header else None
                    raise header_row.unnamed(f"Line {record.line}", index + 1, value, found)
        return True
