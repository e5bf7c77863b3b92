"""Turns typed Arrow batches into the text of rows, losing nothing."""

import json
import math
import uuid
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from decimal import Decimal
from functools import partial
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from gds.errors import BadInput
from gds.rows import BATCH_VALUES, FLOATS, Column, Kind, Rows, schema_of, split_large
from gds.rows.formats import arrays, calendar, json_values
from gds.rows.formats.vectorized import NULL, concatenate, fill_null, replace_where, scalar, strings
from gds.soap.columns import NESTED_OTHER

_KINDS = {
    pa.bool_(): Kind.BOOLEAN,
    **dict.fromkeys([pa.int8(), pa.uint8(), pa.int16()], Kind.SMALLINT),
    **dict.fromkeys([pa.uint16(), pa.int32()], Kind.INTEGER),
    **dict.fromkeys([pa.uint32(), pa.int64()], Kind.BIGINT),
    **dict.fromkeys([pa.float16(), pa.float32()], Kind.REAL),
    pa.float64(): Kind.DOUBLE,
    **dict.fromkeys([pa.binary(), pa.large_binary(), pa.binary_view()], Kind.BINARY),
    **dict.fromkeys([pa.date32(), pa.date64()], Kind.DATE),
    **dict.fromkeys([pa.time32("s"), pa.time32("ms"), pa.time64("us"), pa.time64("ns")], Kind.TIME),
}
# DuckDB's types for the members of nested values. Bytes and intervals have a JSON form that it cannot read.
_MEMBER_TYPES = {
    pa.null(): "INTEGER",
    pa.bool_(): "BOOLEAN",
    pa.int8(): "TINYINT",
    pa.int16(): "SMALLINT",
    pa.int32(): "INTEGER",
    pa.int64(): "BIGINT",
    pa.uint8(): "UTINYINT",
    pa.uint16(): "USMALLINT",
    pa.uint32(): "UINTEGER",
    pa.uint64(): "UBIGINT",
    pa.float16(): "FLOAT",
    pa.float32(): "FLOAT",
    pa.float64(): "DOUBLE",
    **dict.fromkeys([pa.string(), pa.large_string(), pa.string_view()], "VARCHAR"),
    **dict.fromkeys([pa.date32(), pa.date64()], "DATE"),
    **dict.fromkeys([pa.time32("s"), pa.time32("ms"), pa.time64("us")], "TIME"),
    pa.uuid(): "UUID",
}
_DIGITS = {"s": 0, "ms": 3, "us": 6, "ns": 9}
# The exponent from which PostgreSQL writes a float with one.
_LONGEST_PLAIN = {Kind.REAL: 6, Kind.DOUBLE: 15}
_ODD_FLOAT = {Kind.REAL: r"[en]|^-?(0\.0000|\d{7})", Kind.DOUBLE: r"[en]|^-?(0\.0000|\d{16})"}


def from_arrow(schema: pa.Schema, batches: Iterable[pa.RecordBatch]) -> Rows:
    """The rows of valid batches of any size. A nested value becomes JSON text, unless it was exported from an array."""
    columns = [replace(column_of(field), nested_type=_nested_type(field)) for field in schema]

    def converted() -> Iterator[pa.RecordBatch]:
        ours = schema_of(columns)
        for batch in (part for whole in batches for part in in_parts(whole)):
            yield pa.RecordBatch.from_arrays(
                list(map(_as_exported, (column.type_name for column in columns), batch.columns)), schema=ours
            )

    return Rows(columns, converted())


def column_of(field: pa.Field) -> Column:
    type_name = (field.metadata or {}).get(b"sql_type", b"").decode(errors="replace")
    plain = _plain(field.type)
    if plain == pa.uint64():
        return Column(field.name, Kind.DECIMAL, type_name, 20, 0)
    if pa.types.is_decimal(plain):
        scale = max(plain.scale, 0)
        return Column(field.name, Kind.DECIMAL, type_name, max(plain.precision - plain.scale, 0) + scale, scale)
    if pa.types.is_timestamp(plain):
        return Column(field.name, Kind.INSTANT if plain.tz else Kind.TIMESTAMP, type_name)
    kind = Kind.BINARY if pa.types.is_fixed_size_binary(plain) else _KINDS.get(plain, Kind.TEXT)
    return Column(field.name, kind, type_name)


