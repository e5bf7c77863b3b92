"""One request to one source, which a worker can make without the site."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from gds.container.calls.link import Guarded
from gds.core import settings
from gds.core.cancellation import Cancellation
from gds.rows import RowWriter
from gds.services.federation.schema import Selection, Source
from gds.services.federation.sources.service import Service
from gds.transport.guard import Remotes


@dataclass(frozen=True)
class Errand:
    """As a source, it has one statement whatever it is asked."""

    address: str
    sql: str
    parameters: Sequence[object]
    # For a guard of the worker's own, which allows that address alone, with the one credential that goes there.
    remotes: Mapping[str, settings.Remote] = field(repr=False)

    def statement(self, selection: Selection) -> tuple[str, Sequence[object]]:
        return self.sql, self.parameters

    def read(self, selection: Selection, to: RowWriter, cancellation: Cancellation) -> None:
        service = Service(self.address, Guarded(Remotes(self.remotes)))
        try:
            service.query(self.sql, self.parameters, to, cancellation)
        finally:
            service.close()


def is_remote(source: Source) -> bool:
    """Any other knows the caller by their own token, which never leaves this site."""
    return isinstance(source, Service) and isinstance(source.link, Guarded)


def errand(source: Source, selection: Selection) -> Errand:
    """It raises AddressRefused if the caller may not use the source's remote."""
    assert isinstance(source, Service) and isinstance(source.link, Guarded)
    link = source.link
    return Errand(source.address, *source.statement(selection), link.remotes.narrowed(source.address, link.token))
