"""A result that is just one source's rows goes straight on, with no engine and no file."""

from collections.abc import Sequence
from dataclasses import replace

import pyarrow as pa

from gds.errors import GdsError
from gds.rows import Column, RowWriter, schema_of
from gds.services.federation.evaluation import Evaluation
from gds.services.federation.fetching import requests
from gds.services.federation.fetching.attempt import FetchAttempt, unreadable
from gds.services.federation.plan import FederatedPlan
from gds.services.federation.predicates import ALWAYS


def is_direct(plan: FederatedPlan) -> bool:
    """Rows that have gone on cannot be taken back for another replica's, nor be given another fragment's types."""
    if plan.verbatim is None:
        return False
    (scan,) = plan.scans
    return scan.predicate == ALWAYS and [len(it.replicas) for it in scan.relation.fragments] == [1]


def run(evaluation: Evaluation, to: RowWriter) -> None:
    (scan,), shown = evaluation.plan.scans, evaluation.plan.verbatim or ()
    (fragment,) = scan.relation.fragments
    names = tuple(dict.fromkeys(name for _, name in shown))
    request = requests.FragmentRequest(scan.relation.path, fragment.name, fragment, names, limit=scan.limit)
    labelled = _Labelled([(label, names.index(name)) for label, name in shown], to)
    attempt = FetchAttempt(evaluation, request, fragment.replicas[0], labelled)
    try:
        attempt.run(evaluation.cancellation)
    except GdsError as error:
        if attempt.refusal or evaluation.cancellation.reason or not fragment.name:
            raise
        raise unreadable(request, [attempt.cause(error)]) from None


class _Labelled:
    def __init__(self, shown: Sequence[tuple[str, int]], to: RowWriter) -> None:
        self._shown, self._to = shown, to

    def begin(self, columns: Sequence[Column]) -> None:
        labelled = [replace(columns[at], name=label) for label, at in self._shown]
        self._schema = schema_of(labelled)
        self._to.begin(labelled)

    def write(self, batch: pa.RecordBatch) -> None:
        self._to.write(pa.RecordBatch.from_arrays([batch.column(at) for _, at in self._shown], schema=self._schema))
