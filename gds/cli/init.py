"""`gds init`: a starting configuration, and the SQL that makes its logins. It changes nothing in the database."""

import json
import os
import re
import secrets
import shlex
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from sqlalchemy import URL

from gds.cli.terminal import say
from gds.core.disk import Spool
from gds.core.settings import ANYONE, Limits
from gds.errors import BadSetting
from gds.resources.base import Origin, open_resource, parse_url
from gds.resources.grants import GrantableTable, GrantPlanner, NewLogin, named
from gds.resources.login_checks import password_variable, personal_login_name, url_for_login
from gds.resources.logins import PASSWORD
from gds.resources.mariadb.grant_planner import MariaDbGrantPlanner
from gds.resources.postgresql.grant_planner import PostgreSqlGrantPlanner
from gds.resources.sandbox.evaluation import Sandbox
from gds.server import configuration

_GRANT_PLANNERS: Mapping[str, Callable[[URL], GrantPlanner]] = {
    **dict.fromkeys(("postgresql", "postgres"), PostgreSqlGrantPlanner),
    **dict.fromkeys(("mariadb", "mysql"), MariaDbGrantPlanner),
}
_ALL_OR_NOTHING = "SQLite has no logins, so each reader sees every table of the file, and each writer can change it."
_TO_HIDE_TABLES = (
    "To hide tables, copy the others to a file of their own and publish that. "
    "Or set free_sql = false, and list in `requests` the queries that callers may run."
)
_SERVER = """
[server]
port = 8080
state_dir = "state"
# Only this machine can call, until you set these:
# host = "0.0.0.0"
# public_url = "https://data.example.org:8080"
# tls_cert = "site.pem"
# tls_key = "site.key"
"""


@dataclass(frozen=True)
class TableChoice:
    """Which tables to publish, and to whom."""

    tables: Sequence[str]
    # For a table that only some may see, those users.
    private: Sequence[tuple[str, Sequence[str]]]
    readers: Sequence[str]
    writers: Sequence[str]
    # Views that may show their readers what they select from a private table.
    allowed_views: Sequence[str] = ()

    @property
    def users(self) -> list[str]:
        return sorted({*self.readers, *self.writers, *(user for _, users in self.private for user in users)})

    @property
    def lists(self) -> dict[str, list[str]]:
        return {"readers": self.users, "writers": sorted(set(self.writers))} if self.users else {}


def init(source: str, config: Path, name: str | None, choice: TableChoice, make_passwords: bool) -> None:
    if config.exists() or config.is_symlink():
        raise BadSetting(f"{config} exists, and is left as it is.", hint="Name a new file with --config.")
    if config.suffix.lower() != ".toml":
        raise BadSetting(f"{config} would be taken for a database by `gds serve`.", hint="End its name in .toml.")
    default_name, resource = configuration.lone_resource(source)
    name = name or default_name
    configuration.validate({"resources": {name: {"url": "", **choice.lists}}}, Path.cwd())
    url = parse_url(resource["url"])
    if url.get_backend_name() == "sqlite":
        _write(config, name, _sqlite_urls(url, choice), choice)
        say(f"Wrote {config}. {_ALL_OR_NOTHING}", _TO_HIDE_TABLES)
    else:
        _with_logins(resource["url"], config, name, choice, make_passwords)
    file = shlex.quote(str(config))
    tokens = [f"gds user add {user} --config {file}" for user in choice.users if user != ANYONE]
    say("Then run:", *(f"    {command}" for command in [*tokens, f"gds check {file}", f"gds serve {file}"]))


def _sqlite_urls(url: URL, choice: TableChoice) -> dict[str, str]:
    if choice.tables or choice.private:
        raise BadSetting(_ALL_OR_NOTHING, hint=_TO_HIDE_TABLES)
    text = url.set(database=str(Path(url.database or "").absolute())).render_as_string()
    limits = Limits.model_validate({})
    with TemporaryDirectory(prefix="gds-") as scratch:
        origin = Origin(text, None, Path.cwd(), limits, Spool(Path(scratch), 1), Sandbox(limits), recovers=False)
        open_resource(origin).close()
    return dict.fromkeys(["url", "write_url"] if choice.writers else ["url"], text)


