"""One request to one source, which a worker can make without the site."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from gds.container.calls.link import Link
from gds.core import settings
from gds.core.cancellation import Cancellation
from gds.rows import RowWriter
from gds.services.federation.schema import FederatedSource, Selection
from gds.services.federation.sources.service import ServiceSource
from gds.transport.guard import Remotes


@dataclass(frozen=True)
class SourceRequest:
    """As a source, it has one statement whatever it is asked."""

    address: str
    sql: str
    parameters: Sequence[object]
    # For a guard of the worker's own, which allows that address alone, with the one credential that goes there.
    remotes: Mapping[str, settings.Remote] = field(repr=False)

    def statement(self, selection: Selection) -> tuple[str, Sequence[object]]:
        return self.sql, self.parameters

    def read(self, selection: Selection, to: RowWriter, cancellation: Cancellation) -> None:
        service = ServiceSource(self.address, Link(None, remotes=Remotes(self.remotes)))
        try:
            service.query(self.sql, self.parameters, to, cancellation)
        finally:
            service.close()


def is_remote(source: FederatedSource) -> bool:
    """Any other knows the caller by their own token, which never leaves this site."""
    return isinstance(source, ServiceSource) and source.link.is_remote(source.address)


def errand(source: FederatedSource, selection: Selection) -> SourceRequest:
    """It raises AddressRefused if the caller may not use the source's remote."""
    assert isinstance(source, ServiceSource) and source.link.remotes
    return SourceRequest(
        source.address, *source.statement(selection), source.link.remotes.narrowed(source.address, source.link.token)
    )
