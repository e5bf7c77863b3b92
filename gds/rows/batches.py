"""Cheaper forms of a batch: a few rows as Python values, a block of COPY's CSV, and like columns as one array."""

import re
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pyarrow as pa
import pyarrow.csv

from gds.rows import BATCH_VALUES, Column, schema_of

_PARSING = pyarrow.csv.ParseOptions(newlines_in_values=True, ignore_empty_lines=False)
_NEITHER_QUOTE_NOR_LINE_END = bytes(set(range(256)) - set(b'"\n'))
MOST_ROWS = 8
MOST_BYTES = 16 << 10
_FIELD = re.compile(r'(?:"((?:[^"]++|"")*+)"|([^,\n]*+))[,\n]')

# The text and the kind of a value. That of NULL is None, and any kind.
Value = tuple[str | None, Any]


@dataclass(frozen=True)
class CsvBlock:
    """Whole rows, in UTF-8."""

    data: bytes
    schema: pa.Schema

    @cached_property
    def num_rows(self) -> int:
        outside_quotes = self.data.translate(None, _NEITHER_QUOTE_NOR_LINE_END).split(b'"')[::2]
        return sum(map(len, outside_quotes))

    @property
    def nbytes(self) -> int:
        return len(self.data)

    def batches(self) -> list[pa.RecordBatch]:
        names = list(map(str, range(len(self.schema))))
        conversion = pyarrow.csv.ConvertOptions(
            column_types=dict.fromkeys(names, pa.string()),
            null_values=[""],
            strings_can_be_null=True,
            quoted_strings_can_be_null=False,
            check_utf8=False,
        )
        # Arrow would drop a U+FEFF that starts its input, so a skipped line comes first.
        data = b"\n" + self.data
        reading = pyarrow.csv.ReadOptions(column_names=names, skip_rows=1, block_size=len(data) + 1, use_threads=False)
        table = pyarrow.csv.read_csv(pa.BufferReader(data), reading, _PARSING, conversion)
        batches = table.to_batches(max_chunksize=BATCH_VALUES // len(names))
        return [pa.RecordBatch.from_arrays(batch.columns, schema=self.schema) for batch in batches]


class ColumnGroups:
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


@dataclass(frozen=True)
class SmallBatch:
    columns: Sequence[Column]
    rows: Sequence[Sequence[Value]]

    @classmethod
    def of(cls, columns: Sequence[Column], copied: CsvBlock) -> "SmallBatch":
        fields = _FIELD.finditer(copied.data.decode())
        texts = [it[2] or None if it[1] is None else it[1].replace('""', '"') for it in fields]
        kinds, width = [column.kind for column in columns], len(columns)
        rows = [list(zip(texts[at : at + width], kinds, strict=True)) for at in range(0, len(texts), width)]
        return cls(columns, rows)

    @property
    def num_rows(self) -> int:
        return len(self.rows)

    @property
    def nbytes(self) -> int:
        """About what its batch takes."""
        texts = "".join([text or "" for row in self.rows for text, _ in row])
        return len(texts.encode()) + 4 * len(self.rows) * len(self.columns)

    def batches(self) -> list[pa.RecordBatch]:
        rows = [tuple(map(_in_arrow, self.columns, row)) for row in self.rows]
        return [pa.RecordBatch.from_struct_array(pa.array(rows, pa.struct(schema_of(self.columns))))]


def is_few(copied: CsvBlock) -> bool:
    return copied.nbytes <= MOST_BYTES and copied.num_rows <= MOST_ROWS


def _in_arrow(column: Column, value: Value) -> object:
    text, kind = value
    return (text, None if text is None or kind is column.kind else kind) if column.loose else text
