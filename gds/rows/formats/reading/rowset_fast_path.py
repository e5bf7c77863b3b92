"""The fast path for rows that are laid out as we write them: they are split in Arrow, with no XML parser."""

from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from gds.rows import NUMBERS, Kind, loose, utf8
from gds.rows.batches import ColumnGroups
from gds.rows.formats.epoch import DAY, FIRST_GREGORIAN
from gds.rows.formats.from_arrow import text_of
from gds.rows.formats.reading.batches import Block
from gds.rows.formats.reading.patterns import PATTERNS, all_match
from gds.rows.formats.reading.positions import line_starts
from gds.rows.formats.reading.rowset_values import ColumnValues
from gds.rows.formats.vectorized import NULL, replace_where, scalar

_CONTENT = r"(?:[^<>&\x00-\x08\x0b-\x1f\x{fffe}\x{ffff}]|&(?:lt|gt|amp|#13);)*|<emptyString/>"
# `&amp;` must come last.
_ESCAPES = {"&lt;": "<", "&gt;": ">", "&#13;": "\r", "&amp;": "&"}


class _Irregular(Exception):
    """The parser must judge these rows."""


class RowsetFastPath:
    """A reader of whole rows in our own layout. It declines any others, which the parser then reads."""

    def __init__(self, row: str, cell: str, values: Sequence[ColumnValues]) -> None:
        self.row_end = f"</{row}>\n".encode()
        self._values = values
        self._cell_end = f"</{cell}>"
        # What stands between the end of one value's element and the attributes of the next.
        self._openings = [f"</{row}>\n<{row}><{cell}", *[f"<{cell}"] * (len(values) - 1)]
        self._column_groups = ColumnGroups(
            (opening, reader.column.kind, reader.may_be_empty)
            for opening, reader in zip(self._openings, values, strict=True)
        )

    def read(self, piece: bytes, line: int) -> tuple[Block, Sequence[int]] | None:
        """The rows of a piece that starts on that line; their lines, and the line after them."""
        data = self.row_end + piece
        if not (data.startswith(self._openings[0].encode()) and data.endswith(self._cell_end.encode() + self.row_end)):
            return None
        try:
            whole = pa.array([data], pa.binary()).cast(pa.string())
            cells = pc.split_pattern(whole, self._cell_end).flatten()[:-1]
            if len(cells) % (width := len(self._values)):
                return None
            firsts = pa.array(range(0, len(cells), width), pa.int32())
            columns = [pc.array_take(cells[index:], firsts) for index in range(width)]
            block = self._column_groups.map(self._column, columns)
        except (_Irregular, ValueError):
            return None
        pairs = zip(block, self._values, strict=True)
        texts = [array.field("text") for array, reader in pairs if reader.column.kind is Kind.TEXT]
        return block, line_starts(texts, len(firsts), line)

    def _column(self, index: int, cells: pa.Array) -> pa.Array:
        """Every byte of the cells is checked here."""
        values, opening = self._values[index], self._openings[index]
        rest = pc.binary_replace_slice(cells, 0, len(opening) + 1, "")
        is_bare = pc.starts_with(cells, f"{opening}>")
        has_content = pc.and_not(is_bare, pc.equal(rest, scalar("<null/>")))
        text = _to_text(pc.if_else(has_content, rest, NULL) if has_content.false_count else rest, values)
        if is_bare.false_count:
            if pc.or_(is_bare, pc.starts_with(cells, f"{opening} ")).false_count:
                raise _Irregular
            text = pc.coalesce(text, _with_attribute(pc.if_else(is_bare, NULL, rest), values))
        return loose(text)


def _like(pattern: str, text: pa.Array) -> pa.Array:
    if not all_match(text, pattern):
        raise _Irregular
    return text


def _with_attribute(rest: pa.Array, values: ColumnValues) -> pa.Array:
    if (kind := values.column.kind) is Kind.BINARY:
        _like('encoding="base64">[A-Za-z0-9+/=]*', rest)
        attributes = {"encoding": "base64"}
        return replace_where(
            rest, rest.is_valid(), lambda cell: values.read(cell.partition(">")[2], attributes, False)[0]
        )
    exact = pc.list_element(pc.split_pattern(_like(r'exact="[-+0-9 :.]+">-?\d*', rest), '"'), 1)
    return exact if kind is Kind.TEXT else _like(PATTERNS[kind], exact)


def _to_text(content: pa.Array, values: ColumnValues) -> pa.Array:
    kind = values.column.kind
    if content.null_count == len(content):
        return content
    if kind is Kind.TEXT and values.may_be_empty:
        content = pc.if_else(pc.equal(_like(_CONTENT, content), scalar("<emptyString/>")), scalar(""), content)
        for escape, character in _ESCAPES.items() if b"&" in utf8(content) else ():
            content = pc.replace_substring(content, escape, character)
        return content
    if kind in NUMBERS:
        return _like(PATTERNS[kind], content)
    if kind is Kind.BOOLEAN and all_match(content, "true|false"):
        return pc.utf8_slice_codeunits(content, 0, 1)
    if kind in (Kind.TEXT, Kind.BOOLEAN, Kind.BINARY) or values.zone or not all_match(content, r"-?\d{1,15}"):
        raise _Irregular
    counts = content.cast(pa.int64())
    least, most = pc.min_max(counts).as_py().values()
    if least < FIRST_GREGORIAN or (kind is Kind.TIME and not 0 <= least <= most < DAY):
        raise _Irregular
    if kind is Kind.TIME:
        return text_of(counts.cast(pa.int32()).view(pa.time32("ms")))
    zone = "UTC" if kind is Kind.INSTANT else None
    return text_of(counts.view(pa.date64() if kind is Kind.DATE else pa.timestamp("ms", zone)))
