"""The perform documents that we send, as a client or as a federation."""

import base64
import re
from codecs import BOM_BE, BOM_LE
from collections.abc import Mapping, Sequence
from datetime import date, time
from decimal import Decimal
from uuid import UUID

from gds import markup
from gds.errors import BadDocument, nearest
from gds.markup import TYPES, XSI, Element, add, element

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
STREAM = "result"
SOURCE = "source"

_DECLARATION = re.compile(r"\A\ufeff?(\s*)<\?xml\s[^>]*>|\A\ufeff")


class Untyped(str):
    """A parameter as a person typed it, which may be a number or text."""


def query(sql: str, parameters: Sequence[object], row_format: str, **options: object) -> bytes:
    """A query whose rows wait in the stream called STREAM."""
    if row_format not in ROW_OUTPUTS:
        raise BadDocument(f"There is no format '{row_format}'.", hint=nearest(row_format, ROW_OUTPUTS))
    root = element(TYPES("gridDataServicePerform"))
    statement = _statement(root, "sqlQueryStatement", "query", sql, parameters)
    add(statement, TYPES(ROW_OUTPUTS[row_format]), attributes={"name": "rows", **options})
    stream = add(root, TYPES("outputStream"), attributes={"name": STREAM})
    add(stream, TYPES("fromLocal"), attributes={"from": "rows"})
    return markup.serialise(root)


def estimate(sql: str, parameters: Sequence[object]) -> bytes:
    root = element(TYPES("gridDataServicePerform"))
    statement = _statement(root, "sqlEstimate", "estimate", sql, parameters)
    add(statement, TYPES("jsonStream"), attributes={"name": "cost", "encoding": "base64"})
    return markup.serialise(root)


def update(sql: str, parameters: Sequence[object], request_id: str | None) -> bytes:
    root = element(TYPES("gridDataServicePerform"), attributes={"requestId": request_id})
    _statement(root, "sqlUpdateStatement", "update", sql, parameters)
    return markup.serialise(root)


def load(
    into: Mapping[str, object],
    key: Sequence[str],
    row_format: str,
    options: Mapping[str, object],
    request_id: str | None,
    request_number: int | None = None,
    cascade_to: Sequence[str] = (),
) -> bytes:
    """A load of what is sent to the stream called SOURCE. Its count is the stream called STREAM."""
    if row_format not in ROW_INPUTS:
        raise BadDocument(f"There is no format '{row_format}'.", hint=nearest(row_format, ROW_INPUTS))
    root = element(
        TYPES("gridDataServicePerform"), attributes={"requestId": request_id, "requestNumber": request_number}
    )
    add(add(root, TYPES("inputStream"), attributes={"name": SOURCE}), TYPES("toLocal"), attributes={"name": "data"})
    activity = add(root, TYPES("sqlBulkLoadRowSet"), attributes={"name": "load"})
    implied = {"delimiter": "\t"} if row_format == "tsv" else {}
    given = {re.sub("_(.)", lambda it: it[1].upper(), name): it for name, it in options.items() if it is not None}
    add(activity, TYPES(ROW_INPUTS[row_format]), attributes={"from": "data", **implied, **given})
    parts = [*(element(TYPES("key"), it) for it in key), *(element(TYPES("cascadeTo"), it) for it in cascade_to)]
    add(activity, TYPES("loadIntoTable"), *parts, attributes=into)
    add(activity, TYPES("resultStream"), attributes={"name": STREAM})
    return markup.serialise(root)


def control(name: str) -> bytes:
    """A document with one empty element, such as `terminate`."""
    return markup.serialise(element(TYPES("gridDataServicePerform"), element(TYPES(name))))


def as_written(document: bytes | str) -> bytes:
    """A user's document, ready to go in an envelope, with every line where the user sees it."""
    if isinstance(document, bytes):
        declared = markup.parse(document).getroottree().docinfo.encoding
        # XML allows UTF-16 to go undeclared, and lxml then reports UTF-8.
        document = document.decode("utf-16" if document[:2] in (BOM_LE, BOM_BE) else declared or "utf-8")
    return _DECLARATION.sub(r"\1", document).encode()


def _statement(root: Element, activity: str, name: str, sql: str, parameters: Sequence[object]) -> Element:
    if isinstance(parameters, str | bytes) or not isinstance(parameters, Sequence):
        raise TypeError("Give the parameters as a list or a tuple, with one value for each ?.")
    statement = add(root, TYPES(activity), attributes={"name": name})
    for position, value in enumerate(parameters, 1):
        _set_value(add(statement, TYPES("sqlParameter"), attributes={"position": position}), value)
    _set_text(add(statement, TYPES("expression")), sql)
    return statement


def _set_value(node: Element, value: object) -> None:
    match value:
        case None:
            node.set(XSI("nil"), "true")
        case bytes() | bytearray() | memoryview():
            node.attrib.update({"type": "binary", "encoding": "base64"})
            node.text = base64.b64encode(value).decode()
        case Untyped():
            _set_text(node, value)
        case str() | date() | time() | UUID():
            node.set("type", "text")
            _set_text(node, str(value))
        case bool():
            node.set("type", "boolean")
            node.text = str(value).lower()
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


def _set_text(node: Element, text: str) -> None:
    if exact := markup.exact_form(text):
        node.set("encoding", "base64")
    node.text = exact or text
