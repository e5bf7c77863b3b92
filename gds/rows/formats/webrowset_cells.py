"""A rowset's values. The text is the closest that the JDK accepts; where that is inexact, an attribute is."""

import base64
import codecs
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain

import pyarrow as pa
import pyarrow.compute as pc

from gds import markup
from gds.rows import FLOATS, INTEGERS, TEMPORAL, Column, Kind, bytes_of, each_value, text_and_strays, utf8
from gds.rows.batches import ColumnGroups, Value, concat_group, split_group
from gds.rows.formats import epoch
from gds.rows.formats.long_values import LongRow, as_base64, byte_pieces, pieces, replace_each
from gds.rows.formats.vectorized import (
    Piece,
    concatenate,
    fill_null,
    joined,
    replace_characters,
    scalar,
    strings,
)
from gds.rows.formats.xml_characters import XmlSpecialCharacters

_NULL = "<null/>"
_STORAGE_CLASSES = {Kind.BIGINT: "integer", Kind.DOUBLE: "real", Kind.BINARY: "blob"}
_SPECIALS = XmlSpecialCharacters(markup.ESCAPES)


@dataclass(frozen=True)
class Cells:
    """The encoder of a rowset's values, as elements with this tag."""

    tag: str
    empty_string: str

    def lines(self, columns: Sequence[Column], batch: pa.RecordBatch, before: str, after: str) -> bytes:
        """The elements of each row, between `before` and `after`."""
        start, end, arrays = f"<{self.tag}", f"</{self.tag}>", batch.columns
        texts, strays = zip(*map(text_and_strays, arrays), strict=True)
        quick: dict[int, tuple[Piece, pa.Array]] = {}
        for group in ColumnGroups.for_batch((column.kind for column in columns), batch).groups:
            if plain := [index for index in group if strays[index] is None]:
                quick |= self._together(columns[group[0]].kind, texts, plain)
        if len(quick) == len(columns) and all(isinstance(attributes, str) for attributes, _ in quick.values()):
            contents = [quick[index][1] for index in range(len(columns))]
            return joined(contents, f"{end}{start}>", f"{before}{start}>", end + after, _NULL)
        parts: list[Piece] = [before]
        for index, (column, values) in enumerate(zip(columns, arrays, strict=True)):
            if cell := quick.get(index):
                parts += [start, cell[0], ">", fill_null(cell[1], _NULL), end]
            else:
                parts.append(self.one_by_one(column, values))
        return utf8(concatenate([*parts, after]))

    def _together(self, kind: Kind, texts: Sequence[pa.Array], group: list[int]) -> dict[int, tuple[Piece, pa.Array]]:
        """The attributes and contents of those columns of a group that need no `one_by_one`."""
        if kind in INTEGERS or kind in FLOATS:
            return {index: ("", texts[index]) for index in group}
        if quick := self._all_at_once(kind, concat_group(texts, group)):
            attributes = dict.fromkeys(group, quick[0]) if isinstance(quick[0], str) else split_group(quick[0], group)
            contents = split_group(quick[1], group)
            return {index: (attributes[index], contents[index]) for index in group}
        apart = (self._together(kind, texts, [index]) for index in group if len(group) > 1)
        return {index: cell for cells in apart for index, cell in cells.items()}

    def _all_at_once(self, kind: Kind, text: pa.Array) -> tuple[Piece, pa.Array] | None:
        if kind is Kind.DECIMAL:
            data = utf8(text)
            return None if b"N" in data or b"I" in data else ("", text)
        if kind is Kind.BOOLEAN:
            return "", pc.if_else(pc.equal(text, scalar("t")), scalar("true"), scalar("false"))
        if kind is Kind.TEXT:
            return self._escaped(text)
        if kind in TEMPORAL and (found := epoch.all_milliseconds(text, kind)):
            counts, rounded = found
            if rounded is None:
                return "", counts
            return pc.if_else(rounded, concatenate([' exact="', text, '"']), scalar("")), counts
        return None

    def _escaped(self, text: pa.Array) -> tuple[Piece, pa.Array] | None:
        if (present := _SPECIALS.within(utf8(text))) is None:
            return None
        escapes = {character: escape for character, escape in markup.ESCAPES.items() if character in present}
        text = replace_characters(text, escapes)
        if pc.any(empty := pc.equal(text, scalar(""))).as_py():
            text = pc.if_else(empty, scalar(self.empty_string), text)
        return "", text

    def one_by_one(self, column: Column, values: pa.Array) -> pa.Array:
        """The plain path, which handles every value."""
        cells = (self._cell(text, kind, column.kind) for text, kind in each_value(column, values))
        return strings(f"<{self.tag}{attributes}>{content}</{self.tag}>" for attributes, content in cells)

    def of_row(self, columns: Sequence[Column], row: Sequence[Value]) -> str:
        cells = (self._cell(*value, column.kind) for column, value in zip(columns, row, strict=True))
        return "".join([f"<{self.tag}{attributes}>{content}</{self.tag}>" for attributes, content in cells])

    def in_pieces(self, columns: Sequence[Column], row: LongRow, before: str, after: str) -> Iterator[bytes]:
        """As `lines`, for a row that is too long to escape whole."""
        yield before.encode()
        for column, (data, stray) in zip(columns, row, strict=True):
            kind = stray or column.kind
            yield f"<{self.tag}".encode()
            if data and kind in (Kind.TEXT, Kind.BINARY, Kind.UNDECODABLE):
                yield from _long_cell(data, kind, column.kind)
            else:
                yield ">".join(self._cell(None if data is None else str(data, "utf-8"), kind, column.kind)).encode()
            yield f"</{self.tag}>".encode()
        yield after.encode()

    def _cell(self, text: str | None, kind: Kind, declared: Kind) -> tuple[str, str]:
        if text is None:
            return "", _NULL
        if kind is Kind.UNDECODABLE:
            text, kind = bytes_of(text).decode(errors="surrogateescape"), Kind.TEXT
        attributes, content = self._value(text, kind)
        if kind is declared:
            return attributes, content
        storage = f' type="{_STORAGE_CLASSES.get(kind, "text")}"'
        if declared is Kind.TEXT or (kind, declared) == (Kind.BIGINT, Kind.DOUBLE):
            return storage + attributes, content
        # The JDK would fail on this value under its column's type.
        if kind is Kind.BINARY:
            return f'{storage} base64="{content}"', _NULL
        return storage + (attributes or f' exact="{markup.escape(text, attribute=True)}"'), _NULL

    def _value(self, text: str, kind: Kind) -> tuple[str, str]:
        if kind is Kind.TEXT:
            return encode_text(text) if text else ("", self.empty_string)
        if kind is Kind.BINARY:
            return ' encoding="base64"', base64.b64encode(bytes_of(text)).decode()
        if kind is Kind.BOOLEAN:
            return "", "true" if text == "t" else "false"
        if kind is Kind.DECIMAL and not text[-1].isdigit():
            return f' exact="{text}"', _NULL
        if kind in TEMPORAL:
            count, exact = epoch.milliseconds(text)
            attributes = "" if exact else f' exact="{markup.escape(text, attribute=True)}"'
            return attributes, _NULL if count is None else str(count)
        return "", text


