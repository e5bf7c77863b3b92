"""`gds load` of CSV into a SQLite table, against the `.import` of the `sqlite3` shell."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from benchmarks import datasette
from benchmarks.measuring import Disagreement, Figure, Side, Target
from benchmarks.stage import EVERY_ROW, Stage
from tests.servers.programs import program


def figures(stage: Stage) -> Iterator[Figure]:
    for shape in stage.shapes:
        yield _figure(stage, shape)


def _figure(stage: Stage, shape: str) -> Figure:
    source, file = datasette.sqlite_file(stage, shape), stage.scratch / "loaded.db"
    with closing(sqlite3.connect(source)) as connection:
        ((definition,),) = connection.execute("select sql from sqlite_master where name = 'bench'")

    def empty() -> None:
        file.unlink(missing_ok=True)
        with closing(sqlite3.connect(file)) as connection:
            connection.execute(definition)

    empty()
    with stage.site(f"sqlite:///{source}") as site, stage.site(f"sqlite:///{file}", f"sqlite:///{file}") as into:
        export = site.gds("query", site.factory, EVERY_ROW, "--format=csv")
        with stage.outputs(export) as (csv,):
            ours = replace(into.gds("load", into.factory, "bench", csv, "--format=csv"), prepare=empty)
            peer = Side(
                [program("sqlite3", "sqlite3"), "-bail", file, f".import --csv --skip 1 {csv} bench"], (), empty
            )
            for side in (ours, peer):
                side.run()
                _compare(file, source, is_exact=side is ours)
            return stage.measure("Loading CSV into SQLite", "`sqlite3` `.import`", shape, ours, peer, Target(1.2, 250))


def _compare(file: Path, source: Path, *, is_exact: bool) -> None:
    """The shell reads NULL as empty text, and may miss a double's last digit, so only its keys are compared."""
    rows = f"select {'*' if is_exact else 'id'} from"
    with closing(sqlite3.connect(file)) as connection:
        connection.execute("attach ? as source", [str(source)])
        ((lost, more),) = connection.execute(
            f"select (select count(*) from ({rows} source.bench except {rows} main.bench)),"
            " (select count(*) from main.bench) - (select count(*) from source.bench)"
        )
    if lost or more:
        raise Disagreement(f"{lost} rows differ from the source's, and the table has {more} more.")
