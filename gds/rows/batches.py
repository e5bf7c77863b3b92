"""A few rows as plain Python values. For so few, each call into Arrow costs more than a loop over them."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from gds.rows import Column, schema_of
from gds.rows.copied import Copied

MOST_ROWS = 8
MOST_BYTES = 16 << 10
_FIELD = re.compile(r'(?:"((?:[^"]++|"")*+)"|([^,\n]*+))[,\n]')

# The text and the kind of a value. That of NULL is None, and any kind.
Value = tuple[str | None, Any]


@dataclass(frozen=True)
class Handful:
    columns: Sequence[Column]
    rows: Sequence[Sequence[Value]]

    @classmethod
    def of(cls, columns: Sequence[Column], copied: Copied) -> "Handful":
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


def is_few(copied: Copied) -> bool:
    return copied.nbytes <= MOST_BYTES and copied.num_rows <= MOST_ROWS


def _in_arrow(column: Column, value: Value) -> object:
    text, kind = value
    return (text, None if text is None or kind is column.kind else kind) if column.loose else text
