"""Delivery straight from one grid data service to another."""

from collections.abc import Callable, Generator, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from functools import cache, partial
from typing import Protocol, runtime_checkable

from gds import markup
from gds.container.access.caller import Caller
from gds.container.calls.link import Link
from gds.container.calls.remote_stream import SessionStream
from gds.core import threads
from gds.core.cancellation import Cancellation
from gds.errors import BadDocument, GdsError, NoSuchStream
from gds.markup import Element
from gds.perform.activities.gdt_push import Push
from gds.perform.activity import Activity, Context, Input, Output, Scope
from gds.perform.streams import Streams
from gds.rows.formats.arrow import encode
from gds.rows.formats.base import WriteOptions
from gds.soap import addresses

_OTHER_END = """
    <xsd:element name="{}">
      <xsd:complexType><xsd:simpleContent><xsd:extension base="xsd:string">
        <xsd:attribute name="streamId" type="xsd:string" use="required"/>
        <xsd:attribute name="token">
          <xsd:simpleType>
            <xsd:restriction base="xsd:token"><xsd:pattern value="[!-~]+"/></xsd:restriction>
          </xsd:simpleType>
        </xsd:attribute>
        <xsd:attribute name="numberOfBlocks" type="xsd:positiveInteger"/>
        <xsd:attribute name="resourceName" type="xsd:string"/>
        <xsd:attribute name="mode">
          <xsd:simpleType><xsd:restriction base="xsd:token">
            <xsd:enumeration value="full"/><xsd:enumeration value="block"/>
          </xsd:restriction></xsd:simpleType>
        </xsd:attribute>
      </xsd:extension></xsd:simpleContent></xsd:complexType>
    </xsd:element>"""


@runtime_checkable
class _Session(Protocol):
    def streams(self) -> Streams: ...

    def streams_for(self, caller: Caller, stream_id: str) -> Streams: ...


class _LocalStream(SessionStream):
    """A stream of a session in this process."""

    def __init__(self, handle: str, stream_id: str, find: Callable[[], Streams]) -> None:
        super().__init__(handle, stream_id)
        self._streams = cache(find)

    def read(self, lossless: bool, cancellation: Cancellation) -> Generator[bytes, None, None]:
        with self._using(cancellation) as streams:
            yield from streams.read(self._stream_id, lossless)[0]

    def wants_rows(self, cancellation: Cancellation) -> bool:
        with self._using(cancellation) as streams:
            port = streams.intake(self._stream_id)
            port.check()
            return port.wants_rows

    def write(self, chunks: Iterator[bytes], cancellation: Cancellation) -> None:
        with self._using(cancellation) as streams:
            port = streams.intake(self._stream_id)
            port.claim()
            for chunk in chunks:
                port.write(chunk)
            port.end()
            port.check()

    def _abort(self, reason: str) -> None:
        self._streams().abort(self._stream_id, reason)

    @contextmanager
    def _using(self, cancellation: Cancellation) -> Iterator[Streams]:
        """We wait in the other request's pipes, which only its own cancellation interrupts."""

        def leave() -> None:
            # On a thread, or two requests that cancel each other could each hold the lock that the other needs.
            if reason := cancellation.reason:
                threads.start(partial(self.abort, reason), "abort")

        with cancellation.calling(leave):
            try:
                yield self._streams()
            except GdsError as fault:
                cancellation.check()
                raise self._refusal(fault) from None


class _Transfer(Activity):
    transfers = True

    def __init__(self, node: Element, scope: Scope, other_end: Element, *, write: bool) -> None:
        super().__init__(node, scope)
        self._handle = (other_end.text or "").strip().rstrip("/")
        self._stream_id = other_end.get("streamId", "")
        if not self._handle:
            raise BadDocument("The other session's handle is missing.", line=markup.line_of(other_end))
        self._link = Link(scope.container, scope.caller, scope.remotes, other_end.get("token", "").strip())
        self._write, self._in_blocks = write, other_end.get("mode", "").strip() == "block"
        # The guard judges another site's address now. Which of our own servers holds a session may still change.
        self._remote = self._remote_stream() if self._link.is_remote(self._handle) else None

    def _open(self, context: Context) -> SessionStream:
        self._refuse_own_session(context)
        # A refusal comes again from the local stream, which reports it as the other end's.
        with suppress(GdsError):
            if remote := self._remote or self._remote_stream():
                return remote
        return _LocalStream(self._handle, self._stream_id, self._local_streams)

    def _remote_stream(self) -> SessionStream | None:
        link = replace(self._link, audits=False)
        return link.remote_stream(self._handle, self._stream_id, write=self._write, in_blocks=self._in_blocks)

    def _local_streams(self) -> Streams:
        with self._link.auditing(self._handle, "putFully" if self._write else "getFully"):
            streams = self._session(self._handle).streams_for(self.scope.caller, self._stream_id)
        streams.run.admission.hurry()
        return streams

    def _session(self, handle: str) -> _Session:
        if not isinstance(service := self._link.admitted(handle, "putFully" if self._write else "getFully"), _Session):
            raise NoSuchStream("Only a session has streams.")
        return service

    def _refuse_own_session(self, context: Context) -> None:
        """The request would wait for itself. A session's name is unique, under whatever address it is reached."""
        run = None
        with suppress(GdsError):
            path = "".join(self._handle.rpartition(addresses.factory(""))[1:])
            run = self._session(self.scope.container.public_url + path).streams().run
        if run and run.cancellation is context.cancellation:
            raise BadDocument(
                "The handle is this request's own session.",
                hint="Link the two activities directly, or create a second session.",
            )


class DeliverFromGdt(_Transfer):
    """The activity that pulls from another session's output stream."""

    element = "deliverFromGDT"
    schema = _OTHER_END.format("fromGDT") + '<xsd:element name="toLocal" type="dai:OutputType"/>'

    def __init__(self, node: Element, scope: Scope) -> None:
        super().__init__(node, scope, node[0], write=False)
        self.outputs = (Output.of(node[1]),)
        self.origin = self._handle + addresses.STREAMS + self._stream_id

    def run(self, context: Context) -> None:
        other_end = self._open(context)
        output = self.outputs[0]
        chunks = other_end.read(context.wants_rows(output), context.cancellation)
        with closing(chunks):
            try:
                for chunk in chunks:
                    context.write(output, chunk)
            except GdsError as error:
                other_end.abort(context.cancellation.reason or error)
                raise


class DeliverToGdt(_Transfer):
    """The activity that pushes to another session's input stream."""

    element = "deliverToGDT"
    schema = '<xsd:element name="fromLocal" type="dai:InputType"/>' + _OTHER_END.format("toGDT")

    def __init__(self, node: Element, scope: Scope) -> None:
        super().__init__(node, scope, node[1], write=True)
        self.inputs = (Input.of(node[0]),)
        self.replaces = self.destination = self._handle + addresses.STREAMS + self._stream_id

    def run(self, context: Context) -> None:
        other_end = self._open(context)
        push = Push(other_end, self, context.cancellation)
        context.hold(push)
        push.send(self._chunks(context, other_end.wants_rows(context.cancellation)))

    def _chunks(self, context: Context, as_rows: bool) -> Iterator[bytes]:
        link = self.inputs[0]
        if as_rows and context.source_of(link).format:
            yield from context.tallied(link, encode(context.read_rows(link), WriteOptions(lossless=True)))
        else:
            yield from context.read(link)
