"""Reads rows ahead of a writer whose types depend on their values."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import chain, islice
from typing import Any, BinaryIO

import pyarrow as pa

from gds.rows import Rows, schema_of
from gds.rows.files import SpillFile

_HELD_BATCHES = 2


def read_ahead(rows: Rows, look: Callable[[pa.RecordBatch], None], scratch: Callable[[], BinaryIO] | None) -> Rows:
    """The same rows, once `look` has seen their first batches or, if there is a `scratch` to keep them in, all."""

    def items() -> Iterator[Any]:
        """First None, then the batches. As one generator, it closes its file even if nobody reads them."""
        batches = iter(rows.batches)
        first = list(islice(batches, _HELD_BATCHES))
        if scratch is None or len(first) < _HELD_BATCHES:
            for batch in first:
                look(batch)
            yield None
            while first:
                yield first.pop(0)
            yield from batches
            return
        with scratch() as file:
            spill = SpillFile(schema := schema_of(rows.columns), file)
            for batch in chain(first, batches):
                look(batch)
                spill.put(pa.RecordBatch.from_arrays(batch.columns, schema=schema))
            yield None
            yield from spill

    next(again := items())
    return replace(rows, batches=again)
