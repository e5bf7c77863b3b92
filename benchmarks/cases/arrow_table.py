"""The Python client's `table()`, against the faster of connector-x and ADBC, each on one connection of its own.

Each side times its own call, so start-up is not included. Only the narrow table has a million rows, and a target.
"""

import sys
from collections.abc import Iterator
from dataclasses import replace

import pyarrow as pa

from benchmarks import agreement, arrow_reader
from benchmarks.measuring import Disagreement, Figure, Side, Target
from benchmarks.stage import EVERY_ROW, PEERS, Stage

# With -P, the modules beside the script cannot shadow a library's.
READER = ("-P", arrow_reader.__file__)


def figures(stage: Stage) -> Iterator[Figure]:
    file = stage.scratch / "table.arrows"

    def table_of(side: Side) -> pa.Table:
        replace(side, command=[*side.command, file]).run()
        return pa.ipc.open_stream(file.read_bytes()).read_all()

    for shape in stage.shapes:
        url = stage.postgres.url(stage.database(shape))
        with stage.site(url) as site:
            command = ["env", f"GDS_TOKEN={site.token}", sys.executable, *READER, "gds", site.factory, EVERY_ROW]
            ours = Side(command, [site.process], times_itself=True)
            peers = [
                Side([PEERS / "python", *READER, library, url, EVERY_ROW], times_itself=True)
                for library in ("connector-x", "ADBC")
            ]
            with stage.outputs(stage.copy(shape)) as (copied,):
                agreement.same_table(table := table_of(ours), copied)
            # One widens decimals, and the other leaves them as text.
            if not all(table_of(peer).cast(table.schema).equals(table) for peer in peers):
                raise Disagreement("The tables differ.")
            peer = min(peers, key=lambda peer: peer.run().seconds)
            target = Target(0.6) if shape == "narrow" else Target()
            yield stage.measure("Into an Arrow table", "the faster of connector-x and ADBC", shape, ours, peer, target)
