"""What a request takes in and gives out, and what becomes of its writes, for its audit record."""

import re
from collections.abc import Callable, Collection, Iterator
from copy import deepcopy

from gds.container.access.caller import Caller
from gds.container.audit.record import AuditedStream, AuditRecord, Outcome, StreamDigest, WriteOutcome
from gds.errors import GdsError
from gds.markup import Element
from gds.perform.activity import Activity, Input
from gds.perform.transactions import LongTransaction
from gds.perform.wiring import Wiring

_UPDATE_COUNT = re.compile(rb'updateCount="(\d+)"')


class Provenance:
    """The builder of one request's audit record."""

    def __init__(self, wiring: Wiring) -> None:
        self._wiring, self._plan = wiring, wiring.plan
        scope = wiring.scope
        self._audit = scope.container.audit
        self._record = AuditRecord(scope.caller.name, scope.caller.address, scope.name, self._plan.service, "perform")
        self._writers = self._plan.writers
        self._record.transaction = wiring.work.name if isinstance(wiring.work, LongTransaction) else None
        self.writes = WriteOutcome.PENDING
        self.published: set[Activity] = set()
        # Who has asked for each stream, to read it or to send it.
        names = [activity.name for activity in self._plan.activities] + [result.name for result in self._plan.results]
        self._other_ends: dict[str, dict[str, None]] = {name: {} for name in names}
        self._write_beginning: Callable[[], None] | None = None

    def announce(self) -> None:
        """`begin` is to follow soon, so the record can be written together with others."""
        self._write_beginning = self._audit.begin_soon(self._first_record(), self._document())

    def begin(self) -> None:
        if self._write_beginning:
            self._write_beginning()
        else:
            self._audit.begin(self._first_record(), self._document())

    def note_commit(self, error: GdsError | None) -> None:
        if self.writes is WriteOutcome.PENDING:
            self.writes = WriteOutcome.after_failed_commit(error) if error else WriteOutcome.APPLIED

    def note_other_end(self, stream: str, caller: Caller) -> None:
        if stream in self._other_ends:
            self._other_ends[stream][f"{caller.name or 'anonymous'} at {caller.address}"] = None

    def finish(self, error: GdsError | None, unread: Collection[str]) -> Callable[[], None]:
        """It gives the function that writes the outcome."""
        record, wiring = self._record, self._wiring
        if self._writers:
            record.writes = self._write_outcome(error)
        if record.writes is WriteOutcome.PENDING:
            record.outcome = Outcome.UNCOMMITTED
        record.parts = list(self._parts(unread, not error))
        record.rows = sum(wiring.rows_written.values())
        if record.writes in (WriteOutcome.APPLIED, WriteOutcome.PENDING, WriteOutcome.UNKNOWN):
            receipts = (wiring.receipts.get(output.name, b"") for writer in self._writers for output in writer.outputs)
            record.rows_changed = sum(int(count) for receipt in receipts for count in _UPDATE_COUNT.findall(receipt))
        record.bytes_in = sum(part.bytes or 0 for part in record.parts if part.kind == "input")
        record.bytes_out = sum(part.bytes or 0 for part in record.parts if part.kind != "input")
        return self._audit.finish_soon(record, error)

    def _first_record(self) -> AuditRecord:
        record = self._record
        record.writes = self.writes if self._writers else None
        record.parts = list(self._parts([result.name for result in self._plan.results], False))
        return record

    def _write_outcome(self, error: GdsError | None) -> WriteOutcome:
        if self._wiring.work.irreversible_change:
            return WriteOutcome.UNKNOWN
        if self.writes is not WriteOutcome.PENDING:
            return self.writes
        if not error:
            return WriteOutcome.PENDING if self._record.transaction else WriteOutcome.APPLIED
        # The database commits such a statement by itself, perhaps just before the request failed.
        stands_alone = any(writer.stands_alone for writer in self._writers)
        return WriteOutcome.UNKNOWN if stands_alone else WriteOutcome.NOT_APPLIED

    def _document(self) -> Element | None:
        """As it was sent and, if it executes a request that was stored before, with that request."""
        sent, holder = self._plan.document, self._plan.holder
        if sent is None or holder is None or sent in (holder, holder.getparent()):
            return sent
        (whole := deepcopy(sent)).append(deepcopy(holder))
        return whole

    def _parts(self, unread: Collection[str], has_succeeded: bool) -> Iterator[AuditedStream]:
        wiring, holders = self._wiring, {activity for activity, _ in self._wiring.sinks}
        yield from wiring.scope.sources_read()
        for activity in self._plan.activities:
            for output in activity.outputs if activity.origin else ():
                counts = (count for link, count in wiring.rows_read.copy().items() if link.source == output.name)
                rows = max(counts, default=None)
                location = self._with_other_ends(activity.origin or "", activity.name)
                yield wiring.tallies[output].part("input", activity.name, location, activity in wiring.finished, rows)
            if activity.destination or activity in holders:
                whole = activity in self.published if activity in holders else has_succeeded
                location = activity.destination or activity.element
                for link in activity.inputs:
                    if link in wiring.tallies:
                        yield wiring.tallies[link].part("delivery", activity.name, location, whole, self._rows(link))
                    else:
                        yield AuditedStream("delivery", activity.name, location, whole, self._rows(link))
        for result in self._plan.results:
            location = self._with_other_ends("stream", result.name) if self._plan.in_background else "reply"
            if (receipt := wiring.receipts.get(result.input.source)) is not None:
                (tally := StreamDigest()).add(receipt if has_succeeded else b"")
                yield tally.part("result", result.name, location, has_succeeded, None)
            else:
                tally, rows = wiring.tallies.get(result.input, StreamDigest()), self._rows(result.input)
                yield tally.part("result", result.name, location, result.name not in unread, rows)

    def _with_other_ends(self, location: str, stream: str) -> str:
        ends = ", ".join(list(self._other_ends.get(stream, ())))
        return f"{location}: {ends}" if ends else location

    def _rows(self, link: Input) -> int | None:
        output = self._plan.outputs[link.source]
        return self._wiring.rows_written[output] if output.format else self._wiring.rows_read.get(link)
