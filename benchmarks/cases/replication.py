"""The bytes between two sites of an update after a hundredth of the rows changed, against those of a full copy."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from urllib.parse import urljoin

from benchmarks.measuring import Cost, Disagreement, Figure, Side, Target, typical
from benchmarks.stage import USER, Site, Stage
from tests.servers.programs import free_port
from tests.servers.relays import counting_relay

_SOURCE = """
    create table source (like bench including all); insert into source table bench; analyze source;
    grant select on source to reader; grant all on schema public to writer;
    alter default privileges for role writer grant select on tables to reader"""
# Of each thousand rows, eight are updated, one is inserted and one is deleted.
_CHANGE = """
    update source set qty = qty + 1, note = md5(random()::text) || left(note, 28) where id % 125 = 1 + {turn};
    insert into source select id + (select max(id) from source), qty, score, price, code, note, day, ts
        from bench where id % 1000 = 0;
    delete from source where id % 1000 = 100 + {turn}"""
_DIFFERENCES = """
    select count(*), count(*) filter (where source::text is distinct from copy::text)
    from source full join {table} copy using (id)"""
_MOST_MEGABYTES = 400


@dataclass(frozen=True)
class _Sites:
    """The job runs at the target, which reaches the source only through a relay."""

    stage: Stage
    source: Site
    target: Site
    relayed: list[int]

    def replicate(self, mode: str, table: str, *more: str) -> Side:
        ends = (urljoin(self.target.factory, "/"), self.source.factory, self.target.factory)
        return self.target.gds("replicate", *ends, "--table=source", f"--into={table}", f"--mode={mode}", *more)

    def run(self, side: Side, table: str) -> tuple[Cost, int]:
        """Its cost and its bytes. It has made the table equal to the source."""
        self.relayed.clear()
        cost = replace(side, servers=[self.source.process, self.target.process]).run()
        size = sum(self.relayed)
        ((rows, wrong),) = self.stage.postgres.execute(_DIFFERENCES.format(table=table), self.stage.database("narrow"))
        if wrong or not rows:
            raise Disagreement(f"{wrong} of {rows} rows differ from the source's.")
        return cost, size


def figures(stage: Stage) -> Iterator[Figure]:
    database, postgres = stage.database("narrow"), stage.postgres
    postgres.execute(_SOURCE, database)
    with counting_relay(port := free_port()) as relay:
        url, address = postgres.url(database), f"http://127.0.0.1:{relay.port}/"
        with (
            stage.site_of(f'url = "{url}"\nreaders = ["{USER}"]', f'port = {port}\npublic_url = "{address}"') as source,
            stage.site(url, postgres.url(database, "writer"), source.as_remote()) as target,
        ):
            sites = _Sites(stage, source, target, relay.sizes)
            full, full_size = sites.run(sites.replicate("replace", "replaced", "--wait"), "replaced")
            # Its schedule asks for no run while we measure.
            tomorrow = datetime.now(UTC) + timedelta(days=1)
            with stage.outputs(sites.replicate("update", "updated", f"--at={tomorrow:%Y-%m-%dT%H:%MZ}")) as (printed,):
                update = target.gds("jobs", urljoin(target.factory, "/"), printed.read_text().strip(), "run", "--wait")
            first, _ = sites.run(update, "updated")
            runs = []
            for turn in range(stage.pairs):
                postgres.execute(_CHANGE.format(turn=turn), database)
                runs.append(sites.run(update, "updated"))
    postgres.execute("drop table source, replaced, updated", database)
    costs, sizes = zip(*runs, strict=True)
    print(f"A full copy takes {full_size:,} bytes, and an update at most {max(sizes):,}.")
    ours = typical(costs)
    ours = replace(ours, server_megabytes=max(ours.server_megabytes, first.server_megabytes))
    work, bounds = "Bytes of an update after 1% changed", Target(0.05, _MOST_MEGABYTES)
    yield Figure(work, "a full copy", "narrow", bounds, ours, full, max(sizes) / full_size)
