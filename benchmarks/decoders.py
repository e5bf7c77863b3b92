"""Sends inputs that are small on the wire and huge once decoded to `gds serve`, under a cap on its memory.

    python -m benchmarks.decoders [--megabytes 200] [--at-once 1] [WORD ...]

For each input whose name has one of the words, it prints the outcome, the peak memory of the server and its children,
the time, and the slowest of a bystander's queries. It exits with 1 if an outcome is wrong or a figure past its bound.
"""

import argparse
import math
import re
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import gds
from gds.errors import GdsError, SiteBusy
from tests.limits.bombs import BOMBS, MB, Bomb, Site, site_in
from tests.servers.process import descendants

MOST_MEGABYTES, MOST_SECONDS, SLOWEST_BYSTANDER_SECONDS = 2600, 120, 3
# Lower than the defaults, so that an input which must reach one of them takes seconds.
LIMITS = {"xslt_memory_megabytes": 1024, "xslt_seconds": 10, "decompressed_megabytes": 1024, "queue_seconds": 20}


def outcome(bomb: Bomb, site: Site, data: object, may_be_busy: bool) -> tuple[str, bool]:
    try:
        bomb.send(site, data)
    except GdsError as error:
        is_right = isinstance(error, bomb.refusal or ()) or (may_be_busy and isinstance(error, SiteBusy))
        return f"{error.code}: {error.message[:70]}", is_right
    return "done", bomb.refusal is None


def resident_megabytes(process: int) -> int:
    with suppress(OSError):
        return sum(map(int, re.findall(r"VmRSS:\s*(\d+)", Path(f"/proc/{process}/status").read_text()))) // 1024
    return 0


def measure(site: Site, name: str, megabytes: int, at_once: int) -> bool:
    bomb, over, server = BOMBS[name], threading.Event(), site.server.process.pid
    data = bomb.make(megabytes * MB)
    site.reset_peak()
    # Each thread's stack counts against the cap, though it is mostly never touched.
    site.cap_growth(MOST_MEGABYTES + 32 * at_once)
    with gds.connect(site.factory()) as bystander, ThreadPoolExecutor(at_once + 2) as threads:

        def slowest_query() -> float:
            slowest = 0.0
            while not over.wait(0.05):
                start = time.perf_counter()
                try:
                    b"".join(bystander.export("select 1"))
                except GdsError:
                    return math.inf
                slowest = max(slowest, time.perf_counter() - start)
            return slowest

        def peak() -> int:
            most = 0
            while not over.wait(0.02):
                most = max(most, sum(map(resident_megabytes, [server, *descendants(server)])))
            return max(most, site.status("VmHWM"))

        watchers, start = (threads.submit(slowest_query), threads.submit(peak)), time.perf_counter()
        try:
            outcomes = set(threads.map(lambda _: outcome(bomb, site, data, at_once > 1), range(at_once)))
        finally:
            over.set()
        seconds = time.perf_counter() - start
        slowest, most = (it.result() for it in watchers)
    is_right = all(is_right for _, is_right in outcomes)
    passes = is_right and most <= MOST_MEGABYTES and seconds <= MOST_SECONDS and slowest <= SLOWEST_BYSTANDER_SECONDS
    figures = f"{len(data) / 1024:8.0f} {most:7} {seconds:7.1f} {slowest:11.2f}"
    print(f"{name:34}{figures}  {'' if passes else 'FAILS '}{'; '.join(text for text, _ in outcomes)}", flush=True)
    return passes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("words", nargs="*")
    parser.add_argument("--megabytes", type=int, default=200, help="the size of an input once decoded")
    parser.add_argument("--at-once", type=int, default=1, help="how many copies of it one caller sends together")
    parser.add_argument("--python", default=sys.executable, help="that of the server, to measure another version")
    given = parser.parse_args()
    names = [name for name in BOMBS if any(word in name for word in given.words or [""])]
    print(f"{'input':34} sent kB peak MB seconds bystander s  outcome")
    with tempfile.TemporaryDirectory() as folder, site_in(Path(folder), python=given.python, **LIMITS) as site:
        passed = [measure(site, name, given.megabytes, given.at_once) for name in names]
        for line in Path(folder, "log").read_text().splitlines():
            if "Traceback" in line:
                print(line[-1000:], file=sys.stderr)
    sys.exit(not all(passed))


if __name__ == "__main__":
    main()