def _with_logins(text: str, config: Path, name: str, choice: TableChoice, make_passwords: bool) -> None:
    url = parse_url(text)
    if url.get_backend_name() not in _GRANT_PLANNERS:
        raise BadSetting(
            "`gds init` knows PostgreSQL, MariaDB, MySQL and SQLite.", hint="For others, write the file by hand."
        )
    if not url.database:
        raise BadSetting("The URL names no database.", hint=f"Write {url.drivername}://LOGIN@HOST/NAME.")
    database = _GRANT_PLANNERS[url.get_backend_name()](url)
    common, private = _split_tables(database.tables, choice)
    _check_views(common, private, allowed := [named(view, database.tables) for view in choice.allowed_views])
    # A write to such a view would change the private table.
    logins = {key: replace(login, read_only=allowed) for key, login in _logins(name, common, private, choice)}
    urls, lines = {}, []
    for key, login in logins.items():
        urls[key], variable = url_for_login(text, login.name), password_variable(login.name)
        creation, *grants = database.statements(login)
        if make_passwords:
            # The prefix has each kind of character that a server's password policy may ask for.
            password = f"Gds-0{secrets.token_urlsafe(24)}"
            urls[key] = urls[key].replace(f"${{{variable}}}", password, 1)
            creation = creation.replace(PASSWORD, f"'{password}'")
        else:
            lines.append(f"-- Its password goes in {variable}.")
        lines += [f"{statement};" for statement in (creation, *grants)]
    _write(config, name, urls, choice, is_secret=make_passwords)
    # Otherwise psql would go on after an error, and grant to a login of that name that is someone else's.
    print(*(["BEGIN;", *lines, "COMMIT;"] if isinstance(database, PostgreSqlGrantPlanner) else lines), sep="\n")
    note = "and keep both private: they hold the passwords" if make_passwords else f"each {PASSWORD} a quoted one"
    say(f"Wrote {config}. Have an administrator run that SQL in '{url.database}', {note}.")
    if still_open := [
        f"    {table.public_revoke};" for table in database.tables if table.public_revoke and table not in common
    ]:
        say(
            "Warning: tables that you did not choose are open to every login, so callers can read them until:",
            *still_open,
        )
    if not make_passwords:
        say("Put the passwords in the environment, as a URL spells them (%40 for @):")
        say(*(f"    export {password_variable(login.name)}=..." for login in logins.values()))


def _split_tables(
    tables: Sequence[GrantableTable], choice: TableChoice
) -> tuple[list[GrantableTable], list[tuple[GrantableTable, Sequence[str]]]]:
    """The tables that every user sees, and those that only some do."""
    private = [(named(name, tables), users) for name, users in choice.private]
    chosen = [named(name, tables) for name in dict.fromkeys(choice.tables)]
    common = chosen if chosen or private else list(tables)
    for table, users in private:
        if table in common or ANYONE in users:
            raise BadSetting(
                f"'{table}' is both private and for all.", hint="Give it to --table, or to --private with names."
            )
        if table.public_revoke:
            raise BadSetting(
                f"'{table}' cannot be private: every login can read it.", hint=f"First run: {table.public_revoke};"
            )
    if not common and private:
        hint = "Name one with --table. To publish only to some, list only them with --user."
        raise BadSetting("There is no table that every user may see.", hint=hint)
    if not common:
        hint = "Give the login of the tables' owner, or of an administrator."
        raise BadSetting("The URL's login sees no tables.", hint=hint)
    return common, private


def _check_views(
    common: Sequence[GrantableTable],
    private: Sequence[tuple[GrantableTable, Sequence[str]]],
    allowed: Sequence[GrantableTable],
) -> None:
    """A view reads with its owner's rights, so a grant on it opens what it selects. So do parents and partitions."""
    for table, _ in private:
        trusted = {user for other, users in private if other == table for user in users}
        for view in (*common, *(other for other, users in private if not trusted.issuperset(users))):
            if view not in allowed and (view.exposes is None or (table.schema, table.name) in view.exposes):
                is_known = view.exposes is not None
                raise BadSetting(
                    f"'{view}' shows rows of the private table '{table}' to users who may not read it."
                    if is_known
                    else f"'{view}' could show the private table '{table}': the URL's login cannot see its SQL.",
                    hint="Use a login that has SHOW VIEW. " * (not is_known)
                    + "Leave it out, or make it private too. If its readers may see what it selects, add "
                    + shlex.join(["--allow-view", str(view)]),
                )


def _logins(
    name: str,
    common: list[GrantableTable],
    private: Sequence[tuple[GrantableTable, Sequence[str]]],
    choice: TableChoice,
) -> Iterator[tuple[str, NewLogin]]:
    """By their settings. Users who shared one could watch each other, and the registry lists the tables of `url`."""
    # A variable's name cannot start with a digit, nor a PostgreSQL role's with pg_.
    name = name if re.match("(?!pg(?![a-z0-9]))[a-z]", name.lower()) else f"gds_{name}"
    yield "url", NewLogin(personal_login_name(name, "read"), common)
    for user in choice.users:
        tables = common + [table for table, users in private if user in users]
        if user != ANYONE and (private or len(choice.users) > 1):
            yield f'logins."{user}"', NewLogin(personal_login_name(f"{name}_read", user), tables)
        if user in choice.writers:
            key = "write_url" if user == ANYONE else f'write_logins."{user}"'
            yield key, NewLogin(personal_login_name(f"{name}_write", user), tables, writes=True)


def _write(config: Path, name: str, urls: Mapping[str, str], choice: TableChoice, is_secret: bool = False) -> None:
    lines = [f'[resources."{name}"]', 'description = ""  # What the data is, for people who search the registry.']
    lines += [f"{key} = {json.dumps(value, ensure_ascii=False)}" for key, value in {**choice.lists, **urls}.items()]
    if not choice.lists:
        lines.append('# readers = ["alice"]  # Without it, whoever calls from this machine.')
    with open(config, "x", encoding="utf-8", opener=partial(os.open, mode=0o600 if is_secret else 0o666)) as file:
        file.write("\n".join(lines) + "\n" + _SERVER)
