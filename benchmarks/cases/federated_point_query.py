"""A query by primary key through a federation, against the same query sent to its source. Both run back to back."""

import random
from collections.abc import Iterator
from itertools import cycle

import gds
from benchmarks.measuring import Calls, Disagreement, Figure, Target
from benchmarks.stage import USER, Stage

_TIMES = 200
_ROWS = 10_000
_BY_KEY = "select * from {}bench where id = ?"


def figures(stage: Stage) -> Iterator[Figure]:
    return (_figure(stage, shape) for shape in stage.shapes)


def _figure(stage: Stage, shape: str) -> Figure:
    url, keys = stage.postgres.url(stage.database(shape)), random.Random(0).sample(range(1, _ROWS + 1), _TIMES)
    with (
        stage.site(url) as source,
        stage.site_of(f'readers = ["{USER}"]\nfederates.far = "{source.factory}"\n{source.as_remote()}') as site,
        gds.connect(site.factory, token=site.token) as federation,
        gds.connect(source.factory, token=source.token) as session,
    ):

        def federated(key: int) -> list[tuple[object, ...]]:
            return list(federation.query(_BY_KEY.format("far."), [key]))

        def direct(key: int) -> list[tuple[object, ...]]:
            return list(session.query(_BY_KEY.format(""), [key]))

        if any(federated(key) != direct(key) or len(direct(key)) != 1 for key in keys[:50]):
            raise Disagreement("The rows differ.")
        turns = cycle(keys)
        ours = Calls((), [site.process, source.process], call=lambda: federated(next(turns)), times=_TIMES)
        peer = Calls((), [source.process], call=lambda: direct(next(turns)), times=_TIMES)
        return stage.measure(f"{_TIMES:,} federated point queries", "its source", shape, ours, peer, Target(5))
