"""Any text as the inside of a CDATA section, or a failure that says what XML cannot carry."""

from collections.abc import Iterator

import pyarrow as pa

from gds import markup
from gds.errors import ValueDoesNotFit
from gds.rows.formats.vectorized import XmlSpecialCharacters

_HINT = 'Set encoding="base64" on the output, or read it from an outputStream.'
_WORTH_ARROW = 1 << 14
_SPECIALS = XmlSpecialCharacters("]\r")


def escaped(chunks: Iterator[bytes], name: str) -> Iterator[bytes]:
    lines = 1
    for chunk in _cut_safely(chunks):
        present = _SPECIALS.within(chunk)
        if present is None or not _is_utf8(chunk):
            raise _refusal(chunk, name, lines)
        # Several times as quick as `count`.
        lines += len(chunk) - len(chunk.replace(b"\n", b""))
        if "]" in present:
            chunk = chunk.replace(b"]]>", b"]]]]><![CDATA[>")
        yield chunk.replace(b"\r", b"]]>&#13;<![CDATA[")


def _cut_safely(chunks: Iterator[bytes]) -> Iterator[bytes]:
    """The same bytes, never cut within a character or a `]]>`."""
    rest = b""
    for chunk in chunks:
        chunk = rest + chunk
        end = len(chunk) - (2 if chunk.endswith(b"]]") else chunk.endswith(b"]"))
        for back, byte in enumerate(chunk[:-4:-1], 1):
            if byte >= 0xC0:
                end = len(chunk) - back
                break
        rest = chunk[end:]
        yield chunk[:end]
    yield rest


def _is_utf8(chunk: bytes) -> bool:
    try:
        if len(chunk) < _WORTH_ARROW:
            chunk.decode()
        else:
            pa.array([chunk], pa.binary()).cast(pa.string())
    except (UnicodeDecodeError, pa.ArrowInvalid):
        return False
    return True


def _refusal(chunk: bytes, name: str, lines: int) -> ValueDoesNotFit:
    text = chunk.decode(errors="surrogateescape")
    found = markup.FORBIDDEN.search(text)
    assert found
    if "\udc80" <= found[0] <= "\udcff":
        return ValueDoesNotFit(f"'{name}' is not UTF-8 text, so XML cannot carry it.", hint=_HINT)
    lines += text.count("\n", 0, found.start())
    return ValueDoesNotFit(f"Line {lines} of '{name}' holds U+{ord(found[0]):04X}, which XML cannot carry.", hint=_HINT)
