"""Finds a precision and scale for decimal columns that declare none, such as sums, by reading all their values."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain, islice
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from gds.errors import ValueDoesNotFit
from gds.rows import Column, Kind, Rows, schema_of, text_and_strays
from gds.rows.files import SpillFile
from gds.rows.formats import arrays
from gds.rows.formats.base import WriteOptions
from gds.soap.compound import element_of

DECIMAL128_DIGITS = 38
DECIMAL256_DIGITS = 76


def with_decimal_sizes(rows: Rows, options: WriteOptions, most_digits: int = DECIMAL256_DIGITS) -> Rows:
    """The same rows, in which each decimal that is not carried as text has at most `most_digits`, also in an array.

    If a column does not declare so few, all the rows are read now, and more than one batch waits in a scratch file.
    """
    as_text = options.text_columns(rows.columns)
    sizes = {
        index: _Size(column, index + 1, most_digits)
        for index, column in enumerate(rows.columns)
        if index not in as_text and _needs_size(element_of(column) or column, most_digits)
    }
    if not sizes:
        return rows
    items = _measured(rows, sizes, options)
    return replace(rows, columns=next(items), batches=items)


def as_text_hint(column: Column, position: int) -> str:
    name = column.name if column.name.isidentifier() and column.name not in ("true", "false") else position
    return (
        f'To carry the column as text, set asText="{name}" on the output '
        "(--as-text on the command line, as_text in Python)."
    )


def _needs_size(column: Column, most_digits: int) -> bool:
    precision, scale = column.precision, column.scale
    is_declared = precision is not None and scale is not None and 0 <= scale <= precision <= most_digits
    return column.kind is Kind.DECIMAL and not is_declared


class _Size:
    """The most digits that one column has had so far, before its point and after it."""

    def __init__(self, column: Column, position: int, most_digits: int) -> None:
        self._column, self._position, self._most_digits = column, position, most_digits
        self._whole = self._scale = self._rows = 0

    def column(self) -> Column:
        precision = DECIMAL128_DIGITS if self._whole + self._scale <= DECIMAL128_DIGITS else DECIMAL256_DIGITS
        if self._column.kind is Kind.DECIMAL:
            return replace(self._column, precision=precision, scale=self._scale)
        return replace(self._column, declared_type=f"numeric({precision},{self._scale})[]")

    def add(self, values: pa.Array) -> None:
        lists = None if self._column.kind is Kind.DECIMAL else arrays.split(values, Kind.DECIMAL)
        text = values if lists is None else lists.flatten()
        digits = pc.ascii_ltrim(text.fill_null(""), "-0")
        length, point = pc.binary_length(digits), pc.find_substring(digits, ".")
        wholes = pc.if_else(pc.less(point, 0), length, point)
        scales = pc.subtract(pc.subtract(length, wholes), 1)
        whole, scale = max(self._whole, pc.max(wholes).as_py() or 0), max(self._scale, pc.max(scales).as_py() or 0)
        if whole + scale > self._most_digits:
            raise self._too_long(text, wholes, scales, lists)
        self._whole, self._scale, self._rows = whole, scale, self._rows + len(values)

    def _too_long(self, text: pa.Array, wholes: pa.Array, scales: pa.Array, lists: pa.Array | None) -> ValueDoesNotFit:
        so_far = pc.add(pc.cumulative_max(wholes, start=self._whole), pc.cumulative_max(scales, start=self._scale))
        index = pc.index(pc.greater(so_far, self._most_digits), True).as_py()
        row = index if lists is None else pc.list_parent_indices(lists)[index].as_py()
        return ValueDoesNotFit(
            f"Row {self._rows + row + 1}, column '{self._column.name}': with {text[index].as_py()[:60]!r}, the "
            f"column needs more than the {self._most_digits} digits that its decimal type can have.",
            hint=f"Round it in the query. {as_text_hint(self._column, self._position)}",
        )


def _measured(rows: Rows, sizes: dict[int, _Size], options: WriteOptions) -> Iterator[Any]:
    """First the columns, then the batches. As one generator, it closes its file even if nobody reads them."""

    def measure(batch: pa.RecordBatch) -> pa.RecordBatch:
        for index, size in sizes.items():
            size.add(text_and_strays(batch.column(index))[0])
        return batch

    def columns() -> Sequence[Column]:
        return [sizes[index].column() if index in sizes else column for index, column in enumerate(rows.columns)]

    batches = map(measure, rows.batches)
    if len(first := list(islice(batches, 2))) < 2:
        yield from [columns(), *first]
        return
    with options.scratch() as file:
        spill = SpillFile(schema := schema_of(rows.columns), file)
        for batch in chain(first, batches):
            spill.put(pa.RecordBatch.from_arrays(batch.columns, schema=schema))
        yield columns()
        yield from spill
