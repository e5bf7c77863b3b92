"""The statements that make a MariaDB or MySQL login for some tables, and what else those tables show."""

import re
from contextlib import closing

from sqlalchemy import URL

from gds.core.cancellation import Cancellation
from gds.resources.grants import GrantableTable, NewLogin, reachable
from gds.resources.logins import PASSWORD
from gds.resources.mariadb import catalog
from gds.resources.mariadb.login import PublicGrants, whole_table_test
from gds.resources.mariadb.pool import MariaDbPool
from gds.resources.mariadb.sql import quoted

_TABLES = """
    select table_schema, table_name from information_schema.tables
    where cast(table_schema as binary) = cast(database() as binary) and table_type <> 'SEQUENCE' order by 2
"""
# The SQL is empty for a login without SHOW VIEW. The server has written each table in it as `database`.`table`.
_VIEWS = f"select table_schema, table_name, view_definition from information_schema.views where {catalog.OF_USERS}"
_NAME = r"`((?:[^`]|``)*)`"
_PARTS = re.compile(rf"'(?:[^'\\]|\\.)*'|{_NAME}(?:\.{_NAME})?", re.DOTALL)


def _sources(sql: str) -> set[tuple[str, str]]:
    return {(schema.replace("``", "`"), name.replace("``", "`")) for schema, name in _PARTS.findall(sql) if name}


class MariaDbGrantPlanner:
    """The `GrantPlanner` for MariaDB and MySQL."""

    def __init__(self, url: URL) -> None:
        with closing(MariaDbPool(url, runs_callers_sql=False)) as pool, pool.reading(Cancellation()) as connection:
            # The new logins work only from this machine, by the name that the server knows it by.
            self._host = connection.run("select user()")[0][0].rpartition("@")[2]
            views = {(schema, name): _sources(sql) if sql else None for schema, name, sql in connection.run(_VIEWS)}
            public = PublicGrants(pool)
            self.tables = [
                GrantableTable(
                    schema,
                    name,
                    public_revoke=public.public_revoke(schema, name),
                    exposes=reachable((schema, name), views),
                )
                for schema, name in connection.run(_TABLES)
            ]

    def readable_through(self, url: URL) -> list[GrantableTable]:
        with closing(MariaDbPool(url, runs_callers_sql=False)) as pool:
            may_read = whole_table_test(pool)
        return [table for table in self.tables if may_read(table.schema, table.name)]

    def statements(self, login: NewLogin) -> list[str]:
        """Each grant is on one table, because in a grant on a database `%` and `_` would match other names."""
        account = f"{quoted(login.name)}@{quoted(self._host)}"
        grants = [
            f"GRANT {login.privileges(table)} ON {quoted(table.schema)}.{quoted(table.name)} TO {account}"
            for table in login.tables
        ]
        return [f"CREATE USER {account} IDENTIFIED BY {PASSWORD}", *grants]
