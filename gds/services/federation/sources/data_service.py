"""A grid data service as a source."""

import math
import re
import time
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import Future
from contextlib import closing, contextmanager, suppress
from copy import copy
from dataclasses import dataclass, field, replace
from typing import Any, Self

from gds import markup
from gds.container.calls.data_service import DataService
from gds.container.calls.link import Link
from gds.container.calls.sessions import SessionPool
from gds.core import threads
from gds.core.cancellation import Cancellation
from gds.errors import (
    AddressRefused,
    GdsError,
    NotAuthenticated,
    NotPermitted,
    SourceFailed,
    SqlError,
    Subcode,
    TargetInvalid,
    ValueDoesNotFit,
)
from gds.markup import GDS, Element
from gds.resources.sql.names import quote_name
from gds.resources.tree.tables.catalog import FILE_FOLDER, is_fully_known, table_column
from gds.rows import RowWriter, write_unbatched
from gds.rows.batches import SmallBatch
from gds.services.federation.schema import Fragment, Relation, Replica, Selection, SourceUnavailable
from gds.services.federation.sources import dialects, schema_guards
from gds.soap import catalog
from gds.soap.queries import by_names

# An attribute of a query of service data: a mark for each federation that waits for the answer.
VIA = GDS("via")

# Past this age, a query has the schema read again for the ones after it.
_SCHEMA_SECONDS = 5
# Their tables can change, and their SQL has no way to ask about that.
_UNGUARDED = ("Federation", FILE_FOLDER)
# A stale estimate can cost only time.
_ESTIMATE_SECONDS = 60
_MOST_ESTIMATES = 256
_ESTIMATING = ("PostgreSQL", "MariaDB", "MySQL")
_INSTANCE = re.compile(r"/[0-9a-f]{32}(?![0-9a-f])")


class NotRelational(SourceFailed):
    """The failure of a source that turns out to have no tables."""


