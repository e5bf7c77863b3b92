"""`gds query -o FILE` against `psql` COPY, each through a link of 100 Mbit/s with a round trip of 40 ms."""

from collections.abc import Iterator

import pyarrow.parquet as pq

from benchmarks import agreement
from benchmarks.measuring import Figure, Side, Target
from benchmarks.stage import EVERY_ROW, USER, Stage
from tests.servers.programs import free_port
from tests.servers.slow_link import slow_link

_MEGABITS, _ROUND_TRIP_SECONDS = 100, 0.04
_HALF = {"narrow": 500_000, "wide": 20_000, "text": 50_000}
_SUFFIXES = {"CSV": "csv", "WebRowSet": "xml", "Parquet": "parquet"}


def figures(stage: Stage) -> Iterator[Figure]:
    postgres, port = stage.postgres, free_port()
    with (
        slow_link(postgres.port, _MEGABITS, _ROUND_TRIP_SECONDS) as to_database,
        slow_link(port, _MEGABITS, _ROUND_TRIP_SECONDS) as to_site,
    ):
        for shape in stage.shapes:
            database, sql = stage.database(shape), f"{EVERY_ROW} limit {_HALF[shape]}"
            *psql, url = stage.psql(database)
            # Neither side has TLS, and psql would spend a round trip on asking for it.
            url = f"{url.replace(f':{postgres.port}/', f':{to_database.port}/')}?sslmode=disable"
            copied, copy = stage.scratch / "copied.csv", f"copy ({sql}) to stdout (format csv, header)"
            peer = Side([*psql, url, "-c", copy, "-o", copied])
            peer.run()
            resource = f'url = "{postgres.url(database)}"\nreaders = ["{USER}"]'
            with stage.site_of(resource, f'port = {port}\npublic_url = "http://127.0.0.1:{to_site.port}/"') as site:
                for name, suffix in _SUFFIXES.items():
                    ours = site.gds("query", site.factory, sql, "-o", saved := stage.scratch / f"ours.{suffix}")
                    ours.run()
                    if name == "CSV":
                        agreement.same_bytes(saved, copied)
                    elif name == "WebRowSet":
                        agreement.same_rows(
                            agreement.xml_rows(saved), agreement.rowset_rows(stage, shape, _HALF[shape])
                        )
                    else:
                        agreement.same_table(pq.read_table(saved), copied)
                    work = f"Half the rows as {name}, at {_MEGABITS} Mbit/s"
                    yield stage.measure(work, "`psql` COPY on that link", shape, ours, peer, Target(0.45, 250))
