"""Recipients that take a delivery as a file: a URL, a folder, a web server or a mailbox."""

import ftplib
import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import PurePosixPath
from urllib.parse import unquote, urlsplit

from gds.builder import suffixes
from gds.builder.values import ROW_OUTPUTS
from gds.container.jobs.attempt import JobAttempt
from gds.container.jobs.context import JobContext
from gds.container.jobs.rules import JobRules
from gds.container.staging import StagedDelivery
from gds.core import plugins
from gds.core.disk import Spool
from gds.core.settings import MEGABYTE
from gds.errors import AddressRefused, FailedForGood, LimitExceeded, TransferFailed, TransferRefused
from gds.perform.activities.mail import posting
from gds.rows.formats.base import Format, WriteOptions
from gds.services.distribution.delivery import Delivery, delivery_fields
from gds.soap.compound import ALL_COMPOUND
from gds.transport.base import Address, Target
from gds.transport.gridftp.file_system import is_permanent
from gds.transport.http import Http
from gds.transport.mail_message import MailMessage

_LONGEST_NAME = 40


@dataclass(frozen=True)
class DeliveryFile:
    """The file that stands for a delivery: its rows in a format, or only its status."""

    row_format: str
    is_status: bool

    @classmethod
    def of(cls, rules: JobRules, path: str) -> "DeliveryFile":
        usual = suffixes.WRITTEN.get("" if path.endswith("/") else PurePosixPath(path).suffix.lower(), "webrowset")
        is_status = rules.choice("information", ("data", "status"), "data") == "status"
        return cls(rules.choice("format", ROW_OUTPUTS, usual), is_status)

    @property
    def media_type(self) -> str:
        return "application/json" if self.is_status else self._format.media_type

    def file_name(self, delivery: Delivery) -> str:
        suffix = ".json" if self.is_status else suffixes.for_format(self.row_format)
        return suffixes.delivery_name(delivery.number, delivery.id, delivery.has_changes, delivery.is_whole) + suffix

    @contextmanager
    def chunks(self, delivery: Delivery, spool: Spool) -> Iterator[Iterator[bytes]]:
        if self.is_status:
            yield iter([json.dumps(delivery_fields(delivery)).encode() + b"\n"])
        else:
            encode = self._format.encode
            assert encode
            with delivery.rows() as rows:
                # A job has no `asText`, so a value that does not fit would stop it for good.
                yield encode(rows, WriteOptions(ALL_COMPOUND, scratch=spool.file))

    def publish(
        self,
        delivery: Delivery,
        chunks: Iterator[bytes],
        target: Target,
        address: Address,
        target_name: str,
        attempt: JobAttempt,
    ) -> None:
        """Write the whole file or none. `target_name` is what the audit record calls the recipient."""
        staged = StagedDelivery(attempt.context.staging, attempt.context.spool, address, attempt.cancellation)
        with attempt.audited_transfer("propagate", f"delivery {delivery.id}", target_name) as transfer:
            transfer.rows = 0 if self.is_status else delivery.row_count
            try:
                staged.stage(target, transfer.passing(_checked(chunks, attempt)))
                attempt.cancellation.check()
                staged.commit()
            except BaseException as error:
                staged.abort()
                if isinstance(error, TransferFailed) and _would_recur(error):
                    raise TransferRefused(error.message, hint=error.hint) from None
                raise
        attempt.count(size=transfer.size, rows=transfer.rows)

    @property
    def _format(self) -> Format:
        found: Format = plugins.load("formats", self.row_format)
        return found


@dataclass(frozen=True)
class UrlRecipient:
    """A recipient that is one file, a folder of files, or a web server."""

    url: str
    content: DeliveryFile

    def deliver(self, delivery: Delivery, attempt: JobAttempt) -> None:
        address, target = self.locate(self.content.file_name(delivery), delivery.has_changes, attempt.context)
        if isinstance(target, Http):
            # A PUT would ask the server to forget the earlier changes.
            method = "POST" if self._would_overwrite(delivery.has_changes) else "PUT"
            target = target.sending(method, {"Content-Type": self.content.media_type, **_headers(delivery)})
        with self.content.chunks(delivery, attempt.context.spool) as chunks:
            self.content.publish(delivery, chunks, target, address, str(address), attempt)

    def locate(self, name: str, has_changes: bool, context: JobContext) -> tuple[Address, Target]:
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


@dataclass(frozen=True)
class MailRecipient:
    """A recipient that gets each delivery as an attachment."""

    mailbox: str
    content: DeliveryFile

    @classmethod
    def to(cls, address: str, content: DeliveryFile, context: JobContext) -> "MailRecipient":
        mailbox = unquote(address[len("mailto:") :]) if address.lower().startswith("mailto:") else address
        posting(MailMessage((mailbox,), None, "", "data"), context.remotes)
        return cls(mailbox, content)

    def deliver(self, delivery: Delivery, attempt: JobAttempt) -> None:
        name = re.sub(r"[^\w .,:()-]+", " ", delivery.name)[:_LONGEST_NAME].strip()
        subject = f"Delivery {delivery.number}{f' of {name}' if name else ''}"
        message = MailMessage((self.mailbox,), None, subject, self.content.file_name(delivery), delivery.id)
        address, target = posting(message, attempt.context.remotes)
        with self.content.chunks(delivery, attempt.context.spool) as chunks:
            bounded = _at_most(chunks, attempt.context.container.limits.mail_megabytes)
            self.content.publish(delivery, bounded, target, address, f"mailto:{self.mailbox}", attempt)


def _would_recur(error: TransferFailed) -> bool:
    if isinstance(cause := error.__cause__, ftplib.error_perm):
        return is_permanent(str(cause))
    return isinstance(error, FailedForGood) or isinstance(cause, PermissionError | NotADirectoryError)


def _checked(chunks: Iterator[bytes], attempt: JobAttempt) -> Iterator[bytes]:
    for chunk in chunks:
        attempt.cancellation.check()
        yield chunk


def _at_most(chunks: Iterator[bytes], megabytes: int) -> Iterator[bytes]:
    size = 0
    for chunk in chunks:
        if (size := size + len(chunk)) > megabytes * MEGABYTE:
            raise LimitExceeded(
                f"The delivery is larger than {megabytes} MB (limits.mail_megabytes).",
                hint="Alter the format to parquet, or the recipient to a folder.",
            )
        yield chunk


def _headers(delivery: Delivery) -> dict[str, str]:
    return {
        "Idempotency-Key": delivery.id,
        "GDS-Delivery-Number": str(delivery.number),
        "GDS-Has-Changes": str(delivery.has_changes).lower(),
        "GDS-Is-Whole": str(delivery.is_whole).lower(),
    }
