import json
import re
import tomllib
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import count
from pathlib import Path

import pytest
from click.testing import CliRunner

from gds.cli.main import app
from gds.server import configuration
from gds.server.http_server import serving
from tests.conftest import RunningSite
from tests.servers.postgresql import PASSWORD

NUMBERS = count()


@dataclass
class Database:
    """One with the table `t`, and two logins that no other test has."""

    system: str
    server: object
    name: str
    reader: str
    writer: str

    def url(self, login=None):
        return self.server.url(self.name, login or self.reader)

    def execute(self, sql):
        return self.server.execute(sql.format(reader=self.reader, writer=self.writer, db=self.name), self.name)

    def settings(self, **more):
        return {"url": self.url(), "write_url": self.url(self.writer), **more}


@pytest.fixture
def make(request):
    def make(system, script="select 1"):
        server, number = request.getfixturevalue(system), next(NUMBERS)
        reader, writer, table = f"r{number}", f"w{number}", "create table t (n int); insert into t values (1)"
        if system == "postgres":
            name = server.create_database(table)
            logins = [f"create role {it} login password '{PASSWORD}'" for it in (reader, writer)]
            grants = "grant select on t to {reader}; grant select, insert on t to {writer}"
        else:
            name = server.create_database(table, grants=False)
            logins = [f"create user {it} identified by '{PASSWORD}'" for it in (reader, writer)]
            grants = "grant select on {db}.t to {reader}; grant all on {db}.* to {writer}"
        made = Database(system, server, name, reader, writer)
        made.execute("; ".join([*logins, grants, script]))
        return made

    return make


def as_toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{json.dumps(key)} = {as_toml(it)}" for key, it in value.items()) + "}"
    return json.dumps(value)


class Owner:
    """A configuration file, and what its owner does with it."""

    def __init__(self, folder, sites, monkeypatch):
        self.file, self._sites, self._monkeypatch = Path(folder) / "site.toml", sites, monkeypatch

    def write(self, resources, server=None, remotes=None):
        self.table = {"server": {"port": 0, **(server or {})}, "resources": resources, "remotes": remotes or {}}
        self.file.write_text("".join(f"{key} = {as_toml(it)}\n" for key, it in self.table.items()))
        return self

    def check(self, *options):
        self.last = CliRunner().invoke(app, ["check", str(self.file), *options], catch_exceptions=False)
        assert PASSWORD not in self.last.output
        return self.last

    def problems(self):
        found = self.check().stderr.split("Problem: ")[1:]
        assert self.last.exit_code == bool(found)
        return found

    def printed(self, heading):
        """The indented lines under each line of the last check that holds `heading`."""
        blocks = re.findall(rf"(?m)^.*{heading}.*\n((?:    .*\n)+)", self.last.stderr)
        assert blocks, self.last.stderr
        return [block.replace("<password>", f"'{PASSWORD}'") for block in blocks]

    def take_the_new_logins(self):
        for block in self.printed("Then set th"):
            for variable in re.findall(r"\$\{(\w+)", block):
                self._monkeypatch.setenv(variable, PASSWORD)
            for name, keys in tomllib.loads(block)["resources"].items():
                resource = self.table["resources"][name]
                for key, value in keys.items():
                    resource[key] = resource.get(key, {}) | value if isinstance(value, dict) else value
        self.write(**self.table)

    def serve(self):
        own = self._sites.enter_context(ExitStack())
        return RunningSite(
            own.enter_context(serving(configuration.from_file(self.file, {}), self.file.parent)), own.close
        )


@pytest.fixture
def owner(tmp_path, monkeypatch):
    with ExitStack() as sites:
        yield Owner(tmp_path, sites, monkeypatch)
