"""A delivery as a file: its rows in a format, or only its status."""

import ftplib
import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import PurePosixPath

from gds.builder import suffixes
from gds.builder.values import ROW_OUTPUTS
from gds.container.jobs.attempt import JobAttempt
from gds.container.jobs.rules import JobRules
from gds.container.staging import StagedDelivery
from gds.core import plugins
from gds.core.disk import Spool
from gds.errors import FailedForGood, TransferFailed, TransferRefused
from gds.rows.formats.base import Format, WriteOptions
from gds.services.distribution import delivery_xml
from gds.services.distribution.delivery import Delivery
from gds.transport.base import Address, Target
from gds.transport.gridftp.file_system import is_permanent


@dataclass(frozen=True)
class DeliveryFile:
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

    def file_name(self, parcel: Delivery) -> str:
        """It holds nothing that differs between attempts, and names sort as their deliveries were published."""
        suffix = ".json" if self.is_status else suffixes.for_format(self.row_format)
        kind = "" if not parcel.has_changes else ".whole" if parcel.is_whole else ".changes"
        return f"{parcel.number:010}-{parcel.id}{kind}{suffix}"

    @contextmanager
    def chunks(self, parcel: Delivery, spool: Spool) -> Iterator[Iterator[bytes]]:
        if self.is_status:
            yield iter([json.dumps(delivery_xml.facts_of(parcel)).encode() + b"\n"])
        else:
            encode = self._format.encode
            assert encode
            with parcel.rows() as rows:
                yield encode(rows, WriteOptions(scratch=spool.file))

    def publish(
        self,
        parcel: Delivery,
        chunks: Iterator[bytes],
        target: Target,
        address: Address,
        place: str,
        attempt: JobAttempt,
    ) -> None:
        """Whole or not at all. `place` is what the audit record calls the recipient."""
        delivery = StagedDelivery(attempt.context.staging, attempt.context.spool, address, attempt.cancellation)
        with attempt.audited_transfer("propagate", f"delivery {parcel.id}", place) as movement:
            movement.rows = 0 if self.is_status else parcel.inserts + parcel.updates + parcel.deletes
            try:
                delivery.stage(target, movement.passing(_checked(chunks, attempt)))
                attempt.cancellation.check()
                delivery.commit()
            except BaseException as error:
                delivery.abort()
                if isinstance(error, TransferFailed) and _would_recur(error):
                    raise TransferRefused(error.message, hint=error.hint) from None
                raise
        attempt.count(size=movement.size, rows=movement.rows)

    @property
    def _format(self) -> Format:
        found: Format = plugins.load("formats", self.row_format)
        return found


def _would_recur(error: TransferFailed) -> bool:
    if isinstance(cause := error.__cause__, ftplib.error_perm):
        return is_permanent(str(cause))
    return isinstance(error, FailedForGood) or isinstance(cause, PermissionError | NotADirectoryError)


def _checked(chunks: Iterator[bytes], attempt: JobAttempt) -> Iterator[bytes]:
    for chunk in chunks:
        attempt.cancellation.check()
        yield chunk
