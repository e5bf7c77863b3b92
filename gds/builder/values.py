"""Python's values as a document spells them."""

import base64
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date, time
from decimal import Decimal
from typing import Literal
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


class Untyped(str):
    """A parameter as a person typed it, which may be a number or text."""


@dataclass(frozen=True)
class Typed:
    """A parameter that is each item of an output in turn, read as that type."""

    source: Output
    type: Literal["text", "integer", "decimal", "double", "boolean", "binary"]


Parameter = bool | int | float | Decimal | str | bytes | date | time | UUID | Rows[RowFormat] | Bytes | Typed | None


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


def set_parameter(node: Element, value: object) -> None:
    match value:
        case None:
            node.set(XSI("nil"), "true")
        case bytes() | bytearray() | memoryview():
            node.set("type", "binary")
            set_exactly(node, bytes(value))
        case Untyped():
            set_exactly(node, value)
        case str() | date() | time() | UUID():
            node.set("type", "text")
            set_exactly(node, markup.spelled(value))
        case bool():
            node.set("type", "boolean")
            node.text = markup.spelled(value)
        case int():
            node.set("type", "integer")
            node.text = str(int(value))
        case float():
            node.set("type", "double")
            node.text = repr(float(value))
        case Decimal():
            node.set("type", "decimal")
            node.text = str(value)
        case _:
            raise TypeError(f"Parameter {node.get('position')} is a {type(value).__name__}, which has no SQL form.")


def set_exactly(node: Element, content: str | bytes) -> None:
    """In base64, if XML cannot carry it."""
    encoded = markup.exact_form(content) if isinstance(content, str) else base64.b64encode(content).decode()
    if encoded is not None:
        node.set("encoding", "base64")
    node.text = markup.spelled(content) if encoded is None else encoded
