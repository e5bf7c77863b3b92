"""Finds the rows of an edited copy that its source does not have."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import pyarrow as pa
import pyarrow.compute as pc

from gds.rows import BATCH_BYTES, CHANGE_COLUMN, Column, Kind, Rows, schema_of, text_and_strays
from gds.shelf import Shelf
from gds.sorting import Cursor, Sorter, joined, parted
from gds.spool import Spool

# A key's text, by which the two sides are matched, and the key with its kinds, by which its row is deleted.
_ENTRY = pa.schema([("text", pa.binary()), ("key", pa.binary())])


@contextmanager
def surplus(target_keys: Rows, source: Rows, key: Sequence[str], spool: Spool) -> Iterator[Rows]:
    """Deletes for a target in which all the source's rows have been stored. Both inputs are read before the block.

    Keys are matched by their text. If the target respells them, too many go, which its count of rows then shows.
    """
    names, columns = [it.name for it in source.columns], [CHANGE_COLUMN, *target_keys.columns]
    with spool.file() as for_target, spool.file() as for_source, spool.file() as for_deletes:
        held, wanted = Sorter(_ENTRY, for_target), Sorter(_ENTRY.remove(1), for_source)
        excess = 0
        for batch in target_keys.batches:
            excess += len(batch)
            held.add(_texts(batch.columns), joined(target_keys.columns, batch.columns))
        for batch in source.batches:
            excess -= len(batch)
            wanted.add(_texts([batch[names.index(name)] for name in key]))
        deletes = Shelf(schema := schema_of(columns), for_deletes)
        for some_wanted, some_held in wanted.beside(Cursor(_ENTRY, held.steps(), BATCH_BYTES)) if excess else ():
            if len(keys := some_held["key"].filter(pc.invert(pc.is_in(some_held["text"], some_wanted["text"])))):
                values = [pa.repeat("delete", len(keys)), *parted(target_keys.columns, keys)]
                deletes.put(pa.RecordBatch.from_arrays(values, schema=schema))
        yield Rows(columns, iter(deletes))


def _texts(values: Sequence[pa.Array]) -> pa.Array:
    return joined([Column("", Kind.TEXT, "")] * len(values), [text_and_strays(it)[0] for it in values])
