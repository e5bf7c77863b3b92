"""`gds query` of one row, against the time that Python takes to start and import an HTTP client."""

import sys
from collections.abc import Iterator

from benchmarks.measuring import Disagreement, Figure, Side, Target
from benchmarks.stage import Stage

_ONE_ROW = "select * from bench where id = 7"


def figures(stage: Stage) -> Iterator[Figure]:
    database, peer = stage.database("narrow"), Side([sys.executable, "-c", "import requests"])
    with stage.site(stage.postgres.url(database)) as site:
        ours = site.gds("query", site.factory, _ONE_ROW)
        psql = Side([*stage.psql(database), "--no-align", "--tuples-only", "--field-separator= ", "-c", _ONE_ROW])
        with stage.outputs(ours, psql, peer) as (own, expected, _):
            if own.read_text().splitlines()[2].split() != expected.read_text().split():
                raise Disagreement("The rows differ.")
        yield stage.measure(
            "`gds query` of one row", '`python -c "import requests"`', "narrow", ours, peer, Target(2.5)
        )
