"""Fifty clients for five minutes, while the server and the database are killed under them.

python -m benchmarks.soak [SECONDS]

A killed server starts afresh, so growth is judged over a second stage in which only the database is killed. That
stage has rounds, and the server's memory is read in the pause after each.
"""

import json
import re
import statistics
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from itertools import combinations
from pathlib import Path
from tempfile import TemporaryDirectory

import gds
from benchmarks.soak_clients import BATCH_ROWS, Client, Tally, as_csv, schema
from tests.servers.postgresql import PASSWORD, Postgres, postgres_server
from tests.servers.process import GDS, gds_serve
from tests.servers.programs import free_port

CLIENTS, USERS = 50, [f"user{number}" for number in range(5)]
# Long enough for the sessions and kept results of clients that were cut off to expire.
SETTLING_SECONDS = 25
# Long enough for the server to give back the memory that it has freed.
PAUSE_SECONDS = 5
# In the first rounds a new server loads modules, and fills its pools and caches.
WARM_UP_ROUNDS, ROUNDS = 3, 10
# What may be more at the end than after the warm-up. A pool keeps a few connections for each login.
ALLOWANCES = {"threads": 5, "descriptors": 10, "connections": 10, "files": 0, "megabytes": 30}
# How far the trend of the server's memory may rise over the rounds after the warm-up.
TREND_MEGABYTES = 15


class Site:
    def __init__(self, postgres: Postgres, folder: Path, stack: ExitStack) -> None:
        self.postgres, self.folder, self._stack = postgres, folder, stack
        self.database = postgres.create_database(
            f"{schema(CLIENTS)} create table gds_ledger (id text primary key, outcome text, recorded timestamptz);"
            + "".join(
                f"create role {it} login password '{PASSWORD}'; grant all on all tables in schema public to {it};"
                for it in USERS
            )
        )
        postgres.execute("alter system set max_connections = 300")
        self.kill_database()
        logins = ", ".join(f'{user} = "{postgres.url(self.database, user)}"' for user in USERS)
        (folder / "out").mkdir()
        (folder / "in").mkdir()
        (folder / "in" / "file").write_bytes(as_csv(20_000))
        factory = f"http://127.0.0.1:{(port := free_port())}/ogsa/services/ogsadai/data"
        self._config = folder / "site.toml"
        self._config.write_text(
            f"""server.port = {port}
                limits.session_seconds = 20
                remotes.out = {{ url = "{(folder / "out").as_uri()}", write = true }}
                remotes.in = {{ url = "{(folder / "in").as_uri()}" }}
                [resources.joined]
                federates = {{ one = "{factory}", other = "{factory}" }}
                readers = {json.dumps(USERS)}
                [resources.data]
                url = "{postgres.url(self.database)}"
                writers = {json.dumps(USERS)}
                logins = {{ {logins} }}
                write_logins = {{ {logins} }}"""
        )
        self.tokens = [
            subprocess.check_output([*GDS, "user", "add", it, "--config", self._config], text=True) for it in USERS
        ]
        self.factory = factory
        self._start()

    def _start(self) -> None:
        log = self._stack.enter_context((self.folder / "log").open("a"))
        self.server = self._stack.enter_context(gds_serve(self._config, stderr=log))

    def kill_server(self) -> None:
        self.server.process.kill()
        self.server.process.wait()
        self._start()

    def kill_database(self) -> None:
        self.postgres.control("restart", "immediate")

    def settle(self) -> None:
        """Clear up after the clients that a kill has cut off."""
        for token in self.tokens:
            for state in gds.Jobs(self.factory, token=token).states():
                # A subscription's parts end with it.
                with suppress(gds.errors.ServiceHasTerminated):
                    gds.Job(state.id, token=token).drop()
        time.sleep(SETTLING_SECONDS)

    def holdings(self) -> dict[str, float]:
        process = Path(f"/proc/{self.server.process.pid}")
        status = dict(re.findall(r"(\w+):\s*(\d+)", (process / "status").read_text()))
        ((connections,),) = self.postgres.execute("select count(*) from pg_stat_activity where usename like 'user_'")
        return {
            "threads": int(status["Threads"]),
            "descriptors": len(list((process / "fd").iterdir())),
            "connections": connections,
            "files": len([*(self.folder / "state").rglob("*"), *(self.folder / "out").glob(".*")]),
            "megabytes": int(status["VmRSS"]) // 1024,
        }


