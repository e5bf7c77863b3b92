"""Python's values as a document writes them."""

import base64
import sys
from collections.abc import Collection, Sequence, Set
from dataclasses import dataclass
from datetime import date, time, timedelta
from decimal import Decimal
from importlib import import_module
from typing import Any, Literal, Protocol, Self, TypeGuard
from uuid import UUID

from gds import markup
from gds.builder.links import Bytes, Output, RowFormat, Rows
from gds.errors import BadDocument, nearest
from gds.markup import XSI, Element

ROW_OUTPUTS = {
    "csv": "csvStream",
    "webrowset": "webRowSetStream",
    "rowset": "rowSetStream",
    "jsonl": "jsonStream",
    "arrow": "arrowStream",
    "parquet": "parquetStream",
    "xlsx": "xlsxStream",
}
ROW_INPUTS = ROW_OUTPUTS | {"tsv": "csvStream"}

# All columns, none, or those of some names.
AsText = bool | str | Sequence[str]
# An element's attributes and its text.
Form = tuple[dict[str, str], str | None]


class Untyped(str):
    """A parameter as a person typed it, which may be a number or text."""


class Interval(timedelta):
    """A result's interval that has days. It keeps its text, since a day is not 24 hours when the clocks change."""

    text: str

    def __new__(cls, microseconds: int, text: str) -> Self:
        interval = super().__new__(cls, microseconds=microseconds)
        interval.text = text
        return interval

    def __reduce__(self) -> tuple[type[Self], tuple[int, str]]:
        return type(self), (self // timedelta.resolution, self.text)


@dataclass(frozen=True)
class Typed:
    """A parameter that is each item of an output in turn, read as that type."""

    source: Output
    type: Literal["text", "integer", "decimal", "double", "boolean", "binary"]


class NumPyScalar(Protocol):
    """A NumPy value, named so that NumPy need not be imported."""

    def item(self) -> Any: ...


Value = bool | int | float | Decimal | str | bytes | date | time | timedelta | UUID | NumPyScalar | None
# A collection is the values of `IN (?)`.
Parameter = Value | Collection[Value] | Rows[RowFormat] | Bytes | Typed


def element_of(row_format: str, among: dict[str, str]) -> str:
    if row_format not in among:
        raise BadDocument(f"There is no format '{row_format}'.", hint=nearest(row_format, among))
    return among[row_format]


def as_text_option(columns: AsText) -> str:
    if isinstance(columns, str):
        return columns
    return str(columns).lower() if isinstance(columns, bool) else ",".join(columns) or "false"


def several(names: Sequence[str]) -> Sequence[str]:
    """To a type checker, one string is a sequence of strings too."""
    return [names] if isinstance(names, str) else names


def is_list(value: object) -> TypeGuard[Collection[Any]]:
    """Whether it is a sequence or set of values, or a column of NumPy, pandas or Polars."""
    if isinstance(value, str | bytes | bytearray | memoryview):
        return False
    return isinstance(value, Sequence | Set) or len(getattr(value, "shape", ())) == 1


def set_parameter(node: Element, value: object, position: int) -> None:
    _set(node, *parameter_form(value, position))


def parameter_form(value: object, position: int) -> Form:
    match value := _plain(value, position):
        case None:
            return {XSI("nil"): "true"}, None
        case bytes() | bytearray() | memoryview():
            return exact_form(bytes(value), type="binary")
        case Untyped():
            return exact_form(value)
        case str() | date() | time() | UUID():
            return exact_form(markup.spelled(value), type="text")
        case Interval():
            return {"type": "text"}, value.text
        case timedelta():
            return {"type": "text"}, _duration(value)
        case bool():
            return {"type": "boolean"}, markup.spelled(value)
        case int():
            return {"type": "integer"}, str(int(value))
        case float():
            return {"type": "double"}, repr(float(value))
        case Decimal():
            return {"type": "decimal"}, str(value)
        case _:
            raise TypeError(f"Parameter {position} is a {type(value).__name__}, which has no SQL form.")


def if_imported(library: str) -> Any:
    """A program that has one of a library's values has imported it. This waits for a thread that is still doing so."""
    return import_module(library) if sys.modules.get(library) else None


def _plain(value: Any, position: int) -> object:
    """A scalar of NumPy or pandas as Python's own."""
    if type(value) in (int, str, Untyped):
        return value
    numpy, pandas = if_imported("numpy"), if_imported("pandas")
    if pandas and (value is pandas.NA or value is pandas.NaT):
        return None
    is_finer = bool(getattr(value, "nanosecond", 0) or getattr(value, "nanoseconds", 0))
    if numpy and isinstance(value, numpy.datetime64 | numpy.timedelta64) and not numpy.isnat(value):
        if numpy.datetime_data(value.dtype)[0] in ("ns", "ps", "fs", "as"):
            exact, value = value, value.astype(f"{value.dtype.kind}8[us]")
            is_finer = value != exact
        # It gives a bare count for months, and for years that Python lacks.
        if isinstance(value.item(), int):
            return value
    if is_finer:
        raise ValueError(f"Parameter {position} is finer than microseconds, which a database would round. Round it.")
    return value.item() if numpy and isinstance(value, numpy.generic) else value


def _duration(value: timedelta) -> str:
    """As hours, such as 49:00:00, which PostgreSQL's interval and MariaDB's time both read."""
    hours, rest = divmod(abs(value), timedelta(hours=1))
    minutes, seconds = divmod(rest.seconds, 60)
    fraction = f".{rest.microseconds:06}".rstrip("0").rstrip(".")
    return f"{'-' * (value < timedelta())}{hours:02}:{minutes:02}:{seconds:02}{fraction}"


def set_exactly(node: Element, content: str | bytes) -> None:
    _set(node, *exact_form(content))


def exact_form(content: str | bytes, **attributes: str) -> Form:
    """In base64, if XML cannot carry it."""
    encoded = markup.exact_form(content) if isinstance(content, str) else base64.b64encode(content).decode()
    return (attributes, markup.spelled(content)) if encoded is None else (attributes | {"encoding": "base64"}, encoded)


def _set(node: Element, attributes: dict[str, str], text: str | None) -> None:
    for name, value in attributes.items():
        node.set(name, value)
    node.text = text
