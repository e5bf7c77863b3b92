"""The reply to `perform`. It is written as bytes, because its results stream through it."""

from collections.abc import Iterator
from urllib.parse import quote

import pybase64

from gds import markup
from gds.markup import TYPES
from gds.perform.activity import Output
from gds.perform.inlet import InputActivity
from gds.perform.plan import Plan
from gds.perform.run import Run, RunStatus
from gds.rows.formats.base import Content
from gds.services.session import cdata
from gds.soap import addresses


def with_results(namespace: str | None, run: Run) -> Iterator[bytes]:
    start, end = _wrapper(namespace)
    yield start
    for result in run.plan.results:
        binary = run.output_of(result.name).content is Content.BINARY
        yield (_tag("result", name=result.name, status="COMPLETE", encoding="base64" if binary else None) + b">")
        yield from run.read(result.name, carried)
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
    streams = [("stream", name) for name in plan.streams] if plan else []
    streams += [("inputStream", it.name) for it in plan.activities if isinstance(it, InputActivity)] if plan else []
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


def carried(chunks: Iterator[bytes], output: Output) -> Iterator[bytes]:
    if output.content is Content.BINARY:
        yield from _base64(chunks)
    else:
        yield b"<![CDATA["
        yield from chunks if output.content is Content.SAFE_XML else cdata.escaped(chunks, output.name)
        yield b"]]>"


def _base64(chunks: Iterator[bytes]) -> Iterator[bytes]:
    rest = b""
    for chunk in chunks:
        data = memoryview(rest + chunk)
        whole = len(data) - len(data) % 3
        yield pybase64.b64encode(data[:whole])
        rest = bytes(data[whole:])
    yield pybase64.b64encode(rest)
