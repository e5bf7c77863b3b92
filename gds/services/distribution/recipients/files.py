"""A recipient that is a URL: one file, a folder of files, or a web server."""

from dataclasses import dataclass
from urllib.parse import urlsplit

from gds.container.jobs.attempt import JobAttempt
from gds.container.jobs.context import JobContext
from gds.errors import AddressRefused
from gds.services.distribution.delivery import Delivery
from gds.services.distribution.recipients.content import DeliveryFile
from gds.transport.base import Address, Target
from gds.transport.http import Http


@dataclass(frozen=True)
class UrlRecipient:
    url: str
    content: DeliveryFile

    @classmethod
    def at(cls, url: str, content: DeliveryFile, context: JobContext, has_changes: bool) -> "UrlRecipient":
        (files := cls(url, content))._locate("delivery", has_changes, context)
        return files

    def deliver(self, parcel: Delivery, attempt: JobAttempt) -> None:
        address, target = self._locate(self.content.file_name(parcel), parcel.has_changes, attempt.context)
        if isinstance(target, Http):
            # A PUT would ask the server to forget the earlier changes.
            method = "POST" if self._would_overwrite(parcel.has_changes) else "PUT"
            target = target.sending(method, {"Content-Type": self.content.media_type, **_headers(parcel)})
        with self.content.chunks(parcel, attempt.context.spool) as chunks:
            self.content.publish(parcel, chunks, target, address, str(address), attempt)

    def _locate(self, name: str, has_changes: bool, context: JobContext) -> tuple[Address, Target]:
        url, mark, query = self.url.partition("?")
        address = context.remotes.locate(url + name * self._is_folder + mark + query, write=True)
        target = context.remotes.target(address)
        if self._would_overwrite(has_changes) and not isinstance(target, Http):
            raise AddressRefused(
                f"Each delivery would replace {address}, and the changes in it would be lost.",
                hint="Name a folder, with a closing /. It gets a file for each delivery.",
            )
        return address, target

    def _would_overwrite(self, has_changes: bool) -> bool:
        return has_changes and not self._is_folder and not self.content.is_status

    @property
    def _is_folder(self) -> bool:
        return urlsplit(self.url).path.endswith("/")


def _headers(parcel: Delivery) -> dict[str, str]:
    return {
        "Idempotency-Key": parcel.id,
        "GDS-Delivery-Number": str(parcel.number),
        "GDS-Has-Changes": str(parcel.has_changes).lower(),
        "GDS-Is-Whole": str(parcel.is_whole).lower(),
    }
