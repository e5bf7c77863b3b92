"""Splits delimited text into whole records, and those into fields."""

import re
from collections.abc import Iterator
from itertools import chain

from gds.errors import BadInput, LimitExceeded
from gds.formats.reading.batches import MOST_COLUMNS, check_width
from gds.formats.reading.header import Record
from gds.rows import BATCH_BYTES, LARGEST_ROW_BYTES, too_large

LINE_END = re.compile(rb"\r\n?|\n")
_INSIDE = rb'[^"]*+(?:""[^"]*+)*+'


def count_lines(data: bytes) -> int:
    return data.count(b"\n") + (data.count(b"\r") - data.count(b"\r\n") if b"\r" in data else 0)


class Syntax:
    """A quote that starts a field must also end it. Anywhere else it is a character, as in `5" nail`."""

    def __init__(self, delimiter: str, null_text: str | None = None, *, is_padded: bool = False) -> None:
        """`is_padded` is for files with a blank after each delimiter."""
        self.delimiter = delimiter
        self.is_padded = is_padded
        self.nulls = ["", *filter(None, [null_text])]
        gap = re.escape(delimiter.encode())
        ends = rb"%b\r\n" % gap
        at_start = rb"(?:(?<![%b])|(?<=%b ))" % (b"^" + ends, gap) if is_padded else rb"(?<![^%b])" % ends
        quote = rb'(?:%b"%b"(?=[%b])|(?!%b)")' % (at_start, _INSIDE, ends, at_start)
        self._sound = re.compile(rb'[^"]*+(?:%b[^"]*+)*+' % quote)
        self._records = re.compile(rb'(?:(?:[^"\r\n]++|%b)*+(?:\r\n?|\n))*+' % quote)
        self._closed = re.compile(rb'"%b"' % _INSIDE)
        after = gap + (b" ?+" if is_padded else b"")
        self._field = re.compile(rb'(?:"(%b)"|(?!")([^%b]*+))(?:(%b)|\r\n?|\n)' % (_INSIDE, ends, after))

    def blocks(self, chunks: Iterator[bytes], line: int) -> Iterator[tuple[bytes, range]]:
        """About a batch of whole records at a time, with their lines."""
        pending, wanted = bytearray(), BATCH_BYTES
        for chunk in chain(chunks, [None]):
            if chunk is not None:
                pending += chunk
                if len(pending) < wanted:
                    continue
                # A last CR may be half of a line end.
                end = max(pending.rfind(b"\n"), pending.rfind(b"\r", 0, -1)) + 1
            else:
                pending += b"\n" if pending and not pending.endswith((b"\n", b"\r")) else b""
                end = len(pending)
            data = self._whole(bytes(memoryview(pending)[:end]), line, is_last=chunk is None)
            if data:
                yield data, (lines := range(line, line + count_lines(data)))
                line = lines.stop
                del pending[: len(data)]
            if len(pending) > LARGEST_ROW_BYTES:
                raise LimitExceeded(f"Line {line}: {too_large().message}", hint="A quote may not be closed.")
            wanted = min(max(BATCH_BYTES, 2 * len(pending)), LARGEST_ROW_BYTES + 1)

    def _whole(self, data: bytes, line: int, is_last: bool) -> bytes:
        stop = _end(self._sound, data) if b'"' in data else len(data)
        if stop == len(data):
            return data
        line += count_lines(data[:stop])
        if self._closed.match(data, stop):
            raise BadInput(
                f"Line {line} has a field that goes on after its closing quote.",
                hint='Put the whole field in quotes, and write each quote inside it twice: "a ""b"" c".',
            )
        if is_last:
            raise BadInput(f"Line {line} opens a quote that is never closed.", hint="The file may be cut short.")
        return data[: _end(self._records, data)]

    def records(self, data: bytes, line: int) -> Iterator[tuple[Record, int]]:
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
                yield Record(line, fields), position
                line += count_lines(data[start:position])
                fields, start = [], position
            elif len(fields) > MOST_COLUMNS:
                check_width(len(fields))


def _end(pattern: re.Pattern[bytes], data: bytes) -> int:
    return found.end() if (found := pattern.match(data)) else 0
