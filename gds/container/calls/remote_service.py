"""A service at another server, as the site calls it over HTTP."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

from gds import markup
from gds.container.ogsi.service import StreamedReply
from gds.core.cancellation import Cancellation
from gds.errors import AddressRefused, BadMessage, CallerGone, GdsError, TransferFailed
from gds.markup import Element
from gds.soap import addresses, codings, envelope
from gds.transport.base import Address
from gds.transport.guard import Remotes
from gds.transport.http import Http, short_body

# The reply to an upload comes only when its load has committed.
_UPLOAD_REPLY_SECONDS = 3600


@dataclass(frozen=True)
class RemoteService:
    """An address that the outbound guard has allowed, with the credentials that go there."""

    http: Http
    address: Address
    # None for a cluster peer, which needs no remote.
    remotes: Remotes | None = None

    @classmethod
    def at(cls, handle: str, remotes: Remotes, token: str) -> Self:
        """A `token` is sent instead of the remote's."""
        address = remotes.locate(handle)
        if not isinstance(http := remotes.transport(address), Http):
            raise AddressRefused(f"{address} is not an HTTP address, so it is no service's.")
        return cls(http.with_token(token) if token else http, address, remotes)

    def call(self, request: Element, cancellation: Cancellation, *, is_short: bool) -> Element:
        message = envelope.around(markup.serialise(request))
        try:
            reply = self.http.call(self.address, message, cancellation, is_short=is_short)
        except TransferFailed as error:
            raise self._unreachable(error) from None
        return self._reply_in(reply)

    def call_streaming(self, request: Element) -> StreamedReply:
        message, cancellation = envelope.around(markup.serialise(request)), Cancellation()

        def chunks() -> Iterator[bytes]:
            headers = {"Content-Type": envelope.CONTENT_TYPE}
            try:
                with self.http.converse("POST", self.address, cancellation, message, headers) as response:
                    if not response.is_success:
                        self._reply_in(short_body(response, self.address))
                    yield from response.iter_bytes()
            except TransferFailed as error:
                raise self._unreachable(error) from None

        gone = CallerGone("The caller hung up.")
        return StreamedReply(chunks(), envelope.CONTENT_TYPE, lambda: cancellation.cancel(gone))

    def upload(self, stream: str, chunks: Iterator[bytes], cancellation: Cancellation) -> Element:
        address = self.stream_address(stream, write=True)
        body, headers = codings.upload(chunks, compresses=codings.is_far(address.host))
        with self.http.converse("PUT", address, cancellation, body, headers, _UPLOAD_REPLY_SECONDS) as response:
            reply = short_body(response, address)
        return self._reply_in(reply, f"answered with the HTTP status {response.status_code}")

    def stream_address(self, stream: str, *, write: bool) -> Address:
        address = replace(self.address, path=self.address.path + addresses.STREAMS + stream, query="")
        return self.remotes.locate(str(address), write=write) if self.remotes else address

    def _reply_in(self, message: bytes, symptom: str = "is no grid service") -> Element:
        try:
            body = envelope.body_of(markup.parse(message))
        except BadMessage as error:
            raise TransferFailed(f"{self.address} {symptom}: {error.message}") from None
        if fault := envelope.error_in(body):
            raise fault
        return body

    def _unreachable(self, error: TransferFailed) -> GdsError:
        return error
