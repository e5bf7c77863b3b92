"""A resource of files that also answers SQL."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from copy import copy
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Self

from gds.core.cancellation import Cancellation
from gds.core.limits.quotas import UserQuotas
from gds.resources.base import Origin, Product, QueryHost
from gds.resources.duckdb.process import new_template
from gds.resources.duckdb.sql import SYNTAX
from gds.resources.relational import Parameter
from gds.resources.sql.statement import Purpose, Statement
from gds.resources.tree.base import Tree
from gds.resources.tree.store import FileResource
from gds.resources.tree.tables.database import FileTables
from gds.resources.tree.transaction import TreeTransaction
from gds.rows import RowWriter
from gds.soap.catalog import Estimate, Table


class QueriedFiles(FileResource):
    """A resource of files that is also a `Database`, whose tables are its data files."""

    def __init__(self, origin: Origin, tree: Tree, product: Product) -> None:
        super().__init__(origin, tree, product)
        self._tables = FileTables(origin, origin.host or _own_host(origin))

    def for_user(self, user: str | None) -> Self:
        own = copy(self)
        own._tables = replace(self._tables, user=user)
        return own

    def tables(self, cancellation: Cancellation, *, is_brief: bool = False) -> list[Table]:
        """A brief listing leaves more of the files to the next one."""
        return self._tables.tables(self, cancellation, is_brief=is_brief)

    def parse(self, sql: str, purpose: Purpose) -> Statement:
        return SYNTAX.parse(sql, purpose)

    def query(
        self, statement: Statement, parameters: Sequence[Parameter], to: RowWriter, cancellation: Cancellation
    ) -> None:
        self._tables.query(self, statement, parameters, to, cancellation)

    def estimate(self, statement: Statement, parameters: Sequence[Parameter], cancellation: Cancellation) -> Estimate:
        return self._tables.estimate(self, statement, parameters, cancellation)

    def begin(self, cancellation: Cancellation) -> TreeTransaction:
        transaction = _QueriedTransaction(self, self.origin, self._tree, self._commit)
        transaction.file_tables = self._tables
        return transaction

    def close(self) -> None:
        if not self.origin.host:
            self._tables.host.duckdb.close()


class _QueriedTransaction(TreeTransaction):
    """A transaction whose queries see the files that it has written."""

    file_tables: FileTables

    def query(
        self, statement: Statement, parameters: Sequence[Parameter], to: RowWriter, cancellation: Cancellation
    ) -> None:
        self.file_tables.query(self, statement, parameters, to, cancellation)

    def estimate(self, statement: Statement, parameters: Sequence[Parameter], cancellation: Cancellation) -> Estimate:
        return self.file_tables.estimate(self, statement, parameters, cancellation)


def _own_host(origin: Origin) -> QueryHost:
    return QueryHost(UserQuotas(origin.limits, lambda: True), new_template(), partial(_scratch, origin.spool.folder))


@contextmanager
def _scratch(parent: Path) -> Iterator[Path]:
    with TemporaryDirectory(dir=parent) as folder:
        yield Path(folder)
