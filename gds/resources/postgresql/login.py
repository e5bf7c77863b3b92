"""Whose queries a PostgreSQL login could watch or end, and what it can read that the schema does not list."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Self

from gds.core.cancellation import Cancellation
from gds.resources.database_server import catalog_time_limit
from gds.resources.logins import PASSWORD, Finding, Readable
from gds.resources.postgresql.grant_planner import USERS_OWN, VIEWS_OF_CLOSED_TABLES
from gds.resources.postgresql.pool import PostgreSqlPool
from gds.resources.postgresql.privileges import ROLES_AND_CALLS
from gds.resources.relational import LEDGER
from gds.resources.sql.names import quote_name

# A server is known by the microsecond of its start, whatever name the URL calls it by.
_LOGIN = f"""{ROLES_AND_CALLS}
    select pg_postmaster_start_time(), session_user::text, current_database()::text,
           array(select rolname::text from mine),
           current_setting('track_activities')::bool,
           coalesce(current_setting('pg_stat_statements.track', true), 'none') <> 'none',
           exists (select from calls where proname in ('pg_stat_get_activity', 'pg_stat_get_backend_activity')),
           exists (select from calls where proname = 'pg_stat_statements'),
           array(select fix from calls where proname in ('pg_cancel_backend', 'pg_terminate_backend')),
           array(select fix from steps where pg_has_role(roleid, 'pg_read_all_stats', 'member')),
           array(select fix from steps where pg_has_role(roleid, 'pg_signal_backend', 'member'))
"""
_RELATIONS = f"""
    {ROLES_AND_CALLS}, relations as (
        select c.oid, relkind, relnamespace, {USERS_OWN} as is_users, format('%I.%I', nspname, relname) as name,
               array(select rolname from mine where has_schema_privilege(mine.oid, relnamespace, 'usage')
                     and has_any_column_privilege(mine.oid, c.oid, 'select')) as readers
        from pg_class c join pg_namespace n on n.oid = relnamespace where relkind in ('r', 'p', 'v', 'm', 'f', 'S')
    )
"""
# A login that may create tables would be refused for its own ledger.
_READABLE = f"""{ROLES_AND_CALLS}
    select format('%I.%I', nspname, relname), attname::text,
           case when row_security_active(c.oid) then session_user::text end
    from pg_class c join pg_namespace n on n.oid = relnamespace
    join pg_attribute on attrelid = c.oid and attnum > 0 and not attisdropped
    where relkind in ('r', 'p', 'v', 'm', 'f') and {USERS_OWN} and relname <> '{LEDGER}' and exists (
        select from mine where has_schema_privilege(mine.oid, n.oid, 'usage')
        and has_column_privilege(mine.oid, c.oid, attnum, 'select'))
