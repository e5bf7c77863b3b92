"""How one caller reaches a service: in the process if it is this site's, else through the outbound guard."""

from collections.abc import Generator
from dataclasses import dataclass
from typing import Any, Protocol

from gds import markup
from gds.access.caller import Caller
from gds.activities.gdt_peer import LocalPeer
from gds.activities.gdt_remote import RemotePeer
from gds.cancellation import Cancellation
from gds.errors import AddressRefused
from gds.markup import Element
from gds.ogsi.container import Container
from gds.soap import envelope
from gds.transport.guard import Remotes
from gds.transport.http import Http


class Link(Protocol):
    def call(self, handle: str, request: Element, cancellation: Cancellation) -> Element:
        """The reply to an operation. A fault is raised."""

    def rows(self, handle: str, stream: str, cancellation: Cancellation) -> Generator[bytes, None, None]:
        """A session's stream as lossless Arrow: the whole of it, or an error."""


@dataclass(frozen=True)
class InProcess:
    container: Container
    caller: Caller

    def call(self, handle: str, request: Element, cancellation: Cancellation) -> Element:
        service, name = self._find(handle), markup.local_name(request)
        service.admit(self.caller, name)
        reply = getattr(service, service.operations()[name])(request, self.caller)
        return markup.parse(reply) if isinstance(reply, bytes) else reply

    def rows(self, handle: str, stream: str, cancellation: Cancellation) -> Generator[bytes, None, None]:
        peer = LocalPeer(handle, stream, lambda: self._find(handle).streams_for(self.caller, stream))
        return peer.read(True, cancellation)

    def _find(self, handle: str) -> Any:
        return self.container.find(self.container.path_of(handle) or "")


@dataclass(frozen=True)
class Guarded:
    remotes: Remotes
    # The caller's own for that site. Without one, the remote's is sent.
    token: str = ""

    def call(self, handle: str, request: Element, cancellation: Cancellation) -> Element:
        address = self.remotes.locate(handle)
        if not isinstance(http := self.remotes.transport(address), Http):
            raise AddressRefused(f"{address} is not an HTTP address.")
        http = http.with_token(self.token) if self.token else http
        return envelope.reply_in(http.call(address, envelope.around(markup.serialise(request)), cancellation))

    def rows(self, handle: str, stream: str, cancellation: Cancellation) -> Generator[bytes, None, None]:
        peer = RemotePeer.at_remote(handle, stream, self.remotes, self.token, in_blocks=False, write=False)
        return peer.read(True, cancellation)
