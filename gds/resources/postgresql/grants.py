"""The statements that make a PostgreSQL login for some tables."""

from contextlib import closing

from sqlalchemy import URL

from gds.cancellation import Cancellation
from gds.resources.grants import NewLogin, Relation
from gds.resources.logins import PASSWORD
from gds.resources.postgresql.pool import Pool
from gds.resources.relational import quoted

_TABLES = """
    select nspname, relname, pg_table_is_visible(c.oid),
           case when has_any_column_privilege('public', c.oid, 'select')
                then format('REVOKE SELECT ON %I.%I FROM PUBLIC', nspname, relname) end,
           array(select distinct format('%s.%I', s.relnamespace::regnamespace, s.relname)
                 from pg_attrdef a join pg_depend on classid = 'pg_attrdef'::regclass and objid = a.oid
                 join pg_class s on refclassid = 'pg_class'::regclass and s.oid = refobjid and s.relkind = 'S'
                 where adrelid = c.oid)
    from pg_class c join pg_namespace n on n.oid = relnamespace
    where relkind in ('r', 'p', 'v', 'm', 'f') and nspname !~ '^pg_' and nspname <> 'information_schema'
    order by 1, 2
"""


class PostgreSqlGranting:
    def __init__(self, url: URL) -> None:
        with closing(Pool(url, runs_callers_sql=False)) as pool, pool.cursor(Cancellation()) as cursor:
            cursor.execute("select current_database()")
            ((self._database,),) = cursor.fetchall()
            cursor.execute(_TABLES)
            self.tables = [Relation(*row) for row in cursor.fetchall()]

    def statements(self, login: NewLogin) -> list[str]:
        role = quoted(login.name)
        grants = [f"CONNECT{', TEMPORARY' * login.writes} ON DATABASE {quoted(self._database)}"]
        grants += [f"USAGE ON SCHEMA {quoted(it.schema)}" for it in login.tables]
        grants += [f"{login.privileges} ON {quoted(it.schema)}.{quoted(it.name)}" for it in login.tables]
        grants += [f"USAGE ON SEQUENCE {name}" for it in login.tables for name in it.sequences if login.writes]
        return [
            f"CREATE ROLE {role} LOGIN PASSWORD {PASSWORD}",
            *(f"GRANT {it} TO {role}" for it in dict.fromkeys(grants)),
        ]
