"""A recipient that is a mailbox."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from urllib.parse import unquote

from gds.container.jobs.attempt import JobAttempt
from gds.container.jobs.context import JobContext
from gds.core.settings import MEGABYTE
from gds.errors import LimitExceeded
from gds.perform.activities.mail import posting
from gds.services.distribution.delivery import Delivery
from gds.services.distribution.recipients.content import DeliveryFile
from gds.transport.mail_message import MailMessage

_LONGEST_NAME = 40


@dataclass(frozen=True)
class MailRecipient:
    mailbox: str
    content: DeliveryFile

    @classmethod
    def to(cls, address: str, content: DeliveryFile, context: JobContext) -> "MailRecipient":
        mailbox = unquote(address[len("mailto:") :]) if address.lower().startswith("mailto:") else address
        posting(MailMessage((mailbox,), None, "", "data"), context.remotes)
        return cls(mailbox, content)

    def deliver(self, parcel: Delivery, attempt: JobAttempt) -> None:
        name = re.sub(r"[^\w .,:()-]+", " ", parcel.name)[:_LONGEST_NAME].strip()
        subject = f"Delivery {parcel.number}{f' of {name}' if name else ''}"
        letter = MailMessage((self.mailbox,), None, subject, self.content.file_name(parcel), parcel.id)
        address, target = posting(letter, attempt.context.remotes)
        with self.content.chunks(parcel, attempt.context.spool) as chunks:
            bounded = _at_most(chunks, attempt.context.container.limits.mail_megabytes)
            self.content.publish(parcel, bounded, target, address, f"mailto:{self.mailbox}", attempt)


def _at_most(chunks: Iterator[bytes], megabytes: int) -> Iterator[bytes]:
    size = 0
    for chunk in chunks:
        if (size := size + len(chunk)) > megabytes * MEGABYTE:
            raise LimitExceeded(
                f"The delivery is larger than {megabytes} MB (limits.mail_megabytes).",
                hint="Alter the format to parquet, or the recipient to a folder.",
            )
        yield chunk
