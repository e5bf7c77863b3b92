"""Cuts JSON into the text of each row: the lines of JSON Lines, or the objects of one array."""

import re
from collections.abc import Callable, Iterator, Sequence
from itertools import chain
from typing import TypeAlias

from gds.errors import BadInput
from gds.rows import BATCH_BYTES, BATCH_VALUES
from gds.rows.formats.base import ReadContext
from gds.rows.formats.long_values import check_row_size, end_of
from gds.rows.formats.reading.csv_syntax import count_lines
from gds.rows.formats.reading.jsonl_values import BLANKS, STRING

# About a batch of rows: the number of each one's first line, and its text.
Texts: TypeAlias = tuple[Sequence[int], list[bytes]]

HINT = "Write one whole object on each line, or one array of objects."
_UP_TO_A_BRACKET = re.compile(rb'(?:[^"\[\]{}]++|%b)*+' % STRING, re.DOTALL)
_REST_OF_STRING = re.compile(rb'(?:[^"\\]++|\\.)*+', re.DOTALL)
_QUOTE, _OPENINGS = ord('"'), b"[{"


def lines(chunks: Iterator[bytes], batch_bytes: Callable[[], int], context: ReadContext) -> Iterator[Texts]:
    """The lines of a batch come as one text, since the fast path does not need them apart."""
    pending, first = bytearray(), 1
    for chunk in chain(chunks, [None]):
        if chunk is None:
            pending += b"\n" if pending and not pending.endswith(b"\n") else b""
            end = len(pending)
        else:
            pending += chunk
            # The last line may be unfinished, or have only half of its CR LF.
            start = max(len(pending) - len(chunk) - 1, 0)
            end = max(pending.rfind(b"\n", start), pending.rfind(b"\r", start, -1)) + 1
        if end and (chunk is None or len(pending) >= batch_bytes()):
            whole = [bytes(memoryview(pending)[:end])]
            pending = pending[end:]
            yield range(first, first := first + count_lines(whole[0])), whole
        check_row_size(len(pending), context)


class ArraySplitter:
    """A splitter of a JSON array, or a series of objects, into each. It finds only their ends, for the parser."""

    def __init__(self, chunks: Iterator[bytes], context: ReadContext, *, is_array: bool) -> None:
        self._chunks, self._context, self._is_array = chunks, context, is_array
        self._whole = "JSON array" if is_array else "JSON"
        self._data, self._at = bytearray(), 0
        # The line that the byte at `_counted` is on.
        self._line, self._counted = 1, 0

    def objects(self) -> Iterator[Texts]:
        numbers: list[int] = []
        texts: list[bytes] = []
        size = 0
        if self._is_array:
            self._take(b"[", "'['")
        is_last = self._next() == b"]" and bool(self._take(b"]", "']'"))
        while not is_last:
            if self._next() != b"{":
                raise self._error("an object")
            numbers.append(self._line_here())
            texts.append(self._object())
            is_last = self._take(b",]", "',' or ']'") == b"]" if self._is_array else not self._next()
            if is_last or (size := size + len(texts[-1])) >= BATCH_BYTES or len(texts) >= BATCH_VALUES:
                yield numbers, texts
                numbers, texts, size = [], [], 0
        if self._next():
            raise self._error("nothing after the array's end")

    def _object(self) -> bytes:
        data, at, depth, in_string = self._data, self._at, 0, False
        while True:
            at = end_of(_REST_OF_STRING if in_string else _UP_TO_A_BRACKET, data, at, len(data))
            if at == len(data) or (in_string and data[at] != _QUOTE):
                check_row_size(at := at - self._at, self._context)
                if not self._read():
                    raise self._cut_short()
                at += self._at
                continue
            mark, at = data[at], at + 1
            if mark == _QUOTE:
                in_string = not in_string
            elif not (depth := depth + (1 if mark in _OPENINGS else -1)):
                start, self._at = self._at, at
                return bytes(memoryview(data)[start:at])

    def _next(self) -> bytes:
        """The next byte that is no blank. There is none at the end."""
        while True:
            self._at = end_of(BLANKS, self._data, self._at, len(self._data))
            if self._at < len(self._data) or not self._read():
                return bytes(self._data[self._at : self._at + 1])

    def _take(self, marks: bytes, wanted: str) -> bytes:
        if not (mark := self._next()) or mark not in marks:
            raise self._error(wanted)
        self._at += 1
        return mark

    def _read(self) -> bool:
        """Drops what is done with, and adds a chunk, if there is one."""
        # A last CR may be half of a line end.
        done = self._at - self._data.endswith(b"\r", 0, self._at)
        self._line += count_lines(bytes(self._data[self._counted : done]))
        del self._data[:done]
        self._at, self._counted = self._at - done, 0
        self._data += (chunk := next(filter(None, self._chunks), b""))
        return bool(chunk)

    def _line_here(self) -> int:
        self._line += count_lines(bytes(self._data[self._counted : self._at]))
        self._counted = self._at
        return self._line

    def _error(self, wanted: str) -> BadInput:
        if not self._next():
            return self._cut_short()
        return BadInput(f"Line {self._line_here()} of the {self._whole} must have {wanted}.", hint=HINT)

    def _cut_short(self) -> BadInput:
        return BadInput(
            f"The {self._whole} is cut short, on line {self._line_here()} or below.", hint="Send the whole file."
        )
