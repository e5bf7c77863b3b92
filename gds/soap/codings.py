"""HTTP content codings: whether a body is worth compressing, and with how much effort, by the speed of its link."""

import math
import re
import struct
import sys
import time
import zlib
from collections.abc import Callable, Iterator, Mapping
from enum import IntEnum
from itertools import chain
from typing import Any, Protocol

from gds.core.hosts import is_loopback
from gds.errors import BadInput
from gds.soap import offsets, transposition

# Our own coding, which only our own clients and servers ask for.
COLUMNS = "gds-columns"
# In our order of preference.
CODINGS = (COLUMNS, "zstd", "gzip")
# Those whose effort can change within a body.
ADJUSTABLE = (COLUMNS, "gzip")
# A reply to a caller that accepts COLUMNS names the port that the call came from.
PORT_HEADER = "GDS-Caller-Port"
# Less fits in one packet as it is.
SMALLEST_BYTES = 1400
_SAMPLE_BYTES = 1 << 16
# base64 of compressed bytes shrinks to three quarters.
_WORST_RATIO = 0.72
# gzip, zstd, xz, bzip2, zip and Parquet; and gzip, zip and Parquet as the first result of a SOAP reply.
_COMPRESSED = re.compile(rb"\x1f\x8b|\x28\xb5\x2f\xfd|\xfd7zXZ|BZh[1-9]1AY|PK\x03\x04|PAR1")
_COMPRESSED_RESULT = re.compile(rb'<result [^>]*encoding="base64"[^>]*>(H4sI|UEsD|UEFS)')


class Effort(IntEnum):
    """Each is worth its processor time once the sender waits this many milliseconds for each megabyte that it sends."""

    NONE = 0
    FAST = 2
    MEDIUM = 10
    HIGH = 50
    HIGHEST = 200


# Until it has been measured, a link to another machine is taken to be somewhat slow.
_FIRST_WAIT = 25
# So that a reader's one long pause is soon forgotten.
_LONGEST_WAIT = 400
_AVERAGED_MEGABYTES = 4


class Compressor:
    """The compressor of one body. Only a call that says `is_last` ends it, so a body that fails has no end.

    The effort follows the time that the sender waits for the link. More effort means less waiting, so the effort
    settles where the link is only just full. A body for a caller that `seems_near` starts with none.
    """

    def __init__(self, coding: str, *, seems_near: bool = False) -> None:
        self.coding = coding
        self._encoder: _Encoder = _Columns() if coding == COLUMNS else _Zstd() if coding == "zstd" else _Gzip()
        self._least = Effort.NONE if seems_near else Effort.FAST
        # A moving average, in milliseconds a megabyte.
        self._wait: float = 0 if seems_near else _FIRST_WAIT

    @property
    def effort(self) -> Effort:
        return max(self._least, *(effort for effort in Effort if effort <= self._wait))

    def compress(self, data: bytes, *, is_last: bool) -> bytes:
        """Nothing is held back: the other end can decompress all that it has been given."""
        return self._encoder.encode(data, self.effort, is_last)

    def note_sent(self, size: int, seconds: float) -> None:
        """The connection took this long to accept that many bytes."""
        remembered = self._wait * math.exp(-size / 1e6 / _AVERAGED_MEGABYTES)
        self._wait = min(remembered + 1000 * seconds / _AVERAGED_MEGABYTES, _LONGEST_WAIT)


class _Encoder(Protocol):
    def encode(self, data: bytes, effort: Effort, is_last: bool) -> bytes: ...


def _zstd() -> Any:
    """A command with a small result starts sooner without it."""
    if sys.version_info >= (3, 14):
        from compression import zstd
    else:
        from backports import zstd
    return zstd


def _zstd_compressor(level: int) -> Any:
    options = _zstd().CompressionParameter
    return _zstd().ZstdCompressor(options={options.compression_level: level, options.checksum_flag: 1})


class _Zstd:
    """One frame, and so one level: some clients stop reading at the end of the first frame."""

    def __init__(self) -> None:
        self._frame = _zstd_compressor(1)

    def encode(self, data: bytes, effort: Effort, is_last: bool) -> bytes:
        encoded: bytes = self._frame.compress(data, self._frame.FLUSH_FRAME if is_last else self._frame.FLUSH_BLOCK)
        return encoded


