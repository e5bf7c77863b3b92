"""Finds a precision and scale for decimal columns that declare none, such as sums, by reading all their values."""

from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc

from gds.errors import ValueDoesNotFit
from gds.rows import Column, Kind
from gds.rows.formats import arrays
from gds.soap.compound import element_of

DECIMAL128_DIGITS = 38
DECIMAL256_DIGITS = 76


def as_text_hint(column: Column, position: int) -> str:
    name = column.name if column.name.isidentifier() and column.name not in ("true", "false") else position
    return (
        f'To carry the column as text, set asText="{name}" on the output '
        "(--as-text on the command line, as_text in Python)."
    )


def needs_size(column: Column, most_digits: int) -> bool:
    """Whether it has decimals, or arrays of them, and does not declare at most so many digits."""
    column = element_of(column) or column
    precision, scale = column.precision, column.scale
    is_declared = precision is not None and scale is not None and 0 <= scale <= precision <= most_digits
    return column.kind is Kind.DECIMAL and not is_declared


class DecimalSize:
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
