"""Unpacks gzip, bzip2, xz and zstd as they stream, and the one file of a zip archive."""

import bz2
import io
import lzma
import re
import sys
import zipfile
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Protocol

from gds.core.settings import MEGABYTE
from gds.errors import BadInput
from gds.rows.formats.base import ReadContext, peek
from gds.rows.formats.long_values import unpacks_too_far

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

_HEAD_BYTES = 10
# What follows a member is copied, so small pieces keep a file of many members in linear time.
_PIECE_BYTES = 1 << 16
_FAILURES = (zlib.error, lzma.LZMAError, zstd.ZstdError, OSError)
_ZIP = (b"PK\x03\x04", b"PK\x05\x06")
# Every Office file has the first, and every OpenDocument file the second.
_WORKBOOK_PARTS = {"[Content_Types].xml", "META-INF/manifest.xml"}
# Folders, and the notes that macOS adds to an archive.
_NO_CONTENT = re.compile(r"/$|^__MACOSX/|(^|/)\.DS_Store$")


class _Decompressor(Protocol):
    @property
    def eof(self) -> bool: ...

    @property
    def unused_data(self) -> bytes: ...

    def decompress(self, data: bytes, max_length: int, /) -> bytes: ...


class _Gunzip:
    """zlib, keeping the input that it has not used yet, as the other decompressors do."""

    def __init__(self) -> None:
        self._zlib = zlib.decompressobj(wbits=31)
        self.eof, self.unused_data = False, b""

    def decompress(self, data: bytes, max_length: int, /) -> bytes:
        unpacked = self._zlib.decompress(self._zlib.unconsumed_tail + data, max_length)
        self.eof, self.unused_data = self._zlib.eof, self._zlib.unused_data
        return unpacked


class _GrowingWindow:
    """Starts with a usual window, and again with a wide one if the first bytes cannot be read with that."""

    def __init__(self, usual: _Decompressor, widened: Callable[[], _Decompressor]) -> None:
        self._inner, self._widened = usual, widened
        self._start: bytes | None = b""
        self.eof, self.unused_data = False, b""

    def decompress(self, data: bytes, max_length: int, /) -> bytes:
        start = None if self._start is None else self._start + data
        try:
            unpacked = self._inner.decompress(data, max_length)
        except _FAILURES:
            if start is None:
                raise
            self._inner = self._widened()
            unpacked, start = self._inner.decompress(start, max_length), None
        self._start = None if unpacked or start is None or len(start) > _PIECE_BYTES else start
        self.eof, self.unused_data = self._inner.eof, self._inner.unused_data
        return unpacked


@dataclass(frozen=True)
class _Codec:
    name: str
    start: bytes
    decompressor: Callable[[], _Decompressor]
    # For a window of up to 128 MB, where the usual one is 8 MB.
    wide_decompressor: Callable[[], _Decompressor] | None = None


_CODECS = (
    _Codec("gzip", rb"\x1f\x8b", _Gunzip),
    _Codec("bzip2", rb"BZh[1-9](1AY&SY|\x17rE8P\x90)", bz2.BZ2Decompressor),
    _Codec(
        "xz",
        rb"\xfd7zXZ\x00",
        partial(lzma.LZMADecompressor, memlimit=10 * MEGABYTE),
        partial(lzma.LZMADecompressor, memlimit=130 * MEGABYTE),
    ),
    _Codec(
        "zstd",
        # A file may begin with a frame that is to be skipped.
        rb"\x28\xb5\x2f\xfd|[P-_]\*M\x18",
        partial(zstd.ZstdDecompressor, options={zstd.DecompressionParameter.window_log_max: 23}),
        zstd.ZstdDecompressor,
    ),
)
# As HTTP content codings. There, zstd's window is at most 8 MB (RFC 9659).
ON_THE_WIRE = {"gzip": _CODECS[0], "zstd": _CODECS[-1]}


def decompress_if_needed(chunks: Iterator[bytes], context: ReadContext) -> Iterator[bytes]:
    """Unpacked if their first bytes say that they are compressed. A workbook is a zip, but is left alone."""
    head, chunks = peek(chunks, _HEAD_BYTES)
    if head.startswith(_ZIP):
        return _bounded(_only_file(chunks, context, keeps_workbook=True), context)
    codec = next((codec for codec in _CODECS if re.match(codec.start, head)), None)
    return _bounded(_members(chunks, codec, context), context) if codec else chunks


