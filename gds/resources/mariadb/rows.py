"""Reads the rows of MariaDB's binary protocol into batches of text."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from decimal import Decimal
from functools import partial
from itertools import chain, islice
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from pymysql.constants import FIELD_TYPE, FLAG

from gds.errors import ValueDoesNotFit
from gds.resources.mariadb import binary_rows, datetimes
from gds.resources.mariadb.protocol import Field
from gds.rows import (
    BATCH_BYTES,
    BATCH_VALUES,
    LARGEST_ROW_BYTES,
    Column,
    Kind,
    RowWriter,
    counting,
    schema_of,
    too_large,
)

# From a column of packed values to their text.
ToText = Callable[[pa.Array], pa.Array]

# A TIMESTAMP is an instant, though in standard SQL that name says the opposite.
INSTANT_TYPE = "TIMESTAMP WITH TIME ZONE"
# The name and the bytes of each, and the kinds that hold it signed and unsigned.
_INTEGERS = {
    FIELD_TYPE.TINY: ("TINYINT", 1, Kind.SMALLINT, Kind.SMALLINT),
    FIELD_TYPE.SHORT: ("SMALLINT", 2, Kind.SMALLINT, Kind.INTEGER),
    FIELD_TYPE.INT24: ("MEDIUMINT", 4, Kind.INTEGER, Kind.INTEGER),
    FIELD_TYPE.LONG: ("INT", 4, Kind.INTEGER, Kind.BIGINT),
    FIELD_TYPE.LONGLONG: ("BIGINT", 8, Kind.BIGINT, Kind.DECIMAL),
}
INTEGER_KINDS = {"YEAR": Kind.SMALLINT} | {
    name + " UNSIGNED" * unsigned: kinds[unsigned] for name, _, *kinds in _INTEGERS.values() for unsigned in (0, 1)
}
BINARY_CHARSET = 63
# A float with a larger scale than this has no fixed number of decimals.
_MAX_DECIMALS = 30
_DOUBLE_DIGITS = 15
# Binary doubles in size as text.
_LARGEST_BYTES = LARGEST_ROW_BYTES // 2
# With fewer rows than this, starting Arrow's kernels takes longer than a loop.
FEW_ROWS = 200
_COLUMNS_FOR_ANOTHER_BATCH = 40
_MAX_BATCHES_TOGETHER = 6


class _Unreadable(ValueError):
    """A value that has no certain text. Its arguments are why, and what to do."""


class _ColumnReader:
    """One column: the bytes of a value if they are fixed, else 0, and how values become text."""

    def __init__(self, column: Column, width: int, to_text: ToText) -> None:
        self.column, self.width, self.to_text = column, width, to_text

    def text(self, values: pa.Array, rows_before: int) -> pa.Array:
        try:
            return self.to_text(values)
        except _Unreadable as error:
            if len(values) == 1:
                why, hint = error.args
                raise ValueDoesNotFit(f"Row {rows_before + 1}, column '{self.column.name}': {why}", hint=hint) from None
        half = len(values) // 2
        return pa.concat_arrays([self.text(values[:half], rows_before), self.text(values[half:], rows_before + half)])


def copy(
    fields: Sequence[Field], rows: Iterable[bytes], to: RowWriter, details: Mapping[int, dict[str, Any]] | None = None
) -> None:
    """`details` has further facts of some columns, by their positions."""
    readers = list(map(_reader, fields))
    columns = [reader.column for reader in readers]
    for position, facts in (details or {}).items():
        columns[position] = replace(columns[position], **facts)
    to.begin(columns)
    schema, widths, done = schema_of(columns), [reader.width for reader in readers], 0
    batches = _batches(counting(rows, to), BATCH_VALUES // len(columns))
    # A wide batch has few rows for the number of kernels that it needs, so several are read as one.
    together = min(1 + len(columns) // _COLUMNS_FOR_ANOTHER_BATCH, _MAX_BATCHES_TOGETHER)
    while group := _next_group(batches, together):
        block = list(chain.from_iterable(group))
        split = binary_rows.row_by_row if len(block) < FEW_ROWS else binary_rows.all_at_once
        arrays = [reader.text(values, done) for reader, values in zip(readers, split(block, widths), strict=True)]
        whole, start = pa.RecordBatch.from_arrays(arrays, schema=schema), 0
        for batch in group:
            to.write(whole.slice(start, len(batch)))
            start += len(batch)
        done += start


def _batches(rows: Iterable[bytes], most_rows: int) -> Iterator[list[bytes]]:
    rows = iter(rows)
    while True:
        batch, size = [], 0
        for row in islice(rows, most_rows):
            batch.append(row)
            if (size := size + len(row)) >= BATCH_BYTES:
                break
        if not batch:
            return
        if len(batch[-1]) > _LARGEST_BYTES:
            raise too_large(_LARGEST_BYTES)
        yield batch


def _next_group(batches: Iterator[list[bytes]], most: int) -> list[list[bytes]]:
    group = []
    for batch in islice(batches, most):
        group.append(batch)
        # Only the last row of a batch can be large.
        if len(batch[-1]) >= BATCH_BYTES:
            break
    return group


def _reader(field: Field) -> _ColumnReader:
    column = partial(Column, field.name, declared_type=_declared_type(field))
    unsigned = bool(field.flags & FLAG.UNSIGNED)
    match field.type_code:
        case code if code in _INTEGERS:
            name, width, *kinds = _INTEGERS[code]
            size = (20, 0) if kinds[unsigned] is Kind.DECIMAL else ()
            stored = pa.type_for_alias(f"{'u' * unsigned}int{8 * width}")
            return _number(column(kinds[unsigned], name + " UNSIGNED" * unsigned, *size), stored)
        case FIELD_TYPE.YEAR:
            return _number(column(Kind.SMALLINT, "YEAR"), pa.uint16())
        case FIELD_TYPE.FLOAT if field.scale <= _MAX_DECIMALS:
            # As a 32-bit float, 1234567.25 would be printed as 1234567.2 by whoever gets it.
            return _ColumnReader(column(Kind.DOUBLE, "FLOAT"), 4, partial(_fixed, pa.float32(), field.scale))
        case FIELD_TYPE.DOUBLE if field.scale <= _MAX_DECIMALS:
            return _ColumnReader(column(Kind.DOUBLE, "DOUBLE"), 8, partial(_fixed, pa.float64(), field.scale))
        case FIELD_TYPE.FLOAT:
            return _number(column(Kind.REAL, "FLOAT"), pa.float32())
        case FIELD_TYPE.DOUBLE:
            return _number(column(Kind.DOUBLE, "DOUBLE"), pa.float64())
        case FIELD_TYPE.DECIMAL | FIELD_TYPE.NEWDECIMAL:
            digits = max(field.length - bool(field.scale) - (not unsigned), field.scale, 1)
            return _ColumnReader(column(Kind.DECIMAL, "DECIMAL", digits, field.scale), 0, _decimals)
        case FIELD_TYPE.DATE | FIELD_TYPE.NEWDATE:
            return _ColumnReader(column(Kind.DATE, "DATE"), 0, _dates)
        case FIELD_TYPE.TIME:
            return _each(column(Kind.TIME, "TIME"), datetimes.time)
        case FIELD_TYPE.DATETIME:
            return _ColumnReader(column(Kind.TIMESTAMP, "DATETIME"), 0, _timestamps)
        case FIELD_TYPE.TIMESTAMP:
            return _ColumnReader(column(Kind.INSTANT, INSTANT_TYPE), 0, _instants)
        case FIELD_TYPE.BIT:
            return _each(column(Kind.TEXT, "BIT", field.length), partial(_bits, field))
        case FIELD_TYPE.JSON:
            return _ColumnReader(column(Kind.TEXT, "JSON"), 0, _texts)
        case code if code == FIELD_TYPE.NULL or field.charsetnr != BINARY_CHARSET:
            return _ColumnReader(column(Kind.TEXT, *_text_type(field)), 0, _texts)
    names = {FIELD_TYPE.GEOMETRY: "GEOMETRY", FIELD_TYPE.STRING: "BINARY", FIELD_TYPE.VAR_STRING: "VARBINARY"}
    return _each(column(Kind.BINARY, names.get(field.type_code, "BLOB")), lambda value: "\\x" + value.hex())


def _declared_type(field: Field) -> str:
    """The size of a computed value is only the server's guess."""
    if field.type_code == FIELD_TYPE.BIT:
        return f"bit({field.length})"
    if not (field.db and field.org_table):
        return ""
    match field.type_code:
        case FIELD_TYPE.TINY if field.length == 1 and not field.flags & FLAG.UNSIGNED:
            return "tinyint(1)"
        case FIELD_TYPE.FLOAT | FIELD_TYPE.DOUBLE if field.scale <= min(field.length, _MAX_DECIMALS):
            return f"{'float' if field.type_code == FIELD_TYPE.FLOAT else 'double'}({field.length},{field.scale})"
        case FIELD_TYPE.TIME:
            return f"time({field.scale})"
        case FIELD_TYPE.DATETIME:
            return f"datetime({field.scale})"
        case FIELD_TYPE.TIMESTAMP:
            return f"timestamp({field.scale})"
        case FIELD_TYPE.STRING | FIELD_TYPE.VAR_STRING if field.charsetnr == BINARY_CHARSET:
            return f"{'binary' if field.type_code == FIELD_TYPE.STRING else 'varbinary'}({field.length})"
    return ""


