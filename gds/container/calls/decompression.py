"""Decompresses an HTTP body by its Content-Encoding, a megabyte at a time."""

from collections.abc import Iterator, Mapping

from gds.errors import BadInput, BadMessage
from gds.rows.formats.compression import ON_THE_WIRE, CompressedMembers


class Decompressor:
    """The decompressor of one body."""

    def __init__(self, headers: Mapping[str, str]) -> None:
        coding = headers.get("Content-Encoding", "identity").lower().removeprefix("x-")
        if coding not in ("identity", *ON_THE_WIRE):
            raise BadMessage(f"The Content-Encoding '{coding}' is not supported.", hint="Use gzip, zstd, or none.")
        self.is_plain = coding == "identity"
        self._members = None if self.is_plain else CompressedMembers(ON_THE_WIRE[coding])

    def feed(self, chunk: bytes) -> Iterator[bytes]:
        try:
            yield from filter(None, self._members.feed(chunk) if self._members else [chunk])
        except BadInput as error:
            raise _mislabelled(error) from None

    def end(self) -> None:
        try:
            if self._members:
                self._members.end()
        except BadInput as error:
            raise _mislabelled(error) from None

    def whole(self, chunks: Iterator[bytes]) -> Iterator[bytes]:
        for chunk in chunks:
            yield from self.feed(chunk)
        self.end()


def _mislabelled(error: BadInput) -> BadMessage:
    return BadMessage(f"The body does not match its Content-Encoding. {error.message}")
