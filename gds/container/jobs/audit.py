"""The audit record of data that a job moves outside a session. A session's requests record themselves."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from gds.container.audit.record import AuditedStream, AuditRecord, StreamDigest
from gds.container.audit.writer import AuditWriter
from gds.errors import GdsError, InternalError, Terminated


@dataclass
class AuditedTransfer:
    """Send the bytes through `passing`. Of bytes that do not pass the site, set what is known."""

    size: int = 0
    rows: int | None = None
    # Of the whole file, as the recipient has it.
    sha256: str | None = None
    # Any other checksum, such as `md5:HEX`.
    checksum: str | None = None

    def passing(self, chunks: Iterator[bytes]) -> Iterator[bytes]:
        tally = StreamDigest()
        for chunk in chunks:
            tally.add(chunk)
            self.size = tally.size
            yield chunk
        self.sha256 = tally.sha256


@contextmanager
def recorded(trail: AuditWriter, record: AuditRecord, source: str, target: str) -> Iterator[AuditedTransfer]:
    def note(error: GdsError | None) -> None:
        sha256 = None if error else movement.sha256
        name = movement.checksum if movement.checksum and not error else ""
        record.parts = [
            AuditedStream(kind, name, place, not error, movement.rows, movement.size, sha256)
            for kind, place in (("input", source), ("delivery", target))
        ]
        record.rows, record.bytes_out = movement.rows or 0, movement.size
        trail.finish(record, error)

    movement, record.parts = (
        AuditedTransfer(),
        [AuditedStream("input", "", source), AuditedStream("delivery", "", target)],
    )
    trail.begin(record, None)
    try:
        yield movement
    except BaseException as cause:
        note(_reason(cause))
        raise
    note(None)


def _reason(cause: BaseException) -> GdsError:
    if isinstance(cause, GdsError):
        return cause
    # A generator that is closed early has not delivered the whole.
    return (
        InternalError("It failed unexpectedly.") if isinstance(cause, Exception) else Terminated("It was broken off.")
    )
