"""`gds load --create` of CSV into PostgreSQL, against CREATE TABLE with the same types and COPY in `psql`."""

from collections.abc import Iterator
from dataclasses import replace

from benchmarks.measuring import Disagreement, Figure, Side, Target
from benchmarks.receiving import TABLE, Receiver
from benchmarks.stage import Stage

_DEFINITION = f"""
    select string_agg(quote_ident(attname) || ' ' || format_type(atttypid, atttypmod), ', ' order by attnum)
    from pg_attribute where attrelid = '{TABLE}'::regclass and attnum > 0"""
_DIGEST = f"select count(*), sum(hashtextextended({TABLE}::text, 0)) from {TABLE}"


def figures(stage: Stage) -> Iterator[Figure]:
    for shape in stage.shapes:
        yield from _figures(stage, shape)


def _figures(stage: Stage, shape: str) -> Iterator[Figure]:
    into, execute = Receiver(stage, database := stage.database(shape)), stage.postgres.execute

    def drop() -> None:
        for statement in (f"drop table if exists {TABLE}", "checkpoint"):
            execute(statement, database)

    execute("grant create on schema public to writer", database)
    with into.site() as site, stage.outputs(stage.copy(shape)) as (csv,):
        load = ["load", site.factory, TABLE, csv, "--format=csv", "--create"]
        for work, options, key in (("`--create`", [], ""), ("`--create --key`", ["--key=id"], ", primary key (id)")):
            (ours := replace(site.gds(*load, *options), prepare=drop)).run()
            ((columns,),), loaded = execute(_DEFINITION, database), execute(_DIGEST, database)
            *psql, _, copy = into.copy_from(f"'{csv}'")
            (
                peer := Side([*psql, "-1", "-c", f"create table {TABLE} ({columns}{key})", "-c", copy], prepare=drop)
            ).run()
            if execute(_DIGEST, database) != loaded:
                raise Disagreement("The two new tables have different rows.")
            yield stage.measure(
                f"Loading CSV with {work}", "`psql` CREATE and COPY", shape, ours, peer, Target(1.8, 250)
            )
    drop()
