"""Refuses a PostgreSQL login that reaches past its database, to the server's files, programs or network."""

from psycopg2.extensions import cursor as Cursor

from gds.errors import BadSetting
from gds.resources.logins import PASSWORD, Finding, facts, refusal

# A query can switch to any of `mine`, so a role counts even if its rights are not inherited. `steps` lead from them
# to the built-in roles and superusers. `calls` are the grants by which they may call functions written in C.
# From version 16, a role that another than the first superuser has granted is revoked only in the grantor's name.
ROLES_AND_CALLS = """
    with mine as (select * from pg_catalog.pg_roles where pg_catalog.pg_has_role(session_user, oid, 'member')),
    steps as (
        select roleid, pg_catalog.format('REVOKE %s FROM %I', roleid::regrole, holder.rolname) || case
            when grantor <> 10 and pg_catalog.current_setting('server_version_num')::int >= 160000
            then ' GRANTED BY ' || grantor::regrole::text else '' end as fix
        from pg_catalog.pg_auth_members join mine holder on holder.oid = member join mine held on held.oid = roleid
        where (held.rolsuper or held.rolname ~ '^pg_') and not (holder.rolsuper or holder.rolname ~ '^pg_')
    ),
    calls as not materialized (
        select proname, pg_catalog.format(
            'REVOKE EXECUTE ON FUNCTION %s.%I(%s) FROM %s', pronamespace::regnamespace, proname,
            pg_catalog.oidvectortypes(proargtypes), case grantee when 0 then 'PUBLIC' else grantee::regrole::text end
        ) as fix
        from pg_catalog.pg_proc, pg_catalog.aclexplode(coalesce(proacl, pg_catalog.acldefault('f', proowner)))
        where (grantee = 0 or grantee in (select oid from mine))
          and prolang in (select oid from pg_catalog.pg_language where lanname in ('c', 'internal'))
          and exists (select from mine where pg_catalog.has_schema_privilege(mine.oid, pronamespace, 'usage'))
    )
"""
# Before version 16, CREATEROLE can grant itself any built-in role. Some functions are those of extensions.
_UNSAFE_PRIVILEGES = f"""{ROLES_AND_CALLS}
    select format('it is or can become %I', rolname), fix from mine join steps on roleid = mine.oid
    where rolsuper or rolname in ('pg_read_server_files', 'pg_write_server_files', 'pg_execute_server_program',
                                  'pg_create_subscription')
    union all
    select format('it is or can become %I, which has %s', rolname, power), format('ALTER ROLE %I NO%s', rolname, power)
    from mine, lateral (values ('REPLICATION', rolreplication),
        ('CREATEROLE', rolcreaterole and current_setting('server_version_num')::int < 160000)) as powers (power, held)
    where held and not rolsuper
    union all
    select format('it may call %I', proname), fix from calls
    where proname in ('pg_read_file', 'pg_read_binary_file', 'pg_ls_dir', 'pg_stat_file', 'lo_import', 'lo_export',
                      'pg_file_write', 'pg_file_rename', 'pg_file_unlink', 'pg_file_sync', 'pg_logdir_ls',
                      'dblink', 'dblink_exec', 'dblink_connect', 'dblink_connect_u', 'pg_get_wal_block_info')
    union all
    select format('it may use the wrapper %I', fdwname),
           format('REVOKE USAGE ON FOREIGN DATA WRAPPER %I FROM %s CASCADE', fdwname,
                  case grantee when 0 then 'PUBLIC' else grantee::regrole::text end)
    from pg_catalog.pg_foreign_data_wrapper, pg_catalog.aclexplode(fdwacl)
    where grantee = 0 or grantee in (select oid from mine where not rolsuper)
    union all
    select format('it may write functions in %I, which has been marked as trusted', lanname),
           format('UPDATE pg_language SET lanpltrusted = false WHERE lanname = %L', lanname)
    from pg_catalog.pg_language
    where lanpltrusted
      and (lanname in ('c', 'internal', 'plr', 'plsh') or lanname ~ '^pl(python.?|perl|tcl|java|lua)u$')
      and exists (select from mine where pg_catalog.has_language_privilege(mine.oid, pg_language.oid, 'usage'))
"""
_WHO = """
    select rolname, quote_ident(rolname), current_database(), rolsuper, oid = 10
    from pg_catalog.pg_roles where rolname = session_user
"""
_ANOTHER_LOGIN = (
    "use a login with no more than grants on tables: "
    f"CREATE ROLE reader LOGIN PASSWORD {PASSWORD}; GRANT SELECT ON ALL TABLES IN SCHEMA public TO reader;"
)


def refuse_unsafe_login(cursor: Cursor) -> None:
    cursor.execute(_UNSAFE_PRIVILEGES)
    findings = [Finding(fact, (fix,)) for fact, fix in cursor.fetchall()]
    cursor.execute(_WHO)
    ((login, quoted, database, is_superuser, is_the_first),) = cursor.fetchall()
    claim = f"The login '{login}' would let callers reach the database server's files, programs or network"
    if is_superuser:
        findings = [Finding("it is or can become a superuser", (f"ALTER ROLE {quoted} NOSUPERUSER",))]
    if is_the_first:
        # The server cannot do without its first superuser.
        raise BadSetting(f"{claim}: {facts(findings)}.", hint=f"Instead, {_ANOTHER_LOGIN}")
    if findings:
        raise refusal(claim, findings, f"Run it in the database {database}. Or {_ANOTHER_LOGIN}")
