"""`gds load` of a file into a PostgreSQL table, against `psql` COPY of ready CSV."""

from collections.abc import Iterator

from benchmarks.measuring import Figure, Side, Target
from benchmarks.receiving import TABLE, receiver
from benchmarks.stage import EVERY_ROW, Stage


def figures(stage: Stage) -> Iterator[Figure]:
    for shape in stage.shapes:
        with receiver(stage, shape) as into, into.site() as site:
            exports = [
                site.gds("query", site.factory, EVERY_ROW, f"--format={name}") for name in ("webrowset", "jsonl")
            ]
            with stage.outputs(stage.copy(shape), *exports) as (csv, rowset, lines):
                peer = into.checked(Side(into.copy_from(f"'{csv}'")))
                for name, row_format, file, most in (
                    ("CSV", "csv", csv, 1.8 if shape == "wide" else 1.3),
                    ("JSON Lines", "jsonl", lines, 1.8),
                    ("WebRowSet", "webrowset", rowset, 2.5),
                ):
                    ours = into.checked(site.gds("load", site.factory, TABLE, file, f"--format={row_format}"))
                    yield stage.measure(f"Loading {name}", "`psql` COPY FROM", shape, ours, peer, Target(most, 250))
