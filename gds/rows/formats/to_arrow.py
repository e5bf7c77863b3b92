"""Turns the text of rows into typed Arrow arrays, or names the value that has no such form."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import BinaryIO

import pyarrow as pa
import pyarrow.compute as pc

from gds.errors import ValueDoesNotFit
from gds.rows import Column, Kind, Rows, bytes_of, distinct_names, each_value, text_and_strays
from gds.rows.batches import ColumnGroups
from gds.rows.formats import arrays
from gds.rows.formats.base import WriteOptions
from gds.rows.formats.decimals import DECIMAL128_DIGITS, DECIMAL256_DIGITS, DecimalSize, as_text_hint, needs_size
from gds.rows.formats.lookahead import read_ahead
from gds.rows.formats.vectorized import concatenate
from gds.soap import compound

_TYPES = {
    Kind.BOOLEAN: pa.bool_(),
    Kind.SMALLINT: pa.int16(),
    Kind.INTEGER: pa.int32(),
    Kind.BIGINT: pa.int64(),
    Kind.REAL: pa.float32(),
    Kind.DOUBLE: pa.float64(),
    Kind.TEXT: pa.string(),
    Kind.BINARY: pa.binary(),
    Kind.DATE: pa.date32(),
    Kind.TIME: pa.time64("us"),
    Kind.TIMESTAMP: pa.timestamp("us"),
    Kind.INSTANT: pa.timestamp("us", "UTC"),
}


@dataclass(frozen=True)
class _SettledOptions(WriteOptions):
    """The options for rows that have been read ahead."""


def _arrow_type(column: Column) -> pa.DataType:
    if element := compound.element_of(column):
        return pa.list_(_arrow_type(element))
    if compound.is_duration(column):
        return pa.duration("us")
    if column.kind is not Kind.DECIMAL:
        return _TYPES[column.kind]
    assert column.precision is not None
    return (pa.decimal128 if column.precision <= DECIMAL128_DIGITS else pa.decimal256)(column.precision, column.scale)


def temporal(text: pa.Array, kind: Kind) -> pa.Array:
    """Dates or times in their Arrow type. Raises ArrowInvalid for one that it cannot hold."""
    if kind is Kind.TIME:
        return concatenate(["1970-01-01 ", text]).cast(_TYPES[Kind.TIMESTAMP]).view(_TYPES[kind])
    return text.cast(_TYPES[kind])


def settle_types(
    rows: Rows, options: WriteOptions, most_digits: int = DECIMAL256_DIGITS, *, reads_all: bool = False
) -> tuple[Rows, WriteOptions]:
    """Find the sizes of decimals, and the columns of arrays or intervals that must stay text, by reading ahead.

    Decimals and intervals need all the rows. A column's arrays nearly always have one shape, so its first rows will do.
    """
    if isinstance(options, _SettledOptions):
        return rows, options
    survey = _Survey(rows.columns, options.text_columns(rows.columns), most_digits)
    if survey.sizes or survey.fitting:
        rows = read_ahead(rows, survey.look, options.scratch if reads_all or survey.sizes or survey.intervals else None)
    return replace(rows, columns=survey.columns()), _SettledOptions(options.as_text)


def compound_types(rows: Rows) -> list[Column]:
    """The columns, with what `settle_types` would find of the arrays and intervals in all of these rows."""
    others = {index for index, column in enumerate(rows.columns) if not compound.is_compound(column)}
    survey = _Survey(rows.columns, others, DECIMAL256_DIGITS)
    for batch in rows.batches if survey.fitting else ():
        survey.look(batch)
    return survey.columns()


def with_all_seen(rows: Rows, scratch: Callable[[], BinaryIO], most_digits: int) -> tuple[Rows, list[Column]]:
    """The same rows, and their columns with each decimal's size. One whose values fit no type has `needs_text`."""
    survey = _Survey(rows.columns, set(), most_digits)
    survey.fitting |= survey.sizes.keys() | {index for index, column in enumerate(rows.columns) if column.loose}
    return read_ahead(rows, survey.look, scratch), survey.columns()


class _Survey:
    """What the batches so far tell of the columns that are not `skipped`."""

    def __init__(self, columns: Sequence[Column], skipped: set[int], most_digits: int) -> None:
        self._columns, typed = columns, {index: each for index, each in enumerate(columns) if index not in skipped}
        self.sizes = {
            index: DecimalSize(column, index + 1, most_digits)
            for index, column in typed.items()
            if needs_size(column, most_digits)
        }
        self.intervals = {at for at, each in typed.items() if compound.is_duration(compound.element_of(each) or each)}
        self.fitting = self.intervals | {index for index, column in typed.items() if compound.element_of(column)}
        self.misfits: set[int] = set()

    def look(self, batch: pa.RecordBatch) -> None:
        for index in sorted(self.sizes.keys() - self.misfits):
            try:
                self.sizes[index].add(text_and_strays(batch.column(index))[0])
            except ValueDoesNotFit:
                if index not in self.fitting:
                    raise
                self.misfits.add(index)
        self.misfits |= {at for at in self.fitting - self.misfits if _converted(self._sized(at), batch[at]) is None}

    def columns(self) -> list[Column]:
        sized = map(self._sized, range(len(self._columns)))
        return [replace(column, needs_text=True) if at in self.misfits else column for at, column in enumerate(sized)]

    def _sized(self, index: int) -> Column:
        return self.sizes[index].column() if index in self.sizes else self._columns[index]


