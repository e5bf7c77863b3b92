"""TPC-H's 22 queries, one after another in one session, over three sites."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass, replace
from decimal import Decimal
from pathlib import Path
from tempfile import mkdtemp

import psycopg2.errors

import gds
from benchmarks.federation import systems, trino, trino_client
from benchmarks.federation.sampling import settle
from benchmarks.measuring import NOWHERE, Calls, Cost, Disagreement, Figure, Side, Target
from benchmarks.stage import Stage
from tests.federation import tpch
from tests.servers.mariadb import mariadb_server
from tests.servers.slow_link import slow_link

SCALE = 0.1
# Each site is behind a link of its own, for the peers too.
_MEGABITS, _ROUND_TRIP_SECONDS = 100, 0.04
# A peer's query is stopped after this time, which then counts as its time.
_CUT_OFF_SECONDS = 20
_FETCH_SIZE = 100_000
_MEGABYTES_IN_THE_FIRST_RELEASE, _MOST_MEGABYTES = 202, 70

_Rows = Sequence[Sequence[object]]


@dataclass(frozen=True)
class _System:
    # The rows of the query with that number. Raises TimeoutError if it is cut off.
    ask: Callable[[int], _Rows]
    servers: Sequence[int] = ()


@dataclass(frozen=True, kw_only=True)
class _Queries(Calls):
    """Those that were cut off once are not run again."""

    cut_off: int

    def run(self, output: Path = NOWHERE) -> Cost:
        cost = super().run(output)
        return replace(cost, seconds=cost.seconds + self.cut_off * _CUT_OFF_SECONDS)


def figures(stage: Stage) -> Iterator[Figure]:
    yield fetched_bytes(stage)
    with (
        tpch.loaded(SCALE, Path(mkdtemp(dir=stage.scratch)), stage.postgres) as data,
        _ours(stage, data.urls) as system,
    ):
        ours = _checked("The federation", system, data, is_exact=True)
        for name, start in {"`postgres_fdw`": _foreign_tables, "Trino": _trino}.items():
            with start(stage, data.urls) as peer:
                work = f"TPC-H's 22 queries at {_MEGABITS} Mbit/s"
                yield stage.measure(work, name, "three sites", ours, _checked(name, peer, data), Target(0.5))


def fetched_bytes(stage: Stage) -> Figure:
    """From PostgreSQL, MariaDB and SQLite, as `explain` counts them. Only the ratio has a meaning."""
    sizes: list[int] = []
    with (
        mariadb_server() as mariadb,
        tpch.loaded(SCALE, Path(mkdtemp(dir=stage.scratch)), stage.postgres, mariadb) as data,
        systems.federation(stage, data.urls) as site,
        gds.connect(site.factory, token=site.token) as session,
    ):

        def explain() -> None:
            for number in tpch.QUERIES:
                steps = session.query(f"explain analyze {tpch.federated(number)}").table()
                sizes.append(sum(filter(None, steps["bytes"].to_pylist())))

        _checked("The federation", _System(lambda it: list(session.query(tpch.federated(it)))), data, is_exact=True)
        cost = Calls((), [site.process], call=explain, times=1).run()
    megabytes, before = sum(sizes) / 1e6, _MEGABYTES_IN_THE_FIRST_RELEASE
    print(f"The queries fetch {megabytes:.1f} MB:", *(f"{it / 1e6:.1f}" for it in sizes))
    work, target = "Bytes fetched for TPC-H's 22 queries", Target(_MOST_MEGABYTES / before)
    return Figure(work, f"the {before} MB of 0.1.0", "three sites", target, cost, Cost(0, 0, 0, 0), megabytes / before)


def _checked(name: str, system: _System, data: tpch.Tpch, *, is_exact: bool = False) -> Side:
    """Compares its answers with those of one local DuckDB, which also warms it."""
    finished = []
    for number in tpch.QUERIES:
        try:
            rows = system.ask(number)
        except TimeoutError:
            print(f"{name} is cut off after {_CUT_OFF_SECONDS} s of query {number}.", flush=True)
            continue
        rows, expected = _unpadded(rows), _unpadded(data.expected(number))
        if not (rows == expected if is_exact else _are_close(rows, expected)):
            raise Disagreement(f"{name} answers query {number} with {rows!r:.300}, not {expected!r:.300}")
        finished.append(number)

    def run() -> None:
        for number in finished:
            with suppress(TimeoutError):
                system.ask(number)

    return _Queries((), system.servers, settle, call=run, times=1, cut_off=len(tpch.QUERIES) - len(finished))


def _unpadded(rows: _Rows) -> _Rows:
    """PostgreSQL pads a char(n)."""
    return [[it.rstrip() if isinstance(it, str) else it for it in row] for row in rows]


def _are_close(rows: _Rows, expected: _Rows) -> bool:
    """Trino rounds the mean of decimals to their scale, and sends decimals and dates as text."""

    def is_close(value: object, right: object) -> bool:
        right = getattr(right, "expected", right)
        if isinstance(right, float):
            return math.isclose(float(str(value)), right, rel_tol=1e-9, abs_tol=0.00501)
        return Decimal(str(value)) == right if isinstance(right, Decimal) else str(value) == str(right)

    pairs = (pair for row, right in zip(rows, expected, strict=True) for pair in zip(row, right, strict=True))
    return len(rows) == len(expected) and all(is_close(*pair) for pair in pairs)


@contextmanager
def _relays() -> Iterator[Callable[[int], int]]:
    """Gives a function that opens a link to a port, and returns the link's port."""
    with ExitStack() as links:
        yield lambda port: links.enter_context(slow_link(port, _MEGABITS, _ROUND_TRIP_SECONDS)).port


@contextmanager
def _ours(stage: Stage, urls: Mapping[str, str]) -> Iterator[_System]:
    with (
        _relays() as relay,
        systems.federation(stage, urls, relay) as site,
        gds.connect(site.factory, token=site.token) as session,
    ):
        yield _System(lambda number: list(session.query(tpch.federated(number))), [site.process])


@contextmanager
def _databases(stage: Stage, urls: Mapping[str, str]) -> Iterator[tuple[dict[str, str], dict[str, int]]]:
    """By site, the database's name and the port of a link to it."""
    with _relays() as relay:
        yield {it: urls[it].rpartition("/")[2] for it in urls}, {it: relay(stage.postgres.port) for it in urls}


@contextmanager
def _foreign_tables(stage: Stage, urls: Mapping[str, str]) -> Iterator[_System]:
    with _databases(stage, urls) as (databases, ports):
        url = stage.postgres.url(systems.foreign_tables(stage, databases, ports, _FETCH_SIZE), "postgres")
        options = f"-c statement_timeout={_CUT_OFF_SECONDS}s -c jit=off"
        with closing(psycopg2.connect(url, options=options)) as connection:
            connection.autocommit, cursor = True, connection.cursor()

            def ask(number: int) -> _Rows:
                try:
                    cursor.execute(tpch.federated(number))
                except psycopg2.errors.QueryCanceled:
                    raise TimeoutError from None
                return list(cursor)

            yield _System(ask)


@contextmanager
def _trino(stage: Stage, urls: Mapping[str, str]) -> Iterator[_System]:
    with _databases(stage, urls) as (databases, ports), trino.server(stage, databases, ports) as server:

        def ask(number: int) -> _Rows:
            return trino_client.query(server.port, tpch.federated(number, "public."), _CUT_OFF_SECONDS)[1:]

        yield _System(ask, [server.process])
