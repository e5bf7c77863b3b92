"""Reads WebRowSet and RowSet, ours or the JDK's, as the rows that they hold after their changes."""

import base64
import re
from collections.abc import Callable, Iterator
from itertools import chain
from xml.parsers import expat

import pyarrow as pa

from gds.errors import BadInput, LimitExceeded
from gds.rows import BATCH_BYTES, Rows, schema_of
from gds.rows.formats.base import ReadContext
from gds.rows.formats.long_values import check_row_size
from gds.rows.formats.reading import options
from gds.rows.formats.reading.batches import Block, Cell, Items, cells_to_array, check_width
from gds.rows.formats.reading.positions import RowPositions
from gds.rows.formats.reading.rowset_fast_path import RowsetFastPath
from gds.rows.formats.reading.rowset_values import ColumnValues

_START = re.compile(
    r"\ufeff?(?:\s|<\?.*?\?>|<!--.*?-->)*+(?:<!DOCTYPE\s+|<(?:[\w.-]+:)?)(webRowSet|RowSet)[\s>]", re.DOTALL
)
_KEPT_ROWS = {"currentRow", "insertRow", "row", "ins"}
# The JDK's modifyRow was inserted and then deleted. The schema's has an updateValue, and is kept.
_DELETED_ROWS = {"deleteRow", "modifyRow", "del", "insdel"}
_VALUES = {"columnValue", "col"}
_UPDATES = {"updateRow", "updateValue", "upd"}
_FACTS = {"column-label", "column-name", "column-type", "column-type-name", "column-precision", "column-scale"}
_ROW_ENDS = (b"</currentRow>\n", b"</row>\n")
_DEEPEST = 20
# Over twice what the most columns need.
_MOST_METADATA_BYTES = 32 << 20
_MOST_NAME_BYTES = _MOST_QUOTES = 1 << 16
# The parser reads an unfinished tag again for each megabyte.
_LONGEST_TAG = 64 << 20


def is_rowset(head: bytes) -> bool:
    charset = "utf-16" if head.startswith((b"\xff\xfe", b"\xfe\xff")) else "utf-8"
    return bool(_START.match(head.decode(charset, errors="replace")))


def decode(chunks: Iterator[bytes], context: ReadContext) -> Rows:
    document = _Document(context)
    items = document.items(chunks)
    return Rows(next(items), items, document.positions, document.table)


