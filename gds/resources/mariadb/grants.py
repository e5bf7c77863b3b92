"""The statements that make a MariaDB or MySQL login for some tables."""

from contextlib import closing

from sqlalchemy import URL

from gds.cancellation import Cancellation
from gds.resources.grants import NewLogin, Relation
from gds.resources.logins import PASSWORD
from gds.resources.mariadb.pool import Pool
from gds.resources.mariadb.sql import quoted

_TABLES = """
    select table_schema, table_name from information_schema.tables
    where cast(table_schema as binary) = cast(database() as binary) and table_type <> 'SEQUENCE' order by 2
"""


class MariaDbGranting:
    def __init__(self, url: URL) -> None:
        with closing(Pool(url, runs_callers_sql=False)) as pool, pool.reading(Cancellation()) as wire:
            # The new logins work only from this machine, by the name that the server knows it by.
            self._host = wire.run("select user()")[0][0].rpartition("@")[2]
            self.tables = [Relation(schema, name) for schema, name in wire.run(_TABLES)]

    def statements(self, login: NewLogin) -> list[str]:
        """Each grant is on one table, because in a grant on a database `%` and `_` would match other names."""
        account = f"{quoted(login.name)}@{quoted(self._host)}"
        grants = [
            f"GRANT {login.privileges} ON {quoted(it.schema)}.{quoted(it.name)} TO {account}" for it in login.tables
        ]
        return [f"CREATE USER {account} IDENTIFIED BY {PASSWORD}", *grants]
