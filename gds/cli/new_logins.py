"""The database logins that `gds init` proposes: which tables each gets, its setting, and the SQL that makes it."""

import re
import secrets
import shlex
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from sqlalchemy import URL

from gds.cli.terminal import say
from gds.core.settings import ANYONE, Resource
from gds.errors import BadSetting, GdsError
from gds.resources.base import parse_url
from gds.resources.grants import GrantableTable, GrantPlanner, NewLogin, named
from gds.resources.login_checks import password_variable, personal_login_name, setting_of, url_for_login
from gds.resources.logins import PASSWORD
from gds.resources.mariadb.grant_planner import MariaDbGrantPlanner
from gds.resources.postgresql.grant_planner import PostgreSqlGrantPlanner

_GRANT_PLANNERS: Mapping[str, Callable[[URL], GrantPlanner]] = {
    **dict.fromkeys(("postgresql", "postgres"), PostgreSqlGrantPlanner),
    **dict.fromkeys(("mariadb", "mysql"), MariaDbGrantPlanner),
}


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


class NewLogins:
    """The logins that a choice needs."""

    def __init__(
        self, text: str, name: str, choice: TableChoice, section: Resource | None, makes_passwords: bool
    ) -> None:
        """`text` is a URL whose login sees the tables. `section` is the resource, if the file has it already."""
        self._url = url = parse_url(text)
        if url.get_backend_name() not in _GRANT_PLANNERS:
            raise BadSetting(
                "`gds init` knows PostgreSQL, MariaDB, MySQL, SQLite and folders.",
                hint="For others, write the settings by hand.",
            )
        if not url.database:
            raise BadSetting("The URL names no database.", hint=f"Write {url.drivername}://LOGIN@HOST/NAME.")
        self._database = database = _GRANT_PLANNERS[url.get_backend_name()](url)
        self._name, self._choice, self._section = name, choice, section
        self._allowed = [named(view, database.tables) for view in choice.allowed_views]
        self._private = [(named(table, database.tables), users) for table, users in choice.private]
        self._left_out: list[GrantableTable] = []
        self._common = self._common_tables()
        _check_views(self._common, self._private, self._allowed)
        # By a key of the resource's section, or by a key and a user.
        self.urls: dict[tuple[str, ...], str] = {}
        self._lines: list[str] = []
        self._variables: list[str] = []
        for key, login in self._needed():
            self._add(key, login, url_for_login(text, login.name), makes_passwords)

    def report(self, done: str, *, may_be_running: bool) -> None:
        """The SQL goes to standard output. `done` says what has become of the file."""
        # Otherwise psql would go on after an error, and grant to a login of that name that is someone else's.
        is_transaction = self._lines and isinstance(self._database, PostgreSqlGrantPlanner)
        print(*(["BEGIN;", *self._lines, "COMMIT;"] if is_transaction else self._lines), sep="\n")
        note = f"each {PASSWORD} a quoted one" if self._variables else "and keep both private: they hold the passwords"
        say(done + f" Have an administrator run that SQL in '{self._url.database}', {note}." * bool(self._lines))
        if self._left_out:
            names = ", ".join(map(str, self._left_out))
            say(f"These could show rows of a private table, so they are left out unless you --allow-view them: {names}")
        hidden = [table for table in self._database.tables if table not in self._common]
        if still_open := [f"    {table.public_revoke};" for table in hidden if table.public_revoke]:
            say(
                "Warning: tables that you did not choose are open to every login, so callers can read them until:",
                *still_open,
            )
        if self._variables:
            say("Put the passwords in the environment, as a URL spells them (%40 for @):")
            say(*(f"    export {variable}=..." for variable in self._variables))
            if may_be_running:
                say("A running site cannot see new variables. For that, write each password in the file instead.")

    def _common_tables(self) -> list[GrantableTable]:
        """Those that every user of the choice sees."""
        choice, private = self._choice, [table for table, _ in self._private]
        if choice.tables:
            common = [named(name, self._database.tables) for name in dict.fromkeys(choice.tables)]
        elif self._section:
            common = self._readable_by(None)
        else:
            others = [table for table in self._database.tables if table not in private]
            self._left_out = [view for view in others if view not in self._allowed and _may_show(view, private)]
            common = [table for table in others if table not in self._left_out]
        # Users who have no login of their own read these, whatever the new ones get.
        shared = self._readable_by(None) if self._section and choice.tables and private else []
        for table, users in self._private:
            if table in shared:
                hint = "First revoke it from the login in the resource's url."
                raise BadSetting(f"'{table}' cannot be private: the resource publishes it.", hint=hint)
            if table in common or ANYONE in users:
                raise BadSetting(
                    f"'{table}' is both private and for all.", hint="Give it to --table, or to --private with names."
                )
            if table.public_revoke:
                raise BadSetting(
                    f"'{table}' cannot be private: every login can read it.", hint=f"First run: {table.public_revoke};"
                )
        if common:
            return common
        if private:
            hint = "Name one with --table. To publish only to some, list only them with --user."
            raise BadSetting("There is no table that every user may see.", hint=hint)
        if self._section:
            raise BadSetting("The resource's url reads no whole table.", hint="Name the user's tables with --table.")
        hint = "Give the login of the tables' owner, or of an administrator."
        raise BadSetting("The URL's login sees no tables.", hint=hint)

    def _readable_by(self, user: str | None) -> list[GrantableTable]:
        """A new login gets no more than this, since the others may have been left out on purpose."""
        assert self._section
        try:
            return self._database.readable_through(parse_url(self._section.urls_of(user)[0]))
        except GdsError as error:
            setting = setting_of(self._name, self._section, user, writes=False)
            hint = "That login shows which tables are published. If its password is in a variable, set that."
            raise error.replace(message=f"{setting}: {error.message}", hint=hint) from None

    def _needed(self) -> Iterator[tuple[tuple[str, ...], NewLogin]]:
        """Users who shared a login could watch each other, and the registry lists the tables of `url`."""
        choice, section = self._choice, self._section
        # A variable's name cannot start with a digit, nor a PostgreSQL role's with pg_.
        name = self._name if re.match("(?!pg(?![a-z0-9]))[a-z]", self._name.lower()) else f"gds_{self._name}"
        if not section:
            yield ("url",), NewLogin(personal_login_name(name, "read"), self._common)
        for user in choice.users:
            tables = self._common + [table for table, users in self._private if user in users]
            if section and user in (section.readers or ()):
                tables = self._readable_by(user)
            elif user != ANYONE and (section or self._private or len(choice.users) > 1):
                yield ("logins", user), NewLogin(personal_login_name(f"{name}_read", user), tables)
            has_one = section and (section.write_url if user == ANYONE else user in section.write_logins)
            if user in choice.writers and not has_one:
                # A write to such a view would change a table that is not the user's.
                closed = [table for table in self._database.tables if table not in tables] if section else []
                read_only = [*self._allowed, *(view for view in tables if _may_show(view, closed))]
                login = NewLogin(personal_login_name(f"{name}_write", user), tables, True, read_only)
                yield ("write_url",) if user == ANYONE else ("write_logins", user), login

    def _add(self, key: tuple[str, ...], login: NewLogin, url: str, makes_password: bool) -> None:
        variable, (creation, *grants) = password_variable(login.name), self._database.statements(login)
        if makes_password:
            # The prefix has each kind of character that a server's password policy may ask for.
            password = f"Gds-0{secrets.token_urlsafe(24)}"
            url, creation = url.replace(f"${{{variable}}}", password, 1), creation.replace(PASSWORD, f"'{password}'")
        else:
            self._variables.append(variable)
            self._lines.append(f"-- Its password goes in {variable}.")
        self.urls[key] = url
        self._lines += [f"{statement};" for statement in (creation, *grants)]


def _may_show(view: GrantableTable, tables: Sequence[GrantableTable]) -> bool:
    return any(view.exposes is None or (table.schema, table.name) in view.exposes for table in tables)


def _check_views(
    common: Sequence[GrantableTable],
    private: Sequence[tuple[GrantableTable, Sequence[str]]],
    allowed: Sequence[GrantableTable],
) -> None:
    """A view reads with its owner's rights, so a grant on it opens what it selects. So do parents and partitions."""
    for table, _ in private:
        trusted = {user for other, users in private if other == table for user in users}
        for view in (*common, *(other for other, users in private if not trusted.issuperset(users))):
            if view not in allowed and _may_show(view, [table]):
                is_known = view.exposes is not None
                raise BadSetting(
                    f"'{view}' shows rows of the private table '{table}' to users who may not read it."
                    if is_known
                    else f"'{view}' could show the private table '{table}': the URL's login cannot see its SQL.",
                    hint="Use a login that has SHOW VIEW. " * (not is_known)
                    + "Leave it out, or make it private too. If its readers may see what it selects, add "
                    + shlex.join(["--allow-view", str(view)]),
                )
