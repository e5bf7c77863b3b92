"""How one caller reaches a service: in the process if it is this site's, else through the outbound guard."""

import threading
from collections.abc import Generator, Iterator
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Protocol, cast

from gds import markup
from gds.container.access.caller import Caller
from gds.container.calls import peers
from gds.container.calls.local_stream import LocalStream, SessionStream
from gds.container.calls.outgoing import Route, call_here
from gds.container.calls.peers import PeerHttp
from gds.container.calls.remote_stream import RemoteStream
from gds.container.ogsi.container import Container
from gds.container.ogsi.service import GridService, StreamedReply
from gds.container.ogsi.takeover import HeldByPeer
from gds.core.cancellation import Cancellation
from gds.errors import TransferFailed
from gds.markup import Element
from gds.perform.streams import Streams
from gds.services.session.transport import TransportPort
from gds.soap import addresses
from gds.transport.guard import Remotes


class Link(Protocol):
    """Several threads may use it at once."""

    def call(self, handle: str, request: Element, cancellation: Cancellation) -> Element:
        """The reply to an operation. A fault is raised."""

    def rows(self, handle: str, stream: str, cancellation: Cancellation) -> Generator[bytes, None, None]:
        """A session's or a consumption's stream as lossless Arrow: the whole of it, or an error."""

    def put(self, handle: str, stream: str, chunks: Iterator[bytes], cancellation: Cancellation) -> None:
        """Feed a session's inputStream, and await its request's outcome."""


@dataclass(frozen=True)
class InProcess:
    container: Container
    caller: Caller
    # The names of the resources that have admitted the caller.
    used: set[str] = field(default_factory=set)

    def call(self, handle: str, request: Element, cancellation: Cancellation) -> Element:
        path, name = self._path(handle), markup.local_name(request)
        try:
            # We clean up also after a caller who is no longer welcome.
            service = self.container.find(path) if name == "destroy" else self._admitted(path, name)
        except HeldByPeer as elsewhere:
            reply = peers.call(elsewhere.sibling, path, request, self.caller, cancellation, is_short=False)
            self._note(path)
            return reply
        if name == "findServiceData":
            return self._call_aside(service, request, cancellation)
        return call_here(service, request, self.caller)

    def rows(self, handle: str, stream: str, cancellation: Cancellation) -> Generator[bytes, None, None]:
        peer = self._peer(handle, stream, "getFully")
        if isinstance(peer, LocalStream) and self._path(handle).startswith(addresses.distribution("")):
            return _drain(
                self._admitted(self._path(handle), "getFully").stream(stream, True, self.caller), cancellation
            )
        return _read(peer, cancellation)

    def put(self, handle: str, stream: str, chunks: Iterator[bytes], cancellation: Cancellation) -> None:
        _write(self._peer(handle, stream, "putFully"), chunks, cancellation)

    def _peer(self, handle: str, stream: str, operation: str) -> SessionStream:
        def streams() -> Streams:
            return cast(TransportPort, self._admitted(path, operation)).streams_for(self.caller, stream)

        try:
            self.container.check_may_learn_of_absence(path := self._path(handle), self.caller)
            self.container.find(path)
        except HeldByPeer as elsewhere:
            return RemoteStream.at_sibling(handle, stream, PeerHttp(elsewhere.sibling, self.caller), path)
        return LocalStream(handle, stream, streams)

    def _path(self, handle: str) -> str:
        return self.container.path_of(handle) or ""

    def _admitted(self, path: str, operation: str) -> GridService:
        self.container.access.check_is_current(self.caller)
        service = self.container.admitted(path, self.caller, operation)
        self._note(path)
        return service

    def _note(self, path: str) -> None:
        if path.startswith(addresses.factory("")) and not path.startswith(addresses.REGISTRY):
            self.used.add(path.removeprefix(addresses.factory("")).partition("/")[0])

    def _call_aside(self, service: GridService, request: Element, cancellation: Cancellation) -> Element:
        """Service data cannot be cancelled, but our wait for it can."""
        reply: Future[Element] = Future()

        def call() -> None:
            try:
                reply.set_result(call_here(service, request, self.caller))
            except Exception as error:
                reply.set_exception(error)
            woken.set()

        with cancellation.calling((woken := threading.Event()).set):
            self.container.threads.start(call, "call")
            woken.wait()
        cancellation.check()
        return reply.result()


@dataclass(frozen=True)
class Guarded:
    remotes: Remotes
    # The caller's own for that site. Without one, the remote's is sent.
    token: str = field(default="", repr=False)
    _routes: dict[str, Route] = field(default_factory=dict, repr=False)

    def call(self, handle: str, request: Element, cancellation: Cancellation) -> Element:
        # We clean up also after a caller who may no longer use the remote.
        route = self._routes.pop(handle, None) if markup.local_name(request) == "destroy" else None
        if not route:
            route = self._routes[handle] = Route.to(handle, self.remotes, self.token)
        return route.call(request, cancellation, is_short=False)

    def rows(self, handle: str, stream: str, cancellation: Cancellation) -> Generator[bytes, None, None]:
        peer = RemoteStream.at_remote(handle, stream, self.remotes, self.token, in_blocks=False, write=False)
        return _read(peer, cancellation)

    def put(self, handle: str, stream: str, chunks: Iterator[bytes], cancellation: Cancellation) -> None:
        peer = RemoteStream.at_remote(handle, stream, self.remotes, self.token, in_blocks=False, write=True)
        _write(peer, chunks, cancellation)


def link_to(address: str, here: InProcess, remotes: Remotes, token: str = "") -> Link:
    """`token` is the caller's own for another site. This site knows the caller, and needs none."""
    return here if here.container.path_of(address) else Guarded(remotes, token)


def _read(peer: SessionStream, cancellation: Cancellation) -> Generator[bytes, None, None]:
    try:
        yield from peer.read(True, cancellation)
    except TransferFailed as error:
        raise peer.fault or error from None


def _drain(stream: StreamedReply, cancellation: Cancellation) -> Generator[bytes, None, None]:
    try:
        with cancellation.calling(stream.abandon):
            yield from stream.chunks
    finally:
        stream.abandon()


def _write(peer: SessionStream, chunks: Iterator[bytes], cancellation: Cancellation) -> None:
    try:
        peer.write(chunks, cancellation)
    except TransferFailed as error:
        raise peer.fault or error from None
