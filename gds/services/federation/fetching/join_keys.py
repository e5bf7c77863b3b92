"""Reads the join keys of a scan that has been fetched, to narrow the scans that it is joined to."""

import heapq
import re
from collections.abc import Callable, Iterable, Sequence
from datetime import date
from itertools import pairwise
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from gds import markup
from gds.rows import INTEGERS, Column, Kind, text_and_strays
from gds.services.federation.fetching.residual_filter import unpadded
from gds.services.federation.plan import KeyLink
from gds.services.federation.predicates import ALWAYS, Compare, In, Predicate, Value, all_of, any_of
from gds.services.federation.predicates.type_families import TEXTS, TypeFamily, family_of

# A scan of so many rows is small. One request takes as many keys, which leaves room for its query's own values.
MOST_ROWS = 18_000
# A scan of more rows gives no keys, not even as ranges.
MOST_ROWS_FOR_RANGES = 200_000
# With their markup, the keys of one request fit the smallest limits.message_megabytes.
_MOST_BYTES = 700_000
# What a parameter takes besides its value. A long list of integers is written into the SQL instead.
_PARAMETER_BYTES = 80
# A shorter list is always sent as it is.
_FEW_KEYS = 100
# Each range costs the source a test of every row, so it must skip at least this share of the keys' span.
_SMALLEST_GAP = 1 / 50
_MOST_RANGES = 16
_DATE = re.compile(r"\d{4}-\d\d-\d\d", re.ASCII)


def read_keys(link: KeyLink, files: Sequence[Path]) -> Predicate:
    """What holds of the rows of `link.to` that can match. Only values that have one spelling each are keys."""
    at = link.scan.fetched.index(link.column)
    found: set[str] = set()
    (kinds, parse), size = _key_type(link), 0
    for path in files:
        with pa.memory_map(str(path)) as file:
            reader = pa.ipc.open_file(file)
            column = Column.from_field(reader.schema.field(at))
            for index in range(reader.num_record_batches):
                text, strays = text_and_strays(reader.get_batch(index).column(at))
                if not len(keys := pc.unique(unpadded(column, text)).drop_null()):
                    continue
                if strays is not None or column.kind not in kinds or (parse is str and keys.nbytes > _MOST_BYTES):
                    return ALWAYS
                found |= (new := set(keys.to_pylist()) - found)
                if parse is str and (size := size + sum(map(len, new))) > _MOST_BYTES:
                    return ALWAYS
    try:
        return In(link.to_column, tuple(map(parse, found)))
    except ValueError:
        return ALWAYS


def _key_type(link: KeyLink) -> tuple[Sequence[Kind], Callable[[str], Value]]:
    """The kinds of the keys that the engine would compare with the other side just as they are, and their parser."""
    own, other = (
        next(column.sql_type for column in scan.relation.table.columns if column.name == name)
        for scan, name in ((link.scan, link.column), (link.to, link.to_column))
    )
    if family_of(other) in (TypeFamily.INTEGER, TypeFamily.DECIMAL):
        return INTEGERS, int
    if family_of(other) is TypeFamily.DATE:
        # SQLite's dates are text.
        return [Kind.DATE, Kind.TEXT] if family_of(own) is TypeFamily.DATE else [Kind.DATE], _date
    return [Kind.TEXT] if family_of(other) in TEXTS and (not own or family_of(own) in TEXTS) else [], str


def _date(text: str) -> date:
    if not _DATE.fullmatch(text):
        raise ValueError(text)
    return date.fromisoformat(text)


def narrowed(predicate: Predicate, keys: Iterable[Predicate]) -> Predicate:
    """With the shortest lists of keys that one request has room for, and with ranges in place of the others."""
    common: dict[str, set[Any]] = {}
    for test in keys:
        if isinstance(test, In):
            common[test.column] = common.get(test.column, set(test.values)).intersection(test.values)
    parts, count, size = [predicate], 0, 0
    for column, values in sorted(common.items(), key=lambda pair: len(pair[1])):
        ordered = sorted(values)
        ranges = _ranges(ordered) if len(ordered) > _FEW_KEYS or count else []
        # Ranges that take in few other values are as good as the list, and much shorter.
        is_dense = len(ordered) > _FEW_KEYS and 0 < sum(_distance(*ends) + 1 for ends in ranges) <= 1.1 * len(ordered)
        if not is_dense and count + len(ordered) <= MOST_ROWS and size + (needed := _size(ordered)) <= _MOST_BYTES:
            parts.append(In(column, tuple(ordered)))
            count, size = count + len(ordered), size + needed
        elif ranges:
            parts.append(any_of(all_of([Compare(column, ">=", a), Compare(column, "<=", b)]) for a, b in ranges))
    return all_of(parts)


def _size(keys: Sequence[Value]) -> int:
    """In a message, where text that XML cannot carry is in base64."""
    if keys and isinstance(keys[0], int):
        return sum(len(str(key)) + 2 for key in keys) + _FEW_KEYS * _PARAMETER_BYTES
    return sum(_PARAMETER_BYTES + 2 * len(markup.escape(str(key)).encode()) for key in keys)


def _ranges(keys: Sequence[Value]) -> list[tuple[Value, Value]]:
    """The ends of a few ranges that hold all the sorted keys. Text has none, since each source has its own order."""
    if not keys or isinstance(keys[0], str):
        return []
    smallest = max(_distance(keys[0], keys[-1]) * _SMALLEST_GAP, 1)
    wide = [gap for gap in pairwise(keys) if _distance(*gap) > smallest]
    gaps = sorted(heapq.nlargest(_MOST_RANGES - 1, wide, key=lambda gap: _distance(*gap)))
    return list(zip([keys[0], *(end for _, end in gaps)], [*(start for start, _ in gaps), keys[-1]], strict=True))


def _distance(low: Any, high: Any) -> int:
    return int((high - low).days if isinstance(low, date) else high - low)
