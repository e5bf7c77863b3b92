"""pandas's `read_sql` and Polars's `read_database`, against the same calls straight to PostgreSQL through psycopg2.

Each side times its own calls, so start-up is not included.
"""

import sys
from collections.abc import Iterator
from pathlib import Path

from benchmarks import frame_reader
from benchmarks.measuring import Disagreement, Figure, Side, Target
from benchmarks.stage import EVERY_ROW, Stage

# Each query, and how often it is read.
_QUERIES = {
    "200 times 10 rows": (f"{EVERY_ROW} where id <= 10", "200"),
    "up to 200,000 rows": (f"{EVERY_ROW} where id <= 200000", "1"),
}


def figures(stage: Stage) -> Iterator[Figure]:
    for shape in stage.shapes:
        url = stage.postgres.url(stage.database(shape))
        with stage.site(url) as site:
            for library in ("pandas", "Polars"):
                # With -P, the modules beside the script cannot shadow a library's.
                reader = ["env", f"GDS_TOKEN={site.token}", sys.executable, "-P", frame_reader.__file__, library]
                for work, query in _QUERIES.items():
                    ours = Side([*reader, site.factory, *query], [site.process], times_itself=True)
                    peer = Side([*reader, url, *query], times_itself=True)
                    with stage.outputs(ours, peer) as digests:
                        if len(set(map(Path.read_text, digests))) > 1:
                            raise Disagreement("The frames differ.")
                    yield stage.measure(f"Into {library}, {work}", "psycopg2, direct", shape, ours, peer, Target())
