"""`gds query -o out.parquet`, against pandas on a connection of its own. Both times include starting Python."""

from collections.abc import Iterator

import pyarrow.parquet as pq

from benchmarks import agreement
from benchmarks.measuring import Disagreement, Figure, Side, Target
from benchmarks.stage import EVERY_ROW, PEERS, Stage

PANDAS = "import sys, pandas; pandas.read_sql(sys.argv[1], sys.argv[2]).to_parquet(sys.argv[3])"


def figures(stage: Stage) -> Iterator[Figure]:
    own, other = stage.scratch / "ours.parquet", stage.scratch / "peer.parquet"
    for shape in stage.shapes:
        url = stage.postgres.url(stage.database(shape))
        direct = url.replace("postgresql:", "postgresql+psycopg2:")
        peer = Side([PEERS / "python", "-c", PANDAS, EVERY_ROW, direct, other])
        with stage.site(url) as site:
            ours = site.gds("query", site.factory, EVERY_ROW, "-o", own)
            with stage.outputs(ours, peer, stage.copy(shape)) as (*_, copied):
                agreement.same_table(table := pq.read_table(own), copied)
            # pandas makes doubles of decimals.
            if not pq.read_table(other).cast(table.schema).equals(table):
                raise Disagreement("The Parquet files differ.")
            against = "pandas `read_sql` and `to_parquet`"
            yield stage.measure("`gds query -o out.parquet`", against, shape, ours, peer, Target(0.5, 250))
