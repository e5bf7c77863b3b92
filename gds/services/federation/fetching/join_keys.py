"""Reads the join keys of a small scan that has been fetched, to narrow the scans that it is joined to."""

from collections.abc import Sequence
from itertools import accumulate
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from gds.rows import INTEGERS, Column, Kind, text_and_strays
from gds.services.federation.fetching.residual_filter import unpadded
from gds.services.federation.plan import KeyLink
from gds.services.federation.predicates import ALWAYS, In, Predicate, all_of
from gds.services.federation.predicates.type_families import TEXTS, TypeFamily, family_of

# A scan of more rows is large, and gives no keys.
MOST_ROWS = 5000
# With its markup, a list of keys fits the smallest limits.message_megabytes.
_MOST_BYTES = 100_000


def read_keys(link: KeyLink, files: Sequence[Path]) -> Predicate:
    """What holds of the rows of `link.to` that can match. Only integers and text have one spelling for each value."""
    at = link.scan.fetched.index(link.column)
    found: set[str] = set()
    kinds = _kinds(link)
    for path in files:
        with pa.memory_map(str(path)) as file:
            reader = pa.ipc.open_file(file)
            column = Column.from_field(reader.schema.field(at))
            for index in range(reader.num_record_batches):
                text, strays = text_and_strays(reader.get_batch(index).column(at))
                if not len(keys := pc.unique(unpadded(column, text)).drop_null()):
                    continue
                if strays is not None or column.kind not in kinds or keys.nbytes > _MOST_BYTES:
                    return ALWAYS
                found.update(keys.to_pylist())
    if sum(len(key.encode()) for key in found) > _MOST_BYTES:
        return ALWAYS
    return In(link.to_column, tuple(sorted(map(int, found)) if kinds == INTEGERS else sorted(found)))


def _kinds(link: KeyLink) -> Sequence[Kind]:
    """Those of keys that the engine would compare with the other side just as they are."""
    own, other = (
        next(column.sql_type for column in scan.relation.table.columns if column.name == name)
        for scan, name in ((link.scan, link.column), (link.to, link.to_column))
    )
    if family_of(other) in (TypeFamily.INTEGER, TypeFamily.DECIMAL):
        return INTEGERS
    return [Kind.TEXT] if family_of(other) in TEXTS and (not own or family_of(own) in TEXTS) else []


def narrowed(predicate: Predicate, keys: Sequence[Predicate]) -> Predicate:
    """With the shortest lists of keys, as many as one request has room for."""
    lists = sorted(dict.fromkeys(key for key in keys if isinstance(key, In)), key=lambda test: len(test.values))
    totals = accumulate(len(test.values) for test in lists)
    return all_of([predicate, *(test for test, total in zip(lists, totals, strict=True) if total <= MOST_ROWS)])
