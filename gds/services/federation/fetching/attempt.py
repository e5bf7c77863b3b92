"""Sends one request to one replica, and records it in the evaluation."""

import re
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

import pyarrow as pa

from gds.core.cancellation import Cancellation
from gds.errors import GdsError, SourceFailed
from gds.rows import Column, RowWriter, Unbatched, write_batches, write_unbatched
from gds.services.federation.fetching.requests import FragmentRequest
from gds.services.federation.fetching.residual_filter import matching_rows
from gds.services.federation.predicates import ALWAYS
from gds.services.federation.query_state import Evaluation, Fetch, FetchState
from gds.services.federation.schema import Fragment, Replica, SourceUnavailable

_MOST_SHOWN = 10
_LONGEST_VALUE = 100
_ITEM = r"(?:\?|-?\d+)"
_LONG_LIST = re.compile(rf"(\({_ITEM}(?:, {_ITEM}){{{_MOST_SHOWN - 1}}})((?:, {_ITEM})+)")


class _LimitReached(Exception):
    """The request's limit is reached."""


class FetchAttempt:
    """One try at a request. It passes on only the request's columns and the fragment's rows, up to the limit."""

    def __init__(self, evaluation: Evaluation, request: FragmentRequest, replica: Replica, to: RowWriter) -> None:
        self._request, self._source, self._to = request, replica.source, to
        self._selection = request.selection(replica)
        self._columns: Sequence[Column] = ()
        self._written = 0
        self._fetch = describe(request, replica)
        evaluation.fetches.append(self._fetch)
        self.last_heard = time.monotonic()
        # A failure of the writer is not the source's fault, and another replica would not help.
        self.writer_error: Exception | None = None

    def run(self, cancellation: Cancellation) -> None:
        try:
            with suppress(_LimitReached):
                self._source.read(self._selection, self, cancellation)
        except Exception:
            self._fetch.state = FetchState.STOPPED if cancellation.reason or self.writer_error else FetchState.FAILED
            if self.writer_error:
                raise self.writer_error from None
            raise
        self._fetch.state = FetchState.COMPLETED

    def begin(self, columns: Sequence[Column]) -> None:
        self._columns = columns
        with self._writing():
            self._to.begin(columns[: self._width])

    def write(self, batch: pa.RecordBatch) -> None:
        request = self._request
        self._fetch.rows += batch.num_rows
        self._fetch.bytes += batch.nbytes
        if request.condition != ALWAYS:
            try:
                batch = batch.select(range(self._width)).filter(matching_rows(request.condition, self._columns, batch))
            except SourceFailed as error:
                raise SourceFailed(f"{self._source.address}: {error.message}") from None
        if request.limit is not None:
            batch = batch[: request.limit - self._written]
        self._written += len(batch)
        with self._writing():
            if len(batch):
                self._to.write(batch)
        if self._written == request.limit and (self._selection.limit is None or self._fetch.rows > self._written):
            raise _LimitReached

    def write_unbatched(self, rows: Unbatched) -> int:
        """Rows that need neither a check nor a cut are passed on as they are."""
        limit = self._request.limit
        if self._request.condition != ALWAYS or (limit is not None and self._written + rows.num_rows > limit):
            return write_batches(self, rows)
        self._fetch.rows += rows.num_rows
        self._fetch.bytes += rows.nbytes
        self._written += rows.num_rows
        with self._writing():
            return write_unbatched(self._to, rows)

    @property
    def _width(self) -> int:
        return len(self._request.columns) or 1

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self.writer_error = error
            raise
        self.last_heard = time.monotonic()


def describe(request: FragmentRequest, replica: Replica) -> Fetch:
    """The record of a request that is about to be sent."""
    sql, parameters = replica.source.statement(request.selection(replica))
    step, age = "count" if request.counted else "fetch", None if replica.age is None else int(replica.age)
    origin = request.table, request.name, replica.source.address
    return Fetch(*origin, _shorten(sql), parameters=_summary(parameters), step=step, age=age)


def unreadable_fragment(table: str, fragment: Fragment, errors: Sequence[GdsError] = ()) -> SourceFailed:
    what = f"fragment '{fragment.name}' of {table}" if fragment.name else f"table {table}"
    if causes := [*(error.message for error in errors), *fragment.unusable]:
        is_unavailable = errors and all(isinstance(error, SourceUnavailable) for error in errors)
        return (SourceUnavailable if is_unavailable else SourceFailed)(
            f"No replica of the {what} can be read. {' '.join(causes)}"
        )
    return SourceFailed(
        f"No site that you can see in the registry holds the {what}.",
        hint="Its sites may be down, may not list you as a reader, or may not name it so in their `holds`.",
    )


def _shorten(sql: str) -> str:
    return _LONG_LIST.sub(lambda found: f"{found[1]}, ... {found[2].count(',')} more", sql)


def _summary(parameters: Sequence[object]) -> str:
    first = parameters[:_MOST_SHOWN]
    shown = [repr(value[:_LONGEST_VALUE]) if isinstance(value, str) else str(value) for value in first]
    rest = len(parameters) - len(shown)
    return ", ".join([*shown, f"... {rest} more"] if rest else shown)