def _long_cell(data: memoryview, kind: Kind, declared: Kind) -> Iterator[bytes]:
    """What `Cells._cell` gives for text or bytes: the attributes, `>`, and the content."""

    def exact() -> Iterator[bytes]:
        return pieces(data) if kind is Kind.TEXT else byte_pieces(data)

    def texts() -> Iterator[str]:
        return codecs.iterdecode(exact(), "utf-8", "surrogateescape")

    own = Kind.BINARY if kind is Kind.BINARY else Kind.TEXT
    if own is not declared:
        yield f' type="{_STORAGE_CLASSES.get(own, "text")}"'.encode()
    has_content = declared in (own, Kind.TEXT)
    if own is Kind.BINARY and has_content:
        yield b' encoding="base64">'
        yield from as_base64(exact())
        return
    if needs_base64 := own is Kind.BINARY or any(map(markup.FORBIDDEN.search, texts())):
        yield from chain([b' base64="'], as_base64(exact()), [b'"'])
    elif not has_content:
        yield from chain([b' exact="'], (markup.escape(text, attribute=True).encode() for text in texts()), [b'"'])
    yield b">" if has_content else f">{_NULL}".encode()
    for text in texts() if has_content else ():
        yield replace_each((markup.FORBIDDEN.sub("\ufffd", text) if needs_base64 else text).encode(), markup.ESCAPES)


def encode_text(text: str) -> tuple[str, str]:
    """Any text as the attributes and the content of an element."""
    if exact := markup.exact_form(text):
        return f' base64="{exact}"', markup.escape(markup.FORBIDDEN.sub("\ufffd", text))
    return "", markup.escape(text)
