"""The reply to a `perform` whose caller asks for its one result with no envelope. See `gds.soap.raw_results`."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import chain

from gds.markup import Element
from gds.perform.plan import Plan
from gds.perform.run import Run
from gds.rows import Rows, batched, each_value
from gds.rows.batches import SmallBatch
from gds.rows.formats.arrow import ARROW
from gds.rows.formats.base import WriteOptions
from gds.soap import raw_results
from gds.soap.raw_results import SmallResult

_MOST_VALUES = 2000
_MOST_BYTES = 128 << 10


def is_wanted(request: Element, plan: Plan) -> bool:
    return len(plan.results) == 1 and raw_results.is_asked_for(request)


def chunks(run: Run) -> Iterator[bytes]:
    output, size = run.output_of(name := run.plan.results[0].name), 0
    if output.format is ARROW and output.options.lossless:
        output = replace(output, format=_JSON_IF_SMALL)
    for chunk in run.read(name, output=output):
        size += len(chunk)
        yield chunk
    yield raw_results.end(size)


def _encode(rows: Rows, options: WriteOptions) -> Iterator[bytes]:
    first, count, size = [], 0, 0
    for batch in rows.batches:
        first.append(batch)
        count, size = count + batch.num_rows, size + batch.nbytes
        if count * len(rows.columns) > _MOST_VALUES or size > _MOST_BYTES or not rows.columns:
            assert ARROW.encode
            yield from ARROW.encode(replace(rows, batches=batched(chain(first, rows.batches), ARROW.takes)), options)
            return
    values = (
        batch.rows if isinstance(batch, SmallBatch) else zip(*map(each_value, rows.columns, batch.columns), strict=True)
        for batch in batched(first, but_for=(SmallBatch,))
    )
    yield SmallResult.of(rows.columns, chain.from_iterable(values)).encode()


_JSON_IF_SMALL = replace(ARROW, encode=_encode, takes=(SmallBatch, *ARROW.takes))
