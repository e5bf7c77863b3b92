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
from gds.services.distribution.delivery import Delivery, delivery_to_xml


@dataclass(frozen=True)
class ConsumptionRecipient:
    """A recipient that is sent deliverData, or deliverEvents for a status."""

    handle: str
    is_status: bool

    @classmethod
    def at(cls, handle: str, is_status: bool, context: JobContext) -> "ConsumptionRecipient":
        link = context.link()
        if link.is_remote(handle):
            context.remotes.locate(handle, write=True)
        elif (consumption := link.check_admits(handle, "putFully")) and not hasattr(consumption, "deliver_data"):
            raise AddressRefused("Of jobs, only a consumption without a subscription can be a recipient.")
        return cls(handle, is_status)

    def deliver(self, delivery: Delivery, attempt: JobAttempt) -> None:
        with attempt.audited_transfer("propagate", f"delivery {delivery.id}", self.handle) as transfer:
            if self.is_status:
                self._call("deliverEvents", attempt, event := delivery_to_xml(delivery))
                transfer.size, transfer.rows = len(markup.serialise(event)), 0
            else:
                reply = self._call("deliverData", attempt, delivery_to_xml(delivery), element(GDS("format"), "arrow"))
                # Only a name is taken, so that no reply can lead the rows to another address.
                if not (stream := reply.findtext("{*}stream") or "").isalnum():
                    raise TransferFailed("The consumption has named no stream for the rows.")
                # No two of our deliveries have one id, so one that is taken has arrived.
                with delivery.rows() as rows, suppress(RequestIdTaken):
                    chunks = transfer.passing(arrow.encode(rows, WriteOptions(lossless=True)))
                    reply = attempt.context.link().upload(self.handle, stream, chunks, attempt.cancellation)
                    if reply.findtext("{*}deliveryId") != delivery.id:
                        raise TransferFailed("The consumption has not confirmed the delivery.")
                transfer.rows = delivery.row_count
        attempt.count(size=transfer.size, rows=transfer.rows)

    def _call(self, operation: str, attempt: JobAttempt, *content: Element) -> Element:
        service, request = self.handle.rpartition("/")[0], element(GDS(operation), element(GDS("id"), self.handle))
        request.extend(content)
        return attempt.context.link().call(service, request, attempt.cancellation)