class _Gzip:
    """One gzip member, whose deflate blocks come from whichever compressor suits the effort."""

    def __init__(self) -> None:
        self._head = b"\x1f\x8b\x08\0\0\0\0\0\0\xff"
        self._checksum = self._size = 0

    def encode(self, data: bytes, effort: Effort, is_last: bool) -> bytes:
        # Several times as fast as zlib, which cannot keep up with an export.
        from isal import isal_zlib

        if Effort.FAST <= effort < Effort.HIGH:
            deflate: Any = isal_zlib.compressobj(1, wbits=-15)
        else:
            deflate = zlib.compressobj(6 if effort else 0, wbits=-15)
        self._checksum, self._size = isal_zlib.crc32(data, self._checksum), (self._size + len(data)) % (1 << 32)
        head, self._head = self._head, b""
        blocks = [deflate.compress(data), deflate.flush(zlib.Z_FINISH if is_last else zlib.Z_SYNC_FLUSH)]
        return b"".join([head, *blocks, struct.pack("<II", self._checksum, self._size) if is_last else b""])


# The body of COLUMNS is a series of blocks, each its kind and its length followed by that many bytes.
_BLOCK = struct.Struct("<cI")
_KINDS = _STORED, _ZSTD, _TRANSPOSED, _STEPPED, _END = b"S", b"Z", b"T", b"O", b"E"
# A rearranged block begins with the CRC-32 of what it was.
_CHECKSUM_BYTES = 4
_LARGEST_BLOCK_BYTES = (transposition.MOST_GROWTH + 1) * transposition.BLOCK_BYTES
_BLOCKS_BETWEEN_TRIALS = 16
_SMALLEST_TABLE_BYTES = 1 << 15
# A smaller part does not pay for a Huffman table of its own.
_SMALLEST_PART_BYTES = 1 << 11


class _Columns:
    """Some data, such as a join that repeats whole rows, compresses better as it is, so now and then both are tried."""

    def __init__(self) -> None:
        self._blocks_until_trial = 0
        self._rearranging_pays = True

    def encode(self, data: bytes, effort: Effort, is_last: bool) -> bytes:
        # Blocks of equal size, which keep Arrow's words aligned.
        size = 8 * math.ceil(len(data) / 8 / math.ceil(len(data) / transposition.BLOCK_BYTES)) if data else 1
        blocks = [self._block(data[at : at + size], effort) for at in range(0, len(data), size)]
        blocks += [(_END, b"")] if is_last else []
        return b"".join(part for kind, content in blocks for part in (_BLOCK.pack(kind, len(content)), content))

    def _block(self, data: bytes, effort: Effort) -> tuple[bytes, bytes]:
        if not effort:
            return _STORED, data
        level, rearranged = 7 if effort == Effort.HIGHEST else 1, None
        if effort >= Effort.MEDIUM and len(data) >= _SMALLEST_TABLE_BYTES:
            is_trial = not self._blocks_until_trial
            self._blocks_until_trial = (self._blocks_until_trial - 1) % _BLOCKS_BETWEEN_TRIALS
            rearranged = _rearranged(data, level) if is_trial or self._rearranging_pays else None
            if rearranged and not is_trial:
                return rearranged
        frame = _frame_of([data], level)
        if rearranged:
            self._rearranging_pays = len(rearranged[1]) < 0.9 * len(frame)
        return rearranged if rearranged and self._rearranging_pays else (_ZSTD, frame)


def _rearranged(data: bytes, level: int) -> tuple[bytes, bytes] | None:
    for kind, rearrange in ((_TRANSPOSED, transposition.by_column), (_STEPPED, offsets.to_steps)):
        if parts := rearrange(data):
            return kind, _checksum(data) + _frame_of(parts, level)
    return None


def _checksum(data: bytes) -> bytes:
    return zlib.crc32(data).to_bytes(_CHECKSUM_BYTES, "little")


def _frame_of(parts: list[bytes], level: int) -> bytes:
    frame, written, unflushed = _zstd_compressor(level), [], 0
    for part in parts:
        if unflushed >= _SMALLEST_PART_BYTES:
            written.append(frame.flush(frame.FLUSH_BLOCK))
            unflushed = 0
        written.append(frame.compress(part))
        unflushed += len(part)
    return b"".join([*written, frame.flush()])


