"""A query by primary key from the Python client, against psycopg2. Each side has its session open already."""

import random
from collections.abc import Iterator
from contextlib import closing
from itertools import cycle

import psycopg2

import gds
from benchmarks.measuring import Calls, Disagreement, Figure, Target
from benchmarks.stage import Stage

_TIMES = 1000
_ROWS = 10_000
_BY_KEY = "select * from bench where id = "


def figures(stage: Stage) -> Iterator[Figure]:
    return (_figure(stage, shape) for shape in stage.shapes)


def _figure(stage: Stage, shape: str) -> Figure:
    url, keys = stage.postgres.url(stage.database(shape)), random.Random(0).sample(range(1, _ROWS + 1), _TIMES)
    with (
        stage.site(url) as site,
        gds.connect(site.factory, token=site.token) as session,
        closing(psycopg2.connect(url)) as connection,
    ):
        connection.autocommit, cursor = True, connection.cursor()

        def own(key: int) -> list[tuple[object, ...]]:
            return list(session.query(f"{_BY_KEY}?", [key]))

        def direct(key: int) -> list[tuple[object, ...]]:
            cursor.execute(f"{_BY_KEY}%s", [key])
            return cursor.fetchall()

        if any(own(key) != direct(key) or len(direct(key)) != 1 for key in keys[:200]):
            raise Disagreement("The rows differ.")
        turns = cycle(keys)
        ours = Calls((), [site.process], call=lambda: own(next(turns)), times=_TIMES)
        peer = Calls((), call=lambda: direct(next(turns)), times=_TIMES)
        return stage.measure(f"{_TIMES:,} point queries from Python", "psycopg2, direct", shape, ours, peer, Target(20))