def decompress(chunks: Iterator[bytes], context: ReadContext) -> Iterator[bytes]:
    """The content of bytes that must be compressed, or a zip archive of one file."""
    head, chunks = peek(chunks, _HEAD_BYTES)
    if head.startswith(_ZIP):
        return _bounded(_only_file(chunks, context), context)
    if not any(re.match(codec.start, head) for codec in _CODECS):
        raise BadInput("The input is not gzip, bzip2, xz, zstd or zip.", hint="Plain bytes need no decompression.")
    return decompress_if_needed(chunks, context)


def _bounded(chunks: Iterator[bytes], context: ReadContext) -> Iterator[bytes]:
    megabytes, size = context.limits.decompressed_megabytes, 0
    for chunk in chunks:
        context.cancellation.check()
        if (size := size + len(chunk)) > megabytes * MEGABYTE:
            raise unpacks_too_far(megabytes)
        if chunk:
            yield chunk


class CompressedMembers:
    """A streaming decompressor of concatenated members.

    The library's file classes would take a damaged later member for trailing rubbish, and drop it silently.
    """

    def __init__(self, codec: _Codec) -> None:
        self._codec = codec
        self._member: _Decompressor | None = None
        self._has_begun = False

    def feed(self, chunk: bytes) -> Iterator[bytes]:
        for data in (chunk[at : at + _PIECE_BYTES] for at in range(0, len(chunk), _PIECE_BYTES)):
            # Zeros between members are padding.
            while self._member or (data := data.lstrip(b"\0")):
                member = self._member = self._member or self._codec.decompressor()
                self._has_begun = True
                try:
                    unpacked = member.decompress(data, MEGABYTE)
                except _FAILURES as error:
                    raise BadInput(f"The {self._codec.name} input cannot be unpacked: {error}.") from None
                yield unpacked
                if member.eof:
                    data, self._member = member.unused_data, None
                elif unpacked:
                    data = b""
                else:
                    break

    def end(self) -> None:
        if self._member or not self._has_begun:
            raise BadInput(f"The {self._codec.name} input is cut short.", hint="Send the whole file.")


def _members(chunks: Iterator[bytes], codec: _Codec, context: ReadContext) -> Iterator[bytes]:
    def widened() -> _Decompressor:
        assert codec.wide_decompressor
        context.reserve_memory()
        return codec.wide_decompressor()

    widening = replace(codec, decompressor=lambda: _GrowingWindow(codec.decompressor(), widened))
    members = CompressedMembers(widening if codec.wide_decompressor else codec)
    for chunk in chunks:
        yield from members.feed(chunk)
    members.end()


class _Archive(io.BufferedReader):
    """zipfile reads an archive's whole directory at once, however long the archive says that it is."""

    def read(self, size: int | None = -1, /) -> bytes:
        if size and size > MEGABYTE:
            raise BadInput("The zip archive lists far more than one file.", hint="Send each file by itself.")
        return super().read(size)


def _only_file(chunks: Iterator[bytes], context: ReadContext, *, keeps_workbook: bool = False) -> Iterator[bytes]:
    with context.spool.holding(chunks) as spooled, _Archive(spooled) as file:  # type: ignore[arg-type]
        try:
            with zipfile.ZipFile(file) as archive:
                if keeps_workbook and _WORKBOOK_PARTS.intersection(archive.namelist()):
                    file.seek(0)
                    yield from iter(lambda: file.read(MEGABYTE), b"")
                    return
                with archive.open(_only_entry(archive)) as content:
                    yield from iter(lambda: content.read(MEGABYTE), b"")
        except (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, OSError, ValueError) as error:
            raise BadInput(f"The zip input cannot be unpacked: {str(error) or 'it is cut short'}.") from None


def _only_entry(archive: zipfile.ZipFile) -> zipfile.ZipInfo:
    files = [entry for entry in archive.infolist() if not _NO_CONTENT.search(entry.filename)]
    if len(files) != 1:
        raise BadInput(f"The zip archive holds {len(files)} files, not one.", hint="Send each file by itself.")
    # zipfile unpacks the other methods with no bound on memory.
    if files[0].flag_bits & 1 or files[0].compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise BadInput("The file in the zip archive is encrypted, or packed by a method other than deflate.")
    return files[0]
