"""The memory of a server whose child processes end before its reply does."""

import re
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from threading import Event

from benchmarks.measuring import NOWHERE, Cost, Side, busy_seconds

_SAMPLE_SECONDS = 0.02


class Sampled(Side):
    def run(self, output: Path = NOWHERE) -> Cost:
        over = Event()

        def largest_children() -> float:
            most = 0.0
            while not over.wait(_SAMPLE_SECONDS):
                most = max(most, sum(map(_peak_megabytes, _children(self.servers[0]))))
            return most

        with ThreadPoolExecutor(1) as thread:
            children = thread.submit(largest_children)
            try:
                cost = super().run(output)
            finally:
                over.set()
        return replace(cost, server_megabytes=_peak_megabytes(self.servers[0]) + children.result())


def settle() -> None:
    """Wait, for three seconds at most, until what the last run left to do is done, so that it slows nobody."""
    for _ in range(20):
        before = busy_seconds()
        time.sleep(0.15)
        if busy_seconds() - before < 0.04:
            return


def _children(process: int) -> list[int]:
    found: list[int] = []
    for thread in Path(f"/proc/{process}/task").iterdir():
        with suppress(OSError):
            found += map(int, (thread / "children").read_text().split())
    return found


def _peak_megabytes(process: int) -> float:
    """Nothing, if it has just ended."""
    with suppress(OSError):
        return sum(map(int, re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{process}/status").read_text()))) / 1024
    return 0
