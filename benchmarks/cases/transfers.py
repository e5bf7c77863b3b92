"""One site pulls a PostgreSQL table from another into its own, against two piped `psql`."""

import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path

from benchmarks.measuring import Figure, Side, Target
from benchmarks.receiving import TABLE, receiver
from benchmarks.stage import EVERY_ROW, Stage
from tests import calls

OFFER = (calls.query(EVERY_ROW, output="webRowSetStream"), calls.stream("out"))
PULL = f"""
    <deliverFromGDT name="fetch"><fromGDT streamId="out">{{}}</fromGDT><toLocal name="rows"/></deliverFromGDT>
    <sqlUpdateStatement name="insert">
      <sqlParameter position="1" from="rows"/><expression>insert into {TABLE} values ?</expression>
    </sqlUpdateStatement>"""


def figures(stage: Stage) -> Iterator[Figure]:
    for shape in stage.shapes:
        with (
            receiver(stage, shape) as into,
            stage.site(stage.postgres.url(stage.database(shape))) as source,
            into.site(source.as_remote()) as target,
            source.session() as offering,
            target.session() as pulling,
        ):
            both = _joined(source.perform(offering, *OFFER), "&&", target.perform(pulling, PULL.format(offering)))
            ours = into.checked(Side(both, [source.process, target.process]))
            peer = into.checked(Side(_joined(stage.copy(shape).command, "|", into.copy_from("pstdin"))))
            yield stage.measure("Service to service", "two piped `psql`", shape, ours, peer, Target(1.6, 250))


def _joined(first: Sequence[str | Path], operator: str, second: Sequence[str | Path]) -> list[str]:
    script = f" {operator} ".join(shlex.join(map(str, command)) for command in (first, second))
    return ["bash", "-o", "pipefail", "-c", script]