"""
_READS = {
    "Sequences": f"{_RELATIONS} select name from relations where relkind = 'S' and readers <> '{{}}'",
    "Views that show it what they select from tables that it cannot read": VIEWS_OF_CLOSED_TABLES,
    "Tables and columns that it reads by switching role": f"""{_RELATIONS}
        select format('%s (%s)', name, string_agg(quote_ident(attname), ', ' order by attnum))
        from relations r join pg_attribute on attrelid = r.oid and attnum > 0 and not attisdropped
        where is_users and relkind <> 'S'
          and not (has_schema_privilege(relnamespace, 'usage') and has_column_privilege(r.oid, attnum, 'select'))
          and exists (select from unnest(readers) reader where has_column_privilege(reader, r.oid, attnum, 'select'))
        group by name""",
    "System tables that are closed to other logins": f"""{_RELATIONS}
        select name from relations
        where not is_users and readers <> '{{}}' and not has_any_column_privilege('public', oid, 'select')""",
    "Large objects": f"""{ROLES_AND_CALLS}
        select count(*)::text from pg_largeobject_metadata
        where exists (select from aclexplode(coalesce(lomacl, acldefault('L', lomowner)))
                      where privilege_type = 'SELECT' and (grantee = 0 or grantee in (select oid from mine)))
        having count(*) > 0""",
    "Functions that run as their owner, or in an untrusted language, and so reach whatever they are written to": f"""
        {ROLES_AND_CALLS}
        select p.oid::regprocedure::text
        from pg_proc p join pg_namespace n on n.oid = pronamespace join pg_language l on l.oid = prolang
        where {USERS_OWN} and (prosecdef or (lanispl and not lanpltrusted)) and exists (
            select from mine
            where has_function_privilege(mine.oid, p.oid, 'execute') and has_schema_privilege(mine.oid, n.oid, 'usage')
        )""",
}
_OPEN_TO_ALL = {
    "PostgreSQL shows every login the names, columns, comments and sizes of tables that it cannot read": f"""
        {_RELATIONS} select name from relations where is_users and relkind <> 'S' and readers = '{{}}'""",
    "PostgreSQL also shows every login": f"""
        select 'databases: ' || string_agg(datname, ', ' order by datname) from pg_database union all
        select 'roles: ' || string_agg(rolname, ', ' order by rolname) from pg_roles where rolname !~ '^pg_' union all
        select format('the SQL of %s view(s) and the source of %s function(s)',
            (select count(*) from pg_class join pg_namespace n on n.oid = relnamespace
             where relkind in ('v', 'm') and {USERS_OWN}),
            (select count(*) from pg_proc join pg_namespace n on n.oid = pronamespace where {USERS_OWN})) union all
        select 'most settings, the names of hidden columns, who is connected, and which tables they have locked'""",
}
_WRITES = {
    "Tables": f"""{_RELATIONS}
        select format('%s: %s', name, string_agg(privilege, ', ' order by place))
        from relations r, unnest(array['SELECT', 'INSERT', 'UPDATE', 'DELETE', 'TRUNCATE'])
            with ordinality as known (privilege, place)
        where is_users and relkind <> 'S' and exists (
            select from mine where has_schema_privilege(mine.oid, relnamespace, 'usage')
            and case when place <= 3 then has_any_column_privilege(mine.oid, r.oid, privilege)
                     else has_table_privilege(mine.oid, r.oid, privilege) end)
        group by name""",
    "Schemas in which it can create tables": f"""{ROLES_AND_CALLS}
        select quote_ident(nspname) from pg_namespace n
        where {USERS_OWN} and exists (select from mine where has_schema_privilege(mine.oid, n.oid, 'create'))""",
}


@dataclass(frozen=True)
class PostgreSqlLogin:
    """A PostgreSQL `Login`."""

    server: datetime
    name: str
    database: str
    roles: list[str]
    # Whether the server notes its running and its finished statements, and whether it may look at such notes.
    shows_running: bool
    shows_finished: bool
    sees_running: bool
    sees_finished: bool
    # The statements that take each of these from it.
    signalling: list[str]
    watching_all: list[str]
    ending_all: list[str]
    # Its read-only transactions hold.
    ways_to_write: tuple[Finding, ...] = ()

    def control_over(self, other: Self) -> Iterator[Finding]:
        if self.server != other.server:
            return
        hiding = []
        if self.sees_running and other.shows_running:
            hiding.append(("pg_stat_activity", "track_activities = off"))
        if self.sees_finished and other.shows_finished:
            hiding.append(("pg_stat_statements", "pg_stat_statements.track = none"))
        if hiding and self.watching_all:
            yield Finding("it holds pg_monitor or pg_read_all_stats", tuple(self.watching_all))
        if self.signalling and self.ending_all:
            yield Finding("it holds pg_signal_backend", tuple(self.ending_all))
        if other.name not in self.roles:
            return
        whose = "its own" if other.name == self.name else f"its role {other.name}'s"
        for view, setting in hiding:
            fix = f"ALTER ROLE {quote_name(other.name)} IN DATABASE {quote_name(other.database)} SET {setting}"
            yield Finding(f"it sees {whose} statements in {view}", (fix,), of_sharing=True)
        if self.signalling:
            fixes = tuple(f"/* in the database {quote_name(self.database)} */ {fix}" for fix in self.signalling)
            yield Finding(f"it may cancel or terminate {whose} connections", fixes, of_sharing=True)

    def clone(self, name: str) -> list[str]:
        """Acting as this role, it meets the same row policies, and what it creates has the same owner."""
        clone, role = quote_name(name), quote_name(self.name)
        return [
            f"CREATE ROLE {clone} LOGIN PASSWORD {PASSWORD} IN ROLE {role}",
            f"ALTER ROLE {clone} SET role = {role}",
        ]


def read(pool: PostgreSqlPool) -> PostgreSqlLogin:
    # A connection keeps the settings that its role had when it was made.
    pool.close_idle()
    return PostgreSqlLogin(*_ask(pool, _LOGIN)[0])


def exposure(pool: PostgreSqlPool, *, writes: bool) -> dict[str, list[str]]:
    questions = _WRITES | _READS if writes else _READS | _OPEN_TO_ALL
    return {heading: sorted(line for (line,) in _ask(pool, sql)) for heading, sql in questions.items()}


def readable(pool: PostgreSqlPool) -> set[Readable]:
    return {Readable(*row) for row in _ask(pool, _READABLE)}


def _ask(pool: PostgreSqlPool, sql: str) -> list[tuple[Any, ...]]:
    with (
        catalog_time_limit("PostgreSQL", "describe its login", Cancellation()) as in_time,
        pool.cursor(in_time) as cursor,
    ):
        # A writer could have put a function or a table in front of the system's.
        cursor.execute("set local search_path = pg_catalog; set local jit = off")
        cursor.execute(sql)
        return cursor.fetchall()
