"""What grants open to a PostgreSQL login, and the statements that make one for some tables."""

from contextlib import closing

from sqlalchemy import URL

from gds.core.cancellation import Cancellation
from gds.resources.grants import GrantableTable, NewLogin
from gds.resources.logins import PASSWORD
from gds.resources.postgresql.pool import PostgreSqlPool
from gds.resources.sql.names import quote_name

USERS_OWN = "nspname !~ '^pg_' and nspname <> 'information_schema'"
# Whose rows a grant on `relation` shows. A view with security_invoker shows only what its reader may see anyway.
# A partition holds rows of its parent, and a parent shows those of its children, but no partition shows another's.
_SHOWN = """
    with recursive edges as (
        select ev_class as relation, refobjid as source
        from pg_rewrite r join pg_class v on v.oid = ev_class
        join pg_depend on classid = 'pg_rewrite'::regclass and objid = r.oid and refclassid = 'pg_class'::regclass
        where ev_type = '1' and not exists (
            select from pg_options_to_table(v.reloptions)
            where case when option_name = 'security_invoker' then option_value::bool end)
        union select inhparent, inhrelid from pg_inherits
    ), below as (
        select oid as relation, oid as source from pg_class where relkind in ('r', 'p', 'v', 'm', 'f')
        union select below.relation, edges.source from below join edges on edges.relation = below.source
    ), above as (
        select relation, source from below
        union select relation, inhparent from above join pg_inherits on inhrelid = source
    )
    select relation, source, nspname::text as source_schema, relname::text as source_name
    from above join pg_class c on c.oid = source join pg_namespace n on n.oid = relnamespace where relation <> source
"""
VIEWS_OF_CLOSED_TABLES = f"""
    select format('%I.%I, from %s', nspname, relname,
                  string_agg(format('%I.%I', source_schema, source_name), ', ' order by source_schema, source_name))
    from ({_SHOWN}) shown join pg_class c on c.oid = relation join pg_namespace n on n.oid = relnamespace
    where relkind in ('v', 'm') and {USERS_OWN} and has_schema_privilege(n.oid, 'usage')
      and has_any_column_privilege(relation, 'select') and not has_table_privilege(source, 'select')
    group by nspname, relname
"""
_TABLES = f"""
    select nspname, relname, pg_table_is_visible(c.oid),
           case when has_any_column_privilege('public', c.oid, 'select')
                then format('REVOKE SELECT ON %I.%I FROM PUBLIC', nspname, relname) end,
           array(select distinct format('%s.%I', s.relnamespace::regnamespace, s.relname)
                 from pg_attrdef a join pg_depend on classid = 'pg_attrdef'::regclass and objid = a.oid
                 join pg_class s on refclassid = 'pg_class'::regclass and s.oid = refobjid and s.relkind = 'S'
                 where adrelid = c.oid),
           coalesce(sources, '{{}}')
    from pg_class c join pg_namespace n on n.oid = relnamespace left join (
        select relation, array_agg(array[source_schema, source_name]) as sources from ({_SHOWN}) shown group by 1
    ) shown on relation = c.oid
    where relkind in ('r', 'p', 'v', 'm', 'f') and {USERS_OWN}
    order by 1, 2
"""
_READABLE = """
    select nspname, relname from pg_class c join pg_namespace n on n.oid = relnamespace
    where has_schema_privilege(n.oid, 'usage') and has_table_privilege(c.oid, 'select')
"""


class PostgreSqlGrantPlanner:
    """The `GrantPlanner` for PostgreSQL."""

    def __init__(self, url: URL) -> None:
        with closing(PostgreSqlPool(url, runs_callers_sql=False)) as pool, pool.cursor(Cancellation()) as cursor:
            cursor.execute("select current_database()")
            ((self._database,),) = cursor.fetchall()
            cursor.execute(_TABLES)
            self.tables = [
                GrantableTable(schema, name, in_search_path, revoking, sequences, set(map(tuple, shown)))
                for schema, name, in_search_path, revoking, sequences, shown in cursor.fetchall()
            ]

    def readable_through(self, url: URL) -> list[GrantableTable]:
        with closing(PostgreSqlPool(url, runs_callers_sql=False)) as pool, pool.cursor(Cancellation()) as cursor:
            cursor.execute(_READABLE)
            readable = set(cursor.fetchall())
        return [table for table in self.tables if (table.schema, table.name) in readable]

    def statements(self, login: NewLogin) -> list[str]:
        role = quote_name(login.name)
        grants = [f"CONNECT{', TEMPORARY' * login.writes} ON DATABASE {quote_name(self._database)}"]
        grants += [f"USAGE ON SCHEMA {quote_name(table.schema)}" for table in login.tables]
        grants += [f"{login.privileges(table)} ON {quote_name(table.schema, table.name)}" for table in login.tables]
        grants += [f"USAGE ON SEQUENCE {name}" for table in login.tables for name in table.sequences if login.writes]
        return [
            f"CREATE ROLE {role} LOGIN PASSWORD {PASSWORD}",
            *(f"GRANT {grant} TO {role}" for grant in dict.fromkeys(grants)),
        ]
