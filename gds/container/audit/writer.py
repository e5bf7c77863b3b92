"""Writes a server's records: each before its request runs, and again when that ends."""

import hashlib
import json
import logging
import secrets
import threading
import weakref
from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from typing import Any

from sqlalchemy import bindparam, or_
from sqlalchemy.exc import SQLAlchemyError

from gds.container.audit import redaction, retention
from gds.container.audit.record import AuditRecord, Outcome, WriteOutcome
from gds.container.state import credentials
from gds.container.state.database import StateDatabase
from gds.container.state.direct import Statement
from gds.container.state.group_commit import GroupCommit
from gds.container.state.tables import audit_records as records
from gds.core.settings import MEGABYTE, Limits
from gds.core.timer import Periodic, Timer
from gds.errors import AuditUnavailable, DiskFull, GdsError, to_public_error
from gds.markup import Element

_REFUSAL_WINDOW_SECONDS = 60
# In that time: from one user or one stranger's address, and from all strangers together.
_REFUSALS_FROM_ONE = 60
_REFUSALS_FROM_STRANGERS = 600
_INSERT = records.insert()
_UPDATE = records.update().where(records.c.id == bindparam("which"))
# Also those that another server has closed, because it took this one for dead.
_UNDECIDED = (Outcome.UNCOMMITTED, Outcome.ROLLED_BACK, Outcome.CUT_OFF)
_UPDATE_WRITERS = records.update().where(
    records.c.transaction == bindparam("which"),
    records.c.writes.is_not(None),
    or_(*(records.c.outcome == outcome.value for outcome in _UNDECIDED)),
)
_KNOWN_AT_THE_END = (
    *("ended", "outcome", "fault", "message", "writes", "transaction", "parts", "size"),
    *("rows", "rows_changed", "bytes_out", "bytes_in"),
)
_REFUSED_DOCUMENT_BYTES = 4096
# About what a record's other columns and its index entries take.
_OVERHEAD_BYTES = 500
_SECONDS_BETWEEN_ROUNDS = 5
_SECONDS_BETWEEN_TRIMS = 600

# A record, and the document of its request.
Begun = tuple[AuditRecord, Element | None]

log = logging.getLogger(__name__)


