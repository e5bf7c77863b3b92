"""`gds serve` that starts again quickly after each kill, as a fork of a process that has only imported it."""

import os
import signal
import subprocess
import sys
from contextlib import contextmanager, suppress

_PARENT = """
import gc, os, sys
from importlib.metadata import entry_points
import gds.cli.main, gds.cli.serve
for group in ("services", "activities", "formats", "transports"):
    for point in entry_points(group=f"gds.{group}"):
        point.load()
import gds.resources.postgresql.database, sqlalchemy.dialects.postgresql, sqlalchemy.dialects.sqlite
gc.freeze()
while sys.stdin.readline():
    if not (child := os.fork()):
        print(os.getpid(), flush=True)
        gds.cli.main.main()
        sys.exit()
    os.waitpid(child, 0)
    print("ended", flush=True)
"""


class Restarting:
    def __init__(self, parent):
        self._parent, self._id = parent, None

    def start(self):
        print(file=self._parent.stdin, flush=True)
        self._id = int(self._parent.stdout.readline())
        lines = [self._parent.stdout.readline().split() for _ in range(4)]
        assert [it[0] for it in lines] == ["Console", "Registry", "Factory", "WS-DAIR"], "gds serve did not start"
        self.factory = lines[2][1]

    def signal(self, number):
        os.kill(self._id, number)

    def kill(self):
        self.signal(signal.SIGKILL)
        assert self._parent.stdout.readline() == "ended\n"


@contextmanager
def restarting(config):
    """The configuration has one resource. It is not yet started."""
    command = [sys.executable, "-W", "ignore::DeprecationWarning", "-c", _PARENT, "serve", str(config)]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    # A killed server cannot remove its scratch folder.
    environment = os.environ | {"TMPDIR": str(config.parent)}
    with subprocess.Popen(command, **pipes, env=environment, process_group=0) as parent:
        try:
            yield Restarting(parent)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(parent.pid, signal.SIGKILL)
