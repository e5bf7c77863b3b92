"""A grid data service as a source."""

from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass

from gds import catalog, documents, markup
from gds.cancellation import Cancellation
from gds.errors import GdsError, SourceFailed
from gds.federation.schema import Fragment, Relation, Replica, Selection
from gds.federation.sources import dialects
from gds.federation.sources.links import Link
from gds.formats.arrow import decode_lossless
from gds.markup import GDS, OGSI, Element, element
from gds.rows import RowWriter


class Service:
    def __init__(self, address: str, link: Link) -> None:
        self.address = address
        self._link = link
        self._dbms = ""

    def service_data(self, names: Sequence[str], cancellation: Cancellation) -> list[Element]:
        """The factory's."""
        query = element(OGSI("queryByServiceDataNames"), *(element(OGSI("name"), name) for name in names))
        request = element(OGSI("findServiceData"), element(OGSI("queryExpression"), query))
        with self._named(cancellation):
            return list(self._link.call(self.address, request, cancellation)[0][0])

    def tables(self, cancellation: Cancellation) -> list[catalog.Table]:
        dbms, schema = self.service_data(["dataResourceManagementSystem", "databaseSchema"], cancellation)
        self._dbms = dbms.text or ""
        return catalog.from_xml(schema)

    def statement(self, selection: Selection) -> tuple[str, Sequence[object]]:
        return dialects.statement(self._dbms, selection)

    def read(self, selection: Selection, to: RowWriter, cancellation: Cancellation) -> None:
        document = markup.parse(documents.query(*self.statement(selection), "arrow", lossless=True))
        with self._named(cancellation), self._session(cancellation) as handle:
            self._link.call(handle, element(GDS("perform"), document), cancellation)
            with closing(self._link.rows(handle, documents.STREAM, cancellation)) as chunks:
                rows = decode_lossless(chunks)
                to.begin(rows.columns)
                for batch in rows.batches:
                    to.write(batch)

    @contextmanager
    def _session(self, cancellation: Cancellation) -> Iterator[str]:
        created = self._link.call(self.address, element(OGSI("createService")), cancellation)
        handle = (created.findtext("{*}locator/{*}handle") or "").strip()
        try:
            yield handle
        finally:
            with suppress(GdsError):
                self._link.call(handle, element(OGSI("destroy")), Cancellation())

    @contextmanager
    def _named(self, cancellation: Cancellation) -> Iterator[None]:
        try:
            yield
        except GdsError as error:
            cancellation.check()
            raise SourceFailed(f"The source {self.address} failed: {error.message}", hint=error.hint) from None


@dataclass(frozen=True)
class Published:
    """A service's tables, as members of a federation."""

    name: str
    service: Service

    def relations(self, cancellation: Cancellation, *, fresh: bool) -> Sequence[Relation]:
        def path(table: catalog.Table) -> tuple[str, ...]:
            return (self.name, *([] if table.schema in (None, "public") else [str(table.schema)]), table.name)

        tables = self.service.tables(cancellation)
        return [Relation(path(table), table, [Fragment([Replica(self.service, table)])]) for table in tables]
