"""Memory does not grow with the size of a result, on the real process."""

import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import gds
from tests.servers.process import gds_serve

pytestmark = [pytest.mark.slow, pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")]


def four_clients(factory, rows):
    """One client stalls until the other three have everything, and then reads on."""
    sql, others_are_done = f"select generate_series(1, {rows}) as n, 'a value to fill the row' as v", threading.Event()

    def pull(row_format, stalls=False):
        with gds.connect(factory) as session:
            lines = 0
            for chunk in session.export(sql, format=row_format):
                lines += chunk.count(b"\n")
                assert not stalls or others_are_done.wait(100)
            return lines

    with ThreadPoolExecutor(4) as pool:
        slow = pool.submit(pull, "csv", stalls=True)
        try:
            counts = list(pool.map(pull, ["csv", "jsonl", "webrowset"]))
        finally:
            others_are_done.set()
        assert [slow.result(), *counts] == [rows + 1, rows + 1, rows, rows + 10]


def test_four_clients_with_one_stalled_take_no_more_memory_for_ten_times_the_rows(empty_postgres_url):
    with gds_serve(empty_postgres_url, "--port", 0) as server:
        four_clients(server.factory, 500_000)
        small = server.peak_megabytes()
        four_clients(server.factory, 5_000_000)
        assert server.peak_megabytes() < 1.5 * small
