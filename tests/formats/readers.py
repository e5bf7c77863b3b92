"""Reads our formats as a stranger would, with none of our code."""

import base64
import re

from lxml import etree

_CSV_FIELD = re.compile(r'(?:"((?:[^"]|"")*)"|([^",\r\n]*))([,\n])')


def csv_rows(data):
    """With the header. Unlike the csv module, it tells NULL from the empty string."""
    rows, row, text, position = [], [], data.decode(), 0
    while position < len(text):
        quoted, bare, end = (field := _CSV_FIELD.match(text, position)).groups()
        row.append(bare or None if quoted is None else quoted.replace('""', '"'))
        position = field.end()
        if end == "\n":
            rows.append(row)
            row = []
    return rows


def _is_null(cell):
    return len(cell) > 0 and cell.find("{*}null") is not None


def rowset_cells(data):
    """For each row, each value's text and attributes."""
    return [
        [(None if _is_null(cell) else cell.text or "", dict(cell.items())) for cell in row]
        for row in etree.fromstring(data, etree.XMLParser(huge_tree=True)).find("{*}data")
    ]


def rowset_columns(data):
    return [
        {etree.QName(fact).localname: fact.text for fact in definition}
        for definition in etree.fromstring(data).iterfind("{*}metadata/{*}column-definition")
    ]


def sqlite_values(data):
    """A WebRowSet from SQLite as the values that sqlite3 would give."""
    classes = [
        {"-5": "integer", "8": "real", "12": "text", "-3": "blob"}[it["column-type"]] for it in rowset_columns(data)
    ]

    def value(text, attributes, declared):
        storage, text = attributes.get("type", declared), attributes.get("exact", text)
        if "base64" in attributes or "encoding" in attributes:
            raw = base64.b64decode(attributes.get("base64", text))
            return raw if storage == "blob" else raw.decode(errors="surrogateescape")
        return None if text is None else {"integer": int, "real": float, "text": str}[storage](text)

    return [
        tuple(value(*cell, declared) for cell, declared in zip(row, classes, strict=True)) for row in rowset_cells(data)
    ]
