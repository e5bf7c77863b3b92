"""The query by which replications, subscriptions and publications read a whole table.

It names each column that `databaseSchema` lists. `select *` would leave out MariaDB's invisible columns, and would
fail for a login that may read only some.
"""

from collections.abc import Iterable

from gds.resources.sql.names import quote_mark, quote_name
from gds.soap.catalog import Table


def select_table(dbms: str, table: Table, *, only: bool = False) -> str:
    """With `only`, it leaves out the rows of tables that inherit from this one."""
    name = quote_name(table.schema, table.name, mark=quote_mark(dbms))
    return select_columns(dbms, name, (column.name for column in table.columns), only=only and table.has_children)


def select_columns(dbms: str, quoted_table: str, columns: Iterable[str], *, only: bool) -> str:
    names = ", ".join(quote_name(name, mark=quote_mark(dbms)) for name in columns)
    return f"select {names} from {'only ' * only}{quoted_table}"
