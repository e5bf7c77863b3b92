"""How the site calls an operation that has a whole reply: in the process, or through the outbound guard."""

from dataclasses import dataclass
from typing import Self

from gds import markup
from gds.container.access.caller import Caller
from gds.container.ogsi.service import GridService
from gds.core.cancellation import Cancellation
from gds.errors import AddressRefused, BadMessage, TransferFailed
from gds.markup import Element
from gds.soap import envelope
from gds.transport.base import Address
from gds.transport.guard import Remotes
from gds.transport.http import Http


def call_here(service: GridService, request: Element, caller: Caller) -> Element:
    """It does not ask whether the service admits the caller."""
    if not (method := service.operations().get(name := markup.local_name(request))):
        raise BadMessage(f"This service has no operation '{name}'.")
    reply: Element | bytes = getattr(service, method)(request, caller)
    return markup.parse(reply) if isinstance(reply, bytes) else reply


@dataclass(frozen=True)
class Route:
    http: Http
    address: Address

    @classmethod
    def to(cls, handle: str, remotes: Remotes, token: str = "") -> Self:
        """`token` is sent instead of the remote's."""
        address = remotes.locate(handle)
        if not isinstance(http := remotes.transport(address), Http):
            raise AddressRefused(f"{address} is not an HTTP address, so it is no service's.")
        return cls(http.with_token(token) if token else http, address)

    def call(self, request: Element, cancellation: Cancellation, *, is_short: bool = True) -> Element:
        message = envelope.around(markup.serialise(request))
        reply = self.http.call(self.address, message, cancellation, is_short=is_short)
        try:
            return envelope.reply_in(reply)
        except BadMessage as error:
            raise TransferFailed(f"{self.address} is no grid service: {error.message}") from None