def _text_type(field: Field) -> tuple[str, int | None]:
    if field.flags & (FLAG.ENUM | FLAG.SET):
        return "ENUM" if field.flags & FLAG.ENUM else "SET", None
    if field.type_code in (FIELD_TYPE.STRING, FIELD_TYPE.VAR_STRING):
        return "CHAR" if field.type_code == FIELD_TYPE.STRING else "VARCHAR", field.length // 4 or None
    return "TEXT", None


def _number(column: Column, stored: pa.DataType) -> _ColumnReader:
    return _ColumnReader(column, stored.byte_width, lambda values: values.view(stored).cast(pa.string()))


def _fixed(stored: pa.DataType, decimals: int, values: pa.Array) -> pa.Array:
    """The server's own digits, unless they are of another number, as its 3.141593 for pi() is."""
    numbers = values.view(stored)
    plain = numbers.to_pylist()
    shown = pa.array([None if number is None else _with_decimals(number, decimals) for number in plain], pa.string())
    # The server rounds by adding the rounded fraction to the floor, which can miss the nearest double by a little.
    slack = pc.multiply(pc.max_element_wise(pc.abs(numbers.cast(pa.float64())), 1.0), math.ulp(1.0))
    error = pc.abs(pc.subtract(shown.cast(pa.float64()).cast(stored), numbers))
    return pc.if_else(pc.less_equal(error, slack), shown, numbers.cast(pa.float64()).cast(pa.string()))