class ColumnsDecoder:
    """The decoder of one body in COLUMNS. It raises BadInput if that is damaged."""

    def __init__(self) -> None:
        self._waiting = bytearray()
        self._has_ended = False

    def feed(self, chunk: bytes) -> Iterator[bytes]:
        self._waiting += chunk
        try:
            yield from self._whole_blocks()
        except ValueError as error:
            raise BadInput(f"The {COLUMNS} input cannot be unpacked: {error}.") from None

    def end(self) -> None:
        if not self._has_ended:
            raise BadInput(f"The {COLUMNS} input is cut short.")

    def _whole_blocks(self) -> Iterator[bytes]:
        while len(self._waiting) >= _BLOCK.size and not self._has_ended:
            kind, size = _BLOCK.unpack_from(self._waiting)
            if kind not in _KINDS or size > _LARGEST_BLOCK_BYTES:
                raise ValueError("a block is of no known kind, or too long")
            if len(self._waiting) < (end := _BLOCK.size + size):
                return
            content = bytes(memoryview(self._waiting)[_BLOCK.size : end])
            del self._waiting[:end]
            if kind == _END:
                self._has_ended = True
            else:
                yield _restored(kind, content)
        if self._has_ended and self._waiting:
            raise ValueError("it goes on after its end")


def _restored(kind: bytes, content: bytes) -> bytes:
    if kind in (_STORED, _ZSTD):
        return content if kind == _STORED else _content_of(content)
    restore = transposition.by_row if kind == _TRANSPOSED else offsets.from_steps
    data = restore(_content_of(content[_CHECKSUM_BYTES:]))
    if _checksum(data) != content[:_CHECKSUM_BYTES]:
        raise ValueError("a block has the wrong checksum")
    return data


def _content_of(frame: bytes) -> bytes:
    zstd = _zstd()
    decompressor = zstd.ZstdDecompressor(options={zstd.DecompressionParameter.window_log_max: 23})
    try:
        content: bytes = decompressor.decompress(frame, _LARGEST_BLOCK_BYTES)
    except zstd.ZstdError as error:
        raise ValueError(str(error)) from None
    if not decompressor.eof or decompressor.unused_data:
        raise ValueError("a block is not one zstd frame, or is too long")
    return content


def would_shrink(start: bytes) -> bool:
    """Whether a body that starts like this is not compressed already."""
    if _COMPRESSED.match(start) or _COMPRESSED_RESULT.search(start, 0, SMALLEST_BYTES):
        return False
    sample = start[-_SAMPLE_BYTES:]
    return len(sample) < SMALLEST_BYTES or len(_zstd().compress(sample, 1)) < _WORST_RATIO * len(sample)


class Negotiation:
    """What a caller has learnt from a site's replies: whether a network lies between them, and what the site decodes.

    A tunnel or a proxy gives a distant site a loopback address. It shows itself in that the site sees the call come
    from another port than the caller's own. With nothing in between, a wait is for a slow reader and not for a slow
    link, and compression would only slow that reader further.
    """

    def __init__(self, host: str, choice: str = "auto") -> None:
        # None while it is not known.
        self.compresses = None if choice == "auto" and is_loopback(host) else choice != "never"
        self._upload_coding = "zstd"

    @property
    def accepted(self) -> str:
        """The value of Accept-Encoding."""
        return {True: f"{COLUMNS}, zstd, identity;q=0", None: COLUMNS, False: "identity"}[self.compresses]

    def learn(self, headers: Mapping[str, str], own_port: Callable[[], int]) -> None:
        """From a reply, and the port at our end of its connection."""
        seen_port = headers.get(PORT_HEADER)
        self._upload_coding = COLUMNS if seen_port else "zstd"
        if self.compresses is None and seen_port:
            self.compresses = seen_port != str(own_port())

    def upload(self, chunks: Iterator[bytes]) -> tuple[Iterator[bytes], dict[str, str]]:
        """A request's body and headers."""
        if not self.compresses:
            return chunks, {}
        first = next(chunks, b"")
        chunks, coding = chain([first], chunks), self._upload_coding
        return (_compressed(chunks, coding), {"Content-Encoding": coding}) if would_shrink(first) else (chunks, {})

    def message(self, content: bytes) -> tuple[bytes, dict[str, str]]:
        """As `upload`, for a body that is at hand."""
        if not (self.compresses and len(content) >= SMALLEST_BYTES and would_shrink(content)):
            return content, {}
        return Compressor("zstd").compress(content, is_last=True), {"Content-Encoding": "zstd"}


def _compressed(chunks: Iterator[bytes], coding: str) -> Iterator[bytes]:
    compressor = Compressor(coding)
    for chunk in filter(None, chunks):
        compressed, began = compressor.compress(chunk, is_last=False), time.monotonic()
        yield compressed
        compressor.note_sent(len(compressed), time.monotonic() - began)
    yield compressor.compress(b"", is_last=True)