def stretch(clients: list[Client], seconds: float, kills: list[Callable[[], None]]) -> None:
    stopping = threading.Event()
    threads = [threading.Thread(target=client.work_until, args=[stopping]) for client in clients]
    for thread in threads:
        thread.start()
    try:
        for kill in [*kills, lambda: None]:
            time.sleep(seconds / (len(kills) + 1))
            kill()
    finally:
        stopping.set()
        for thread in threads:
            thread.join()


def rise_of(readings: list[float]) -> float:
    """From the first to the last, along the median slope of all pairs (Theil-Sen), which no single reading sways."""
    slopes = ((b - a) / (j - i) for (i, a), (j, b) in combinations(enumerate(readings), 2))
    return statistics.median(slopes) * (len(readings) - 1)


def rounds(site: Site, clients: list[Client], count: int, seconds: float) -> list[float]:
    """The server's megabytes after each. The database is killed in every fourth."""
    readings = []
    for number in range(count):
        stretch(clients, seconds, [site.kill_database] * (number % 4 == 1))
        time.sleep(PAUSE_SECONDS)
        readings.append(site.holdings()["megabytes"])
    return readings


def problems_in(site: Site, tally: Tally) -> list[str]:
    stored = dict(site.postgres.execute("select batch, count(*) from written group by batch", site.database))
    files = {path.name: path.read_bytes() == as_csv(20_000) for path in (site.folder / "out").iterdir()}
    return [
        *(f"a wrong result: {it}" for it in tally.wrong),
        *(f"batch {it} was acknowledged and is lost" for it in tally.batches - stored.keys()),
        *(f"batch {name} has {count} rows" for name, count in stored.items() if count != BATCH_ROWS),
        *(f"file {it} was acknowledged and is lost" for it in tally.files - files.keys()),
        *(f"file {name} is not whole" for name, is_whole in files.items() if not is_whole),
        *(["the server failed unexpectedly"] if tally.faults["internal-error"] else []),
    ]


def main(seconds: float) -> None:
    with postgres_server() as postgres, TemporaryDirectory() as scratch, ExitStack() as stack:
        site, tally = Site(postgres, Path(scratch), stack), Tally()
        clients = [Client(n, site.factory, site.tokens[n % len(USERS)], tally, site.folder) for n in range(CLIENTS)]
        stretch(clients, seconds * 0.4, [site.kill_server, site.kill_database] * 3)
        warming_up = rounds(site, clients, WARM_UP_ROUNDS, round_seconds := seconds * 0.6 / ROUNDS)
        site.settle()
        before = site.holdings()
        readings = rounds(site, clients, ROUNDS - WARM_UP_ROUNDS, round_seconds)
        site.settle()
        after, problems = site.holdings(), problems_in(site, tally)
        if tally.faults["internal-error"]:
            print((site.folder / "log").read_text()[-20_000:], file=sys.stderr)
    print(f"{tally.done.total()} requests succeeded: {dict(tally.done)}\nfaults: {dict(tally.faults)}")
    print(f"{len(tally.batches)} acknowledged writes and {len(tally.files)} deliveries were checked")
    print(f"megabytes after each round: {warming_up} to warm up, then {readings}; trend {rise_of(readings):+.1f}")
    problems += ["the server's memory is not flat"] if rise_of(readings) > TREND_MEGABYTES else []
    problems += [f"no {it.__name__} succeeded" for it in clients[0].tasks() if not tally.done[it.__name__]]
    for name, allowance in ALLOWANCES.items():
        print(f"{name}: {before[name]} after the warm-up, {after[name]} at the end")
        problems += [f"the server's {name} grew"] if after[name] > before[name] + allowance else []
    sys.exit("\n".join(problems) or None)


if __name__ == "__main__":
    main(float(sys.argv[1]) if sys.argv[1:] else 300)
