"""Applies a request with an id at most once, by recording its outcome in the same transaction as its writes."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass

from lxml import etree

from gds.cancellation import Cancellation
from gds.errors import RequestIdTaken
from gds.markup import Element
from gds.perform.document import Request
from gds.resources.relational import Ledger


@dataclass(frozen=True)
class Entry:
    """Only digests are stored, because other callers may be able to read the ledger."""

    key: str
    # A request with a higher number takes over the entry, so a series of any length has only one.
    number: int
    writes: str

    @classmethod
    def of(cls, user: str | None, request_id: str, number: int, request: Request, writers: set[str]) -> "Entry":
        nodes = [part for node in _with_feeders(request.activities, writers) for part in node.iter()]
        said = [(etree.QName(it).localname, sorted(it.items()), "" if len(it) else it.text or "") for it in nodes]
        return cls(_digest([user, request_id]), number, _digest([said, sorted(request.values.items())]))

    def claim(self, ledger: Ledger, cancellation: Cancellation) -> dict[str, bytes] | None:
        """The receipts of the first time, if there was one."""
        if (outcome := ledger.claim(self.key, cancellation)) is None:
            return None
        first = json.loads(outcome)
        if first["number"] < self.number:
            return None
        if first["number"] > self.number:
            raise RequestIdTaken(f"The later requestNumber {first['number']} has committed under this requestId.")
        if first["writes"] != self.writes:
            raise RequestIdTaken("A different request has committed under this requestId.", hint="Use a new id.")
        return {name: receipt.encode() for name, receipt in first["receipts"].items()}

    def record(self, ledger: Ledger, receipts: Mapping[str, bytes], cancellation: Cancellation) -> None:
        texts = {name: receipt.decode() for name, receipt in receipts.items()}
        outcome = {"number": self.number, "writes": self.writes, "receipts": texts}
        ledger.record(self.key, json.dumps(outcome), cancellation)


def _with_feeders(activities: list[Element], writers: set[str]) -> list[Element]:
    """All that decides what is written, except deliverFromGDT: a retry has to pull its rows from a new stream."""
    others = [node for node in activities if etree.QName(node).localname != "deliverFromGDT"]
    outputs = {node: {part.get("name") for part in node.iterdescendants()} for node in others}
    found = [node for node in activities if node.get("name") in writers]
    for node in found:
        sources = {part.get("from") for part in node.iter()} - {None}
        found += [other for other in others if outputs[other] & sources and other not in found]
    return found


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()
