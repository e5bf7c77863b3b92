"""Lets a query start on its sources' cached schemas while those are read again, and checks them before any row."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from gds.core.cancellation import Cancellation
from gds.errors import GdsError, SourceFailed
from gds.services.federation.schema import FederatedSchema, Relation
from gds.soap.catalog import Table


class SchemaChanged(SourceFailed):
    """The failure of a query that was planned for a table which has since changed. It has given no rows."""


class SchemaCheck:
    """The tables that one run of a query was planned for."""

    def __init__(self, schema: FederatedSchema, cancellation: Cancellation) -> None:
        self._schema, self._cancellation = schema, cancellation
        self._unconfirmed: dict[tuple[str, ...], Table] = {}

    def find(self, path: Sequence[str]) -> Relation:
        relation = self._schema.find(path, self._cancellation)
        self._unconfirmed.setdefault(tuple(path), relation.table)
        return relation

    def confirm(self) -> None:
        """Wait for any schema that is being read, and raise if a table is not as it was found. It does so once."""
        found, self._unconfirmed = self._unconfirmed, {}
        if found and self._schema.has_changed(self._cancellation):
            for path, table in found.items():
                if self._schema.find(path, self._cancellation).table != table:
                    raise SchemaChanged(f"The table '{'.'.join(path)}' has changed.", hint="Run the query again.")

    @contextmanager
    def explaining_failures(self) -> Iterator[None]:
        """If the block fails before it has confirmed, a changed table may be why."""
        try:
            yield
        except GdsError:
            self._cancellation.check()
            self.confirm()
            raise
