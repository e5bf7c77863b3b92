"""One request, to one replica."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

import pyarrow as pa

from gds.core.cancellation import Cancellation
from gds.errors import GdsError, SourceFailed
from gds.rows import Column, RowWriter
from gds.services.federation.evaluation import Evaluation, Fetch, FetchState
from gds.services.federation.fetching.requests import FragmentRequest
from gds.services.federation.fetching.residual_filter import meeting
from gds.services.federation.fetching.shortening import listed, shortened
from gds.services.federation.predicates import ALWAYS
from gds.services.federation.schema import Replica


class _Enough(Exception):
    """The request's limit is reached."""


class FetchAttempt:
    """It writes just the request's columns, of rows that are the fragment's, and no more than the limit."""

    def __init__(self, evaluation: Evaluation, request: FragmentRequest, replica: Replica, to: RowWriter) -> None:
        self._request, self._source, self._to = request, replica.source, to
        self._selection = request.selection(replica)
        self._columns: Sequence[Column] = ()
        self._written = 0
        sql, parameters = replica.source.statement(self._selection)
        place = request.table, request.name, replica.source.address
        self._fetch = Fetch(*place, shortened(sql), parameters=listed(parameters), counted=request.counted)
        self._fetch.age = None if replica.age is None else int(replica.age)
        evaluation.fetches.append(self._fetch)
        self.last_heard = time.monotonic()
        # The writer's own failure, which is none of the source's, and which no other replica would mend.
        self.refusal: Exception | None = None

    def run(self, cancellation: Cancellation) -> None:
        try:
            with suppress(_Enough):
                self._source.read(self._selection, self, cancellation)
        except Exception:
            self._fetch.state = FetchState.STOPPED if cancellation.reason or self.refusal else FetchState.FAILED
            if self.refusal:
                raise self.refusal from None
            raise
        self._fetch.state = FetchState.COMPLETED

    def begin(self, columns: Sequence[Column]) -> None:
        self._columns = columns
        with self._passing():
            self._to.begin(columns[: self._width])

    def write(self, batch: pa.RecordBatch) -> None:
        request = self._request
        self._fetch.rows += batch.num_rows
        self._fetch.bytes += batch.nbytes
        if request.condition != ALWAYS:
            batch = batch.select(range(self._width)).filter(meeting(request.condition, self._columns, batch))
        if request.limit is not None:
            batch = batch[: request.limit - self._written]
        self._written += len(batch)
        with self._passing():
            if len(batch):
                self._to.write(batch)
        if self._written == request.limit and (self._selection.limit is None or self._fetch.rows > self._written):
            raise _Enough

    def cause(self, error: GdsError) -> str:
        return error.message if self._source.address in error.message else f"{self._source.address}: {error.message}"

    @property
    def _width(self) -> int:
        return len(self._request.columns) or 1

    @contextmanager
    def _passing(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self.refusal = error
            raise
        self.last_heard = time.monotonic()


def unreadable(request: FragmentRequest, causes: Sequence[str]) -> SourceFailed:
    what = f"fragment '{request.name}' of {request.table}" if request.name else f"table {request.table}"
    if causes := [*causes, *request.fragment.unfit]:
        return SourceFailed(f"No replica of the {what} can be read. {' '.join(causes)}")
    return SourceFailed(
        f"No site that you can see in the registry holds the {what}.",
        hint="Its sites may be down, may not list you as a reader, or may not name it so in their `holds`.",
    )
