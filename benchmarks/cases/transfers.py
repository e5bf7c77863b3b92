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
    <deliverFromGDT name="fetch">
      <fromGDT streamId="out" mode="{{}}">{{}}</fromGDT><toLocal name="rows"/>
    </deliverFromGDT>
    <sqlUpdateStatement name="insert">
      <sqlParameter position="1" from="rows"/><expression>insert into {TABLE} values ?</expression>
    </sqlUpdateStatement>"""
MODES = {
    "full": ("Service to service", Target(1.6, 250)),
    "block": ("Service to service, in blocks", Target(megabytes=250)),
}


def figures(stage: Stage) -> Iterator[Figure]:
    for shape in stage.shapes:
        with (
            receiver(stage, shape) as into,
            stage.site(stage.postgres.url(stage.database(shape))) as source,
            into.site(source.as_remote()) as target,
            source.session() as offering,
            target.session() as pulling,
        ):
            peer = into.checked(Side(_joined(stage.copy(shape).command, "|", into.copy_from("pstdin"))))
            for mode, (work, bounds) in MODES.items():
                pull = target.perform(pulling, PULL.format(mode, offering))
                both = _joined(source.perform(offering, *OFFER), "&&", pull)
                ours = into.checked(Side(both, [source.process, target.process]))
                yield stage.measure(work, "two piped `psql`", shape, ours, peer, bounds)


def _joined(first: Sequence[str | Path], operator: str, second: Sequence[str | Path]) -> list[str]:
    script = f" {operator} ".join(shlex.join(map(str, command)) for command in (first, second))
    return ["bash", "-o", "pipefail", "-c", script]
