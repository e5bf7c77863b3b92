"""Reads JSON Lines, one array of objects, or objects that each take several lines.

A key may first appear in the last row, so the rows wait on disk, unless the first rows fill all the table's columns.
"""

import base64
import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from typing import Any

import pyarrow.compute as pc

from gds.errors import BadInput, LimitExceeded, NotFound, nearest
from gds.rows import BATCH_BYTES, BATCH_VALUES, Column, Kind, Rows, text_and_strays
from gds.rows.formats.base import ReadContext
from gds.rows.formats.long_values import end_of
from gds.rows.formats.reading import jsonl_fast_path, jsonl_split, jsonl_values
from gds.rows.formats.reading.batches import Block, Cell, Items, SpilledBlocks, cells_to_array, check_width, empty_input
from gds.rows.formats.reading.charsets import as_utf8
from gds.rows.formats.reading.column_types import RawTable, with_kinds
from gds.rows.formats.reading.jsonl_values import PIECE_BYTES, Nested, Number
from gds.rows.formats.reading.options import TargetColumns
from gds.rows.formats.reading.positions import RowPositions
from gds.soap.columns import NESTED_JSON, NESTED_OTHER

_NULL: Cell = (None, None)
_LARGEST_BLOCK_BYTES = 4 * BATCH_BYTES
_LINE = re.compile(rb"[^\r\n]*+")
# A first line that leaves its object open.
_OPEN_LINE = re.compile(rb"\s*+\{[^\r\n]*+(?<=[{\[,])[\r\n]")
_REASONS = {UnicodeEncodeError: "it has half a surrogate pair", RecursionError: "it is nested too deeply"}
_BYTES = re.compile(rb'\{"base64":"([A-Za-z0-9+/=]*+)"(,"type":"text")?\}')
# Headings such as `[id],[name]` and `[1],[2]` are not JSON.
_START = re.compile(
    r"""\s*+(?:\{\s*+(?:"(?:[^"\\]|\\.)*+"\s*+:|\})
    |\[\s*+(?:\{\s*+["}]|\[[\s\d"\[\]{-]|\]\s*+\Z|(?:-?\d[\d.eE+-]*+|"[^"]*+"|true|false|null)\s*+(?:,|\]\s*+\Z)))""",
    re.VERBOSE,
)


def is_json(head: bytes) -> bool:
    return bool(_START.match(head.decode(json.detect_encoding(head), errors="replace")))


def decode(chunks: Iterator[bytes], context: ReadContext) -> Rows:
    positions = RowPositions()
    items = _items(chunks, context, positions)
    return Rows(next(items), items, positions)


def _items(chunks: Iterator[bytes], context: ReadContext, positions: RowPositions) -> Items:
    lines = _Lines(context, positions)
    blocks = lines.blocks(as_utf8(chunks, context)[0])
    blocks = chain(list(islice(blocks, 1)), blocks)
    if lines.has_every_column():
        lines.takes_new_keys = False
        yield from with_kinds(RawTable(list(lines.keys), blocks, positions, has_types=True), context)
        return
    with context.spool.file() as file:
        spilled = SpilledBlocks(file, context.cancellation)
        spilled.add(blocks)
        if not positions.rows and not lines.is_array:
            raise empty_input()
        if not positions.rows and context.expected:
            yield [Column(column.name, column.kind, "") for column in context.expected]
            return
        spilled.width = len(lines.keys)
        table = RawTable(list(lines.keys), spilled, positions, has_types=True, nested=lines.nested_types(spilled))
        yield from with_kinds(table, context)


