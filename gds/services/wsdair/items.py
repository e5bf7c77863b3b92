"""The items of an SQL response, and the part of them, or of its rows, that a request asks for."""

import base64
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from gds import markup
from gds.container.calls.data_service import decoded
from gds.errors import BadMessage
from gds.markup import Element, add
from gds.rows import Kind, bytes_of, each_value
from gds.rows.formats.arrow import ARROW
from gds.services.session.blocks import whole_number
from gds.services.wsdair import execution
from gds.services.wsdair.deferred_reply import DeferredReply
from gds.services.wsdair.faults import InvalidCount, InvalidPosition
from gds.services.wsdair.names import DAIR, root
from gds.services.wsdair.resources import StatementOutcome

Name = Literal["Rowset", "UpdateCount", "ReturnValue", "OutputParameter", "CommunicationsArea"]


@dataclass(frozen=True)
class ResponseItem:
    """One item of an SQL response: a rowset, an update count, or a value that a call gave back."""

    name: Name
    value: str = ""
    # The position of an output parameter.
    index: int = 0

    def to_xml(self) -> Element:
        node = root(DAIR(f"SQL{self.name}"))
        if self.name == "OutputParameter":
            add(node, "index", str(self.index))
            add(node, "value", self.value)
        else:
            node.text = self.value
        return node


def of(work: DeferredReply, outcome: StatementOutcome) -> list[ResponseItem]:
    if not outcome.kept:
        return [ResponseItem("UpdateCount", str(outcome.update_count))]
    if not outcome.given_back:
        return [ResponseItem("Rowset")]
    values = zip(outcome.given_back, _first_row(work, outcome.kept), strict=True)
    # The standard has only a string for each. One that is NULL, or that XML cannot carry, is just in the rowset.
    return [ResponseItem("Rowset")] + [
        ResponseItem("OutputParameter" if position else "ReturnValue", text, position)
        for position, text in values
        if text is not None and not markup.exact_form(text)
    ]


def _first_row(work: DeferredReply, kept: str) -> Iterator[str | None]:
    with execution.page(work, kept, 0, 1, ARROW.element, lossless=True) as chunks:
        columns, batch = decoded(chunks)
    for column, values in zip(columns, batch.columns, strict=True):
        ((text, kind),) = each_value(column, values)
        if text is not None and kind is Kind.BINARY:
            text = base64.b64encode(bytes_of(text)).decode()
        yield {"t": "true", "f": "false"}[text] if text and kind is Kind.BOOLEAN else text


def requested(request: Element, items: Sequence[ResponseItem], name: Name | None = None) -> Sequence[ResponseItem]:
    """At least one, counted among those of that name, or else among all."""
    among = [item for item in items if name in (None, item.name)]
    asked = span(request, len(among), f"{name or 'response'} item(s)")
    return among[asked.start : asked.stop]


def span(request: Element, total: int, what: str, *, may_be_empty: bool = False) -> range:
    """Positions count from 0. No Count, or 0, asks for all the rest, and one that is too large gets what there is."""
    position = _number("Position", request.findtext("{*}Position"), InvalidPosition)
    count = _number("Count", request.findtext("{*}Count", "0"), InvalidCount)
    if position >= total + may_be_empty:
        raise InvalidPosition(f"Position {position} is past the {total} {what}.", hint="Positions count from 0.")
    return range(position, min(position + (count or total), total))


def _number(name: str, text: str | None, refusal: type[BadMessage]) -> int:
    try:
        return whole_number(name, text)
    except BadMessage as error:
        raise refusal(error.message) from None
