"""Every row of a SQLite table as CSV in the reply to `perform`, against Datasette's streamed CSV."""

from collections.abc import Iterator

from benchmarks import agreement
from benchmarks.datasette import datasette, sqlite_file
from benchmarks.measuring import Figure, Side, Target
from benchmarks.stage import EVERY_ROW, Stage
from tests import calls
from tests.servers.programs import program


def figures(stage: Stage) -> Iterator[Figure]:
    for shape in stage.shapes:
        file = sqlite_file(stage, shape)
        with stage.site(f"sqlite:///{file}") as site, site.session() as session, datasette(file) as served:
            ours = Side(site.perform(session, calls.query(EVERY_ROW, output="csvStream")), [site.process])
            export = f"{served.url}/bench.csv?_stream=on&_size=max"
            peer = Side([program("curl", "curl"), "-sS", "--fail", "--noproxy", "*", export], [served.process])
            with stage.outputs(ours, peer) as (reply, streamed):
                reply.write_bytes(agreement.result_in(reply))
                agreement.same_rows(agreement.csv_rows(reply), agreement.csv_rows(streamed))
            yield stage.measure("SQLite as CSV", "Datasette's streamed CSV", shape, ours, peer, Target.times_as_fast(5))