class _Lines:
    def __init__(self, context: ReadContext, positions: RowPositions) -> None:
        self.keys: dict[str, None] = {}
        # By key, how many arrays and objects there have been.
        self._nested: Counter[str] = Counter()
        self.is_array = self._spans_lines = False
        self.takes_new_keys = True
        self._context = context
        self._positions = positions
        self._targets = TargetColumns(context)
        self._null_text = context.options.get("nullText")

    def blocks(self, chunks: Iterator[bytes]) -> Iterator[Block]:
        head = b""
        while not head.strip() and len(head) < BATCH_BYTES and (chunk := next(chunks, None)) is not None:
            head += chunk
        self.is_array, chunks = head.lstrip().startswith(b"["), chain([head], chunks)
        self._spans_lines = self.is_array or bool(_OPEN_LINE.match(head))
        splitter = jsonl_split.ArraySplitter(chunks, self._context, is_array=self.is_array)
        lines = jsonl_split.lines(chunks, self._batch_bytes, self._context)
        for starts, texts in splitter.objects() if self._spans_lines else lines:
            if block := self.all_at_once(texts, starts):
                self._positions.add(starts)
                yield block
            else:
                yield from self._one_by_one(texts if self._spans_lines else texts.pop().splitlines(), starts)

    def nested_types(self, blocks: Iterable[Block]) -> dict[str, str]:
        """Of the columns that have arrays or objects. Once they are text, the string "[1]" would pass for one."""
        alike: Counter[str] = Counter()
        for block in blocks if self._nested else ():
            for key, cells in zip(self.keys, block, strict=True):
                if key in self._nested:
                    alike[key] += pc.match_substring_regex(text_and_strays(cells)[0], r"^\s*[\[{]").true_count
        return {key: NESTED_JSON if alike[key] <= count else NESTED_OTHER for key, count in self._nested.items()}

    def _batch_bytes(self) -> int:
        """Each column costs some calls for each batch."""
        return BATCH_BYTES * min(1 + len(self.keys) // 50, 2)

    def all_at_once(self, texts: list[bytes], starts: Sequence[int]) -> Block | None:
        if sum(map(len, texts)) > _LARGEST_BLOCK_BYTES:
            return None
        data = b"\n".join([*texts, b""]) if self._spans_lines else texts[0]
        first = texts[0] if self._spans_lines else data[: end_of(_LINE, data, 0, len(data))]
        keys = list(self._row(first, starts[0])) if first.strip() and len(first) <= PIECE_BYTES else []
        if not keys or keys != list(self.keys):
            return None
        return jsonl_fast_path.read(data, len(starts), keys, self._null_text)

    def has_every_column(self) -> bool:
        """Whether each of the table's columns has had a key, so that the table could take no other."""
        expected = self._context.expected
        return bool(expected) and set(expected or ()) <= set(map(self._targets.get, self.keys))

    def _one_by_one(self, written: list[bytes], starts: Sequence[int]) -> Iterator[Block]:
        rows: list[dict[str, Cell]] = []
        lines: list[int] = []
        for number, line in zip(starts, written, strict=True):
            if not line or line.isspace():
                continue
            rows.append(self._row(line, number))
            lines.append(number)
            if len(rows) * max(len(self.keys), 1) >= BATCH_VALUES:
                yield self._block(rows, lines)
        # The text is not needed again, and a row may be long.
        line = b""
        written.clear()
        if rows:
            yield self._block(rows, lines)

    def _block(self, rows: list[dict[str, Cell]], lines: list[int]) -> Block:
        """It empties both lists."""
        self._context.cancellation.check()
        self._positions.add(lines)
        block = [cells_to_array([row.get(key, _NULL) for row in rows]) for key in self.keys or [""]]
        self._nested.update(
            {key: sum(isinstance(row.get(key, _NULL)[0], Nested) for row in rows) for key in self._nested}
        )
        rows.clear()
        lines.clear()
        return block

    def _row(self, line: bytes, number: int) -> dict[str, Cell]:
        try:
            members = jsonl_values.members(line)
            row = {key: self._cell(key, value) for key, value in members}
            if len(row) < len(members):
                raise ValueError("it has a key twice")
        except (ValueError, RecursionError) as error:
            reason = _REASONS.get(type(error), str(error))
            if isinstance(error, json.JSONDecodeError):
                number += error.lineno - 1
                counted_from = " of its object" if self._spans_lines and error.lineno == 1 else ""
                reason = f"{error.msg.removesuffix(' at')} at character {error.colno}{counted_from}"
            whole = "the JSON array" if self.is_array else "the JSON" if self._spans_lines else "JSON Lines"
            raise BadInput(f"Line {number} is not a row of {whole}: {reason}.", hint=jsonl_split.HINT) from None
        if not row.keys() <= self.keys.keys():
            if not self.takes_new_keys:
                key = next(key for key in row if key not in self.keys)
                raise NotFound(
                    f"Line {number} has the key {key[:60]!r}, for which the table has no column.",
                    hint=nearest(key[:60], self.keys),
                )
            self.keys |= dict.fromkeys(row)
            check_width(len(self.keys))
            if sum(map(len, self.keys)) > BATCH_BYTES:
                raise LimitExceeded(f"The names of the columns are longer than {BATCH_BYTES >> 20} MB together.")
        return row

    def _cell(self, key: str, value: Any) -> Cell:
        if type(value) is str:
            return _NULL if value == self._null_text else (value, None)
        if type(value) is Number:
            return jsonl_values.number_cell(value)
        if value is None:
            return _NULL
        if isinstance(value, bool):
            return "t" if value else "f", Kind.BOOLEAN
        if type(value) is Nested:
            if binary := self._bytes(key, value):
                return binary
            self._nested.setdefault(key, 0)
        # Arrow takes UTF-8 for text.
        return value, None

    def _bytes(self, key: str, value: Nested) -> Cell | None:
        if not (found := _BYTES.fullmatch(value)):
            return None
        if (target := self._targets.get(key)) and "json" in target.type_name.lower():
            return None
        try:
            data = base64.b64decode(found[1], validate=True)
        except ValueError:
            return None
        return "\\x" + data.hex(), Kind.UNDECODABLE if found[2] else Kind.BINARY
