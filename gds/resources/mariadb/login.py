"""What a MariaDB or MySQL login could write, watch or end, by its grants and those of every role that it can set."""

import re
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from typing import Self

from gds.core.cancellation import Cancellation
from gds.resources.database_server import catalog_time_limit
from gds.resources.logins import PASSWORD, Finding, Readable
from gds.resources.mariadb import catalog
from gds.resources.mariadb.pool import MariaDbPool
from gds.resources.mariadb.protocol import MariaDbConnection
from gds.resources.mariadb.sql import quoted

_NAME = r"`(?:[^`]|``)*`"
_ACCOUNT = rf"{_NAME}(?:@{_NAME})?"
_PRIVILEGE = rf"[A-Z][A-Z_ ]*[A-Z](?: \((?:{_NAME}|[^)`])*\))?"
# What follows the holder can be a password's hash, and is never kept. MySQL lists an exception as a REVOKE.
_GRANT = re.compile(
    rf"(?P<verb>GRANT|REVOKE) (?P<privileges>(?:{_NAME}|[^`])+?) "
    rf"ON (?P<scope>(?:[A-Z ]+ )?(?P<database>\*|{_NAME})\.(?P<object>\*|{_NAME})) "
    rf"(?:TO|FROM) (?P<holder>{_ACCOUNT}|PUBLIC)"
)
_ROLES = re.compile(rf"GRANT ({_ACCOUNT}(?:, ?{_ACCOUNT})*) TO ({_ACCOUNT}|PUBLIC)")
_WRITING = {"ALL PRIVILEGES", "INSERT", "UPDATE", "DELETE", "DELETE HISTORY", "INDEX", "TRIGGER", "EVENT"}
_WRITING |= {"CREATE", "CREATE VIEW", "CREATE ROUTINE", "CREATE TABLESPACE", "ALTER", "ALTER ROUTINE", "DROP"}
_OVER_ALL = {"PROCESS", "CONNECTION ADMIN", "CONNECTION_ADMIN", "SUPER", "ALL PRIVILEGES"}
# A login cannot read a routine's body, so its definer's word is taken.
_ROUTINES = """
    select routine_schema, routine_name, sql_data_access in ('NO SQL', 'READS SQL DATA')
    from information_schema.routines where security_type = 'DEFINER' order by 1, 2
"""
_VIEWS = f"""
    select table_schema, table_name from information_schema.views
    where {catalog.OF_USERS} and security_type = 'DEFINER' order by 1, 2
"""


@dataclass(frozen=True)
class _Grant:
    verb: str
    privileges: tuple[str, ...]
    scope: str
    database: str
    object: str
    holder: str

    def to(self, account: str) -> str:
        word = "TO" if self.verb == "GRANT" else "FROM"
        return f"{self.verb} {', '.join(self.privileges)} ON {self.scope} {word} {account}"

    def among(self, names: Collection[str]) -> list[str]:
        return [held for held in self.privileges if held.partition(" (")[0] in names and self.verb == "GRANT"]

    def covers(self, database: str, name: str | None = None) -> bool:
        """In a grant on a whole database, its name is a LIKE pattern."""
        if self.object != "*":
            return self.database == quoted(database) and (not name or self.object.lower() == quoted(name).lower())
        signs = {"%": ".*", "_": "."}
        pattern = re.sub(r"\\?.", lambda match: signs.get(match[0], re.escape(match[0][-1])), self.database)
        return self.database == "*" or bool(re.fullmatch(pattern, quoted(database)))


