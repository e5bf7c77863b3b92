import json
from contextlib import ExitStack
from dataclasses import dataclass

import pytest

import gds
from gds.server import configuration
from gds.server.http_server import serving
from tests.conftest import RunningSite


def as_toml(table, path=""):
    lines = []
    for key, value in table.items():
        nested = isinstance(value, dict)
        lines.append(as_toml(value, f"{path}{key}.") if nested else f"{path}{key} = {json.dumps(value, default=str)}")
    return "\n".join(lines)


@dataclass
class GuardedSite(RunningSite):
    file: object
    table: dict
    tokens: dict
    stack: ExitStack
    listening: dict

    def connect(self, user, address=None):
        return self.stack.enter_context(gds.connect(address or self.factory, token=self.tokens.get(user, "")))

    def rewrite(self):
        self.file.write_text(as_toml(self.table))

    def reload(self):
        """Put the table in force at once, and leave the file as it is."""
        content = as_toml(self.table).encode()
        self.site.reload(configuration.reread(configuration.from_file(self.file, self.listening), content)[0])

    def revoke(self, user):
        self.site.container.access.users.revoke(user)


@pytest.fixture
def guarded(tmp_path_factory, make_sqlite, clock):
    """A site from a file. By default alice may write to `data` and bob may read it; carol only has a token."""
    with ExitStack() as stack:

        def start(resources=None, users=("alice", "bob", "carol"), **sections):
            url = f"sqlite:///{make_sqlite('create table t (n integer); insert into t values (1)')}"
            usual = {"data": {"url": url, "write_url": url, "readers": ["bob"], "writers": ["alice"]}}
            table = {"resources": resources or usual, **sections}
            (file := tmp_path_factory.mktemp("guarded") / "site.toml").write_text(as_toml(table))
            own = stack.enter_context(ExitStack())
            listening = {"port": sections.get("server", {}).get("port", 0)}
            site = own.enter_context(serving(configuration.from_file(file, listening), file.parent, clock))
            tokens = {name: site.container.access.users.add(name) for name in users}
            return GuardedSite(site, own.close, file, table, tokens, own, listening)

        yield start
