"""Sales at one site, joined to their customers at another, and then grouped."""

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from benchmarks import agreement
from benchmarks.federation import systems, trino
from benchmarks.federation.sampling import Sampled, settle
from benchmarks.measuring import Figure, Side, Target
from benchmarks.stage import Stage
from tests import calls

# Each source is a schema to us and to PostgreSQL, and a catalogue to Trino.
QUERY = """select region, count(*) as sales, sum(price) as takings, max(day) as latest
           from shop.{0}sale s join office.{0}customer c on s.customer = c.id group by region order by region"""
TABLES = {
    "shop": """create table sale as
               select n as id, (n * 7919 % {customers} + 1)::integer as customer,
                      (n * 104729 % 100000000 / 100.0)::numeric(12, 2) as price,
                      date '1990-01-01' + (n * 13 % 12000)::integer as day
               from generate_series(1::bigint, {sales}) n""",
    "office": """create table customer as select n as id, 'region ' || n % 97 as region, 'customer ' || n as name
                 from generate_series(1, {customers}) n""",
}
# Java needs this many runs to compile what Trino uses.
_WARMING_RUNS = 10


def million(stage: Stage) -> Iterator[Figure]:
    with sides(stage) as (ours, peers):
        for name, (peer, target) in peers.items():
            yield stage.measure("A million rows joined to 100,000", name, "two sites", ours, peer, target)


@contextmanager
def sides(stage: Stage) -> Iterator[tuple[Side, dict[str, tuple[Side, Target]]]]:
    """They are warm, and agree."""
    databases = {name: _database(stage, [script], 1_000_000, 100_000) for name, script in TABLES.items()}
    ports = dict.fromkeys(databases, stage.postgres.port)
    foreign = _psql(stage, systems.foreign_tables(stage, databases, ports), "postgres", QUERY.format(""))
    with _federation(stage, databases) as ours, trino.server(stage, databases, ports) as server:
        other = server.side(QUERY.format("public."))
        for _ in range(_WARMING_RUNS):
            other.run()
        peers = {
            "`postgres_fdw`": (replace(foreign, prepare=settle), Target(1)),
            "Trino": (replace(other, prepare=settle), Target.times_as_fast(1.5)),
        }
        for peer, _ in peers.values():
            with stage.outputs(ours, peer) as outputs:
                _compare(*outputs)
        yield ours, peers


def ten_million(stage: Stage) -> Iterator[Figure]:
    """Only memory has a target, so it runs once. The peer is there to check the answer."""
    database = _database(stage, list(TABLES.values()), 10_000_000, 10_000_000)
    peer = _psql(stage, database, "reader", QUERY.format("").replace("shop.", "").replace("office.", ""))
    outputs = stage.scratch / "ours", stage.scratch / "peer"
    with _federation(stage, dict.fromkeys(TABLES, database)) as ours:
        own, other = ours.run(outputs[0]), peer.run(outputs[1])
    _compare(*outputs)
    work, target = "Ten million rows joined to ten million", Target(math.inf, megabytes=1000)
    yield Figure(work, "one local database", "two sites", target, own, other, own.seconds / other.seconds)


def _database(stage: Stage, scripts: list[str], sales: int, customers: int) -> str:
    script = ";".join(scripts).format(sales=sales, customers=customers)
    name: str = stage.postgres.create_database(f"{script}; grant select on all tables in schema public to reader")
    stage.postgres.execute("vacuum (freeze, analyze)", name)
    stage.postgres.execute("checkpoint")
    return name


@contextmanager
def _federation(stage: Stage, databases: Mapping[str, str]) -> Iterator[Side]:
    """Three sites, with their default limits. The memory is that of the one that federates."""
    urls = {name: stage.postgres.url(it) for name, it in databases.items()}
    with systems.federation(stage, urls) as site, site.session() as session:
        yield Sampled(site.perform(session, calls.query(QUERY.format(""))), [site.process], settle)


def _psql(stage: Stage, database: str, login: str, sql: str) -> Side:
    return Side([*stage.psql(database, login), "--csv", "-c", sql])


def _compare(reply: Path, peers: Path) -> None:
    reply.write_bytes(agreement.result_in(reply))
    agreement.same_bytes(reply, peers)
