"""Compound values, which are arrays, JSON and intervals: the columns that have them, and how their text is read.

They travel as text like any other value. A client reads them without loading Arrow.
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

from gds.soap.columns import FLOATS, INTEGERS, Column, Kind, as_text_indexes

# In `asText`, it stands for every compound column.
ALL_COMPOUND = "compound"

# By the names that PostgreSQL and DuckDB give them. Another type may have a separator of its own.
_ELEMENT_KINDS = {
    name: kind
    for kind, names in {
        Kind.BOOLEAN: "boolean,BOOLEAN",
        Kind.SMALLINT: "smallint,TINYINT,UTINYINT,SMALLINT",
        Kind.INTEGER: "integer,INTEGER",
        Kind.BIGINT: "bigint,USMALLINT,UINTEGER,BIGINT",
        Kind.REAL: "real,FLOAT",
        Kind.DOUBLE: "double precision,DOUBLE",
        Kind.DECIMAL: "numeric,DECIMAL,UBIGINT,HUGEINT",
        Kind.BINARY: "bytea",
        Kind.DATE: "date,DATE",
        Kind.TIME: "time without time zone,TIME",
        Kind.TIMESTAMP: "timestamp without time zone,TIMESTAMP",
        Kind.INSTANT: "timestamp with time zone,TIMESTAMP WITH TIME ZONE",
        Kind.TEXT: "text,character varying,character,bpchar,name,uuid,json,jsonb,interval,inet,cidr,macaddr,"
        "VARCHAR,UUID,INTERVAL",
    }.items()
    for name in names.split(",")
}
_MODIFIERS = re.compile(r"\(([0-9]{1,4})(?:,(-?[0-9]{1,4}))?\)")
_WHOLE = "(?:0|[1-9][0-9]*)"
_ELEMENTS = {
    **dict.fromkeys(INTEGERS, f"-?{_WHOLE}"),
    **dict.fromkeys(
        (*FLOATS, Kind.DECIMAL), rf"-?(?:(?:{_WHOLE}(?:\.[0-9]+)?|\.[0-9]+)(?:e[-+][0-9]+)?|Infinity|inf|nan)|NaN"
    ),
    Kind.BOOLEAN: "true|false|t|f",
    Kind.BINARY: r'"\\\\x(?:[0-9a-f][0-9a-f])*"',
}
# The kinds whose elements never have quotes. DuckDB spells some of them in its own way.
UNQUOTED = (*INTEGERS, *FLOATS, Kind.DECIMAL, Kind.BOOLEAN)
_RESPELLINGS = {"true": "t", "false": "f", "inf": "Infinity", "-inf": "-Infinity", "nan": "NaN", "-nan": "NaN"}
_ESCAPE = re.compile(r"\\(.)", re.DOTALL)
_MOST_DIMENSIONS = 6

# An interval with no days or months. Like the patterns of arrays, it is for both Python and RE2.
CLOCK = (
    r"(?P<sign>[-+]?)"
    r"(?P<hours>[0-9]{2,10}):(?P<minutes>[0-9]{2}):(?P<seconds>[0-9]{2})(?:\.(?P<fraction>[0-9]{1,6}))?"
)
_DURATION = re.compile(rf"(?:(?P<days>-?[0-9]{{1,10}}) days?)? ?(?:{CLOCK})?")


@dataclass(frozen=True)
class ArraySyntax:
    """How one database writes an array."""

    opening: str
    closing: str
    separator: str
    quote: str
    # The pattern of an element that needs no quotes.
    bare: str

    def element(self, kind: Kind) -> str:
        plain = rf"[^{self.quote}\\]*"
        any_text = rf"{self.quote}{plain}(?:\\(?s:.){plain})*{self.quote}|{self.bare}"
        return f"(?:{_ELEMENTS[kind]}|NULL)" if kind in _ELEMENTS else f"(?:{any_text})"

    def one_dimension(self, kind: Kind) -> str:
        """The pattern of a whole array that has one dimension, and starts at 1."""
        return rf"^\{self.opening}(?:{self.element(kind)}(?:{self.separator}{self.element(kind)})*)?\{self.closing}$"


POSTGRESQL = ArraySyntax("{", "}", ",", '"', r'[^,"{}\\]+')
DUCKDB = ArraySyntax("[", "]", ", ", "'", r"""[^ ,'"\[\]\\][^,'"\[\]\\]*""")


