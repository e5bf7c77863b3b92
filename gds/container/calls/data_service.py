"""A factory as one caller uses it: its service data, and requests on sessions of it."""

from collections.abc import Generator, Iterator, Sequence
from contextlib import closing, contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any

import pyarrow as pa

from gds import markup
from gds.builder import templates
from gds.container.calls.link import Link
from gds.container.calls.sessions import Sessions
from gds.core.cancellation import Cancellation
from gds.errors import TransferFailed
from gds.markup import GDS, Element, element
from gds.rows import Rows
from gds.rows.formats.arrow import decode_lossless
from gds.soap.queries import finding


@dataclass(frozen=True)
class DataService:
    address: str
    link: Link
    sessions: Sessions

    def find(self, query: Element, cancellation: Cancellation) -> list[Element]:
        """What it answers to a query of service data."""
        return self.link.call(self.address, finding(query), cancellation).findall("{*}result/*/*")

    @contextmanager
    def rows(
        self, sql: str, parameters: Sequence[object], cancellation: Cancellation, *, session: str = ""
    ) -> Iterator[Rows]:
        """The batches end without an error only if the result is whole.

        A `session` is the handle of one that somebody else keeps alive, for the sake of its transaction.
        """
        document = templates.query(sql, parameters, "arrow", lossless=True)
        # The block runs outside the generator, so that its errors are not taken for damage.
        with closing(self._fetch(document, session, cancellation)) as parts:
            yield Rows(next(parts), parts)

    def _fetch(self, document: bytes, session: str, cancellation: Cancellation) -> Generator[Any, None, None]:
        """The columns, and then each batch."""
        if session:
            self.link.call(session, element(GDS("perform"), markup.parse(document)), cancellation)
        own = self.sessions.performing(partial(markup.parse, document), self.link, cancellation)
        with (
            nullcontext((session, cancellation)) if session else own as (handle, alive),
            closing(self.link.rows(handle, templates.STREAM, alive)) as chunks,
        ):
            yield from decoded(chunks)


def decoded(chunks: Iterator[bytes]) -> Iterator[Any]:
    """The columns of lossless Arrow, and then each batch."""
    try:
        rows = decode_lossless(chunks)
        yield rows.columns
        yield from rows.batches
    except (pa.ArrowException, OSError, LookupError, TypeError, ValueError):
        # If the stream was cut, its end says why.
        for _ in chunks:
            pass
        raise TransferFailed("Its rows are damaged.") from None
