"""Times the product and a peer in turn, and holds their ratio against a target."""

import math
import os
import re
import statistics
import subprocess
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import astuple, dataclass
from pathlib import Path
from tempfile import NamedTemporaryFile

from tests.servers.process import descendants
from tests.servers.programs import program

NOWHERE = Path(os.devnull)


class Disagreement(Exception):
    """The two sides did not do the same work, so their times mean nothing."""


@dataclass(frozen=True)
class Cost:
    seconds: float
    # Of the whole machine, so the database, the servers and the clients all count.
    cpu_seconds: float
    client_megabytes: float
    # The largest of the servers, with its child processes. The database is not one of them.
    server_megabytes: float


@dataclass(frozen=True)
class Side:
    """One way to do the work: a command, and the ids of the server processes that it calls."""

    command: Sequence[str | Path]
    servers: Sequence[int] = ()
    # Not timed.
    prepare: Callable[[], object] = lambda: None
    # Whether the command's standard error ends with the seconds that count, so that its start-up does not.
    times_itself: bool = False

    def run(self, output: Path = NOWHERE) -> Cost:
        self._begin()
        # A child's peak would start at ours if we forked it ourselves.
        with NamedTemporaryFile("r") as peak, output.open("wb") as file:
            command = [program("time", "time", "/usr/bin"), "-f", "%M", "-o", peak.name, *self.command]
            busy, start = busy_seconds(), time.perf_counter()
            done = subprocess.run(command, stdout=file, stderr=subprocess.PIPE if self.times_itself else None)
            seconds, busy = time.perf_counter() - start, busy_seconds() - busy
            if done.returncode:
                raise subprocess.SubprocessError(f"{self.command} failed. {(done.stderr or b'').decode()}")
            seconds = float(done.stderr.split()[-1]) if self.times_itself else seconds
            return Cost(seconds, busy, int(peak.read()) / 1024, self._server_megabytes())

    def _begin(self) -> None:
        self.prepare()
        for server in self.servers:
            # Starts the count of its peak anew.
            Path(f"/proc/{server}/clear_refs").write_text("5")

    def _server_megabytes(self) -> float:
        return max((sum(map(peak_megabytes, [server, *descendants(server)])) for server in self.servers), default=0)


@dataclass(frozen=True, kw_only=True)
class Calls(Side):
    """A side with no command: calls made back to back in this process, so that no start-up hides their cost."""

    call: Callable[[], object]
    times: int

    def run(self, output: Path = NOWHERE) -> Cost:
        self._begin()
        busy, start = busy_seconds(), time.perf_counter()
        for _ in range(self.times):
            self.call()
        return Cost(time.perf_counter() - start, busy_seconds() - busy, 0, self._server_megabytes())


@dataclass(frozen=True)
class Target:
    """Bounds on our time as a multiple of the peer's, and on the memory of our server and client. Each is optional."""

    ratio: float = math.inf
    megabytes: int | None = None

    @classmethod
    def times_as_fast(cls, times: float) -> "Target":
        return cls(1 / times)

    def __str__(self) -> str:
        bounds = [f"{self.ratio:.3g}"] * math.isfinite(self.ratio) + [f"{self.megabytes} MB"] * bool(self.megabytes)
        return "; ".join(bounds) or "none"


@dataclass(frozen=True)
class Figure:
    work: str
    against: str
    table: str
    target: Target
    ours: Cost
    peers: Cost
    ratio: float

    @property
    def is_met(self) -> bool:
        most = max(self.ours.client_megabytes, self.ours.server_megabytes)
        return self.ratio <= self.target.ratio and (not self.target.megabytes or most < self.target.megabytes)


def in_pairs(ours: Side, peer: Side, pairs: int) -> tuple[Cost, Cost, float]:
    """The cost of each side, as median times and greatest peaks, and the median ratio of our time to the peer's."""
    costs = [(peer.run(), ours.run()) for _ in range(pairs)]
    theirs, own = zip(*costs, strict=True)
    return typical(own), typical(theirs), statistics.median(b.seconds / a.seconds for a, b in costs)


def typical(costs: Sequence[Cost]) -> Cost:
    seconds, cpu_seconds, client, server = zip(*map(astuple, costs), strict=True)
    return Cost(statistics.median(seconds), statistics.median(cpu_seconds), max(client), max(server))


def busy_seconds() -> float:
    user, nice, system, _idle, _waiting, hard, soft = map(int, Path("/proc/stat").read_text().split()[1:8])
    return (user + nice + system + hard + soft) / os.sysconf("SC_CLK_TCK")


def peak_megabytes(process: int) -> float:
    """Nothing, if it has just ended."""
    with suppress(OSError):
        return sum(map(int, re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{process}/status").read_text()))) / 1024
    return 0
