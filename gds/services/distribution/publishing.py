"""Turns one read of a subscription's rows into its deliveries."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import pyarrow as pa

from gds.container.jobs.attempt import JobAttempt
from gds.rows import CHANGE, CHANGE_COLUMN, Rows, RowWriter, copy
from gds.services.distribution.changes import compare, fingerprint
from gds.services.distribution.queue.delivery_queue import DeliveryQueue
from gds.services.distribution.queue.entries import QueueEntry


@dataclass(frozen=True)
class DeliveryPublisher:
    backlog: DeliveryQueue
    attempt: JobAttempt
    name: str
    key: Sequence[str]
    # Facts of the queue's head by which a retry knows that this read has been published.
    mark: dict[str, int]

    def all_rows(self, rows: Rows) -> None:
        with self.backlog.drafting() as draft:
            copy(self._counted(rows), draft, self.attempt.cancellation.check)
            self._publish([QueueEntry.finishing(draft)])

    def all_rows_if_changed(self, rows: Rows) -> None:
        with self.backlog.drafting() as draft:
            found = fingerprint(self._counted(rows), self.attempt.cancellation, draft)
            is_same = found == self.backlog.contents.head.fingerprint
            if not is_same or self.backlog.has_newcomers:
                self._publish([replace(QueueEntry.finishing(draft), is_for_newcomers=is_same)], fingerprint=found)

    def changes(self, rows: Rows) -> None:
        """The same read gives newcomers all the rows, so the changes that follow are right for everybody."""
        backlog, attempt, rows = self.backlog, self.attempt, self._counted(rows)
        old = backlog.folder / name if (name := backlog.contents.head.baseline) else None
        old = old if old and old.exists() else None
        with backlog.drafting() as changed, backlog.drafting() as whole, backlog.drafting() as baseline:
            if has_newcomers := bool(old) and backlog.has_newcomers:
                rows = replace(rows, batches=_also_as_inserts(rows, whole))
            counts = compare(rows, self.key, old, baseline.path, changed, attempt.context.spool, attempt.cancellation)
            entries = [replace(QueueEntry.finishing(changed), **vars(counts))] if counts else []
            if has_newcomers and not counts.is_whole:
                entries.append(replace(QueueEntry.finishing(whole), is_for_newcomers=True))
            if entries:
                backlog.charge(baseline.path.stat().st_size)
                self._publish([replace(it, has_changes=True) for it in entries], baseline=baseline.path.name)

    def _publish(self, entries: Sequence[QueueEntry], *, baseline: str = "", fingerprint: str = "") -> None:
        self.attempt.cancellation.check()
        named = [replace(it, name=self.name, key=self.key) for it in entries]
        self.backlog.publish(named, baseline=baseline, fingerprint=fingerprint, **self.mark)
        self.attempt.count(size=sum(it.size for it in entries), rows=sum(it.starts[-1] for it in entries))

    def _counted(self, rows: Rows) -> Rows:
        def batches() -> Iterator[pa.RecordBatch]:
            done = 0
            for batch in rows.batches:
                self.attempt.progress(done := done + len(batch), None, "rows")
                yield batch
            self.attempt.done, self.attempt.total, self.attempt.unit = done, done, "rows"

        return replace(rows, batches=batches())


def _also_as_inserts(rows: Rows, to: RowWriter) -> Iterator[pa.RecordBatch]:
    to.begin([CHANGE_COLUMN, *rows.columns])
    for batch in rows.batches:
        to.write(batch.add_column(0, CHANGE, pa.repeat("insert", len(batch))))
        yield batch
