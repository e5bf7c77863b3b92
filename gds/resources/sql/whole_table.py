"""The query by which replications, subscriptions and publications read a whole table.

It names each column that `databaseSchema` lists. `select *` would leave out MariaDB's invisible columns, and would
fail for a login that may read only some.
"""

from collections.abc import Iterable

from gds.resources.relational import quoted
from gds.resources.sql.statement import TableName
from gds.rows.catalog import Table


def select_table(dbms: str, table: Table, *, only: bool = False) -> str:
    """With `only`, it leaves out the rows of tables that inherit from this one."""
    name = qualified_name(dbms, TableName(table.schema, table.name))
    return select_columns(dbms, name, (column.name for column in table.columns), only=only and table.has_children)


def select_columns(dbms: str, quoted_table: str, columns: Iterable[str], *, only: bool) -> str:
    return f"select {', '.join(_quoted(dbms, name) for name in columns)} from {'only ' * only}{quoted_table}"


def qualified_name(dbms: str, table: TableName) -> str:
    return ".".join(_quoted(dbms, part) for part in (table.schema, table.name) if part)


def _quoted(dbms: str, name: str) -> str:
    return f"`{name.replace('`', '``')}`" if dbms in ("MariaDB", "MySQL") else quoted(name)
