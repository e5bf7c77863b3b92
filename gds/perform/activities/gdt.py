"""Delivery straight from one grid data service to another."""

from collections.abc import Iterator
from contextlib import closing, suppress
from typing import Protocol, runtime_checkable

from gds import markup
from gds.container.access.caller import Caller
from gds.container.calls.local_stream import LocalStream, SessionStream
from gds.container.calls.peers import PeerHttp
from gds.container.calls.remote_stream import RemoteStream
from gds.container.ogsi.takeover import HeldByPeer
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
    def admit(self, caller: Caller, operation: str) -> None: ...

    def streams(self) -> Streams: ...

    def streams_for(self, caller: Caller, stream_id: str) -> Streams: ...


class _Transfer(Activity):
    transfers = True

    def __init__(self, node: Element, scope: Scope, other_end: Element, *, write: bool) -> None:
        super().__init__(node, scope)
        self._handle = (other_end.text or "").strip().rstrip("/")
        self._stream_id = other_end.get("streamId", "")
        if not self._handle:
            raise BadDocument("The other session's handle is missing.", line=markup.line_of(other_end))
        self._peer: SessionStream
        if path := scope.container.path_of(self._handle):
            self._peer = LocalStream(self._handle, self._stream_id, lambda: self._visit(path))
        else:
            in_blocks = other_end.get("mode", "").strip() == "block"
            token = other_end.get("token", "").strip()
            self._peer = RemoteStream.at_remote(
                self._handle, self._stream_id, scope.remotes, token, in_blocks=in_blocks, write=write
            )

    def _follow_to_holder(self) -> None:
        """Another of the site's servers may hold the session. It is called as our caller, and needs no remote."""
        if path := self.scope.container.path_of(self._handle):
            with suppress(GdsError):
                try:
                    self.scope.container.find(path)
                except HeldByPeer as elsewhere:
                    http = PeerHttp(elsewhere.sibling, self.scope.caller)
                    self._peer = RemoteStream.at_sibling(self._handle, self._stream_id, http, path)

    def _visit(self, path: str) -> Streams:
        (streams := self._session_at(path).streams_for(self.scope.caller, self._stream_id)).run.admission.hurry()
        return streams

    def _session_at(self, path: str) -> _Session:
        if not isinstance(service := self.scope.container.admitted(path, self.scope.caller, "getFully"), _Session):
            raise NoSuchStream("Only a session has streams.")
        return service

    def _refuse_own_session(self, context: Context) -> None:
        """The request would wait for itself. A session's name is unique, under whatever address it is reached."""
        run = None
        with suppress(GdsError):
            run = self._session_at("".join(self._handle.rpartition(addresses.factory(""))[1:])).streams().run
        if run and run.cancellation is context.cancellation:
            raise BadDocument(
                "The handle is this request's own session.",
                hint="Link the two activities directly, or create a second session.",
            )


class DeliverFromGdt(_Transfer):
    element = "deliverFromGDT"
    schema = _OTHER_END.format("fromGDT") + '<xsd:element name="toLocal" type="dai:OutputType"/>'

    def __init__(self, node: Element, scope: Scope) -> None:
        super().__init__(node, scope, node[0], write=False)
        self.outputs = (Output.of(node[1]),)
        self.origin = self._handle + addresses.STREAMS + self._stream_id

    def run(self, context: Context) -> None:
        self._refuse_own_session(context)
        self._follow_to_holder()
        output = self.outputs[0]
        chunks = self._peer.read(context.wants_rows(output), context.cancellation)
        with closing(chunks):
            try:
                for chunk in chunks:
                    context.write(output, chunk)
            except GdsError as error:
                self._peer.abort(context.cancellation.reason or error)
                raise


class DeliverToGdt(_Transfer):
    element = "deliverToGDT"
    schema = '<xsd:element name="fromLocal" type="dai:InputType"/>' + _OTHER_END.format("toGDT")

    def __init__(self, node: Element, scope: Scope) -> None:
        super().__init__(node, scope, node[1], write=True)
        self.inputs = (Input.of(node[0]),)
        self.replaces = self.destination = self._handle + addresses.STREAMS + self._stream_id

    def run(self, context: Context) -> None:
        self._refuse_own_session(context)
        self._follow_to_holder()
        push = Push(self._peer, self, context.cancellation)
        context.hold(push)
        push.send(self._chunks(context, self._peer.wants_rows(context.cancellation)))

    def _chunks(self, context: Context, as_rows: bool) -> Iterator[bytes]:
        link = self.inputs[0]
        if as_rows and context.source_of(link).format:
            yield from context.tallied(link, encode(context.read_rows(link), WriteOptions(lossless=True)))
        else:
            yield from context.read(link)
