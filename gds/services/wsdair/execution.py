"""Runs an expression as a perform document, on a session of its own, and reads the rows that it keeps."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import cast

from gds import markup
from gds.builder.document import Document
from gds.builder.links import Output, RowFormat
from gds.errors import GdsError
from gds.resources.sql.statement import Purpose
from gds.services.results.service import KeptResult
from gds.services.session import blocks
from gds.services.wsdair.deferred_reply import DeferredReply
from gds.services.wsdair.expression import SqlExpression
from gds.services.wsdair.resources import StatementOutcome
from gds.soap import addresses
from gds.soap.proxies import ServiceProxy

# Opens the stream of that name.
_Open = Callable[[str], AbstractContextManager[Iterator[bytes]]]

# How long a session may outlive the time limit of its request, should the server die.
_SPARE_SECONDS = 60


@contextmanager
def rows(work: DeferredReply, resource: str, query: SqlExpression, row_format: RowFormat) -> Iterator[Iterator[bytes]]:
    """The rows of a query, as the database gives them."""
    document = Document()
    document.output_stream(document.sql_query_statement(query.sql, query.parameters, format=row_format), "result")
    with _performing(work, resource, document) as stream, stream("result") as chunks:
        yield chunks


@contextmanager
def page(
    work: DeferredReply, path: str, offset: int, count: int, row_output: str, *, lossless: bool = False
) -> Iterator[Iterator[bytes]]:
    """A range of a kept result's rows, from whichever of the site's servers has its file."""
    request = blocks.get_rows(offset, count, row_output, lossless=lossless)
    with work.reading(work.link.call_streaming(work.container.public_url + path, request)) as chunks:
        yield blocks.content_of(chunks)


def outcome(work: DeferredReply, resource: str, expression: SqlExpression) -> StatementOutcome:
    """Run it to its end, and keep any rows."""
    outputs, receipts = _receipts_of(expression, document := Document()), {}
    for name, output in outputs.items():
        document.output_stream(output, name)
    with _performing(work, resource, document) as stream:
        for name in outputs:
            with stream(name) as chunks:
                receipts[name] = b"".join(chunks)
    if handle := receipts.get("kept", b"").decode():
        kept = cast(KeptResult, work.container.find(work.container.path_of(handle) or ""))
        if (file := kept.file()).columns or "changed" not in receipts:
            # A procedure may give back a cursor, or rows of its own, instead of its parameters.
            positions = (0,) if expression.returns else expression.outputs
            given_back = positions if (file.row_count, len(file.columns)) == (1, len(positions)) else ()
            return StatementOutcome(kept=kept.path, row_count=file.row_count, given_back=given_back)
        discard(work, kept.path)
    return StatementOutcome(update_count=int(markup.parse(receipts["changed"]).get("updateCount", "")))


def discard(work: DeferredReply, path: str) -> None:
    """Destroy a session or a kept result. One that cannot be reached still ends when its time is up."""
    with suppress(GdsError):
        work.link.clean_up(work.container.public_url + path, work.cancellation)


def _receipts_of(expression: SqlExpression, document: Document) -> dict[str, Output]:
    """Add its activities. A call has both receipts, because only running it shows whether it gives rows."""
    sql, parameters = expression.sql, expression.parameters
    if expression.purpose is Purpose.UPDATE:
        return {"changed": document.sql_update_statement(sql, parameters)}
    if expression.purpose is Purpose.QUERY:
        return {"kept": document.deliver_to_resource(document.sql_query_statement(sql, parameters, format="webrowset"))}
    given = document.sql_stored_procedure(sql, parameters, format="webrowset")
    return {"kept": document.deliver_to_resource(given), "changed": document.count_output(given)}


@contextmanager
def _performing(work: DeferredReply, resource: str, document: Document) -> Iterator[_Open]:
    container = work.container
    factory = ServiceProxy(work.link, container.public_url + addresses.factory(resource), work.cancellation)
    session = factory.create(ends=container.clock() + container.limits.query_seconds + _SPARE_SECONDS)
    try:
        session.perform(bytes(document))
        yield lambda name: work.reading(work.link.download(session.handle, name))
    finally:
        discard(work, session.handle.removeprefix(container.public_url))
