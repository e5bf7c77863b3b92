"""Runs an expression as a perform document, on a session of its own, as the caller."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import cast

from gds import documents, markup
from gds.audit.record import Record
from gds.errors import GdsError
from gds.kept.service import KeptResult
from gds.markup import GDS, OGSI, TYPES, Element, add, element
from gds.ogsi import addresses, lifetime
from gds.resources.statement import Purpose
from gds.wsdair.expression import Expression
from gds.wsdair.outcome import Outcome
from gds.wsdair.work import Work

# Opens the stream of the output of that name.
_Open = Callable[[str], AbstractContextManager[Iterator[bytes]]]

_ACTIVITIES = {
    Purpose.QUERY: "sqlQueryStatement",
    Purpose.UPDATE: "sqlUpdateStatement",
    Purpose.CALL: "sqlStoredProcedure",
}
# How long a session may outlive the time limit of its request, should the server die.
_SPARE_SECONDS = 60


@contextmanager
def rows(work: Work, resource: str, query: Expression, row_output: str) -> Iterator[Iterator[bytes]]:
    """The rows of a query, as the database gives them."""
    document, statement = _document(query)
    add(statement, TYPES(row_output), attributes={"name": "rows"})
    _add_stream(document, "rows")
    with _performing(work, resource, document) as stream, stream("rows") as chunks:
        yield chunks


def outcome(work: Work, resource: str, expression: Expression) -> Outcome:
    """Run it to its end, and keep any rows."""
    document, statement = _document(expression)
    outputs = []
    if expression.purpose is not Purpose.UPDATE:
        add(statement, TYPES("webRowSetStream"), attributes={"name": "rows"})
        delivery = add(document, TYPES("deliverToResource"), attributes={"name": "keep"})
        add(delivery, TYPES("fromLocal"), attributes={"from": "rows"})
        add(delivery, TYPES("output"), attributes={"name": "handle"})
        outputs.append("handle")
    if expression.purpose is not Purpose.QUERY:
        add(statement, TYPES("resultStream"), attributes={"name": "count"})
        outputs.append("count")
    for name in outputs:
        _add_stream(document, name)
    receipts = {}
    with _performing(work, resource, document) as stream:
        for name in outputs:
            with stream(name) as chunks:
                receipts[name] = b"".join(chunks)
    if handle := receipts.get("handle", b"").decode():
        kept = cast(KeptResult, work.container.find(work.container.path_of(handle) or ""))
        if (file := kept.file()).columns or "count" not in receipts:
            # A procedure may give back a cursor, or rows of its own, instead of its parameters.
            places = (0,) if expression.returns else expression.outputs
            given_back = places if (file.row_count, len(file.columns)) == (1, len(places)) else ()
            return Outcome(kept=kept.path, row_count=file.row_count, given_back=given_back)
        discard(work, kept.path)
    return Outcome(update_count=int(markup.parse(receipts["count"]).get("updateCount", "")))


def discard(work: Work, path: str) -> None:
    """Destroy a session or a kept result. One that cannot be reached still ends when its time is up."""
    with suppress(GdsError):
        work.link.call(work.container.public_url + path, element(OGSI("destroy")), work.cancellation)


def _document(expression: Expression) -> tuple[Element, Element]:
    root = markup.parse(documents.update(expression.sql, expression.parameters, None))
    (statement,) = root
    statement.tag = TYPES(_ACTIVITIES[expression.purpose])
    statement[:] = [it for it in statement if markup.local_name(it) != "resultStream"]
    return root, statement


def _add_stream(document: Element, output: str) -> None:
    stream = add(document, TYPES("outputStream"), attributes={"name": f"{output}-stream"})
    add(stream, TYPES("fromLocal"), attributes={"from": output})


@contextmanager
def _performing(work: Work, resource: str, document: Element) -> Iterator[_Open]:
    container, caller, factory = work.container, work.caller, addresses.factory(resource)
    end = {OGSI("after"): lifetime.spell(container.clock() + container.limits.query_seconds + _SPARE_SECONDS)}
    creation = element(OGSI("createService"), element(OGSI("terminationTime"), attributes=end))
    with recording_refusal(work, resource, "createService"):
        created = work.link.call(container.public_url + factory, creation, work.cancellation)
    session = container.find(container.path_of(created.findtext("{*}locator/{*}handle") or "") or "")
    try:
        with recording_refusal(work, resource, "perform", document):
            work.link.call(session.handle, element(GDS("perform"), document), work.cancellation)
        yield lambda output: work.reading(session.stream(f"{output}-stream", False, caller))
    finally:
        discard(work, session.path)


@contextmanager
def recording_refusal(
    work: Work, resource: str | None, operation: str, document: Element | None = None
) -> Iterator[None]:
    """The audit record that the edge would have made, had the call to the session come through it."""
    try:
        yield
    except GdsError as error:
        record = Record(work.caller.name, work.caller.address, resource, addresses.WS_DAIR, operation)
        work.container.audit.refuse(record, error, document)
        raise
