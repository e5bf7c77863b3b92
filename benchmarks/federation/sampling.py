"""The memory of a server whose child processes end before its reply does."""

import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from threading import Event

from benchmarks.measuring import NOWHERE, Cost, Side, busy_seconds, peak_megabytes
from tests.servers.process import descendants

_SAMPLE_SECONDS = 0.02


class Sampled(Side):
    def run(self, output: Path = NOWHERE) -> Cost:
        over = Event()

        def largest_children() -> float:
            most = 0.0
            while not over.wait(_SAMPLE_SECONDS):
                most = max(most, sum(map(peak_megabytes, descendants(self.servers[0]))))
            return most

        with ThreadPoolExecutor(1) as thread:
            children = thread.submit(largest_children)
            try:
                cost = super().run(output)
            finally:
                over.set()
        return replace(cost, server_megabytes=peak_megabytes(self.servers[0]) + children.result())


def settle() -> None:
    """Wait, for three seconds at most, until what the last run left to do is done, so that it slows nobody."""
    for _ in range(20):
        before = busy_seconds()
        time.sleep(0.15)
        if busy_seconds() - before < 0.04:
            return