class _Document:
    def __init__(self, context: ReadContext) -> None:
        self.positions = RowPositions()
        self.table: str | None = None
        self._context = context
        self._zone = options.time_zone(context)
        self._names: dict[str, str] = {}
        # With namespaces, the parser would copy one of any length into each name of a tag.
        self._parser = expat.ParserCreate(intern=self._names)
        self._parser.buffer_text = True
        self._parser.StartElementHandler, self._parser.EndElementHandler = self._start, self._end
        # Expat fetches nothing, so a DOCTYPE is harmless unless it has entities.
        self._parser.EntityDeclHandler = self._parser.SkippedEntityHandler = self._entity
        self._parser.XmlDeclHandler = self._declaration
        self._parser.specified_attributes = True
        self._text: list[str] = []
        self._parser.CharacterDataHandler = self._text.append
        self._path: list[str] = []
        self._attributes: dict[str, str] = {}
        self._facts: dict[str, str] = {}
        self._tables: set[str] = set()
        self._count: str | None = None
        self._values: list[ColumnValues] = []
        self._has_data = self._in_data = self._is_kept = self._ends_with_row = False
        self._marker = ""
        self._row: list[Cell] = []
        self._rows: list[list[Cell]] = []
        self._lines: list[int] = []
        self._row_line = self._row_end_line = self._unfinished_bytes = 0
        self._last_piece, self._quotes_in_tag = b"", 0
        self._is_utf8 = True
        self._fast_path: RowsetFastPath | None = None
        self._bytes_parsed = self._last_row_end = self._lines_not_parsed = 0

    def items(self, chunks: Iterator[bytes]) -> Items:
        schema = None
        for block in self._blocks(chunks):
            if schema is None and self._has_data:
                columns = [values.column for values in self._values]
                schema = schema_of(columns)
                yield columns
            if block:
                yield pa.RecordBatch.from_arrays(block, schema=schema)
        if schema is None:
            raise BadInput("The rowset has no <data>.")

    def _blocks(self, chunks: Iterator[bytes]) -> Iterator[Block]:
        for piece in _pieces(chunks, self._piece_bytes):
            self._context.cancellation.check()
            yield self._split(piece) or self._parsed(piece)
        yield self._parsed(b"")

    def _piece_bytes(self) -> int:
        """Each column costs some calls for each piece, and most of a wide rowset is markup."""
        return BATCH_BYTES * min(1 + len(self._values) // 50, 3)

    def _split(self, piece: bytes) -> Block | None:
        """The parser need not see whole, regular rows that follow the last that it has ended."""
        if not (self._fast_path and self._last_row_end + len(self._fast_path.row_end) == self._bytes_parsed):
            return None
        if not (self._ends_with_row and (found := self._fast_path.read(piece, self._row_end_line + 1))):
            return None
        block, lines = found
        self.positions.add(lines[:-1])
        self._lines_not_parsed += (count := lines[-1] - lines[0])
        self._row_end_line += count
        return block

    def _parsed(self, piece: bytes) -> Block:
        """The rows that end in this piece. An empty one is the end."""
        self._unfinished_bytes += len(piece)
        self._bytes_parsed += len(piece)
        self._ends_with_row = piece.endswith(_ROW_ENDS)
        check_row_size(self._unfinished_bytes, self._context)
        self._check_markup(piece)
        try:
            self._parser.Parse(piece, not piece)
        except expat.ExpatError as error:
            if not piece and self._path:
                raise BadInput(f"The rowset is cut short: it ends inside <{self._path[-1]}>.") from None
            raise self._error(f"the XML is malformed: {expat.ErrorString(error.code)}") from None
        except (LookupError, ValueError) as error:
            raise self._error(f"its encoding cannot be read ({error}); save it as UTF-8") from None
        self.positions.add(self._lines)
        block = [cells_to_array(cells) for cells in zip(*self._rows, strict=True)]
        self._rows, self._lines = [], []
        return block

    def _check_markup(self, piece: bytes) -> None:
        """The parser keeps every declaration and name, and makes objects of all of a tag's attributes at once."""
        before = self._bytes_parsed - len(piece)
        # A piece that the parser has not got into lies within one tag.
        is_in_one_tag = self._parser.CurrentByteIndex <= before - len(self._last_piece)
        self._quotes_in_tag = self._quotes_in_tag + sum(map(self._last_piece.count, b"\"'")) if is_in_one_tag else 0
        self._last_piece = piece
        if not self._has_data and before > (_MOST_METADATA_BYTES if self._path else BATCH_BYTES):
            raise LimitExceeded(f"The rowset has more than {before >> 20} MB before its <data>.")
        if self._quotes_in_tag > _MOST_QUOTES or sum(map(len, self._names)) > _MOST_NAME_BYTES:
            raise LimitExceeded(f"Line {self._line()} has far more names or attributes than a rowset has.")
        if before - self._parser.CurrentByteIndex > _LONGEST_TAG:
            raise LimitExceeded(
                f"Line {self._line()} of the rowset has a tag or comment of more than {_LONGEST_TAG >> 20} MB.",
                hint="Send such values as CSV or Arrow.",
            )

    def _line(self) -> int:
        return self._parser.CurrentLineNumber + self._lines_not_parsed

    def _declaration(self, _version: str, charset: str | None, _standalone: int) -> None:
        self._is_utf8 = (charset or "utf-8").lower() == "utf-8"

    def _error(self, what: str) -> BadInput:
        return BadInput(f"Line {self._line()} of the rowset: {what}.")

    def _entity(self, name: str, *_: object) -> None:
        raise self._error(f"the entity '{name}' must be written out")

    def _start(self, tag: str, attributes: dict[str, str]) -> None:
        name = tag.rpartition(":")[2]
        self._path.append(name)
        depth = len(self._path)
        if not self._in_data:
            self._start_outside_data(name, depth)
            self._attributes = attributes
        elif depth == 4 and (name in _VALUES or (name in _UPDATES and self._row)):
            self._attributes, self._marker = attributes, ""
            self._is_kept |= name == "updateValue" and self._path[2] == "modifyRow"
        elif depth == 3 and (name in _KEPT_ROWS or name in _DELETED_ROWS):
            self._row, self._is_kept, self._row_line = [], name in _KEPT_ROWS, self._line()
        elif depth == 5 and name in ("null", "emptyString"):
            self._marker = name
            return
        else:
            raise self._error(f"<{name}> cannot be here in <{self._path[-2]}>")
        self._text.clear()

    def _start_outside_data(self, name: str, depth: int) -> None:
        if depth == 1 and name not in ("webRowSet", "RowSet"):
            raise BadInput(f"The input is no rowset: its root is <{name}>, not <webRowSet> or <RowSet>.")
        if depth > _DEEPEST or name in _KEPT_ROWS or (self._has_data and name in ("data", "metadata")):
            raise self._error(f"<{name}> cannot be here in <{self._path[-2]}>")
        if (depth, name) == (2, "data"):
            check_width(len(self._values))
            if self._count not in (None, str(len(self._values))):
                raise self._error(f"column-count is {self._count}, but {len(self._values)} columns are defined")
            self.table = self.table or (self._tables.pop() or None if len(self._tables) == 1 else None)
            self._has_data = self._in_data = True
            if self._is_utf8:
                names = ("row", "col") if self._path[0] == "RowSet" else ("currentRow", "columnValue")
                self._fast_path = RowsetFastPath(*names, self._values)

    def _end(self, _: str) -> None:
        depth = len(self._path)
        name = self._path.pop()
        if not self._in_data:
            self._end_outside_data(name)
        elif depth == 4:
            if name in _UPDATES:
                self._row.pop()
            self._row.append(self._value())
        elif depth == 3:
            if len(self._row) < len(self._values):
                raise self._error(f"the row has {len(self._row)} values for {len(self._values)} columns")
            if self._is_kept:
                self._rows.append(self._row)
                self._lines.append(self._row_line)
            self._unfinished_bytes = 0
            self._last_row_end, self._row_end_line = self._parser.CurrentByteIndex, self._line()
        elif depth == 2:
            self._in_data = False

    def _value(self) -> Cell:
        if len(self._row) == len(self._values):
            raise self._error(f"the row has more values than the {len(self._values)} columns")
        values, text = self._values[len(self._row)], "".join(self._text)
        try:
            if self._marker and text.strip():
                raise ValueError(f"the value has both text and <{self._marker}/>.")
            content = text if not self._marker else None if self._marker == "null" else ""
            return values.read(content, self._attributes, bool(self._marker))
        except ValueError as error:
            row = self.positions.rows + len(self._rows) + 1
            raise BadInput(f"Row {row} (line {self._line()}), column '{values.column.name}': {error}") from None

    def _end_outside_data(self, name: str) -> None:
        text, parent = "".join(self._text), self._path[-1] if self._path else ""
        if self._has_data:
            return
        if parent == "column-definition" and name in _FACTS:
            self._facts[name] = self._exact(text)
        elif (parent, name) == ("column-definition", "table-name"):
            self._tables.add(text.strip())
        elif (parent, name) == ("properties", "table-name"):
            self.table = text.strip() or None
        elif name == "column-count":
            self._count = text.strip()
        elif name == "column-definition":
            self._values.append(ColumnValues(self._facts, self._zone))
            self._facts = {}
            check_width(len(self._values))

    def _exact(self, text: str) -> str:
        try:
            return base64.b64decode(self._attributes["base64"]).decode() if "base64" in self._attributes else text
        except ValueError:
            raise self._error("a name is not UTF-8 in base64") from None


def _pieces(chunks: Iterator[bytes], most: Callable[[], int]) -> Iterator[bytes]:
    """Pieces of at most that size, whatever the size of the chunks. If they can, they end with a row.

    The parser must see the first row and what follows the last, so those are pieces of their own.
    """
    pending, find = bytearray(), bytearray.find
    for chunk in chain(chunks, [None]):
        pending += chunk or b""
        while len(pending) >= (1 if chunk is None else most()):
            starts = ((find(pending, end, 0, most()), end) for end in _ROW_ENDS)
            size = next((start + len(end) for start, end in starts if start >= 0), most())
            yield bytes(memoryview(pending)[:size])
            del pending[:size]
            find = bytearray.rfind