class RefusalLimiter:
    """A bound on how many refusals get a record of their own. The rest are only counted."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._since: float | None = None
        self._admitted: Counter[tuple[str | None, str]] = Counter()
        self._strangers = 0
        self._summaries: dict[tuple[str | None, str, Outcome], AuditRecord] = {}

    def admit(self, record: AuditRecord) -> bool:
        user, address = source = (record.user, "" if record.user else record.address)
        with self._lock:
            self._since = self._since or record.started
            if self._admitted[source] < _REFUSALS_FROM_ONE and (user or self._strangers < _REFUSALS_FROM_STRANGERS):
                self._admitted[source] += 1
                self._strangers += not user
                return True
            address = address if source in self._admitted else ""
            message = "So many calls were refused that these were only counted."
            first = AuditRecord(
                user, address, None, "", "", record.outcome, None, record.started, message=message, calls=0
            )
            summary = self._summaries.setdefault((user, address, record.outcome), first)
            summary.calls += 1
            summary.ended = record.ended
            return False

    def take_summaries(self, now: float | None) -> list[AuditRecord]:
        """Once the time is up, or at once without `now`: the counts, which then start again."""
        with self._lock:
            if self._since is None or (now and self._since <= now < self._since + _REFUSAL_WINDOW_SECONDS):
                return []
            summaries = list(self._summaries.values())
            self._since, self._admitted, self._strangers, self._summaries = None, Counter(), 0, {}
            return summaries


class AuditWriter:
    """The writer of one server's audit records. A request that it cannot record does not run."""

    def __init__(self, state: StateDatabase, limits: Limits, clock: Callable[[], float], timer: Timer) -> None:
        # Each is told of every request that ends, and of every refusal. The latter has no id if it was only counted.
        self.listeners: list[Callable[[AuditRecord], None]] = []
        self._state, self._limits, self._clock = state, limits, clock
        self._writer = secrets.token_hex(8)
        self._refusals = RefusalLimiter()
        # The requests that are running, each with the size of its stored document.
        self._open: dict[int | None, int] = {}
        # Outcomes that could not be written yet, in order. No request starts meanwhile, so they are few.
        self._unwritten: deque[tuple[Statement, dict[str, Any]]] = deque()
        self._flushing = threading.Lock()
        self._recorded_errors: weakref.WeakSet[GdsError] = weakref.WeakSet()
        self._bytes_since_trim = 0
        self._beginnings, self._endings = GroupCommit(self.begin_all), GroupCommit(self.finish_all)
        # Each runs whether or not the other fails: on a full disk, trimming is what may let the rest succeed.
        self._upkeep = Periodic(timer, _SECONDS_BETWEEN_ROUNDS, _logging_failure()(self.catch_up), "audit")
        self._trimmer = Periodic(timer, _SECONDS_BETWEEN_TRIMS, _logging_failure()(self.trim), "audit")

    @property
    def running_requests(self) -> int:
        return len(self._open)

    def begin(self, record: AuditRecord, document: Element | None) -> None:
        """The request may run only if this returns."""
        self.begin_all([(record, document)])

    def begin_soon(self, record: AuditRecord, document: Element | None) -> Callable[[], None]:
        """Gives the function that does as `begin`, in one write with the other records that are then waiting."""
        return self._beginnings.add((record, document))

    def begin_all(self, begun: Sequence[Begun]) -> None:
        sizes = self._insert(begun, self._limits.audit_document_kilobytes * 1024)
        for (record, _), size in zip(begun, sizes, strict=True):
            self._open[record.id] = size

    def finish(self, record: AuditRecord, error: GdsError | None) -> None:
        """What has happened stands, so this never fails: an outcome that cannot be written now is written later."""
        self.finish_all([(record, error)])

    def finish_soon(self, record: AuditRecord, error: GdsError | None) -> Callable[[], None]:
        return self._endings.add((record, error))

    def finish_all(self, ended: Sequence[tuple[AuditRecord, GdsError | None]]) -> None:
        rows = []
        for record, error in ended:
            record.ended = self._clock()
            if record.outcome is Outcome.RUNNING:
                record.outcome = Outcome.of_run(error)
            if error:
                record.fault, record.message = error.code, error.message
            if (size := self._open.pop(record.id, None)) is not None:
                columns = columns_of(record, size)
                rows.append({name: columns[name] for name in _KNOWN_AT_THE_END} | {"which": record.id})
        if rows:
            self._write_soon(_UPDATE, *rows)
        for record, _ in ended:
            self._notify(record)

    @contextmanager
    def recording(self, record: AuditRecord, document: Element, *, only_stops: bool = False) -> Iterator[None]:
        """For a request that is over when the block ends.

        One that only stops work runs even unrecorded: it frees locks, and shows in the records of what it stopped.
        """
        record.started = self._clock()
        with suppress(AuditUnavailable) if only_stops else nullcontext():
            self.begin(record, document)
        try:
            yield
        except Exception as cause:
            self._recorded_errors.add(error := to_public_error(cause))
            self.finish(record, error)
            raise error from None
        self.finish(record, None)

    def refuse(self, record: AuditRecord, error: GdsError, document: Element | None) -> None:
        """An error gets one record, however many layers report it on its way out."""
        if error in self._recorded_errors:
            return
        self._recorded_errors.add(error)
        record.outcome, record.fault, record.message = Outcome.of_refusal(error), error.code, error.message
        record.started = record.ended = self._clock()
        if self._refusals.admit(record):
            with suppress(AuditUnavailable):
                self._insert([(record, document)], _REFUSED_DOCUMENT_BYTES)
        self._notify(record)

    def before_commit(self, transaction: str) -> None:
        """If the server dies from here on, nobody knows what became of the transaction's writes."""
        self._write_now(_UPDATE_WRITERS, {"writes": WriteOutcome.UNKNOWN.value, "which": transaction})

    def finish_transaction(self, transaction: str, writes: WriteOutcome) -> None:
        outcome = {WriteOutcome.APPLIED: Outcome.COMPLETED, WriteOutcome.NOT_APPLIED: Outcome.ROLLED_BACK}.get(writes)
        values = {"outcome": (outcome or Outcome.FAILED).value, "writes": writes.value}
        self._write_soon(_UPDATE_WRITERS, values | {"which": transaction})

    def catch_up(self) -> None:
        """One round of upkeep."""
        self._flush()
        retention.report_alive(self._state, self._writer)
        retention.close_abandoned(self._state)
        self._insert_summaries(self._refusals.take_summaries(self._clock()))

    def trim(self) -> None:
        self._bytes_since_trim = 0
        retention.trim(self._state, self._limits, self._clock())

    @contextmanager
    def running(self) -> Iterator[None]:
        retention.forget_other_writers(self._state)
        self.catch_up()
        self._upkeep.start()
        self._trimmer.start(0)
        try:
            yield
        finally:
            self._upkeep.stop()
            self._trimmer.stop()
            with _logging_failure():
                self._flush()
                self._insert_summaries(self._refusals.take_summaries(None))
                retention.sign_off(self._state, self._writer)

    def _insert_summaries(self, summaries: list[AuditRecord]) -> None:
        for record in summaries:
            self._insert([(record, None)], 0)

    def _insert(self, new: Sequence[Begun], most_bytes: int) -> list[int]:
        """Returns the size of each stored document."""
        rows = [self._row(record, document, most_bytes) for record, document in new]
        for (record, _), row, key in zip(new, rows, self._write_now(_INSERT, *rows), strict=True):
            record.id = key
            self._bytes_since_trim += row["size"]
        if self._bytes_since_trim > self._limits.audit_megabytes * MEGABYTE / 50:
            self._trimmer.wake()
        return [len(row["document"] or b"") for row in rows]

    def _row(self, record: AuditRecord, document: Element | None, most_bytes: int) -> dict[str, Any]:
        record.started = record.started or self._clock()
        stored = None
        if document is not None:
            whole, hidden = redaction.redact_document(document)
            record.document_bytes, record.document_sha256 = len(whole), hashlib.sha256(whole).hexdigest()
            stored = whole[:most_bytes].decode(errors="ignore").encode()
            record.message = record.message and credentials.hide_words(record.message, hidden)
        record.service = redaction.redact_line(record.service, 300)
        record.operation = redaction.redact_line(record.operation, 60)
        values = columns_of(record, len(stored or b""))
        fixed = {"writer": self._writer, "shelf": retention.category_of(record), "document": stored}
        return values | fixed

    def _write_now(self, statement: Statement, *rows: dict[str, Any]) -> list[int | None]:
        try:
            self._flush()
            return self._state.write_all(statement, rows)
        except (SQLAlchemyError, GdsError) as error:
            _log_failure(error)
            hint = "Try again later. The site's owner will find the cause in its log."
            raise AuditUnavailable(
                "The site cannot write its audit record, so the request was not run.",
                hint=f"{error.message} {error.hint}" if isinstance(error, DiskFull) else hint,
            ) from None

    def _write_soon(self, statement: Statement, *rows: dict[str, Any]) -> None:
        try:
            self._write_now(statement, *rows)
        except AuditUnavailable:
            self._unwritten.extend((statement, values) for values in rows)

    def _flush(self) -> None:
        if self._unwritten:
            with self._flushing:
                while self._unwritten:
                    self._state.write(*self._unwritten[0])
                    self._unwritten.popleft()

    def _notify(self, record: AuditRecord) -> None:
        for listener in self.listeners:
            listener(record)


def columns_of(record: AuditRecord, document_bytes: int) -> dict[str, Any]:
    clean = [
        vars(part) | {"name": redaction.redact_line(part.name, 100), "place": redaction.redact_line(part.place)}
        for part in record.parts
    ]
    parts, message = json.dumps(clean), record.message and redaction.redact_line(record.message, 500)
    size = _OVERHEAD_BYTES + document_bytes + len(parts) + len(f"{message}{record.service}{record.operation}".encode())
    words = {"outcome": record.outcome.value, "writes": record.writes and record.writes.value}
    columns = vars(record) | words | {"parts": parts, "message": message, "size": size}
    del columns["id"]
    return columns


def _log_failure(error: Exception) -> None:
    """SQLAlchemy's own text would quote the record, and so the caller's SQL."""
    log.error("Cannot write the audit record: %s", str(getattr(error, "orig", error)).partition("\n")[0])


@contextmanager
def _logging_failure() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        _log_failure(error)
