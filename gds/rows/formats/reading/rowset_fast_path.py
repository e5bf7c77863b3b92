"""The fast path for rows that are laid out as we write them: they are split in Arrow, with no XML parser."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gds.rows import NUMBERS, Kind, loose, utf8
from gds.rows.batches import ColumnGroups, split_group
from gds.rows.formats.epoch import DAY, FIRST_GREGORIAN
from gds.rows.formats.from_arrow import text_of
from gds.rows.formats.reading.batches import Block, cut_at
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
        self._end = f"</{cell}></{row}>\n".encode()
        # What stands between the content of one value's element and the attributes of the next.
        self._openings = [f"</{cell}></{row}>\n<{row}><{cell}", *[f"</{cell}><{cell}"] * (len(values) - 1)]
        self._column_groups = ColumnGroups(
            (opening, reader.column.kind, reader.may_be_empty)
            for opening, reader in zip(self._openings, values, strict=True)
        )

    def read(self, piece: bytes, line: int) -> tuple[Block, Sequence[int]] | None:
        """The rows of a piece that starts on that line; their lines, and the line after them."""
        if not piece.endswith(self._end):
            return None
        data, width = self._end + piece, len(self._values)
        # A cut where no value's element ends leaves a cell with the wrong opening.
        cuts = _starts_of(self._end[:4], data)
        if (len(cuts) - 1) % width:
            return None
        cells, places = cut_at(data, cuts), np.arange(len(cuts) - 1, dtype=np.int32).reshape(-1, width).T
        columns: dict[int, pa.Array] = {}
        try:
            cut_at(data, [0, len(data)]).validate(full=True)
            for group in self._column_groups.groups:
                columns |= split_group(self._column(group[0], cells.take(places[group].ravel())), group)
        except (_Irregular, ValueError):
            return None
        block = [columns[index] for index in range(width)]
        pairs = zip(block, self._values, strict=True)
        texts = [array.field("text") for array, reader in pairs if reader.column.kind is Kind.TEXT]
        return block, line_starts(texts, len(block[0]), line)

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


def _starts_of(sought: bytes, data: bytes) -> np.ndarray:
    each, count = np.frombuffer(data, np.uint8), len(data) - len(sought) + 1
    is_start = each[:count] == sought[0]
    for at in range(1, len(sought)):
        is_start &= each[at : at + count] == sought[at]
    return np.flatnonzero(is_start)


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