def element_of(column: Column) -> Column | None:
    """A column that describes the elements, if this one has arrays whose elements can be read."""
    declared = column.declared_type or column.type_name
    if not declared.endswith("[]") or column.kind is not Kind.TEXT or column.loose:
        return None
    declared = declared.removesuffix("[]")
    if column.element_labels:
        return Column("", Kind.TEXT, declared, labels=column.element_labels)
    if declared.startswith("ENUM(") and declared.endswith(")"):
        return Column("", Kind.TEXT, "ENUM")
    name = _MODIFIERS.sub("", declared)
    name = "interval" if name.startswith("interval ") and not name.endswith("]") else name
    if not (kind := _ELEMENT_KINDS.get(name)):
        return None
    if kind is Kind.DECIMAL and (size := _MODIFIERS.search(declared)):
        return Column("", kind, name, int(size[1]), int(size[2] or 0))
    return Column("", kind, "bpchar" if name == "character" else name, declared_type=declared)


def is_json(column: Column) -> bool:
    return column.type_name in ("json", "jsonb", "JSON") and column.kind is Kind.TEXT and not column.loose


def is_duration(column: Column) -> bool:
    """Whether it has intervals, and is not declared to count only years and months."""
    is_interval = column.type_name in ("interval", "INTERVAL") and column.kind is Kind.TEXT and not column.loose
    return is_interval and not column.declared_type.endswith(("year", "month"))


def is_compound(column: Column) -> bool:
    return column.kind is Kind.TEXT and (is_json(column) or is_duration(column) or element_of(column) is not None)


def text_indexes(as_text: str, columns: Sequence[Column]) -> set[int]:
    """The columns of a result that the option `asText` names."""
    groups = {ALL_COMPOUND: _indexes(columns)} if ALL_COMPOUND in as_text else None
    return as_text_indexes(as_text, [column.name for column in columns], "result", groups=groups)


def converted_indexes(as_text: str, columns: Sequence[Column]) -> set[int]:
    """The compound columns that `asText` does not name, for a reader to which it means nothing else."""
    indexes = _indexes(columns)
    return indexes and indexes - text_indexes(as_text, columns)


def _indexes(columns: Sequence[Column]) -> set[int]:
    return {index for index, column in enumerate(columns) if is_compound(column)}


def parse_array(text: str, kind: Kind, read: Callable[[str], object]) -> list[Any] | None:
    """A list of what `read` makes of each element, nested for several dimensions. None unless each starts at 1."""
    syntax = POSTGRESQL if text.startswith("{") else DUCKDB
    if text == syntax.opening + syntax.closing:
        return []
    open_lists: list[list[Any]] = [[]]
    item, at = _item(syntax, kind), 0
    while found := item.match(text, at):
        opened, element, closed = found.groups()
        for _ in opened:
            open_lists[-1].append(inner := list[Any]())
            open_lists.append(inner)
        if not max(len(closed), 1) < len(open_lists) <= _MOST_DIMENSIONS + 1:
            return None
        if element.startswith(syntax.quote):
            open_lists[-1].append(read(_ESCAPE.sub(r"\1", element[1:-1]) if "\\" in element else element[1:-1]))
        else:
            open_lists[-1].append(
                None if element == "NULL" else read(respelled(element) if kind in UNQUOTED else element)
            )
        del open_lists[len(open_lists) - len(closed) :]
        at = found.end()
    whole: list[list[Any]] = open_lists[0]
    return whole[0] if at == len(text) and len(open_lists) == len(whole) == 1 else None


@cache
def _item(syntax: ArraySyntax, kind: Kind) -> re.Pattern[str]:
    opened, closed = (rf"(\{bracket}{{0,{_MOST_DIMENSIONS}}})" for bracket in (syntax.opening, syntax.closing))
    return re.compile(rf"{opened}({syntax.element(kind)}){closed}(?:{syntax.separator}(?!\Z)|\Z)")


def respelled(element: str) -> str:
    """A number or a boolean of DuckDB's list, as PostgreSQL spells it."""
    return element.replace(".", "0.") if element.startswith((".", "-.")) else _RESPELLINGS.get(element, element)


def microseconds(interval: str) -> int | None:
    """Its length, with 24 hours to a day. None if it has months, or is infinite."""
    if not interval.strip() or not (found := _DURATION.fullmatch(interval)):
        return None
    days, hours, minutes, seconds = (int(found[name] or 0) for name in ("days", "hours", "minutes", "seconds"))
    clock = ((hours * 60 + minutes) * 60 + seconds) * 10**6 + int((found["fraction"] or "").ljust(6, "0"))
    return days * 86_400 * 10**6 + (-clock if found["sign"] == "-" else clock)
