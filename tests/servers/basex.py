"""A BaseX server on loopback."""

import os
import subprocess
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import count

from gds.core.cancellation import Cancellation
from gds.core.settings import Limits
from gds.resources.basex.protocol import BaseXLogin, connected
from tests.servers.programs import eventually, free_port, listening, program

PASSWORD = "open-sesame"


@dataclass
class BaseXServer:
    port: int
    _numbers: count = field(default_factory=count)

    def run(self, *commands, login="admin"):
        """Returns the last command's result."""
        account = BaseXLogin("127.0.0.1", self.port, login, "admin" if login == "admin" else PASSWORD)
        with connected(account, Limits(), Cancellation()) as connection:
            return [connection.command(command) for command in commands][-1]

    def url(self, database, login):
        return f"basex://{login}:{PASSWORD}@127.0.0.1:{self.port}/{database}"

    def create_database(self):
        """Its name and its settings as a resource."""
        name = f"db{next(self._numbers)}"
        self.run(f"CREATE DB {name}", "CLOSE")
        for permission in ("read", "write"):
            self.run(
                f"CREATE USER {name}{permission} {PASSWORD}", f"GRANT {permission} ON {name} TO {name}{permission}"
            )
        reader, writer = self.url(name, f"{name}read"), self.url(name, f"{name}write")
        return name, {"url": f"{reader}?admin=admin:admin", "write_url": writer}

    def running(self, database):
        return int(self.run(f"XQUERY count(jobs:list-details()[@user = '{database}read'])"))


@contextmanager
def basex_server(folder):
    port = free_port()
    options = f"-Dorg.basex.path={folder} -Dorg.basex.TIMEOUT=100 -Xmx512m -XX:TieredStopAtLevel=1"
    command = [program("basexserver", "basex"), "-n127.0.0.1", f"-p{port}", "-z"]
    quiet = subprocess.DEVNULL
    with subprocess.Popen(command, env=os.environ | {"JAVA_ARGS": options}, stdout=quiet, stderr=quiet) as process:
        try:
            eventually(lambda: listening(port), 60)
            yield BaseXServer(port)
        finally:
            process.kill()
