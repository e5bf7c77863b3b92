"""Reads JSON Lines. A key may first appear on the last line, so the rows wait on disk until then."""

import base64
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from gds.errors import BadInput
from gds.formats.base import Reading
from gds.formats.reading import jsonl_regular, numbers
from gds.formats.reading.batches import Block, Cell, Held, Items, check_width, of_cells
from gds.formats.reading.charsets import as_utf8
from gds.formats.reading.kinds import Table, with_kinds
from gds.formats.reading.options import Targets
from gds.formats.reading.places import Places
from gds.rows import BATCH_BYTES, BATCH_VALUES, LARGEST_ROW_BYTES, Column, Kind, Rows, too_large

_NULL: Cell = (None, None)
_REASONS = {UnicodeEncodeError: "it has half a surrogate pair", RecursionError: "it is nested too deeply"}
_LINE_END = re.compile(rb"[\r\n]")


class _Number(str):
    """As the file spells it."""


@dataclass(frozen=True, slots=True)
class _Object:
    members: list[tuple[str, Any]]


_DECODER = json.JSONDecoder(object_pairs_hook=_Object, parse_int=_Number, parse_float=_Number, parse_constant=_Number)


def decode(chunks: Iterator[bytes], reading: Reading) -> Rows:
    places = Places()
    items = _items(chunks, reading, places)
    return Rows(next(items), items, places)


def _items(chunks: Iterator[bytes], reading: Reading, places: Places) -> Items:
    lines = _Lines(reading, places)
    with reading.spool.file() as file:
        held = Held(file, reading.cancellation)
        held.add(lines.blocks(as_utf8(chunks, reading)[0]))
        if not places.rows and reading.expected:
            # This is how a result with no rows is written.
            yield [Column(column.name, column.kind, "") for column in reading.expected]
            return
        if not places.rows:
            raise BadInput("The input is empty, so it names no columns.")
        held.width = len(lines.keys)
        yield from with_kinds(Table(list(lines.keys), held, places, has_types=True), reading)


class _Lines:
    def __init__(self, reading: Reading, places: Places) -> None:
        self.keys: dict[str, None] = {}
        self._places = places
        self._targets = Targets(reading)
        self._null_text = reading.options.get("nullText")

    def blocks(self, chunks: Iterator[bytes]) -> Iterator[Block]:
        first = 1
        for lines in _split(chunks):
            if block := self.all_at_once(lines, first):
                self._places.add(range(first, first + len(lines)))
                yield block
            else:
                yield from self._one_by_one(lines, first)
            first += len(lines)

    def all_at_once(self, lines: list[bytes], first: int) -> Block | None:
        keys = list(self._row(lines[0], first)) if lines[0].strip() else []
        if not keys or keys != list(self.keys):
            return None
        return jsonl_regular.read(lines, keys, self._null_text, _number)

    def _one_by_one(self, written: list[bytes], first: int) -> Iterator[Block]:
        rows: list[dict[str, Cell]] = []
        lines: list[int] = []
        for number, line in enumerate(written, first):
            if not line.strip():
                continue
            rows.append(self._row(line, number))
            lines.append(number)
            if len(rows) * len(self.keys) >= BATCH_VALUES:
                yield self._block(rows, lines)
                rows, lines = [], []
        if rows:
            yield self._block(rows, lines)

    def _block(self, rows: list[dict[str, Cell]], lines: list[int]) -> Block:
        self._places.add(lines)
        return [of_cells([row.get(key, _NULL) for row in rows]) for key in self.keys or [""]]

    def _row(self, line: bytes, number: int) -> dict[str, Cell]:
        try:
            found = _DECODER.decode(line.decode())
            if not isinstance(found, _Object):
                raise ValueError("it is not an object")
            row = {key: self._cell(key, value) for key, value in found.members}
            if len(row) < len(found.members):
                raise ValueError("it has a key twice")
            if b"\\u" in line:
                "".join(key + (text or "") for key, (text, _) in row.items()).encode()
        except (ValueError, RecursionError) as error:
            reason = _REASONS.get(type(error), str(error))
            if isinstance(error, json.JSONDecodeError):
                reason = f"{error.msg.removesuffix(' at')} at character {error.colno}"
            raise BadInput(
                f"Line {number} is not a row of JSON Lines: {reason}.",
                hint="Write one whole object on each line, with no array around them.",
            ) from None
        if not row.keys() <= self.keys.keys():
            self.keys |= dict.fromkeys(row)
            check_width(len(self.keys))
        return row

    def _cell(self, key: str, value: Any) -> Cell:
        if type(value) is str:
            return _NULL if value == self._null_text else (value, None)
        if type(value) is _Number:
            return _number(value)
        if value is None:
            return _NULL
        if isinstance(value, bool):
            return "t" if value else "f", Kind.BOOLEAN
        return (isinstance(value, _Object) and self._bytes(key, value)) or (_written(value), None)

    def _bytes(self, key: str, value: _Object) -> Cell | None:
        match value.members:
            case [("base64", encoded), *rest] if type(encoded) is str and rest in ([], [("type", "text")]):
                if (target := self._targets.get(key)) and "json" in target.type_name.lower():
                    return None
                try:
                    data = base64.b64decode(encoded, validate=True)
                except ValueError:
                    return None
                return "\\x" + data.hex(), Kind.UNDECODABLE if rest else Kind.BINARY
        return None


def _split(chunks: Iterator[bytes]) -> Iterator[list[bytes]]:
    """About a batch of lines at a time."""
    pending = bytearray()
    for chunk in chunks:
        pending += chunk
        if len(pending) >= BATCH_BYTES and _LINE_END.search(chunk):
            # The last line may be unfinished, or have only half of its CR LF.
            *whole, last = bytes(pending).splitlines(keepends=True)
            if whole:
                yield whole
            pending = bytearray(last)
        if len(pending) > LARGEST_ROW_BYTES:
            raise too_large()
    if pending:
        yield bytes(pending).splitlines()


def _number(text: str) -> Cell:
    digits = text.removeprefix("-")
    if digits.isdigit() and text != "-0":
        return text, Kind.BIGINT if len(digits) < 19 or (
            len(digits) == 19 and -(2**63) <= int(text) < 2**63
        ) else Kind.DECIMAL
    if digits.replace(".", "").isdigit():
        return text, Kind.DECIMAL if text.strip("0.") != "-" else Kind.DOUBLE
    if (spelled := numbers.number(text, Kind.DOUBLE, ".")) is None:
        return text, None
    if not text[-1].isdigit() or numbers.is_double(spelled):
        return spelled, Kind.DOUBLE
    plain = numbers.number(text, Kind.DECIMAL, ".") or text
    return (text, None) if "e" in plain else (plain, Kind.DECIMAL)


def _written(value: Any) -> str:
    if isinstance(value, _Object):
        return "{" + ",".join(f"{_written(key)}:{_written(member)}" for key, member in value.members) + "}"
    if isinstance(value, list):
        return "[" + ",".join(map(_written, value)) + "]"
    return value if isinstance(value, _Number) else json.dumps(value, ensure_ascii=False)
