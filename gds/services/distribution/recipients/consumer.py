"""A recipient that is a consumption, at this site or another."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

from gds import markup
from gds.container.calls.outgoing import Route
from gds.container.calls.peers import PeerHttp
from gds.container.jobs.attempt import JobAttempt
from gds.container.jobs.context import JobContext
from gds.container.ogsi.service import StreamedBody
from gds.container.ogsi.takeover import HeldByPeer
from gds.core.cancellation import Cancellation
from gds.errors import AddressRefused, BadMessage, RequestIdTaken, TransferFailed
from gds.markup import GDS, Element, element
from gds.rows.formats import arrow
from gds.rows.formats.base import WriteOptions
from gds.services.distribution import delivery_xml
from gds.services.distribution.delivery import Delivery
from gds.soap import addresses, codings, envelope
from gds.transport.http import short_body

# The reply comes only when the load has committed.
_SILENT_SECONDS = 3600


@dataclass(frozen=True)
class ConsumerRecipient:
    handle: str
    is_status: bool

    @classmethod
    def at(cls, handle: str, is_status: bool, context: JobContext) -> "ConsumerRecipient":
        if path := context.container.path_of(handle):
            with suppress(HeldByPeer):
                consumption = context.container.admitted(path, context.caller, "putFully")
                if not hasattr(consumption, "deliver_data"):
                    raise AddressRefused("Of jobs, only a consumption without a subscription can be a recipient.")
        else:
            context.remotes.locate(handle, write=True)
        return cls(handle, is_status)

    def deliver(self, parcel: Delivery, attempt: JobAttempt) -> None:
        with attempt.audited_transfer("propagate", f"delivery {parcel.id}", self.handle) as movement:
            if self.is_status:
                self._call("deliverEvents", attempt, event := delivery_xml.to_xml(parcel))
                movement.size, movement.rows = len(markup.serialise(event)), 0
            else:
                reply = self._call("deliverData", attempt, delivery_xml.to_xml(parcel), element(GDS("format"), "arrow"))
                # Only a name is taken, so that no reply can lead the rows to another address.
                if not (stream := reply.findtext("{*}stream") or "").isalnum():
                    raise TransferFailed("The consumption has named no stream for the rows.")
                # No two of our deliveries have one id, so one that is taken has arrived.
                with parcel.rows() as rows, suppress(RequestIdTaken):
                    chunks = movement.passing(arrow.encode(rows, WriteOptions(lossless=True)))
                    if self._put(stream, chunks, attempt).findtext("{*}deliveryId") != parcel.id:
                        raise TransferFailed("The consumption has not confirmed the delivery.")
                movement.rows = parcel.inserts + parcel.updates + parcel.deletes
        attempt.count(size=movement.size, rows=movement.rows)

    def _call(self, operation: str, attempt: JobAttempt, *content: Element) -> Element:
        service, request = self.handle.rpartition("/")[0], element(GDS(operation), element(GDS("id"), self.handle))
        request.extend(content)
        return attempt.context.link(service).call(service, request, attempt.cancellation)

    def _put(self, stream: str, chunks: Iterator[bytes], attempt: JobAttempt) -> Element:
        context, below = attempt.context, addresses.STREAMS + stream
        if not (path := context.container.path_of(self.handle)):
            return _put_by(Route.to(self.handle + below, context.remotes), chunks, attempt.cancellation)
        try:
            consumption = context.container.find(path)
        except HeldByPeer as elsewhere:
            http = PeerHttp(elsewhere.sibling, context.caller)
            return _put_by(Route(http, http.address(path + below)), chunks, attempt.cancellation)
        consumption.admit(context.caller, "putFully")
        return _put_here(consumption.upload(stream, context.caller), chunks, attempt.cancellation)


def _put_by(route: Route, chunks: Iterator[bytes], cancellation: Cancellation) -> Element:
    body, headers = codings.upload(chunks, packs=codings.is_far(route.address.host))
    with route.http.converse("PUT", route.address, cancellation, body, headers, _SILENT_SECONDS) as response:
        reply = short_body(response, route.address)
    try:
        envelope.body_of(markup.parse(reply))
    except BadMessage:
        raise TransferFailed(f"The consumption's site answered with the HTTP status {response.status_code}.") from None
    return envelope.reply_in(reply)


def _put_here(upload: StreamedBody, chunks: Iterator[bytes], cancellation: Cancellation) -> Element:
    try:
        with cancellation.calling(upload.abandon):
            for chunk in chunks:
                upload.write(chunk)
            return upload.finish()
    except BaseException:
        upload.abandon()
        raise
