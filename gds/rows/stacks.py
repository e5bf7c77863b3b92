"""Columns that are treated alike, put end to end. A call to Arrow costs as much as a thousand values, and a batch of a
wide table has fewer in each column."""

from collections.abc import Callable, Hashable, Iterable, Sequence

import pyarrow as pa


class Stacks:
    def __init__(self, keys: Iterable[Hashable]) -> None:
        """There is a key for each column. Those with equal keys make a stack."""
        groups: dict[Hashable, list[int]] = {}
        for index, key in enumerate(keys):
            groups.setdefault(key, []).append(index)
        self.groups = list(groups.values())

    def map(self, work: Callable[[int, pa.Array], pa.Array], columns: Sequence[pa.Array]) -> list[pa.Array]:
        """The columns after `work`, which gets each stack with the index of its first column."""
        results = dict(enumerate(columns))
        for group in self.groups:
            given = stacked(columns, group)
            if (done := work(group[0], given)) is not given:
                results |= unstacked(done, group)
        return list(results.values())


def stacked(columns: Sequence[pa.Array], group: Sequence[int]) -> pa.Array:
    return pa.concat_arrays([columns[index] for index in group]) if len(group) > 1 else columns[group[0]]


def unstacked(stack: pa.Array, group: Sequence[int]) -> dict[int, pa.Array]:
    rows = len(stack) // len(group)
    return {index: stack.slice(place * rows, rows) for place, index in enumerate(group)}