@dataclass(frozen=True)
class MariaDbLogin:
    """A MariaDB or MySQL `Login`."""

    server: tuple[str, ...]
    name: str
    host: str
    # The server tells whose a connection is by the user's name alone, as given or as matched.
    names: frozenset[str]
    # Its own and PUBLIC's; those that each role adds; and those in force when it connects.
    grants: list[_Grant]
    roles: dict[str, list[_Grant]]
    in_force: list[_Grant]
    routines: list[tuple[str, str, str]]

    @property
    def account(self) -> str:
        return f"{quoted(self.name)}@{quoted(self.host)}"

    @property
    def ways_to_write(self) -> tuple[Finding, ...]:
        def routines(grant: _Grant) -> list[str]:
            writers = [(schema, name) for schema, name, only_reads in self.routines if only_reads == "0"]
            names = [".".join(routine) for routine in writers if grant.covers(*routine)]
            return names if grant.among({"EXECUTE"}) else []

        def writing(grant: _Grant) -> list[str]:
            return grant.among(_WRITING) + ["EXECUTE"] * bool(routines(grant))

        def why(grant: _Grant) -> str:
            names = ", ".join(routines(grant))
            return names and f", and {names} can write as the definer unless declared READS SQL DATA or NO SQL"

        return tuple(self._findings(writing, why))

    def control_over(self, other: Self) -> Iterator[Finding]:
        if self.server != other.server:
            return
        yield from self._findings(_watching, lambda _: "")
        if self.names & other.names:
            yield Finding("it sees its own statements in the process list, which no grant changes", of_sharing=True)

    def clone(self, name: str) -> list[str]:
        account = f"{quoted(name)}@{quoted(self.host)}"
        own = [grant for grant in self.in_force if grant.holder != "PUBLIC"]
        # A clone lacks what this login is refused for.
        harmless = [
            replace(grant, privileges=tuple(p for p in grant.privileges if p not in _watching(grant))) for grant in own
        ]
        grants = [grant.to(account) for grant in harmless if grant.privileges and grant.privileges != ("USAGE",)]
        return [f"CREATE USER {account} IDENTIFIED BY {PASSWORD}", *grants]

    def _findings(self, unsafe: Callable[[_Grant], list[str]], why: Callable[[_Grant], str]) -> Iterator[Finding]:
        def without(grant: _Grant, found: Sequence[str], holder: str) -> list[str]:
            kept = tuple(privilege for privilege in grant.privileges if privilege not in found and privilege != "USAGE")
            reads = "ALL PRIVILEGES" in found and grant.database != "*" and not _watching(grant)
            return [replace(grant, privileges=kept).to(holder)] if (kept := ("SELECT",) if reads else kept) else []

        def fact(grant: _Grant, through: str | None) -> str:
            source = f" through {through}" if through else ""
            return f"it has {', '.join(unsafe(grant))} on {grant.scope}{source}{why(grant)}"

        for grant in filter(unsafe, self.grants):
            fix = [f"REVOKE {', '.join(unsafe(grant))} ON {grant.scope} FROM {grant.holder}"]
            fix += without(grant, unsafe(grant), grant.holder) if grant.among({"ALL PRIVILEGES"}) else []
            yield Finding(fact(grant, "PUBLIC" if grant.holder == "PUBLIC" else None), tuple(fix))
        # Others may hold the role too, so it is left as it is. The login keeps the harmless part of what it had.
        for role, grants in self.roles.items():
            had = [grant for grant in grants if grant in self.in_force]
            kept = [line for grant in had for line in without(grant, unsafe(grant), self.account)]
            for grant in filter(unsafe, grants):
                yield Finding(fact(grant, f"the role {role}"), (f"REVOKE {role} FROM {self.account}", *kept))


def _watching(grant: _Grant) -> list[str]:
    if grant.database == "*":
        return grant.among({*_OVER_ALL, "SELECT"})
    logs = grant.covers("mysql", "general_log") or grant.covers("mysql", "slow_log")
    is_monitor = logs or grant.covers("performance_schema") or grant.covers("sys")
    return grant.among({"SELECT", "ALL PRIVILEGES"}) if is_monitor else []