def _nested_type(field: pa.Field) -> str:
    if not pa.types.is_nested(_plain(field.type)) or _is_array(column_of(field).type_name, field.type):
        return ""
    try:
        return _duckdb_type(field.type)
    except (KeyError, RecursionError):
        return NESTED_OTHER


def _duckdb_type(arrow_type: pa.DataType) -> str:
    """Raises KeyError if DuckDB has none."""
    plain = _plain(arrow_type)
    if pa.types.is_struct(plain):
        members = ('"{}" {}'.format(field.name.replace('"', '""'), _duckdb_type(field.type)) for field in plain)
        return f"STRUCT({', '.join(members)})"
    if pa.types.is_map(plain) and not pa.types.is_nested(plain.key_type):
        return f"MAP({_duckdb_type(plain.key_type)}, {_duckdb_type(plain.item_type)})"
    if pa.types.is_nested(plain) and not (pa.types.is_map(plain) or pa.types.is_union(plain)):
        return f"{_duckdb_type(plain.value_type)}[]"
    if pa.types.is_decimal(plain):
        return "DECIMAL({0.precision},{0.scale})".format(column_of(pa.field("", plain)))
    if pa.types.is_timestamp(plain) and plain.unit != "ns":
        return "TIMESTAMPTZ" if plain.tz else "TIMESTAMP"
    return _MEMBER_TYPES[plain]


