"""The reply to `perform`. It is written as bytes, because its results stream through it."""

from collections.abc import Iterator
from urllib.parse import quote

import pyarrow as pa
import pybase64

from gds import markup
from gds.errors import ValueDoesNotFit
from gds.markup import TYPES
from gds.perform.activity import InputActivity, Output
from gds.perform.plan import Plan
from gds.perform.run import Run, RunStatus
from gds.rows.formats.base import Content
from gds.rows.formats.xml_characters import XmlSpecialCharacters
from gds.soap import addresses

_HINT = 'Set encoding="base64" on the output, or read it from an outputStream.'
_WORTH_ARROW = 1 << 14
_SPECIALS = XmlSpecialCharacters("]\r")


def with_results(namespace: str | None, run: Run) -> Iterator[bytes]:
    start, end = _wrapper(namespace)
    yield start
    for result in run.plan.results:
        binary = run.output_of(result.name).content is Content.BINARY
        yield (_tag("result", name=result.name, status="COMPLETE", encoding="base64" if binary else None) + b">")
        yield from run.read(result.name, as_element_content)
        yield b"</result>"
    receipts = {output.name for output in run.plan.outputs.values() if output.receipt}
    for done in run.activities():
        # An activity that names no output has already reported under its own name.
        if done.name not in receipts:
            yield _tag("result", name=done.name, status="COMPLETE", rows=done.rows, bytes=done.bytes) + b"/>"
    yield _tag("request", status=RunStatus.COMPLETED) + b"/>" + end


def without_results(namespace: str | None, status: RunStatus, handle: str, plan: Plan | None = None) -> bytes:
    """It lists the streams that the plan offers, and those that it awaits."""
    start, end = _wrapper(namespace)
    streams = []
    if plan:
        awaited = (activity.name for activity in plan.activities if isinstance(activity, InputActivity))
        streams = [("stream", name) for name in plan.streams] + [("inputStream", name) for name in awaited]
    tags = [_tag(tag, name=name, url=handle + addresses.STREAMS + quote(name, safe="")) for tag, name in streams]
    return start + b"/>".join([*tags, _tag("request", status=status), end])


def _wrapper(namespace: str | None) -> tuple[bytes, bytes]:
    """In the caller's namespace. The document has no prefix, because old clients compare raw names."""
    name = "g:performResponse" if namespace else "performResponse"
    declaration = markup.written_attributes({"xmlns:g": namespace or None})
    return (
        f'<{name}{declaration}><gridDataServiceResponse xmlns="{TYPES}">'.encode(),
        f"</gridDataServiceResponse></{name}>".encode(),
    )


def _tag(tag: str, **attributes: object) -> bytes:
    return f"<{tag}{markup.written_attributes(attributes)}".encode()


def as_element_content(chunks: Iterator[bytes], output: Output) -> Iterator[bytes]:
    if output.content is Content.BINARY:
        yield from _base64(chunks)
    else:
        yield b"<![CDATA["
        yield from chunks if output.content is Content.SAFE_XML else as_cdata(chunks, output.name)
        yield b"]]>"


def _base64(chunks: Iterator[bytes]) -> Iterator[bytes]:
    rest = b""
    for chunk in chunks:
        data = memoryview(rest + chunk)
        whole = len(data) - len(data) % 3
        yield pybase64.b64encode(data[:whole])
        rest = bytes(data[whole:])
    yield pybase64.b64encode(rest)


def as_cdata(chunks: Iterator[bytes], name: str) -> Iterator[bytes]:
    """Any text as the inside of a CDATA section, or a failure that says what XML cannot carry."""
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
    if rest:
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
