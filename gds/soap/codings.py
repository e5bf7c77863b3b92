"""gzip and zstd as HTTP content codings: compressing a body, and judging whether that is worth the time."""

import re
import sys
from collections.abc import Iterator
from itertools import chain
from typing import Any

from gds.core.hosts import is_loopback

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

# In our order of preference.
CODINGS = ("zstd", "gzip")
# Less fits in one packet as it is.
SMALLEST_BYTES = 1400
_SAMPLE_BYTES = 1 << 16
# base64 of compressed bytes shrinks to three quarters.
_WORST_RATIO = 0.72
# gzip, zstd, xz, bzip2, zip and Parquet; and gzip, zip and Parquet as the first result of a SOAP reply.
_COMPRESSED = re.compile(rb"\x1f\x8b|\x28\xb5\x2f\xfd|\xfd7zXZ|BZh[1-9]1AY|PK\x03\x04|PAR1")
_COMPRESSED_RESULT = re.compile(rb'<result [^>]*encoding="base64"[^>]*>(H4sI|UEsD|UEFS)')


class Compressor:
    """The compressor of one body. Only a call that says `is_last` ends the frame, so a body that fails has no end."""

    def __init__(self, coding: str) -> None:
        self._compressor: Any
        if coding == "zstd":
            options = zstd.CompressionParameter
            self._compressor = zstd.ZstdCompressor(options={options.compression_level: 1, options.checksum_flag: 1})
            self._pause, self._end = self._compressor.FLUSH_BLOCK, self._compressor.FLUSH_FRAME
        else:
            # Several times as fast as zlib, which could not keep up with an export.
            from isal import isal_zlib

            self._compressor = isal_zlib.compressobj(1, wbits=31)
            self._pause, self._end = isal_zlib.Z_SYNC_FLUSH, isal_zlib.Z_FINISH

    def compress(self, data: bytes, *, is_last: bool) -> bytes:
        """Nothing is held back: the other end can decompress all that it has been given."""
        flush_mode = self._end if is_last else self._pause
        compressed: bytes = self._compressor.compress(data) + self._compressor.flush(flush_mode)
        return compressed


def would_shrink(start: bytes) -> bool:
    """Whether a body that starts like this is not compressed already."""
    if _COMPRESSED.match(start) or _COMPRESSED_RESULT.search(start, 0, SMALLEST_BYTES):
        return False
    sample = start[-_SAMPLE_BYTES:]
    return len(sample) < SMALLEST_BYTES or len(zstd.compress(sample, 1)) < _WORST_RATIO * len(sample)


def is_far(host: str) -> bool:
    """On loopback, bytes travel faster than they can be compressed."""
    return not is_loopback(host)


def upload(chunks: Iterator[bytes], *, compresses: bool) -> tuple[Iterator[bytes], dict[str, str]]:
    """A request's body and headers. The body is zstd if it `compresses` and is not compressed already."""
    if not compresses:
        return chunks, {}
    first = next(chunks, b"")
    chunks = chain([first], chunks)
    return (_compressed(chunks), {"Content-Encoding": "zstd"}) if would_shrink(first) else (chunks, {})


def _compressed(chunks: Iterator[bytes]) -> Iterator[bytes]:
    compressor = Compressor("zstd")
    for chunk in filter(None, chunks):
        yield compressor.compress(chunk, is_last=False)
    yield compressor.compress(b"", is_last=True)
