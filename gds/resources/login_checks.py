"""Opens a resource through each of its logins, and refuses the logins that are unsafe for their users."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product

from gds import markup
from gds.core import settings
from gds.core.settings import ANYONE, Settings
from gds.errors import BadSetting, GdsError
from gds.resources.base import Origin, Resource, open_resource, parse_url
from gds.resources.logins import PASSWORD, Finding, HasLogins, Login, as_sql, facts, refusal

# Each resource by its name, and then by the user whose own logins it is opened with, or None.
Opened = Mapping[str, Mapping[str | None, Resource]]

_SECRET_OPTIONS = ("user", "password", "passfile", "read_default_file", "sslpassword")
# MySQL's limit, the lowest.
_LONGEST_LOGIN = 32
_MAX_NAMED = 5


@dataclass(frozen=True)
class _Use:
    """One user's queries through one login."""

    resource: str
    user: str
    writes: bool
    # The user whose own logins these are, or None.
    owner: str | None
    setting: str
    url: str
    sends_sql: bool


def login_owners(resource: settings.Resource) -> list[str | None]:
    return [None, *sorted({*resource.logins, *resource.write_logins})]


def open_for(name: str, resource: settings.Resource, user: str | None, origin: Origin) -> Resource:
    """A failure names its setting."""
    try:
        return open_resource(origin)
    except GdsError as error:
        writes = error.subject == "write_url"
        # The full name of the setting takes the place of the short one.
        rest = error.message.removeprefix("write_url") if writes else f": {error.message}"
        raise error.replace(message=setting_of(name, resource, user, writes=writes) + rest) from None


def setting_of(name: str, resource: settings.Resource, user: str | None, *, writes: bool) -> str:
    is_own = user in (resource.write_logins if writes else resource.logins)
    return f"resources.{name}.{'write_' * writes}{f'logins.{user}' if is_own else 'url'}"


def refuse(problems: Sequence[GdsError]) -> None:
    if problems:
        first, *others = problems
        raise type(first)(first.message, hint="\n\n".join(filter(None, [first.hint, *map(str, others)])))


class LoginChecker:
    """A judge of a site's logins, by what their servers say now."""

    def __init__(self, settings: Settings, opened: Opened) -> None:
        self._settings = settings
        self._opened = opened
        self._uses = list(self._all_uses())

    def problems(self, passed: "LoginChecker | None" = None) -> list[GdsError]:
        """`passed` judged the settings that these replace.

        A change that adds no login and no use needs no database, so it comes into force during an outage too.
        """

        def is_new(name: str, user: str | None) -> bool:
            return not passed or passed._opened.get(name, {}).get(user) is not self._opened[name][user]

        known: dict[str, Login] = {}
        problems: dict[str, GdsError] = {}
        for name, resources in self._opened.items():
            for user, resource in resources.items():
                setting = setting_of(name, self._settings.resources[name], user, writes=False)
                if isinstance(resource, HasLogins) and setting not in known and is_new(name, user):
                    known[setting] = login = resource.login(writes=False)
                    if login.ways_to_write:
                        claim = f"{setting}: The read login '{login.name}' can write"
                        more = "If the login must keep these, make it the write_url, and read through another."
                        problems[setting] = refusal(claim, login.ways_to_write, more)
        old = set(passed._uses if passed else ())
        new = [use for use in self._uses if use not in old or is_new(use.resource, use.owner)]
        return [*problems.values(), *self._overlaps(self._uses if new else [], known), *self._wider_reads(new)]

    def _all_uses(self) -> Iterator[_Use]:
        for name, resources in self._opened.items():
            section = self._settings.resources[name]
            sends_sql = _takes_sql(section)
            for writes in (False, True):
                for user in _users(section, writes):
                    owner = user if user in login_owners(section) else None
                    if (url := section.urls_of(user)[writes]) and isinstance(resources.get(owner), HasLogins):
                        setting = setting_of(name, section, user, writes=writes)
                        yield _Use(name, user, writes, owner, setting, url, sends_sql)

    def _wider_reads(self, uses: Sequence[_Use]) -> Iterator[GdsError]:
        """A query after a write runs under the write login, which would undo a narrow read login of the user's own."""
        for use in uses:
            section = self._settings.resources[use.resource]
            if not (use.writes and use.sends_sql and use.user in section.logins.keys() - section.write_logins.keys()):
                continue
            resource = self._opened[use.resource][use.owner]
            assert isinstance(resource, HasLogins)
            own = resource.readable(writes=False)
            more = resource.readable(writes=True) - own
            if tables := {column.table for column in more if replace(column, filtered_for=None) not in own}:
                yield _wider_read_error(use, resource.login(writes=True).name, sorted(tables))

    def _overlaps(self, uses: Sequence[_Use], known: dict[str, Login]) -> Iterator[GdsError]:
        if len({use.user for use in uses}) < 2:
            return
        by_setting = defaultdict(list)
        for use in uses:
            by_setting[use.setting].append(use)
            if use.setting not in known:
                resource = self._opened[use.resource][use.owner]
                assert isinstance(resource, HasLogins)
                known[use.setting] = resource.login(writes=use.writes)
        overlaps: dict[tuple[str, bool], _Overlap] = defaultdict(_Overlap)
        for (ours, watchers), (theirs, watched) in product(by_setting.items(), repeat=2):
            one, other = known[ours], known[theirs]
            if watchers[0].sends_sql and type(one) is type(other) and len({use.user for use in watchers + watched}) > 1:
                for finding in one.control_over(other):
                    overlaps[one.name, finding.of_sharing].add(finding, watchers, watched)
        for (login, of_sharing), overlap in overlaps.items():
            yield overlap.as_sharing_error(login, known) if of_sharing else overlap.as_control_error(login)


