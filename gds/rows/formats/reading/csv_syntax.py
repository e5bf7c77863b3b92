"""Splits delimited text into whole records, and those into fields."""

import re
from collections.abc import Iterator

import numpy as np

from gds.errors import BadInput, LimitExceeded
from gds.rows import BATCH_BYTES, LARGEST_ROW_BYTES, too_large
from gds.rows.formats.base import ReadContext
from gds.rows.formats.long_values import check_row_size, end_of
from gds.rows.formats.reading.batches import MOST_COLUMNS, check_width
from gds.rows.formats.reading.header_row import LeadingRow
from gds.rows.formats.reading.positions import count_byte

LINE_END = re.compile(rb"\r\n?|\n")
_INSIDE = rb'[^"]*+(?:""[^"]*+)*+'
_QUOTED = re.compile(_INSIDE)


def count_lines(data: bytes) -> int:
    return count_byte(data, b"\n") + (count_byte(data, b"\r") - data.count(b"\r\n") if b"\r" in data else 0)


class CsvSyntax:
    """A splitter of CSV into records and fields.

    A quote that starts a field must also end it. Anywhere else it is a character, as in `5" nail`.
    """

    def __init__(self, delimiter: str, null_text: str | None = None, *, is_padded: bool = False) -> None:
        """`is_padded` is for files with a blank after each delimiter."""
        self.delimiter = delimiter
        self.is_padded = is_padded
        self.nulls = ["", *filter(None, [null_text])]
        gap = re.escape(delimiter.encode())
        ends = rb"%b\r\n" % gap
        at_start = rb"(?:(?<![%b])|(?<=%b ))" % (b"^" + ends, gap) if is_padded else rb"(?<![^%b])" % ends
        quote = rb'(?:%b"%b"(?=[%b])|(?!%b)")' % (at_start, _INSIDE, ends, at_start)
        self._well_formed = re.compile(rb'[^"]*+(?:%b[^"]*+)*+' % quote)
        self._records = re.compile(rb'(?:(?:[^"\r\n]++|%b)*+(?:\r\n?|\n))*+' % quote)
        self._unquoted = re.compile(rb'(?:[^"\r\n]++|(?!%b)")*+' % at_start)
        self._closed = re.compile(rb'"%b"' % _INSIDE)
        after = gap + (b" ?+" if is_padded else b"")
        self._field = re.compile(rb'(?:"(%b)"|(?!")([^%b]*+))(?:(%b)|\r\n?|\n)' % (_INSIDE, ends, after))

    def blocks(self, chunks: Iterator[bytes], line: int, context: ReadContext) -> Iterator[tuple[bytes, range]]:
        """About a batch of whole records at a time, with their lines. A longer record comes alone."""
        pending, ended = bytearray(), False
        while pending or not ended:
            ended = ended or not _fill(pending, chunks, BATCH_BYTES)
            if ended and pending and not pending.endswith((b"\n", b"\r")):
                pending += b"\n"
            # A last CR may be half of a line end.
            end = len(pending) if ended else max(pending.rfind(b"\n"), pending.rfind(b"\r", 0, -1)) + 1
            data = self._whole(bytes(memoryview(pending)[:end]), line, is_last=ended)
            if pending and not data:
                end = self._end_of_long_record(pending, chunks, line, context)
                data = bytes(memoryview(pending)[:end])
            pending = pending[len(data) :]
            if data:
                yield data, (lines := range(line, line + count_lines(data)))
                line = lines.stop

    def _end_of_long_record(self, pending: bytearray, chunks: Iterator[bytes], line: int, context: ReadContext) -> int:
        """It reads on into `pending`. Each search covers one chunk, because no other thread runs during it."""
        at, opened, ended = 0, None, False
        while True:
            at = end_of(self._unquoted if opened is None else _QUOTED, pending, at, len(pending))
            if at + 1 >= len(pending) and not ended:
                if at > LARGEST_ROW_BYTES:
                    raise LimitExceeded(f"Line {line}: {too_large().message}", hint="A quote may not be closed.")
                check_row_size(at, context)
                if ended := not _fill(pending, chunks, len(pending) + 1):
                    pending += b"" if pending.endswith((b"\n", b"\r")) else b"\n"
            elif opened is None and pending[at] != ord('"'):
                return end_of(LINE_END, pending, at, len(pending))
            elif opened is None:
                opened, at = at, at + 1
            elif at == len(pending):
                raise _never_closed(line + count_lines(bytes(pending[:opened])))
            elif chr(pending[at + 1]) in f"{self.delimiter}\r\n":
                opened, at = None, at + 1
            else:
                raise _goes_on(line + count_lines(bytes(pending[:opened])))

    def _whole(self, data: bytes, line: int, is_last: bool) -> bytes:
        if b'"' not in data:
            return data
        if end := self.end_of_regular_records(data):
            return data[:end]
        if (stop := end_of(self._well_formed, data, 0, len(data))) == len(data):
            return data
        line += count_lines(data[:stop])
        if self._closed.match(data, stop):
            raise _goes_on(line)
        if is_last:
            raise _never_closed(line)
        return data[: end_of(self._records, data, 0, len(data))]

    def end_of_regular_records(self, data: bytes) -> int:
        """The fast path of `_whole`, for lines in which every quote opens a field, closes one or is doubled. Else 0."""
        if self.is_padded or len(data) > 4 * BATCH_BYTES:
            return 0
        each = np.frombuffer(data, np.uint8)
        quotes = np.flatnonzero(each == ord('"'))
        # Before the first byte comes the last, which ends a line.
        beside = np.concatenate([each[quotes[::2] - 1], each[quotes[1::2] + 1]])
        if beside.tobytes().translate(None, b'"\r\n' + self.delimiter.encode()):
            return 0
        if len(quotes) % 2 == 0:
            return len(data)
        feeds = np.flatnonzero(each == ord("\n"))
        return int(feeds[quotes.searchsorted(feeds) % 2 == 0].max(initial=-1)) + 1

    def records(self, data: bytes, line: int) -> Iterator[tuple[LeadingRow, int]]:
        """The plain path: each record with the offset of its end, for as long as they are sound."""
        fields: list[str | None] = []
        start = position = 0
        while found := self._field.match(data, position):
            quoted, bare, goes_on = found.groups()
            if quoted is not None:
                fields.append(quoted.decode().replace('""', '"'))
            else:
                fields.append(None if (text := bare.decode()) in self.nulls else text)
            position = found.end()
            if not goes_on:
                yield LeadingRow(line, fields), position
                line += count_lines(data[start:position])
                fields, start = [], position
            elif len(fields) > MOST_COLUMNS:
                check_width(len(fields))


def _fill(pending: bytearray, chunks: Iterator[bytes], size: int) -> bool:
    """False if the chunks end first."""
    while len(pending) < size:
        if (chunk := next(chunks, None)) is None:
            return False
        pending += chunk
    return True


def _goes_on(line: int) -> BadInput:
    return BadInput(
        f"Line {line} has a field that goes on after its closing quote.",
        hint='Put the whole field in quotes, and write each quote inside it twice: "a ""b"" c".',
    )


def _never_closed(line: int) -> BadInput:
    return BadInput(f"Line {line} opens a quote that is never closed.", hint="The file may be cut short.")
