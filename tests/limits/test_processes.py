"""Child processes end with the server."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.servers.programs import eventually

PAUSING_SERVER = """
import sys
from gds.core.process import ChildProcess, Program

child = ChildProcess(Program("gds.rows.formats.reading.decoder_process", is_reusable=True))
with child.paused():
    print(child.popen.pid, flush=True)
    sys.stdin.read()
"""


def state_of(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0]
    except OSError:
        return "Z"


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_decoder_that_is_paused_for_memory_ends_when_the_server_is_killed():
    command, pipe = [sys.executable, "-c", PAUSING_SERVER], subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, start_new_session=True) as server:
        decoder = int(server.stdout.readline())
        eventually(lambda: state_of(decoder) == "T")
        server.kill()
    try:
        eventually(lambda: state_of(decoder) == "Z")
    except AssertionError:
        os.kill(decoder, signal.SIGKILL)
        raise
