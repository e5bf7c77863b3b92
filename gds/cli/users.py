"""The commands by which an owner gives and takes tokens. They work beside a running server."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from gds.cli import tables, terminal
from gds.container.access import mapfile
from gds.container.access.users import Users
from gds.container.state.database import open_state
from gds.core.settings import Server, Settings
from gds.server import configuration
from gds.soap import lifetime


@contextmanager
def _open_users(config: Path) -> Iterator[tuple[Users, Settings]]:
    settings = configuration.from_file(config, {})
    with open_state(settings.server, to_serve=False) as state:
        yield Users(state, time.time), settings


def add(config: Path, name: str, seconds: float | None, replace: bool) -> None:
    with _open_users(config) as (users, settings):
        print(users.add(name, seconds, replace=replace))
    if name not in settings.named_users:
        terminal.say(f'Now add "{name}" to the readers or writers of a resource in {config}.')


def revoke(config: Path, name: str) -> None:
    with open_state(server := configuration.server_in(config), to_serve=False) as state:
        Users(state, time.time).revoke(name, has_a_certificate=name in _with_certificates(server))


def show(config: Path) -> None:
    def day(time: float | None) -> str:
        return lifetime.format_time(time)[:16].replace("T", " ") if time else ""

    with _open_users(config) as (users, settings):
        known = {user.name: (user.status(time.time()), day(user.created), day(user.expires)) for user in users.all()}
    certified = _with_certificates(settings.server)
    rows = [
        (name, *known.get(name, ("certificate" if name in certified else "no token", "", "")))
        for name in sorted({*known, *certified, *settings.named_users})
    ]
    print(*tables.table(["user", "status", "created (UTC)", "expires (UTC)"], rows), sep="\n")


def _with_certificates(server: Server) -> set[str]:
    return set(mapfile.read(server.grid_mapfile).values()) if server.grid_mapfile else set()
