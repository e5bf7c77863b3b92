"""Delivery straight from one grid data service to another."""

import threading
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
from gds.errors import BadDocument, GdsError, NoSuchStream, TimeLimitExceeded, TransferFailed, to_public_error
from gds.markup import Element
from gds.perform.activity import Activity, Context, Input, Output, Scope, await_event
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
_POLL_SECONDS = 1.0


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


class _Push:
    """A sink that holds a stream to another session open until its own request commits.

    The transfer outlasts its activity, so it has its own thread.
    """

    def __init__(self, receiver: SessionStream, activity: Activity, cancellation: Cancellation) -> None:
        self._receiver = receiver
        self._activity = activity
        self._request = cancellation
        # Cuts the transfer, but only after the receiver has been told why.
        self._transfer = Cancellation()
        self._sent = threading.Event()
        self._decided = threading.Event()
        self._tasks: list[threads.Task] = []
        self._error: GdsError | None = None

    def send(self, chunks: Iterator[bytes]) -> None:
        """Returns when all but the end has been sent."""
        self._tasks.append(threads.start(lambda: self._write(chunks), "push"))
        self._tasks.append(threads.start(self._watch, "push-watch"))
        await_event(self._sent, self._request)

    def commit(self) -> None:
        seconds = self._activity.scope.limits.query_seconds
        too_slow = TimeLimitExceeded(f"The receiver took more than {seconds:g} s to finish (limits.query_seconds).")
        with (
            self._request.or_after(seconds, too_slow) as in_time,
            in_time.calling(lambda: self._transfer.cancel(in_time.reason or too_slow)),
        ):
            self._decided.set()
            self._tasks[0].wait()
        if self._error:
            raise self._error.at()
        self._close(TransferFailed("The transfer is over."))

    def abort(self) -> None:
        reason = self._request.reason or self._error or TransferFailed("The sender's request could not commit.")
        self._receiver.abort(reason)
        self._close(reason)

    def _close(self, reason: GdsError) -> None:
        self._transfer.cancel(reason)
        self._decided.set()
        for task in self._tasks:
            task.wait()

    def _write(self, chunks: Iterator[bytes]) -> None:
        try:
            self._receiver.write(self._held_open(chunks), self._transfer)
        except Exception as error:
            self._error = to_public_error(error)
            if not self._decided.is_set():
                self._fail(self._error)

    def _held_open(self, chunks: Iterator[bytes]) -> Iterator[bytes]:
        try:
            yield from filter(None, chunks)
        except Exception as error:
            self._fail(error)
        else:
            yield b""
            self._sent.set()
        self._decided.wait()
        self._transfer.check()

    def _watch(self) -> None:
        """While we have nothing to send, nothing else would tell us that the receiver has failed."""
        try:
            while not self._decided.wait(_POLL_SECONDS):
                self._receiver.wants_rows(self._transfer)
        except Exception as error:
            if not self._decided.is_set():
                self._fail(error)

    def _fail(self, error: Exception) -> None:
        self._request.cancel(to_public_error(error).at(self._activity.name, self._activity.line))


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
        push = _Push(other_end, self, context.cancellation)
        context.hold(push)
        push.send(self._chunks(context, other_end.wants_rows(context.cancellation)))

    def _chunks(self, context: Context, as_rows: bool) -> Iterator[bytes]:
        link = self.inputs[0]
        if as_rows and context.source_of(link).format:
            yield from context.tallied(link, encode(context.read_rows(link), WriteOptions(lossless=True)))
        else:
            yield from context.read(link)
