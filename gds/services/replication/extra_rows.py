"""Finds the rows of an edited copy that its source does not have."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

import pyarrow as pa
import pyarrow.compute as pc

from gds.core.disk import Spool
from gds.resources.loading.coercion import CoercionError
from gds.resources.loading.keys import usual_spelling
from gds.rows import BATCH_BYTES, CHANGE_COLUMN, INTEGERS, Column, Kind, Rows, each_value, schema_of, text_and_strays
from gds.rows.files import SpillFile
from gds.rows.sort import SortedCursor, Sorter, decode_keys, encode_keys

# A key's text, by which the two sides are matched, and the key with its kinds, by which its row is deleted.
_ENTRY = pa.schema([("text", pa.binary()), ("key", pa.binary())])


@contextmanager
def extra_row_deletes(target_keys: Rows, source: Rows, key: Sequence[str], spool: Spool) -> Iterator[Rows]:
    """Deletes for a target in which all the source's rows have been stored. Both inputs are read before the block.

    Keys are matched as values of the source's types. If the target takes the source's text for a number or the like,
    and respells it, too many go, which its count of rows then shows.
    """
    positions = list(map([column.name for column in source.columns].index, key))
    source_key, columns = [source.columns[position] for position in positions], [CHANGE_COLUMN, *target_keys.columns]
    with spool.file() as for_target, spool.file() as for_source, spool.file() as for_deletes:
        held, wanted = Sorter(_ENTRY, for_target), Sorter(_ENTRY.remove(1), for_source)
        excess = 0
        for batch in target_keys.batches:
            excess += len(batch)
            texts = _texts(target_keys.columns, batch.columns, source_key)
            held.add(texts, encode_keys(target_keys.columns, batch.columns))
        for batch in source.batches:
            excess -= len(batch)
            wanted.add(_texts(source_key, [batch[position] for position in positions], source_key))
        deletes = SpillFile(schema := schema_of(columns), for_deletes)
        for some_wanted, some_held in wanted.beside(SortedCursor(_ENTRY, held.steps(), BATCH_BYTES)) if excess else ():
            if len(keys := some_held["key"].filter(pc.invert(pc.is_in(some_held["text"], some_wanted["text"])))):
                values = [pa.repeat("delete", len(keys)), *decode_keys(target_keys.columns, keys)]
                deletes.put(pa.RecordBatch.from_arrays(values, schema=schema))
        yield Rows(columns, iter(deletes))


def _texts(columns: Sequence[Column], values: Sequence[pa.Array], like: Sequence[Column]) -> pa.Array:
    return encode_keys([Column("", Kind.TEXT, "")] * len(values), list(map(_normalised, columns, values, like)))


def _normalised(column: Column, values: pa.Array, like: Column) -> pa.Array:
    """SQLite gives 1.5 for another database's 1.50, and 1 for its true."""

    def one(text: str | None, kind: Kind) -> str | None:
        with suppress(CoercionError):
            return text and usual_spelling(text, kind, like, like)
        return text

    if like.kind in (Kind.TEXT, Kind.BINARY) or (like.kind in INTEGERS and column.kind in INTEGERS):
        return text_and_strays(values)[0]
    return pa.array([one(*cell) for cell in each_value(column, values)], pa.string())
