"""Decompresses an HTTP body by its Content-Encoding, a few megabytes at a time."""

from collections.abc import Iterator, Mapping

from gds.errors import BadInput, BadMessage
from gds.rows.formats.compression import ON_THE_WIRE, CompressedMembers
from gds.soap.codings import CODINGS, COLUMNS, ColumnsDecoder


class Decompressor:
    """The decompressor of one body."""

    def __init__(self, headers: Mapping[str, str]) -> None:
        coding = headers.get("Content-Encoding", "identity").lower().removeprefix("x-")
        if coding not in ("identity", *CODINGS):
            raise BadMessage(f"The Content-Encoding '{coding}' is not supported.", hint="Use gzip, zstd, or none.")
        self.is_plain = coding == "identity"
        self._decoder: ColumnsDecoder | CompressedMembers | None = None
        if not self.is_plain:
            self._decoder = ColumnsDecoder() if coding == COLUMNS else CompressedMembers(ON_THE_WIRE[coding])

    def feed(self, chunk: bytes) -> Iterator[bytes]:
        try:
            yield from filter(None, self._decoder.feed(chunk) if self._decoder else [chunk])
        except BadInput as error:
            raise _mislabelled(error) from None

    def end(self) -> None:
        try:
            if self._decoder:
                self._decoder.end()
        except BadInput as error:
            raise _mislabelled(error) from None

    def whole(self, chunks: Iterator[bytes]) -> Iterator[bytes]:
        for chunk in chunks:
            yield from self.feed(chunk)
        self.end()


def _mislabelled(error: BadInput) -> BadMessage:
    return BadMessage(f"The body does not match its Content-Encoding. {error.message}")
