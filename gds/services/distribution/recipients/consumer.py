"""A recipient that is a consumption, at this site or another."""

from contextlib import suppress
from dataclasses import dataclass

from gds import markup
from gds.container.jobs.attempt import JobAttempt
from gds.container.jobs.context import JobContext
from gds.errors import AddressRefused, RequestIdTaken, TransferFailed
from gds.markup import GDS, Element, element
from gds.rows.formats import arrow
from gds.rows.formats.base import WriteOptions
from gds.services.distribution import delivery_xml
from gds.services.distribution.delivery import Delivery


@dataclass(frozen=True)
class ConsumerRecipient:
    handle: str
    is_status: bool

    @classmethod
    def at(cls, handle: str, is_status: bool, context: JobContext) -> "ConsumerRecipient":
        link = context.link()
        if link.is_remote(handle):
            context.remotes.locate(handle, write=True)
        elif (consumption := link.check_admits(handle, "putFully")) and not hasattr(consumption, "deliver_data"):
            raise AddressRefused("Of jobs, only a consumption without a subscription can be a recipient.")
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
                    reply = attempt.context.link().upload(self.handle, stream, chunks, attempt.cancellation)
                    if reply.findtext("{*}deliveryId") != parcel.id:
                        raise TransferFailed("The consumption has not confirmed the delivery.")
                movement.rows = parcel.inserts + parcel.updates + parcel.deletes
        attempt.count(size=movement.size, rows=movement.rows)

    def _call(self, operation: str, attempt: JobAttempt, *content: Element) -> Element:
        service, request = self.handle.rpartition("/")[0], element(GDS(operation), element(GDS("id"), self.handle))
        request.extend(content)
        return attempt.context.link().call(service, request, attempt.cancellation)
