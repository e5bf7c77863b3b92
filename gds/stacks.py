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
        results, rows = list(columns), len(columns[0])
        for group in self.groups:
            given = stacked(columns, group)
            if (done := work(group[0], given)) is not given:
                for place, index in enumerate(group):
                    results[index] = done.slice(place * rows, rows)
        return results


def stacked(columns: Sequence[pa.Array], group: Sequence[int]) -> pa.Array:
    return pa.concat_arrays([columns[index] for index in group]) if len(group) > 1 else columns[group[0]]