def typed(rows: Rows, options: WriteOptions) -> tuple[pa.Schema, Iterator[pa.RecordBatch]]:
    rows, options = settle_types(rows, options)
    as_text = options.text_columns(rows.columns)
    schema = pa.schema(
        pa.field(
            column.name,
            pa.string() if index in as_text else _arrow_type(column),
            metadata={"sql_type": column.type_name},
        )
        for index, column in enumerate(rows.columns)
    )

    # Text needs no work, and a variant column has its own.
    keys = [
        index if column.loose or kind == pa.string() else kind
        for index, (column, kind) in enumerate(zip(rows.columns, schema.types, strict=True))
    ]

    def convert(rows_before: int, index: int, values: pa.Array) -> pa.Array:
        if index in as_text:
            return text_and_strays(values)[0]
        return _convert_or_fail(rows.columns[index], index + 1, values, rows_before)

    def batches() -> Iterator[pa.RecordBatch]:
        done = 0
        for batch in rows.batches:
            try:
                converted = ColumnGroups.for_batch(keys, batch).map(partial(convert, done), batch.columns)
            except ValueDoesNotFit:
                # Only a column by itself gives the right place for the message.
                converted = [convert(done, index, values) for index, values in enumerate(batch.columns)]
            yield pa.RecordBatch.from_arrays(converted, schema=schema)
            done += batch.num_rows

    return schema, batches()


def distinctly_typed(rows: Rows, options: WriteOptions) -> tuple[pa.Schema, Iterator[pa.RecordBatch]]:
    """As `typed`, for a reader that finds columns by name."""
    schema, batches = typed(rows, options)
    schema = pa.schema(field.with_name(name) for field, name in zip(schema, distinct_names(rows.columns), strict=True))
    return schema, (pa.RecordBatch.from_arrays(batch.columns, schema=schema) for batch in batches)


def _convert_or_fail(column: Column, position: int, values: pa.Array, rows_before: int) -> pa.Array:
    convert = partial(_converted, column)
    if (array := convert(values)) is not None:
        return array
    while len(values) > 1:
        half = len(values) // 2
        if convert(values[:half]) is None:
            values = values[:half]
        else:
            values, rows_before = values[half:], rows_before + half
    text, kind = next(each_value(column, values))
    guessed = " The first rows decided that type; if they are all NULL, sort them last." if column.loose else ""
    if compound.is_compound(column):
        guessed = " The first rows decided that type."
    what = column.type_name if compound.is_compound(column) else kind
    raise ValueDoesNotFit(
        f"Row {rows_before + 1}, column '{column.name}': the {what} value {str(text)[:60]!r} "
        f"does not fit the column's Arrow type, {_arrow_type(column)}.{guessed}",
        hint=as_text_hint(column, position),
    )


def _converted(column: Column, values: pa.Array) -> pa.Array | None:
    text, strays = text_and_strays(values)
    if strays is not None and not all(_is_also(column, *value) for value in each_value(column, values)):
        return None
    try:
        match column.kind:
            case Kind.TEXT if element := compound.element_of(column):
                return _lists(element, text)
            case Kind.TEXT if compound.is_duration(column):
                return _durations(text)
            case Kind.TEXT:
                return text
            case Kind.BOOLEAN:
                return pc.equal(text, "t")
            case Kind.BINARY:
                return pa.array([value and bytes_of(value) for value in text.to_pylist()], pa.binary())
            case Kind.TIME:
                return temporal(text, Kind.TIME)
            case _:
                return text.cast(_arrow_type(column))
    except pa.ArrowInvalid:
        return None


def _lists(element: Column, text: pa.Array) -> pa.Array | None:
    lists = arrays.split(text, element.kind)
    if lists.null_count > text.null_count or (elements := _converted(element, lists.flatten())) is None:
        return None
    return arrays.with_elements(lists, elements)


def _durations(text: pa.Array) -> pa.Array | None:
    """None if one has days or months, whose lengths vary. Raises ArrowInvalid for one that is too long."""
    found = pc.extract_regex(text, f"^{compound.CLOCK}$")
    if found.null_count > text.null_count:
        return None
    sign, *clock, fraction = found.flatten()
    hours, minutes, seconds = (part.cast(pa.int64()) for part in clock)
    sign = pc.if_else(pc.equal(sign, "-"), -1, 1)
    seconds = pc.add(pc.multiply(pc.add(pc.multiply(hours, 60), minutes), 60), seconds)
    whole = pc.multiply_checked(pc.multiply(sign, seconds), 10**6)
    fraction = pc.multiply(sign, pc.ascii_rpad(fraction, 6, "0").cast(pa.int64()))
    return pc.add_checked(whole, fraction).view(pa.duration("us"))


def _is_also(column: Column, text: str | None, kind: Kind) -> bool:
    """Whether a value is one of its column's kind: SQLite stores 2.00 in a DECIMAL column as the integer 2."""
    if text is None or kind is column.kind:
        return True
    return (kind, column.kind) == (Kind.BIGINT, Kind.DOUBLE) and float(text) == int(text)
