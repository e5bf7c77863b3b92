"""The data resources that factories make: a stored description of an outcome, which any server can answer from."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Self

from gds.container.access.caller import Caller
from gds.container.ogsi.instance import Instance, Parent
from gds.services.wsdair.names import SCHEME

# How the stored content of each begins.
MARK = b"WS-DAIR "


@dataclass(frozen=True)
class StatementOutcome:
    """What a statement gave: kept rows or an update count."""

    # The path of the kept result.
    kept: str | None = None
    row_count: int = 0
    update_count: int | None = None
    # If the rows are the one that a call gave back: the position of each column's parameter, or 0 for the return value.
    given_back: Sequence[int] = ()


@dataclass(frozen=True)
class DerivedFacts:
    """What the state database keeps of a derived resource."""

    # `SQLResponse` or `SQLRowset`.
    interface: str
    # The published resource that it comes from.
    resource: str
    # The abstract name of the resource that it was made from.
    parent: str
    description: str
    outcome: StatementOutcome

    def stored(self) -> bytes:
        return MARK + json.dumps(asdict(self)).encode()

    @classmethod
    def from_stored(cls, content: bytes) -> Self:
        fields = json.loads(content.removeprefix(MARK))
        return cls(**fields | {"outcome": StatementOutcome(**fields["outcome"])})


class DerivedResource(Instance):
    """An SQL response or a rowset. A response and the rowsets made from it share one kept result."""

    port = "ServiceGroupEntry"
    noun = "data resource"
    held_by = "every server"

    def __init__(self, parent: Parent, path: str, content: bytes) -> None:
        super().__init__(parent, path)
        self.facts = DerivedFacts.from_stored(content)
        self.name = f"{SCHEME}{self.facts.resource}:{path.rpartition('/')[2]}"

    def admit(self, caller: Caller, operation: str) -> None:
        super().admit(caller, operation)
        self.host.access.check_read(caller, self.facts.resource)
