"""Reads a request's results to their end on a thread, as a client must, and keeps the start of each."""

import re
import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field

from gds.container.ogsi.service import StreamedReply
from gds.core.settings import MEGABYTE
from gds.errors import GdsError
from gds.soap.reply import Reply

# Of all the results of one request together.
KEPT_MEGABYTES = 4
_SHOWN_BYTES = 16 << 10
_RECEIPT = re.compile(rb'<resultStream updateCount="(\d{1,20})"/>')


@dataclass
class OutputPreview:
    """The start of one result, and its full size."""

    name: str
    start: bytearray = field(default_factory=bytearray)
    size: int = 0

    @property
    def is_all_here(self) -> bool:
        return len(self.start) == self.size

    @property
    def is_all_shown(self) -> bool:
        return self.size <= _SHOWN_BYTES

    @property
    def rows_changed(self) -> int | None:
        """None unless it is the receipt of an update."""
        return int(receipt[1]) if (receipt := _RECEIPT.fullmatch(self.start)) else None

    @property
    def text(self) -> str | None:
        """None if it is binary."""
        shown = bytes(self.start[:_SHOWN_BYTES])
        text = shown.decode(errors="replace")
        # The cut may fall within the last character.
        text = text if self.is_all_shown else text[:-1]
        return None if "\0" in text or text.count("\ufffd") > shown.count("\ufffd".encode()) else text


class OutputReader:
    """The reader of all the results of one request."""

    def __init__(self) -> None:
        self.by_name: dict[str, OutputPreview] = {}
        self.size = 0
        # Whether every result came to its end.
        self.are_whole = False
        self.done = threading.Event()

    def collect(self, answer: StreamedReply, open_stream: Callable[[str], StreamedReply]) -> None:
        """`answer` is the reply to perform. A failure is left to the session's `lastFault`."""
        try:
            with suppress(GdsError):
                self._take(answer, (reply := Reply()).read(answer.chunks))
                for name in reply.streams:
                    self._add(name, b"")
                    self._take(stream := open_stream(name), ((name, chunk) for chunk in stream.chunks))
                self.are_whole = True
        finally:
            self.done.set()

    def _take(self, stream: StreamedReply, parts: Iterator[tuple[str, bytes]]) -> None:
        try:
            for name, chunk in parts:
                self._add(name, chunk)
        except BaseException:
            stream.abandon()
            raise

    def _add(self, name: str, chunk: bytes) -> None:
        output = self.by_name.setdefault(name, OutputPreview(name))
        room = max(KEPT_MEGABYTES * MEGABYTE - self.size, _SHOWN_BYTES - len(output.start), 0)
        kept = chunk[:room] if output.is_all_here else b""
        output.start += kept
        output.size += len(chunk)
        self.size += len(kept)
