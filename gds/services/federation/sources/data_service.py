"""A grid data service as a source."""

import re
import time
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing, contextmanager
from copy import copy
from dataclasses import dataclass, field
from typing import Any, Self

from gds import markup
from gds.container.calls.data_service import DataService
from gds.container.calls.link import Link
from gds.container.calls.sessions import SessionPool
from gds.core.cancellation import Cancellation
from gds.errors import AddressRefused, GdsError, NotAuthenticated, NotPermitted, SourceFailed, Subcode, TargetInvalid
from gds.markup import GDS, Element
from gds.rows import RowWriter
from gds.services.federation.schema import Fragment, Relation, Replica, Selection
from gds.services.federation.sources import dialects
from gds.soap import catalog
from gds.soap.queries import by_names

# An attribute of a query of service data: a mark for each federation that waits for the answer.
VIA = GDS("via")

_SCHEMA_SECONDS = 5
_INSTANCE = re.compile(r"/[0-9a-f]{32}(?![0-9a-f])")


class NotRelational(SourceFailed):
    """The failure of a source that turns out to have no tables."""


@dataclass
class _Description:
    """What a source last said of itself."""

    dbms: str = ""
    tables: list[catalog.Table] = field(default_factory=list)
    # By the monotonic clock.
    good_until: float = 0


class ServiceSource:
    """A data service as a `FederatedSource`.

    It raises NotPermitted or AddressRefused if the caller may not use it, and SourceFailed for any other fault.
    """

    def __init__(self, address: str, link: Link) -> None:
        self.address = address.rstrip("/")
        self.link = link
        self._via = ""
        self.sessions = SessionPool(self.address)
        self._description = _Description()

    def through(self, link: Link, via: Sequence[str] = ()) -> Self:
        """The same source for another request, with the same sessions."""
        other = copy(self)
        other.link, other._via = link, " ".join(via)
        return other

    def with_dbms(self, dbms: str) -> Self:
        """For a caller that knows its kind of database without reading its schema."""
        other = copy(self)
        other._description = _Description(dbms)
        return other

    def close(self) -> None:
        """Destroy its sessions. It can still be read, with a session for each read."""
        self.sessions.close()()

    def find(self, query: Element, cancellation: Cancellation) -> list[Element]:
        """What the service at the address answers to a query of service data."""
        with self._naming_failures(cancellation):
            return self._find(query, cancellation)

    def service_data(self, names: Sequence[str], cancellation: Cancellation) -> list[Element]:
        """The factory's."""
        return self.find(by_names(*names), cancellation)

    def tables(self, cancellation: Cancellation, *, fresh: bool = True) -> list[catalog.Table]:
        if fresh or self._description.good_until < time.monotonic():
            self._description.good_until = 0
            self._description.dbms, self._description.tables = self._describe(cancellation)
            self._description.good_until = time.monotonic() + _SCHEMA_SECONDS
        return self._description.tables

    def statement(self, selection: Selection) -> tuple[str, Sequence[object]]:
        return dialects.statement(self._description.dbms, selection)

    def read(self, selection: Selection, to: RowWriter, cancellation: Cancellation) -> None:
        self.query(*self.statement(selection), to, cancellation)

    def query(self, sql: str, parameters: Sequence[object], to: RowWriter, cancellation: Cancellation) -> None:
        # The writer is called from outside the generator, so that its errors are not taken for the source's.
        with closing(self._fetch(sql, parameters, cancellation)) as parts:
            to.begin(next(parts))
            for batch in parts:
                to.write(batch)

    @property
    def _service(self) -> DataService:
        return DataService(self.address, self.link, self.sessions)

    def _fetch(self, sql: str, parameters: Sequence[object], cancellation: Cancellation) -> Generator[Any, None, None]:
        """The columns, and then each batch."""
        with self._naming_failures(cancellation), self._service.rows(sql, parameters, cancellation) as rows:
            yield rows.columns
            yield from rows.batches

    def _describe(self, cancellation: Cancellation) -> tuple[str, list[catalog.Table]]:
        names = by_names("dataResourceManagementSystem", "databaseSchema", "createServiceExtensibility")
        with self._naming_failures(cancellation):
            try:
                found = {markup.local_name(node): node for node in self._find(names, cancellation)}
            except TargetInvalid:
                found = {}
        if "databaseSchema" not in found or "dataResourceManagementSystem" not in found:
            raise NotRelational(
                f"The source {self.address} is not the factory of a relational database.",
                hint="Only tables can be federated. `gds find SITE` lists a site's factories.",
            )
        if found["databaseSchema"].get("freeSql") == "false":
            raise NotPermitted(
                f"The source {self.address} runs only the requests that its owner has published (free_sql is off).",
                hint="Run one of those, and upload its result.",
            )
        return found["dataResourceManagementSystem"].text or "", catalog.from_xml(found["databaseSchema"])

    def _find(self, query: Element, cancellation: Cancellation) -> list[Element]:
        if self._via:
            query.set(VIA, self._via)
        return self._service.find(query, cancellation)

    @contextmanager
    def _naming_failures(self, cancellation: Cancellation) -> Iterator[None]:
        try:
            yield
        except GdsError as error:
            cancellation.check()
            self._description.good_until = 0
            message, hint = _INSTANCE.sub("", error.message), error.hint and _INSTANCE.sub("", error.hint)
            if not isinstance(error, NotAuthenticated | NotPermitted | AddressRefused):
                raise SourceFailed(f"The source {self.address} failed: {message}", hint=hint) from None
            subcode, subject = error.subcode, error.subject
            if isinstance(error, NotAuthenticated):
                # It is not the caller's token for this site that is wanted.
                hint = "It needs a token for its own site: the remote's, or yours in importSchema."
                subcode, subject = Subcode.SOURCE_TOKEN, self.address
            kind = AddressRefused if isinstance(error, AddressRefused) else NotPermitted
            message = f"You may not use the source {self.address}: {message}"
            raise kind(message, hint=hint, subcode=subcode, subject=subject) from None


@dataclass(frozen=True)
class ServiceTables:
    """The `Member` whose tables are those of one service."""

    name: str
    service: ServiceSource

    def relations(self, cancellation: Cancellation, *, fresh: bool) -> Sequence[Relation]:
        def path(table: catalog.Table) -> tuple[str, ...]:
            is_bare = table.in_default_schema or not table.schema
            return (self.name, table.name) if is_bare else (self.name, str(table.schema), table.name)

        tables = self.service.tables(cancellation, fresh=fresh)
        return [Relation(path(table), table, [Fragment([Replica(self.service, table)])]) for table in tables]
