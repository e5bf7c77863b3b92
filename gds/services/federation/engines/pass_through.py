"""Streams a result straight from its only source."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import pyarrow as pa

from gds.errors import GdsError
from gds.rows import Column, RowWriter, Unbatched, schema_of, write_batches, write_unbatched
from gds.rows.batches import MOST_ROWS, SmallBatch
from gds.services.federation.fetching.attempt import FetchAttempt, unreadable_fragment
from gds.services.federation.fetching.requests import FragmentRequest
from gds.services.federation.plan import FederatedPlan
from gds.services.federation.predicates import ALWAYS
from gds.services.federation.query_state import Evaluation


class PassThrough:
    """The query engine for a result that is just one source's rows: they stream on, with no process and no file."""

    name = "none"

    @staticmethod
    def can_run(plan: FederatedPlan) -> bool:
        """Rows that have been sent cannot be taken back for another replica's, nor get another fragment's types."""
        if plan.pass_through is None:
            return False
        (scan,) = plan.scans
        return scan.predicate == ALWAYS and [len(fragment.replicas) for fragment in scan.relation.fragments] == [1]

    def run(self, evaluation: Evaluation, to: RowWriter) -> None:
        (scan,), shown = evaluation.plan.scans, evaluation.plan.pass_through or ()
        (fragment,) = scan.relation.fragments
        names = tuple(dict.fromkeys(name for _, name in shown))
        request = FragmentRequest(scan.relation.path, fragment.name, fragment, names, limit=scan.limit)
        writer = _Projection([(label, names.index(name)) for label, name in shown], to)
        attempt = FetchAttempt(evaluation, request, fragment.replicas[0], writer)
        try:
            attempt.run(evaluation.cancellation)
        except GdsError as error:
            if attempt.writer_error or evaluation.cancellation.reason or not fragment.name:
                raise
            raise unreadable_fragment(request.table, fragment, [error.message]) from None


class _Projection:
    def __init__(self, shown: Sequence[tuple[str, int]], to: RowWriter) -> None:
        self._shown, self._to = shown, to

    def begin(self, columns: Sequence[Column]) -> None:
        self._columns = [replace(columns[at], name=label) for label, at in self._shown]
        self._to.begin(self._columns)

    @cached_property
    def _schema(self) -> pa.Schema:
        return schema_of(self._columns)

    def write_unbatched(self, rows: Unbatched) -> int:
        if not isinstance(rows, SmallBatch) or rows.num_rows > MOST_ROWS:
            return write_batches(self, rows)
        shown = [[row[at] for _, at in self._shown] for row in rows.rows]
        return write_unbatched(self._to, SmallBatch(self._columns, shown))

    def write(self, batch: pa.RecordBatch) -> None:
        self._to.write(pa.RecordBatch.from_arrays([batch.column(at) for _, at in self._shown], schema=self._schema))