def in_parts(batch: pa.RecordBatch) -> Iterator[pa.RecordBatch]:
    """The batch in slices of the size that flows between activities."""
    most = max(1, BATCH_VALUES // batch.num_columns)
    for start in range(0, len(batch), most):
        yield from split_large(batch.slice(start, most), lambda part: sum(map(_size, part.columns)))


def _size(values: pa.Array) -> int:
    """Bytes once written out. Every slice of a dictionary or a view has all its data, and may repeat any of it."""
    if pa.types.is_dictionary(values.type) and values.type.value_type in (pa.string(), pa.binary()):
        return int(pc.sum(pc.binary_length(values.dictionary).take(values.indices)).as_py() or 0)
    if pa.types.is_dictionary(values.type):
        return int(values.dictionary_decode().nbytes)
    if values.type in (pa.string_view(), pa.binary_view()):
        return int(values.cast(pa.large_binary()).nbytes)
    return int(values.nbytes)


def _plain(arrow_type: pa.DataType) -> pa.DataType:
    while (inner := _inner_type(arrow_type)) is not None:
        arrow_type = inner
    return arrow_type


def _inner_type(wrapper: pa.DataType) -> pa.DataType | None:
    if pa.types.is_dictionary(wrapper) or pa.types.is_run_end_encoded(wrapper):
        return wrapper.value_type
    if isinstance(wrapper, pa.BaseExtensionType) and wrapper != pa.uuid():
        return pa.bool_() if wrapper == pa.bool8() else wrapper.storage_type
    return None


def _unwrapped(values: pa.Array) -> pa.Array:
    while (inner := _inner_type(values.type)) is not None:
        if pa.types.is_dictionary(values.type):
            is_view = inner in (pa.string_view(), pa.binary_view())
            wide = pa.large_string() if inner == pa.string_view() else pa.large_binary()
            values = (values.dictionary.cast(wide) if is_view else values.dictionary).take(values.indices)
        elif pa.types.is_run_end_encoded(values.type):
            values = pc.run_end_decode(values)
        else:
            values = values.storage.cast(inner)
    return values


def _is_array(sql_type: str, arrow_type: pa.DataType) -> bool:
    is_list = pa.types.is_list(arrow_type) or pa.types.is_large_list(arrow_type)
    return is_list and sql_type.endswith("[]") and not pa.types.is_nested(arrow_type.value_type)


def _as_exported(sql_type: str, values: pa.Array) -> pa.Array:
    """As `text_of`, but a list that names its SQL type has that type's text again."""
    if _is_array(sql_type, values.type):
        return arrays.literals(values, text_of(values.flatten()))
    return text_of(values)


def text_of(values: pa.Array) -> pa.Array:
    """Typed values as `gds.rows` spells them."""
    values = _unwrapped(values)
    kind = column_of(pa.field("", values.type)).kind
    if kind is Kind.BOOLEAN:
        return pc.if_else(values, scalar("t"), scalar("f"))
    if kind is Kind.BINARY:
        return _each(values, lambda data: "\\x" + data.hex())
    if kind in FLOATS:
        text = (values.cast(pa.float32()) if kind is Kind.REAL else values).cast(pa.string())
        return replace_where(text, pc.match_substring_regex(text, _ODD_FLOAT[kind]), partial(float_text, kind=kind))
    if kind is Kind.DECIMAL:
        text = values.cast(pa.string())
        return replace_where(text, pc.match_substring(text, "E"), lambda odd: f"{Decimal(odd):f}")
    if values.type == pa.uuid():
        return _each(values.storage, lambda data: str(uuid.UUID(bytes=data)))
    if values.type == pa.month_day_nano_interval():
        return _each(
            values, lambda span: f"{span.months} mons {span.days} days {calendar.time_text(span.nanoseconds, 9)}"
        )
    if pa.types.is_temporal(values.type):
        return _temporal(values, kind)
    return _json(values) if pa.types.is_nested(values.type) else values.cast(pa.string())


def float_text(shortest: str, kind: Kind = Kind.DOUBLE) -> str:
    """The same digits, laid out as PostgreSQL would."""
    number = Decimal(shortest)
    if not number.is_finite():
        return "NaN" if math.isnan(number) else str(number)
    if -4 <= number.adjusted() < _LONGEST_PLAIN[kind] or not number:
        return f"{number.normalize():f}"
    return f"{number.normalize().scaleb(-number.adjusted()):f}e{number.adjusted():+03}"


def _each(values: pa.Array, spell: Callable[[Any], str]) -> pa.Array:
    return strings(None if value is None else spell(value) for value in values.to_pylist())


def _temporal(values: pa.Array, kind: Kind) -> pa.Array:
    if values.type == pa.date64():
        values = values.cast(pa.date32())
    counts = values.view(pa.int32() if values.type.bit_width == 32 else pa.int64())
    if kind is Kind.DATE:
        text = values.cast(pa.string())
        return _each(counts, calendar.date_text) if _has_odd_year(text) else text
    digits = _DIGITS[values.type.unit]
    if kind not in (Kind.TIMESTAMP, Kind.INSTANT):
        return _each(counts, partial(calendar.time_text, digits=digits))
    zone = "+00" if kind is Kind.INSTANT else ""
    text = counts.view(pa.timestamp(values.type.unit)).cast(pa.string())
    if _has_odd_year(text):
        return _each(counts, partial(calendar.timestamp_text, digits=digits, zone=zone))
    return concatenate([pc.ascii_rtrim(pc.ascii_rtrim(text, "0"), ".") if digits else text, zone])


def _has_odd_year(text: pa.Array) -> bool:
    """Whether a date starts with 0000, or with no digit."""
    least, most = pc.min_max(text).as_py().values()
    return least is not None and (least < "0001" or not most[0].isdigit())


def _json(values: pa.Array) -> pa.Array:
    values = _unwrapped(values)
    if not pa.types.is_nested(values.type):
        return json_values.encode_column(column_of(pa.field("", values.type)), text_of(values))
    if pa.types.is_union(values.type):
        raise BadInput("A column has a union type, which no table can hold.", hint="Cast it to text first.")
    if pa.types.is_struct(values.type):
        members = [
            concatenate([json.dumps(field.name, ensure_ascii=False) + ":", fill_null(_json(member), "null")])
            for field, member in zip(values.type, values.flatten(), strict=True)
        ]
        inside = pc.binary_join_element_wise(*members, scalar(",")) if members else strings([""] * len(values))
        return pc.if_else(values.is_valid(), concatenate(["{", inside, "}"]), NULL)
    if pa.types.is_map(values.type):
        values = values.cast(pa.list_(values.type.field(0)))
        keys, items = values.flatten().flatten()
        names = json_values.encode_column(Column("", Kind.TEXT, ""), text_of(keys))
        return arrays.joined(values, concatenate([names, ":", fill_null(_json(items), "null")]), "{}")
    return arrays.joined(values, fill_null(_json(values.flatten()), "null"), "[]")
