"""`gds load` of a file into a PostgreSQL table, against `psql` COPY of ready CSV."""

from collections.abc import Iterator

from benchmarks.measuring import Figure, Side, Target
from benchmarks.receiving import TABLE, receiver
from benchmarks.stage import EVERY_ROW, Stage


def figures(stage: Stage) -> Iterator[Figure]:
    for shape in stage.shapes:
        with receiver(stage, shape) as into, into.site() as site:
            export = site.gds("query", site.factory, EVERY_ROW, "--format=webrowset")
            with stage.outputs(stage.copy(shape), export) as (csv, rowset):
                peer = into.checked(Side(into.copy_from(f"'{csv}'")))
                for name, file, most in (("CSV", csv, 1.3), ("WebRowSet", rowset, 2.5)):
                    ours = into.checked(site.gds("load", site.factory, TABLE, file, f"--format={name.lower()}"))
                    yield stage.measure(f"Loading {name}", "`psql` COPY FROM", shape, ours, peer, Target(most))
