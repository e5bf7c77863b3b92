"""Text in any named charset, as checked UTF-8."""

import codecs
import re
from collections.abc import Iterator
from itertools import chain

import pyarrow as pa

from gds.errors import BadDocument, BadInput
from gds.rows import BATCH_BYTES
from gds.rows.formats.base import ReadContext, peek
from gds.rows.formats.reading.batches import cut_at
from gds.rows.formats.reading.options import option_hint
from gds.rows.formats.reading.positions import count_byte

# UTF-32's little-endian mark starts with UTF-16's.
_MARKS = {
    codecs.BOM_UTF8: "utf-8-sig",
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
_WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_LAST_LONG_CHARACTER = re.compile(rb"([\xc0-\xff][\x80-\xbf]{0,2})?\Z")


def as_utf8(chunks: Iterator[bytes], context: ReadContext) -> tuple[Iterator[bytes], bool]:
    """The text in chunks of at most a few megabytes, and whether it had a byte-order mark, which names its charset."""
    head, chunks = peek(chunks, 4)
    if head.startswith(_WORKBOOKS):
        raise BadInput("The input is a workbook or an archive, not text.", hint="For a workbook, name the format xlsx.")
    marked = next((charset for mark, charset in _MARKS.items() if head.startswith(mark)), None)
    charset = marked or context.options.get("charset", "utf-8")
    try:
        "a".encode(charset)
    except (LookupError, ValueError):
        raise BadDocument(
            f"The charset '{charset}' is unknown.", hint=f"Set {option_hint('charset', 'windows-1252')}, or the like."
        ) from None
    return _transcoded(chunks, charset, context), bool(marked)


def _transcoded(chunks: Iterator[bytes], charset: str, context: ReadContext) -> Iterator[bytes]:
    decoder, line_feeds = codecs.getincrementaldecoder(charset)(), 0
    pieces = (chunk[start : start + BATCH_BYTES] for chunk in chunks for start in range(0, len(chunk), BATCH_BYTES))
    for piece in chain(pieces, [b""]):
        context.cancellation.check()
        try:
            if charset == "utf-8" and piece and _passes_as_utf8(decoder, piece):
                data = piece
            else:
                text = decoder.decode(piece, not piece)
                data = piece if charset == "utf-8" else text.encode()
        except UnicodeError as error:
            wrong = "it"
            if isinstance(error, UnicodeDecodeError):
                line_feeds += error.object[: error.start].count(b"\n")
                wrong = f"byte 0x{error.object[error.start]:02x}"
            raise BadInput(
                f"Line {line_feeds + 1} is not in the encoding {charset.removesuffix('-sig').upper()}: "
                f"{wrong} cannot be read.",
                hint=f"Save the file as UTF-8, or name its encoding: {option_hint('charset', 'windows-1252')} "
                "is what Windows uses in Western Europe and the Americas.",
            ) from None
        line_feeds += count_byte(data, b"\n")
        yield data


def _passes_as_utf8(decoder: codecs.IncrementalDecoder, piece: bytes) -> bool:
    """Arrow checks ten times as fast as the decoder, which is left with the last character, as that may be cut."""
    data = decoder.getstate()[0] + piece
    end = len(data) - len(last := _LAST_LONG_CHARACTER.findall(data[-3:])[0])
    try:
        cut_at(data, [0, end]).validate(full=True)
    except pa.ArrowInvalid:
        return False
    decoder.setstate((last, 0))
    return True
