"""Writes a resource into a configuration file: a new one, or one whose comments, layout and permissions stay."""

import json
import os
import stat
import tomllib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import tomlkit
from tomlkit.exceptions import TOMLKitError
from tomlkit.items import Table

from gds.cli.output import output_file
from gds.core.settings import Settings
from gds.errors import BadSetting
from gds.server import configuration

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
class Addition:
    """Keys for a resource's section. A list's users are added to any that it has."""

    name: str
    lists: Mapping[str, list[str]]
    # By a key, or by a key and a user.
    urls: Mapping[tuple[str, ...], str]

    @property
    def section(self) -> str:
        keys = {".".join([key, *map(json.dumps, users)]): url for (key, *users), url in self.urls.items()}
        lines = [f'[resources."{self.name}"]']
        lines.append('description = ""  # What the data is, for people who search the registry.')
        lines += [f"{key} = {json.dumps(value, ensure_ascii=False)}" for key, value in {**self.lists, **keys}.items()]
        if not self.lists:
            lines.append('# readers = ["alice"]  # Without it, whoever calls from this machine.')
        return "\n".join(lines) + "\n"


def settings_in(config: Path, content: bytes | None = None) -> Settings:
    """The owner's shell need not have the variables that the server has."""
    return configuration.from_content(config, config.read_bytes() if content is None else content, {}, is_lenient=True)


def create(config: Path, addition: Addition, *, is_secret: bool) -> None:
    with open(config, "x", encoding="utf-8", opener=partial(os.open, mode=0o600 if is_secret else 0o666)) as file:
        file.write(addition.section + _SERVER)


def extend(config: Path, addition: Addition, *, is_secret: bool) -> None:
    """The file is replaced in one step, so a running site never sees half of it."""
    facts, old = config.stat(), config.read_bytes().decode()
    if is_secret and facts.st_mode & stat.S_IROTH:
        raise BadSetting(f"Every account can read {config}, so it gets no passwords.", hint=f"Run: chmod o-r {config}")
    mark = "\ufeff" * old.startswith("\ufeff")
    new = _extended(old.removeprefix(mark).replace("\r\n", "\n"), addition, config)
    content = (mark + (new.replace("\n", "\r\n") if "\r\n" in old else new)).encode()
    settings_in(config, content)
    with output_file(config, is_private=True) as file:
        if (made := os.fstat(file.fileno())).st_uid != facts.st_uid or made.st_gid != facts.st_gid:
            os.fchown(file.fileno(), facts.st_uid, facts.st_gid)
        Path(file.name).chmod(stat.S_IMODE(facts.st_mode))
        file.write(content)


def _extended(text: str, addition: Addition, config: Path) -> str:
    """tomlkit spoils some rare layouts, so a result must read as the same edit of a plain dictionary does."""
    wanted = tomllib.loads(text)
    is_new = addition.name not in wanted.get("resources", {})
    _edit(wanted, addition, is_new)
    with suppress(tomllib.TOMLDecodeError):
        appended = text.removesuffix("\n") + "\n\n" * bool(text) + addition.section
        if is_new and tomllib.loads(appended) == wanted:
            return appended
    with suppress(TOMLKitError, tomllib.TOMLDecodeError):
        _edit(document := tomlkit.parse(text), addition, is_new)
        if tomllib.loads(document.as_string()) == wanted:
            return document.as_string()
    raise BadSetting(
        f"{config} has a layout that cannot be added to, and is left as it is.",
        hint=f"Give the resource a section of its own, [resources.{addition.name}].",
    )


def _edit(document: Any, addition: Addition, is_new: bool) -> None:
    if is_new:
        document.setdefault("resources", {})
        document["resources"][addition.name] = {"description": ""}
    with _before_closing_comments(document["resources"][addition.name]) as section:
        for key, users in addition.lists.items():
            if key in section:
                section[key].extend([user for user in users if user not in section[key]])
            else:
                section[key] = list(users)
        for (key, *users), url in addition.urls.items():
            if not users:
                section[key] = url
            elif key in section:
                with _before_closing_comments(section[key]) as logins:
                    logins[users[0]] = url
            elif isinstance(section, Table):
                section.append(tomlkit.key([key, *users]), url)
            else:
                section[key] = {users[0]: url}


@contextmanager
def _before_closing_comments(table: Any) -> Iterator[Any]:
    """Those are usually about the next section, although tomlkit counts them to this one."""
    body = table.value.body if isinstance(table, Table) else []
    closing = []
    while body and body[-1][0] is None:
        closing.append(body.pop())
    yield table
    body.extend(reversed(closing))
