"""Ten times the rows of the narrow table, against the table itself, through `gds query`."""

import hashlib
import subprocess
from collections.abc import Iterator

from benchmarks.measuring import Disagreement, Figure, Target
from benchmarks.stage import EVERY_ROW, Stage

TEN_TIMES = " union all ".join([EVERY_ROW] * 10)
ROWS_START, ROWS_END = b"<data>\n", b"</data>\n</webRowSet>\n"


def figures(stage: Stage) -> Iterator[Figure]:
    database = stage.database("narrow")
    # Parallel workers would mix the ten copies.
    stage.postgres.execute(f"alter database {database} set enable_parallel_append = off")
    with stage.site(stage.postgres.url(database)) as site:
        once, ten = (site.gds("query", site.factory, sql, "--format", "webrowset") for sql in (EVERY_ROW, TEN_TIMES))
        with stage.outputs(once) as (path,):
            head, rows = path.read_bytes().removesuffix(ROWS_END).split(ROWS_START)
        expected = hashlib.sha256()
        for part in (head, ROWS_START, *[rows] * 10, ROWS_END):
            expected.update(part)
        with subprocess.Popen(ten.command, stdout=subprocess.PIPE) as query:
            if hashlib.file_digest(query.stdout, "sha256").digest() != expected.digest():
                raise Disagreement("The ten million rows are not the million ten times.")
        yield stage.measure("Ten million rows as WebRowSet", "one million", "narrow", ten, once, Target(11, 250))