@dataclass
class _Description:
    """What a source last said of itself."""

    dbms: str = ""
    tables: list[catalog.Table] = field(default_factory=list)
    # By the monotonic clock. None if it has never been read, or the source has failed since.
    read_at: float | None = None
    # The latest reading that a query has started without waiting for it.
    reading: "Future[list[catalog.Table]] | None" = None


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
        # By the hash of a statement, its estimate and when that expires.
        self._estimates: dict[int, tuple[int | None, float]] = {}
        # The tables whose guard fails though they have not changed, as that of an oddly spelt type can.
        self._misjudged: set[catalog.Table] = set()
        # For one request: the tables of a folder that its schema lacks, by name.
        self._files: dict[str, catalog.Table] = {}

    def through(self, link: Link, via: Sequence[str] = ()) -> Self:
        """The same source for another request, with the same sessions."""
        other = copy(self)
        other.link, other._via, other._files = link, " ".join(via), {}
        return other

    def with_dbms(self, dbms: str) -> Self:
        """For a caller that knows its kind of database without reading its schema."""
        other = copy(self)
        other._description = _Description(dbms)
        return other

    @property
    def dbms(self) -> str:
        return self._description.dbms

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
        """Unless `fresh`, they may be of any age. See `checks_itself` and `has_changed`."""
        description = self._description
        read_at, tables = description.read_at, description.tables
        is_old = read_at is None or time.monotonic() - read_at > _SCHEMA_SECONDS
        if fresh or read_at is None or (is_old and not self._is_ever_checked):
            return self._read_tables(cancellation)
        if is_old and (not description.reading or description.reading.done()):
            description.reading = threads.submit(lambda: self._read_tables(Cancellation()), "schema")
        return tables

    def checks_itself(self, table: catalog.Table) -> bool:
        """Whether `read` fails if the table has changed, or else gives rows that do not depend on its types."""
        return not self._is_ever_checked or bool(self._guarded([table]))

    def has_changed(self, tables: Sequence[catalog.Table], cancellation: Cancellation) -> bool:
        """Ask now. If so, or if the tables can no longer be guarded, a query of them must be planned again."""
        guard, guarded = schema_guards.guard_of(self.dbms), self._guarded(tables)
        has_failed = False
        # No guard looks at an enum's labels. They also come with the rows, and the engine refuses any that differ.
        has_enums = any(column.labels for table in tables for column in table.columns)
        if guard and len(guarded) == len(tables):
            try:
                list(self._fetch(*guard.alone(tables), cancellation))
                if not has_enums:
                    return False
            except SourceUnavailable:
                raise
            except SourceFailed:
                has_failed = True
        self._read_tables(cancellation)
        if any(shape_of(self.latest(table)) != shape_of(table) for table in tables):
            return True
        self._misjudged.update(tables if has_failed else ())
        return has_failed

    def latest(self, table: catalog.Table) -> catalog.Table | None:
        """The table as it was last described, or else as it is given. None if it is gone."""
        if not self._description.tables:
            return table
        listed = (
            other for other in self._description.tables if (other.schema, other.name) == (table.schema, table.name)
        )
        return next(listed, self._files.get(table.name))

    def statement(self, selection: Selection) -> tuple[str, Sequence[object]]:
        return dialects.statement(self._description.dbms, selection)

    def read(self, selection: Selection, to: RowWriter, cancellation: Cancellation) -> None:
        # A wrong count can cost only time.
        tables = [] if selection.counted else schema_guards.tables_read(selection.table)
        guard, guarded = schema_guards.guard_of(self.dbms), self._guarded(tables)
        sql, parameters = guard.statement(selection, guarded) if guard and guarded else self.statement(selection)
        if not self.query(sql, parameters, to, cancellation) and guard and guarded and guard.needs_a_row:
            list(self._fetch(*guard.alone(guarded), cancellation))
        for table in (table for table in tables if table.name in self._files):
            if self._describe_files(table.name, cancellation) != table:
                raise SourceFailed(f"The files of '{table.name}' at {self.address} have changed while they were read.")

    @property
    def _is_ever_checked(self) -> bool:
        """A kept result does not change, and any other kind of database is sent no condition."""
        return self.dbms in _UNGUARDED or bool(schema_guards.guard_of(self.dbms))

    def _guarded(self, tables: Sequence[catalog.Table]) -> list[catalog.Table]:
        sound = (table for table in tables if not (self._misjudged and table in self._misjudged))
        return list(filter(schema_guards.can_guard, sound)) if schema_guards.guard_of(self.dbms) else []

    def estimate(self, selection: Selection, cancellation: Cancellation) -> int | None:
        """The rows that its planner expects, unless it has no statistics, hides them from this login, or fails."""
        sql, parameters = self.statement(selection)
        rows, expiry = self._estimates.get(key := hash((sql, *parameters)), (None, -math.inf))
        if expiry < time.monotonic():
            rows = None
            with suppress(GdsError):
                rows = self._service.estimate(sql, parameters, cancellation)
            cancellation.check()
            if len(self._estimates) >= _MOST_ESTIMATES:
                self._estimates.clear()
            self._estimates[key] = rows, time.monotonic() + _ESTIMATE_SECONDS
        return rows

    @property
    def has_estimates(self) -> bool:
        return self.dbms in _ESTIMATING

    def query(self, sql: str, parameters: Sequence[object], to: RowWriter, cancellation: Cancellation) -> int:
        """Returns the number of rows."""
        count = 0
        # The writer is called from outside the generator, so that its errors are not taken for the source's.
        with closing(self._fetch(sql, parameters, cancellation)) as parts:
            to.begin(next(parts))
            for batch in parts:
                count += batch.num_rows
                if isinstance(batch, SmallBatch):
                    write_unbatched(to, batch)
                else:
                    to.write(batch)
        return count

    def files_table(self, name: str, cancellation: Cancellation) -> catalog.Table:
        """A table that a folder's schema lacks."""
        return self._files.get(name) or self._describe_files(name, cancellation)

    def _describe_files(self, name: str, cancellation: Cancellation) -> catalog.Table:
        columns, *_ = self._fetch(f"select * from {quote_name(name)} limit 0", [], cancellation)
        self._files[name] = catalog.Table(None, name, False, tuple(map(table_column, columns)))
        return self._files[name]

    @property
    def _service(self) -> DataService:
        return DataService(self.address, self.link, self.sessions)

    def _fetch(self, sql: str, parameters: Sequence[object], cancellation: Cancellation) -> Generator[Any, None, None]:
        """The columns, and then each batch."""
        with self._naming_failures(cancellation), self._service.rows(sql, parameters, cancellation, small=True) as rows:
            yield rows.columns
            yield from rows.batches

    def _read_tables(self, cancellation: Cancellation) -> list[catalog.Table]:
        description = self._description
        description.dbms, tables = self._describe(cancellation)
        description.tables, description.read_at = tables, time.monotonic()
        return tables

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
        dbms, tables = found["dataResourceManagementSystem"].text or "", catalog.from_xml(found["databaseSchema"])
        return dbms, list(filter(is_fully_known, tables)) if dbms == FILE_FOLDER else tables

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
            self._description.read_at = None
            message, hint = _INSTANCE.sub("", error.message), error.hint and _INSTANCE.sub("", error.hint)
            if not isinstance(error, NotAuthenticated | NotPermitted | AddressRefused):
                is_refusal = isinstance(error, SqlError | ValueDoesNotFit | SourceFailed)
                failure = SourceFailed if is_refusal else SourceUnavailable
                raise failure(f"The source {self.address} failed: {message}", hint=hint) from None
            subcode, subject = error.subcode, error.subject
            if isinstance(error, NotAuthenticated):
                # It is not the caller's token for this site that is wanted.
                hint = "It needs a token for its own site: the remote's, or yours in importSchema."
                subcode, subject = Subcode.SOURCE_TOKEN, self.address
            kind = AddressRefused if isinstance(error, AddressRefused) else NotPermitted
            message = f"You may not use the source {self.address}: {message}"
            raise kind(message, hint=hint, subcode=subcode, subject=subject) from None


def shape_of(table: catalog.Table | None) -> object:
    """What a plan's answer rests on."""
    return table and (table.is_view, [replace(column, comment=None) for column in table.columns])


@dataclass(frozen=True)
class ServiceTables:
    """The `Member` whose tables are those of one service."""

    name: str
    service: ServiceSource

    def unlisted(self, name: str, cancellation: Cancellation) -> Relation | None:
        """A folder's schema has no patterns, and may lack some files."""
        listed = self.service.tables(cancellation, fresh=False)
        if self.service.dbms != FILE_FOLDER or any(table.name == name for table in listed):
            return None
        table = self.service.files_table(name, cancellation)
        return Relation((self.name, name), table, [Fragment([Replica(self.service, table)])])

    def relations(self, cancellation: Cancellation, *, fresh: bool) -> Sequence[Relation]:
        def path(table: catalog.Table) -> tuple[str, ...]:
            is_bare = table.in_default_schema or not table.schema
            return (self.name, table.name) if is_bare else (self.name, str(table.schema), table.name)

        tables = self.service.tables(cancellation, fresh=fresh)
        return [Relation(path(table), table, [Fragment([Replica(self.service, table)])]) for table in tables]