def _with_decimals(number: float, decimals: int) -> str:
    """Like any float, it has no zeros at its end. Like the server, we give no digits beyond those that identify it."""
    if len(text := f"{number:.{decimals}f}") > _DOUBLE_DIGITS and float(text) == number:
        text = f"{Decimal(repr(number)):.{decimals}f}"
    return text.rstrip("0").removesuffix(".") if decimals else text


def _each(column: Column, to_text: Callable[[bytes], str]) -> _ColumnReader:
    return _ColumnReader(column, 0, partial(_one_by_one, to_text))


def _one_by_one(to_text: Callable[[bytes], str], values: pa.Array) -> pa.Array:
    return pa.array([value if value is None else to_text(value) for value in values.to_pylist()], pa.string())


def _texts(values: pa.Array) -> pa.Array:
    try:
        return values.cast(pa.string())
    except pa.ArrowInvalid:
        raise _Unreadable("the text has no form in Unicode.", "Select it as bytes: cast(COLUMN as binary).") from None


def _decimals(values: pa.Array) -> pa.Array:
    """Without the zeros of ZEROFILL."""
    text = _texts(values)
    filled = pc.match_substring_regex(text.filter(pc.starts_with(text, "0")), r"^0\d")
    return pc.replace_substring_regex(text, r"^0+(\d)", r"\1") if pc.any(filled).as_py() else text


def _dates(values: pa.Array) -> pa.Array:
    return _one_by_one(datetimes.date, values) if len(values) < FEW_ROWS else datetimes.dates(values)


def _timestamps(values: pa.Array) -> pa.Array:
    return _one_by_one(datetimes.timestamp, values) if len(values) < FEW_ROWS else datetimes.timestamps(values)


def _instants(values: pa.Array) -> pa.Array:
    return pc.binary_join_element_wise(_timestamps(values), "+00", "")


def _bits(field: Field, value: bytes) -> str:
    """A stored BIT comes as its bytes. A computed one may come as decimal digits, and nothing says which."""
    readings = {int.from_bytes(value)} if len(value) == (field.length + 7) // 8 else set()
    if value.isdigit() and (field.flags & FLAG.BINARY or not field.db):
        readings.add(int(value))
    if len(possible := [number for number in readings if number >> field.length == 0]) != 1:
        raise _Unreadable("the server sends a computed BIT in a form with two meanings.", "Add + 0 to the expression.")
    return f"{possible[0]:0{field.length}b}"