def read(pool: MariaDbPool) -> MariaDbLogin:
    with _catalog_connection(pool) as connection:
        ((given, matched, *server),) = connection.run("select user(), current_user(), @@hostname, @@port, @@datadir")
        name, _, host = matched.rpartition("@")
        in_force = _grants(connection)
        connection.run("set role none")
        own, routines, roles = _grants(connection), set(connection.run(_ROUTINES)), {}
        for found in filter(None, (_ROLES.match(line) for (line,) in connection.run("show grants"))):
            for role in re.findall(_ACCOUNT, found[1]) if found[2].startswith(f"{quoted(name)}@") else ():
                connection.run(f"set role {role}")
                roles[role] = [grant for grant in _grants(connection) if grant not in own]
                routines |= set(connection.run(_ROUTINES))
    names = frozenset([name, given.rpartition("@")[0]])
    return MariaDbLogin(tuple(server), name, host, names, own, roles, in_force, sorted(routines))


def exposure(pool: MariaDbPool, *, writes: bool) -> dict[str, list[str]]:
    with _catalog_connection(pool) as connection:
        tables = [
            table for table in catalog.read(connection, None) if writes or pool.database not in (None, table.schema)
        ]
        grants, routines, views = _grants(connection), connection.run(_ROUTINES), connection.run(_VIEWS)
    return {
        "Tables that it can read" if writes else "Tables in other databases": [
            f"{table.schema}.{table.name} ({', '.join(column.name for column in table.columns)})" for table in tables
        ],
        "Views that run as their definer, and so show it whatever they select": [".".join(view) for view in views],
        "Routines that run as their definer, and so reach whatever they are written to": [
            f"{schema}.{name}" for schema, name, _ in routines
        ],
        "Grants": [grant.to(grant.holder) for grant in grants if grant.privileges != ("USAGE",)],
    }


def readable(pool: MariaDbPool) -> set[Readable]:
    with _catalog_connection(pool) as connection:
        tables = catalog.read(connection, None)
    return {Readable(f"{table.schema}.{table.name}", column.name) for table in tables for column in table.columns}


def whole_table_test(pool: MariaDbPool) -> Callable[[str, str], bool]:
    """A function that tells whether the login may read every column of a database's table."""
    with _catalog_connection(pool) as connection:
        selects = [grant for grant in _grants(connection) if {"SELECT", "ALL PRIVILEGES"} & {*grant.privileges}]
    return lambda database, table: {grant.verb for grant in selects if grant.covers(database, table)} == {"GRANT"}


class PublicGrants:
    """What every login may read. MariaDB lists these among the grants of any login."""

    def __init__(self, pool: MariaDbPool) -> None:
        with _catalog_connection(pool) as connection:
            self._grants = [grant for grant in _grants(connection) if grant.holder == "PUBLIC"]

    def public_revoke(self, database: str, table: str) -> str | None:
        """The statements that stop every login from reading the table, if they can."""
        fixes = [
            f"REVOKE {', '.join(found)} ON {grant.scope} FROM PUBLIC"
            for grant in self._grants
            if grant.covers(database, table) and (found := grant.among({"SELECT", "ALL PRIVILEGES"}))
        ]
        return "; ".join(fixes) or None


@contextmanager
def _catalog_connection(pool: MariaDbPool) -> Iterator[MariaDbConnection]:
    with (
        catalog_time_limit(pool.name, "describe its login", Cancellation()) as in_time,
        closing(pool.connect(in_time)) as connection,
        pool.using(connection, in_time),
    ):
        # Names then come in backticks, which every session of an administrator takes.
        connection.run("set sql_mode = '', sql_quote_show_create = 1")
        yield connection


def _grants(connection: MariaDbConnection) -> list[_Grant]:
    return [
        _Grant(
            found["verb"],
            tuple(re.findall(_PRIVILEGE, found["privileges"])),
            *found.group("scope", "database", "object", "holder"),
        )
        for (line,) in connection.run("show grants")
        if (found := _GRANT.match(line))
    ]