class _Overlap:
    """The users of one login, and those whose queries they could watch or end."""

    def __init__(self) -> None:
        self._findings: list[Finding] = []
        self._watchers: dict[_Use, None] = {}
        self._watched: dict[_Use, None] = {}

    def add(self, finding: Finding, watchers: list[_Use], watched: list[_Use]) -> None:
        self._findings.append(finding)
        self._watchers |= dict.fromkeys(watchers)
        self._watched |= dict.fromkeys(watched)

    def as_control_error(self, login: str) -> BadSetting:
        return refusal(self._claim(login), self._findings)

    def as_sharing_error(self, login: str, known: Mapping[str, Login]) -> BadSetting:
        statements: dict[str, None] = {}
        sections = defaultdict(list)
        for use in self._watched:
            name = personal_login_name(known[use.setting].name, use.user)
            statements |= dict.fromkeys(known[use.setting].clone(name))
            key = "write_" * use.writes + ("url" if use.user == ANYONE else f'logins."{use.user}"')
            sections[use.resource].append(f'    {key} = "{url_for_login(use.url, name)}"')
        lines = ["Give each user a login. That takes the right to create logins, and no superuser:"]
        lines += [f"    {statement};" for statement in statements]
        lines.append("Then set these, with each password in the environment:")
        lines += [line for name, keys in sections.items() for line in (f'    [resources."{name}"]', *keys)]
        if all(finding.fix for finding in self._findings):
            lines += ["Or keep the login. For that, a superuser runs:", *as_sql(self._findings)]
        return BadSetting(f"{self._claim(login)}: {facts(self._findings)}.", hint="\n".join(lines))

    def _claim(self, login: str) -> str:
        where = ", ".join(dict.fromkeys(use.setting for use in self._watchers))
        watchers, watched = (sorted({use.user for use in uses}) for uses in (self._watchers, self._watched))
        whose = "each other's queries" if watchers == watched else f"the queries of {', '.join(watched)}"
        return f"{where}: Through the login '{login}', {', '.join(watchers)} could watch or end {whose}"


def _wider_read_error(use: _Use, login: str, tables: Sequence[str]) -> BadSetting:
    some = ", ".join(tables[:_MAX_NAMED]) + f" and {len(tables) - _MAX_NAMED} more" * (len(tables) > _MAX_NAMED)
    return BadSetting(
        f"{use.setting}: Through the login '{login}', {use.user} could read columns or rows of {some} "
        "that their own login cannot.",
        hint=f"Make a login that reads no more than {use.user}'s own, and may write. Then set this, with its password "
        f'in the environment:\n    [resources."{use.resource}"]\n'
        f'    write_logins."{use.user}" = "{url_for_login(use.url, personal_login_name(login, use.user))}"\n'
        f"If {use.user} may read all that '{login}' can, give that entry the value of write_url.",
    )


def _users(resource: settings.Resource, writes: bool) -> list[str]:
    """Where anyone is welcome, a user who is not listed is just anyone, unless they have a login of their own."""
    listed = {*(resource.writers or ()), *(() if writes else resource.readers or ())}
    if ANYONE in listed or not resource.has_lists:
        listed |= {ANYONE, *(resource.write_logins if writes else resource.logins)}
    return sorted(listed)


def _takes_sql(resource: settings.Resource) -> bool:
    """Without free SQL, a published request can still take its statement from a parameter or a stream."""
    try:
        return resource.free_sql or any(
            len(node) or "from" in node.attrib
            for path in resource.requests
            for node in markup.parse(path.read_bytes()).iter("{*}expression", "{*}storedProcedure")
        )
    except (GdsError, OSError):
        # Publishing the request will say what is wrong with it.
        return True


def personal_login_name(login: str, user: str) -> str:
    """One that needs no quotes in a URL or the name of an environment variable, and differs for each user."""
    name = f"{login}_{user}"
    if re.fullmatch(r"[a-z][a-z0-9_]*", name) and len(name) <= _LONGEST_LOGIN:
        return name
    plain = re.sub(r"[^a-z0-9]+", "_", name.lower())
    return f"{plain[: _LONGEST_LOGIN - 7]}_{hashlib.sha256(name.encode()).hexdigest()[:6]}"


def url_for_login(url: str, login: str) -> str:
    parts = parse_url(url).set(username=login, password=PASSWORD).difference_update_query(_SECRET_OPTIONS)
    return parts.render_as_string().replace(":***@", f":${{{password_variable(login)}}}@", 1)


def password_variable(login: str) -> str:
    return f"{login.upper()}_PASSWORD"
