"""The quick way to type the commonest columns: Arrow reads their text in one pass, and fails rather than round.

If it fails, as for an infinite date, `column_types` looks at the values first.
"""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import pyarrow as pa

from gds.resources.duckdb import column_types, values
from gds.resources.duckdb.column_types import ExactType
from gds.resources.duckdb.worker import FileScan
from gds.rows import Column, Kind

# With the most digits of each.
_TYPES = {
    Kind.SMALLINT: (pa.int16(), 5),
    Kind.INTEGER: (pa.int32(), 10),
    Kind.BIGINT: (pa.int64(), 19),
    Kind.DATE: (pa.date32(), 0),
    Kind.TIMESTAMP: (pa.timestamp("us"), 0),
}


def declared_type(columns: Sequence[Column]) -> tuple[ExactType, pa.DataType] | None:
    """By what the files say of a column, if they agree."""
    types = {(column.kind, column.precision, column.scale) for column in columns}
    if len(types) > 1 or any(column.loose for column in columns):
        return None
    kind, digits, scale = columns[0].kind, columns[0].precision or 0, columns[0].scale or 0
    if kind in _TYPES:
        return ExactType(values.TYPES[kind], values.TYPES[kind], _TYPES[kind][1]), _TYPES[kind][0]
    if kind is Kind.DECIMAL and digits and 0 <= scale <= digits <= column_types.QUICK_DIGITS:
        return column_types.decimal(digits - scale, scale), pa.decimal128(digits, scale)
    return None


def columns_that_fit(file: Path, types: Mapping[int, pa.DataType]) -> set[int]:
    """The indexes of those columns whose every value fits its type."""
    indexes = sorted(types)
    fit = set(indexes)
    for batch in FileScan(file, indexes).batches() if types else ():
        for index, text in zip(indexes, batch.columns, strict=True):
            try:
                text.cast(types[index])
            except pa.ArrowInvalid:
                fit.discard(index)
    return fit


class TypedColumns(FileScan):
    """A scan that has, beside the text of each column at an index of `types`, as c3, its values, as typed3."""

    def __init__(self, file: Path, types: Mapping[int, pa.DataType]) -> None:
        super().__init__(file)
        self._types = types
        self.schema = pa.schema([*self.schema, *(pa.field(f"typed{index}", types[index]) for index in types)])
        self.has_invalid_value = False

    def arrays(self, batch: pa.RecordBatch) -> Iterator[pa.Array]:
        yield from batch.columns
        for index, arrow_type in self._types.items():
            try:
                yield batch.column(index).cast(arrow_type)
            except pa.ArrowInvalid:
                self.has_invalid_value = True
                raise
